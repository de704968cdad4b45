"""Summarizes a frame for the model."""

from __future__ import annotations

from msgspec.structs import replace

from pliant.formatting.plain_text import render_plain_text
from pliant.protocol import widgets as w
from pliant.protocol.text import format_first_line, truncate_middle

_MAX_ROWS = 6
_MAX_CELL_CHARS = 60
_MAX_TEXT_CHARS = 500


def format_outline(root: w.Widget) -> str:
    """Returns `root` as plain text, with long tables, lists and texts truncated."""
    return render_plain_text(_truncate_widget(root))


def _truncate_widget(widget: w.Widget) -> w.Widget:
    match widget:
        case w.Column() | w.Row():
            return replace(widget, children=[_truncate_widget(child) for child in widget.children])
        case w.Tabs() if widget.child:
            return replace(widget, child=_truncate_widget(widget.child))
        case w.Text() | w.Markdown() | w.Code() | w.Diff() | w.Log():
            return replace(widget, text=truncate_middle(widget.text, _MAX_TEXT_CHARS))
        case w.Bars():
            return replace(widget, bars=widget.bars[: 2 * _MAX_ROWS])
        case w.Select():
            return replace(widget, options=widget.options[: 2 * _MAX_ROWS])
        case w.Table():
            cells = (
                [format_first_line(cell, _MAX_CELL_CHARS) for cell in row.cells]
                for row in widget.rows[:_MAX_ROWS]
            )
            return replace(widget, rows=list(map(w.TableRow, cells)))
    return widget

"""Renders widgets without interaction, for the transcript and for approvals."""

from __future__ import annotations

from textual.geometry import Region
from textual.strip import Strip

from pliant.channels.tui.render.palette import Palette
from pliant.channels.tui.render.segments import Line
from pliant.channels.tui.widgets.components.component import RenderContext
from pliant.channels.tui.widgets.components.reconciler import Reconciler
from pliant.channels.tui.widgets.components.text_viewer import TextViewer
from pliant.protocol.widgets import Widget


def render_widget_strips(
    widget: Widget, width: int, palette: Palette, limit: int | None = None
) -> list[Strip]:
    """Render `widget` wrapped to `width`: all of it, or only its first `limit` lines."""
    return [Strip(line.row) for line in render_widget_lines(widget, width, palette, limit)]


def render_widget_lines(
    widget: Widget, width: int, palette: Palette, limit: int | None = None
) -> list[Line]:
    """Render `widget` as `render_widget_strips` does, with the source text of each line.

    For code and diffs the source text has no gutter and no wrap points, so that it can be copied.
    """
    root = Reconciler(RenderContext(palette)).reconcile(widget)
    height = root.measure_height(width).maximum
    root.apply_layout(Region(0, 0, width, height))
    strips = [root.render_line(y).crop(0, width) for y in range(height)[:limit]]
    if not isinstance(root, TextViewer):
        return [Line(list(strip), strip.text.rstrip()) for strip in strips]
    sources = (
        (row_text, root.gutter_width, row_number < len(row_texts))
        for row_texts in (root.wrap_line(line, width) for line in range(len(root.lines)))
        for row_number, row_text in enumerate(row_texts, 1)
    )
    return [Line(list(strip), *source) for strip, source in zip(strips, sources, strict=False)]

"""Renders widgets as plain text, for pipes, screen readers and the model."""

from __future__ import annotations

from unicodedata import combining, east_asian_width

from pliant.protocol import widgets as w
from pliant.protocol.text import escape_control_characters

_BLOCKS = "▁▂▃▄▅▆▇█"


def render_plain_text(widget: w.Widget) -> str:
    """Returns `widget` as text that is safe to print: it has no control characters."""
    return escape_control_characters(_render_widget(widget)).rstrip()


def _render_widget(widget: w.Widget) -> str:
    match widget:
        case w.Column():
            title = [f"== {widget.title} =="] if widget.title else []
            return "\n".join(
                [*title, *(_render_widget(child).rstrip("\n") for child in widget.children)]
            )
        case w.Row():
            parts = [_render_widget(child).rstrip("\n") for child in widget.children]
            return ("\n" if any("\n" in part for part in parts) else "   ").join(parts)
        case w.Tabs():
            labels = (
                f"<{label}>" if index == widget.active else label
                for index, label in enumerate(widget.labels)
            )
            content = _render_widget(widget.child) if widget.child else ""
            return f"Tabs: {' | '.join(labels)}\n{content}"
        case w.Text() | w.Markdown() | w.Code() | w.Diff() | w.Log():
            return widget.text
        case w.Stat():
            return f"{widget.label}: {widget.value}"
        case w.Progress():
            return f"{widget.label} {widget.fraction:.0%}".strip()
        case w.Bars():
            maximum = max((bar.value for bar in widget.bars), default=0) or 1
            rows = [
                [bar.label, bar.text, "#" * round(20 * max(bar.value, 0) / maximum)]
                for bar in widget.bars
            ]
            return _align_columns(rows, [False, True, False])
        case w.Sparkline():
            return f"{widget.label} {format_sparkline(widget.numbers[-60:])}".strip()
        case w.Button():
            return f"[{widget.label}]" + " (disabled)" * widget.disabled
        case w.Checkbox():
            return f"[{'x' if widget.checked else ' '}] {widget.label}"
        case w.Select():
            options = (
                f"<{label}>" if index == widget.chosen else label
                for index, label in enumerate(widget.options)
            )
            return f"{widget.label or 'Choose'}: {' | '.join(options)}"
        case w.Input():
            return f"{widget.label}: [{widget.value or ' '}]"
        case w.Table():
            return _render_table(widget)


def format_sparkline(numbers: list[float]) -> str:
    low, high = min(numbers, default=0), max(numbers, default=0)
    span = high / 2 - low / 2 or 1  # Halved, so that no finite numbers overflow.
    return "".join(_BLOCKS[round(7 * ((number / 2 - low / 2) / span))] for number in numbers)


def _render_table(table: w.Table) -> str:
    if not table.rows:
        return table.empty or "(no rows)"
    rows = [[column.name for column in table.columns], *(row.cells for row in table.rows)]
    lines = [_align_columns(rows, [column.numeric for column in table.columns])]
    if table.total is not None and table.total > len(table.rows):
        last = table.offset + len(table.rows)
        lines.append(f"(rows {table.offset + 1:,} to {last:,} of {table.total:,})")
    if table.actions:
        lines.append("Row actions: " + " ".join(f"[{action}]" for action in table.actions))
    return "\n".join(lines)


def _align_columns(rows: list[list[str]], right_aligned: list[bool]) -> str:
    rows = [[" ".join(cell.splitlines()).replace("\t", " ") for cell in row] for row in rows]
    widths = [max(map(_get_display_width, column)) for column in zip(*rows, strict=False)]

    def pad_cell(text: str, width: int, is_right_aligned: bool) -> str:
        padding = " " * (width - _get_display_width(text))
        return padding + text if is_right_aligned else text + padding

    return "\n".join("  ".join(map(pad_cell, row, widths, right_aligned)).rstrip() for row in rows)


def _get_display_width(text: str) -> int:
    """Returns the width of `text` in terminal cells."""
    if text.isascii():
        return len(text)
    return sum(
        2 if east_asian_width(character) in "WF" else not combining(character) for character in text
    )

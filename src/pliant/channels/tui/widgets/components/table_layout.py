"""Computes the column widths of a table, and renders a table statically."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len
from rich.style import Style
from textual.strip import Strip

from pliant.channels.tui.render.strips import (
    SizeRange,
    allocate_sizes,
    build_strip,
    fit_text,
    sanitize_line,
    wrap_words,
)
from pliant.channels.tui.widgets.components.display import StaticComponent
from pliant.protocol import widgets as w

COLUMN_GAP = "  "
MIN_COLUMN_WIDTH = 10
# The widest column usually matters most, so the others are capped until it has its width.
MIN_WIDEST_COLUMN_WIDTH, SECONDARY_COLUMN_WIDTH = 24, 16


class ColumnLayout(NamedTuple):
    """The index, width and alignment of a visible column."""

    column_index: int
    width: int
    is_numeric: bool


def get_cell(row: w.TableRow, index: int) -> str:
    return row.cells[index] if index < len(row.cells) else ""


def measure_preferred_widths(table: w.Table, header_padding: int = 0) -> list[int]:
    """Return the width that each column needs, with `header_padding` added to its name."""

    def measure_longest_cell(index: int) -> int:
        return max((cell_len(sanitize_line(get_cell(row, index))) for row in table.rows), default=0)

    return [
        max(
            column.width or measure_longest_cell(index),
            cell_len(sanitize_line(column.name)) + header_padding,
            1,
        )
        for index, column in enumerate(table.columns)
    ]


def layout_columns(
    table: w.Table, preferred_widths: Sequence[int], available_width: int, first_column: int = 0
) -> list[ColumnLayout]:
    """Lay out the columns from `first_column` on that fit in `available_width`.

    Text columns may shrink. A numeric column is never truncated.
    """
    size_ranges: list[SizeRange] = []
    used = -len(COLUMN_GAP)
    widest = max(preferred_widths, default=0)
    for column, width in zip(
        table.columns[first_column:], preferred_widths[first_column:], strict=True
    ):
        minimum = min(MIN_WIDEST_COLUMN_WIDTH, available_width // 2) if width == widest else 0
        minimum = min(
            width, available_width, width if column.numeric else max(minimum, MIN_COLUMN_WIDTH)
        )
        used += len(COLUMN_GAP) + minimum
        if size_ranges and used > available_width:
            break
        size_ranges.append(SizeRange(minimum, width))
    available_width -= len(COLUMN_GAP) * (len(size_ranges) - 1)
    capped_ranges = [
        SizeRange(minimum, maximum if maximum == widest else min(maximum, SECONDARY_COLUMN_WIDTH))
        for minimum, maximum in size_ranges
    ]
    first_pass = zip(allocate_sizes(capped_ranges, available_width), size_ranges, strict=True)
    widths = allocate_sizes(
        [SizeRange(width, size_range.maximum) for width, size_range in first_pass], available_width
    )
    return [
        ColumnLayout(index, width, table.columns[index].numeric)
        for index, width in enumerate(widths, first_column)
    ]


def format_row(cells: Iterable[str], layouts: Sequence[ColumnLayout]) -> str:
    return COLUMN_GAP.join(
        fit_text(cell, layout.width, layout.is_numeric)
        for cell, layout in zip(cells, layouts, strict=True)
    )


class StaticTableComponent(StaticComponent[w.Table]):
    """A table that cannot scroll, so its cells wrap and nothing is hidden."""

    def measure_width(self) -> SizeRange:
        preferred_width = sum(
            width + len(COLUMN_GAP) for width in measure_preferred_widths(self.widget)
        )
        return SizeRange(min(preferred_width, 40), preferred_width)

    def render_lines(self, width: int) -> list[Strip]:
        table, palette = self.widget, self.palette
        if not table.rows:
            return [
                build_strip((line, palette.dim))
                for line in wrap_words(table.empty or "No rows", width)
            ]
        layouts = layout_columns(table, measure_preferred_widths(table), width)
        if len(layouts) < len(table.columns):
            return self._render_as_records(width)
        header_row = w.TableRow([column.name for column in table.columns])
        lines = (
            self._render_row(header_row, layouts, palette.dim + Style(bold=True))
            if any(header_row.cells)
            else []
        )
        for row in table.rows:
            lines += self._render_row(row, layouts, palette.get_tone_style(row.tone))
        if table.total is not None and table.total > len(table.rows):
            lines.append(build_strip((f"{len(table.rows):,} of {table.total:,} rows", palette.dim)))
        return lines

    def _render_row(
        self, row: w.TableRow, layouts: list[ColumnLayout], style: Style
    ) -> list[Strip]:
        columns = [
            wrap_words(get_cell(row, layout.column_index), layout.width) for layout in layouts
        ]
        lines = zip_longest(*columns, fillvalue="")
        return [build_strip((format_row(cells, layouts).rstrip(), style)) for cells in lines]

    def _render_as_records(self, width: int) -> list[Strip]:
        """Render each row as `name: value` lines, for a table whose columns do not fit."""
        lines: list[Strip] = []
        for row in self.widget.rows:
            pairs = zip(self.widget.columns, row.cells, strict=False)
            text = "\n".join(f"{column.name}: {cell}" for column, cell in pairs)
            lines += (
                build_strip((line, self.palette.get_tone_style(row.tone)))
                for line in wrap_words(text + "\n", width)
            )
        return lines[:-1]

"""An interactive table: its header, rows and footer, and its key and mouse handling."""

from __future__ import annotations

from typing import TypeAlias

from rich.cells import cell_len
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip

from pliant.channels.tui.render.strips import (
    BLANK_STRIP,
    SizeRange,
    build_strip,
    clamp,
    compute_thumb_rows,
    fit_text,
    flow_items,
    justify_strips,
    sanitize_line,
    truncate_text,
)
from pliant.channels.tui.widgets.components.component import KeyHint
from pliant.channels.tui.widgets.components.popups import InputPopup, KeyValuePopup
from pliant.channels.tui.widgets.components.scrollable import MIN_VISIBLE_ROWS, get_scroll_step
from pliant.channels.tui.widgets.components.table_layout import (
    COLUMN_GAP,
    ColumnLayout,
    format_row,
    get_cell,
    layout_columns,
    measure_preferred_widths,
)
from pliant.channels.tui.widgets.components.table_window import WindowedTable
from pliant.protocol import widgets as w
from pliant.protocol.text import format_count

_Action: TypeAlias = tuple[str, str]  # The action's key and label, as rendered.
_STATUS_WIDTH = 20
_MAX_CACHED_ROWS = 500


def _measure_action(action: _Action) -> int:
    return cell_len("".join(action)) + 1


def format_tsv(rows: list[list[str]]) -> str:
    return "\n".join(
        "\t".join(" ".join(cell.split("\t")).replace("\n", " ") for cell in row) for row in rows
    )


class TableComponent(WindowedTable):
    """Renders a `WindowedTable`, and handles sorting, searching and row actions."""

    _first_column = 0
    _unfiltered_count = 0  # Preserves the height during a search, so content below stays put.
    _preferred_widths: tuple[list[str], list[int]] = ([], [])
    _column_layouts: list[ColumnLayout] = []
    _footer_lines: list[list[int]] = [[]]  # The action indexes on each footer line.
    _cache_key: object = None  # The inputs that all cached rows depend on.
    _row_cache: dict[int, tuple[object, Strip]]
    _thumb_rows = range(0)

    def update_widget(self, widget: w.Table) -> None:
        super().update_widget(widget)
        names, preferred_widths = (
            [column.name for column in widget.columns],
            measure_preferred_widths(widget, 1),
        )
        if (
            names == self._preferred_widths[0]
        ):  # Columns never shrink, so a refresh does not shift them.
            preferred_widths = list(map(max, preferred_widths, self._preferred_widths[1]))
        self._preferred_widths = names, preferred_widths
        self._unfiltered_count = (
            max(self._unfiltered_count, self.row_count) if widget.query else self.row_count
        )

    def measure_width(self) -> SizeRange:
        columns_width = sum(width + len(COLUMN_GAP) for width in self._preferred_widths[1])
        max_width = max(
            columns_width, sum(map(_measure_action, self._format_actions())) + _STATUS_WIDTH
        )
        return SizeRange(min(max_width, 50), max_width)

    def measure_height(self, width: int) -> SizeRange:
        self._first_column = clamp(self._first_column, 0, len(self.widget.columns) - 1)
        self._column_layouts = layout_columns(
            self.widget, self._preferred_widths[1], width - 2, self._first_column
        )
        self._footer_lines = flow_items(
            [*map(_measure_action, self._format_actions())], width + 1, 0
        ) or [[]]
        self.footer_height = len(self._footer_lines)
        row_count, fixed_height = (
            max(self._unfiltered_count, 1),
            self.header_height + self.footer_height,
        )
        min_rows = max(MIN_VISIBLE_ROWS, 0 if self.clicked_y is None else self.clicked_y + 1)
        return SizeRange(min(row_count, min_rows) + fixed_height, row_count + fixed_height)

    def apply_layout(self, region: Region) -> None:
        super().apply_layout(region)
        cache_key = self._column_layouts, region.width, self.palette, self.is_focused
        if cache_key != self._cache_key or len(self._row_cache) > _MAX_CACHED_ROWS:
            self._cache_key, self._row_cache = cache_key, {}
        self._thumb_rows = compute_thumb_rows(
            self.scroll_offset, self.visible_count, self.row_count
        )

    def render_line(self, y: int) -> Strip:
        if y == 0:
            return self._render_header()
        if y > self.visible_count:
            return self._render_footer(y - self.visible_count - 1)
        index = self.scroll_offset + y - 1
        row = self.get_row(index)
        row_key = row, index == self.cursor, y - 1 in self._thumb_rows
        cached = self._row_cache.get(index)
        if not (row and cached and cached[0] == row_key):
            cached = self._row_cache[index] = (
                row_key,
                self.add_scrollbar(self._render_row(index), y - 1),
            )
        return cached[1]

    def _render_header(self) -> Strip:
        palette, columns = self.palette, self.widget.columns
        spans = [("‹" if self._first_column else " ", palette.accent)]
        for layout in self._column_layouts:
            name = columns[layout.column_index].name
            arrow = {name: "▲", "-" + name: "▼"}.get(self.sort, "") if self.sort else ""
            label = truncate_text(sanitize_line(name), layout.width - len(arrow))
            label = fit_text(
                arrow + label if layout.is_numeric else label + arrow,
                layout.width,
                layout.is_numeric,
            )
            spans.append(
                (label + COLUMN_GAP, (palette.accent if arrow else Style()) + Style(bold=True))
            )
        overflow_marker = build_strip(("›" if self._has_hidden_columns() else " ", palette.accent))
        return justify_strips(
            build_strip(*spans), overflow_marker, self.region.width, (" ", None)
        ).apply_style(palette.panel)

    def _has_hidden_columns(self) -> bool:
        return (
            bool(self._column_layouts)
            and self._column_layouts[-1].column_index < len(self.widget.columns) - 1
        )

    def _render_row(self, index: int) -> Strip:
        row, palette = self.get_row(index), self.palette
        if index >= self.row_count:
            empty_message = (
                "Nothing matches" if self.widget.query else self.widget.empty or "No rows"
            )
            return (
                BLANK_STRIP
                if index
                else build_strip((" " + sanitize_line(empty_message), palette.dim))
            )
        if row:
            cells = (
                sanitize_line(get_cell(row, layout.column_index)[:1000])
                for layout in self._column_layouts
            )
            text, style = format_row(cells, self._column_layouts), palette.get_tone_style(row.tone)
        else:
            text, style = "…", palette.dim
        if index != self.cursor:
            return build_strip((" " + text, style))
        line = build_strip(("▌", palette.accent if self.is_focused else palette.dim), (text, style))
        if self.is_focused:
            return line.adjust_cell_length(self.region.width).apply_style(palette.cursor)
        return line

    def _format_actions(self) -> list[_Action]:
        labels = enumerate(map(sanitize_line, self.widget.actions), 1)
        return [(f" {number} " if number < 10 else " ", f"{label} ") for number, label in labels]

    def _render_footer(self, footer_line: int) -> Strip:
        palette, spans = self.palette, []
        for key, label in map(self._format_actions().__getitem__, self._footer_lines[footer_line]):
            spans += [(key, palette.accent + palette.panel), (label, palette.panel), (" ", None)]
        actions = build_strip(*spans)
        if footer_line < self.footer_height - 1:
            return actions
        position = (
            f"{self.cursor + 1:,}/{self.row_count:,}" if self.row_count else format_count(0, "row")
        )
        query = f"/{truncate_text(sanitize_line(self.query), 20)}  " if self.query else ""
        status = build_strip((query, palette.warn), (position + " ", palette.dim))
        if status.cell_length + actions.cell_length > self.region.width:
            return actions
        return justify_strips(actions, status, self.region.width, (" ", None))

    def _ensure_cursor_visible(self) -> bool:
        """Scroll the cursor into view, and return whether it was visible already.

        An action must not apply to a hidden row, so the first attempt only reveals that row.
        """
        previous_offset = self.scroll_offset
        if not previous_offset <= self.cursor < previous_offset + self.visible_count:
            self.scroll_into_view(self.cursor)
        return self.scroll_offset == previous_offset

    def _run_action(self, index: int) -> None:
        if (
            index < len(self.widget.actions)
            and self._ensure_cursor_visible()
            and (row := self.current_row)
        ):
            self.context.send_input(self, "action", row=row.key, index=index)

    def _cycle_sort_order(self, column: w.TableColumn) -> None:
        """Cycle `column` through its default direction, the reverse, and unsorted."""
        orders = [column.name, "-" + column.name][:: -1 if column.numeric else 1]
        self.sort_by({orders[0]: orders[1], orders[1]: ""}.get(self.sort, orders[0]))

    def _sort_by_next_column(self) -> None:
        columns = self.widget.columns
        sorted_indexes = (
            index
            for index, column in enumerate(columns)
            if self.sort in (column.name, "-" + column.name)
        )
        next_index = next(sorted_indexes, -1) + 1
        if next_index < len(columns):
            self._cycle_sort_order(columns[next_index])
        else:
            self.sort_by("")

    def _scroll_columns(self, step: int) -> None:
        is_truncated = any(
            layout.width < self._preferred_widths[1][layout.column_index]
            for layout in self._column_layouts
        )
        if step < 0 or is_truncated or self._has_hidden_columns():
            self._first_column += step

    def _show_row_details(self) -> None:
        if self.widget.columns and (row := self.current_row):
            pairs = [
                [column.name, cell]
                for column, cell in zip(self.widget.columns, row.cells, strict=False)
            ]
            self.context.popup = KeyValuePopup(w.table(["", ""], pairs), self.context)

    def handle_key(self, key: str) -> bool:
        if step := get_scroll_step(key, self.visible_count, self.row_count):
            previous_cursor, self.clicked_y = self.cursor, None
            if key in ("pageup", "pagedown"):
                self.scroll_by(step)
            self.move_cursor(self.cursor + step)
            return self.cursor != previous_cursor or key not in ("pageup", "pagedown")
        match key:
            case "enter" | " " if self.widget.selectable:
                if self._ensure_cursor_visible():
                    self.select_row()
            case "enter" | " " | "i":
                self._show_row_details()
            case "left" | "h" | "right" | "l":
                self._scroll_columns(-1 if key in ("left", "h") else 1)
            case "/":
                self.context.popup = InputPopup(
                    w.Input("Search", self.query), self.context, self.search_rows
                )
            case "escape" if self.query:
                self.search_rows("")
            case "S" if self.sort:
                self.sort_by(self.sort[1:] if self.sort.startswith("-") else "-" + self.sort)
            case "s" | "S":
                self._sort_by_next_column()
            case "y" if row := self.current_row:
                self.context.copy_text(format_tsv([row.cells]), "the row")
            case "Y":
                self.context.copy_table(self)
            case _ if key in set("123456789"):
                self._run_action(int(key) - 1)
            case _:
                return False
        return True

    def handle_click(self, x: int, y: int) -> None:
        if y == 0:
            self._click_header(x)
        elif y > self.visible_count:
            actions = self._format_actions()
            for index in self._footer_lines[y - self.visible_count - 1]:
                if 0 <= x < _measure_action(actions[index]) - 1:
                    self._run_action(index)
                x -= _measure_action(actions[index])
        elif self.get_row(self.scroll_offset + y - 1):
            self.clicked_y = y - 1
            self.move_cursor(self.scroll_offset + y - 1)
            if self.widget.selectable:
                self.select_row()

    def _click_header(self, x: int) -> None:
        if (x == 0 and self._first_column) or x == self.region.width - 1:
            self._scroll_columns(1 if x else -1)
            return
        for layout in self._column_layouts:
            if 0 <= x < layout.width + len(COLUMN_GAP):
                self._cycle_sort_order(self.widget.columns[layout.column_index])
            x -= layout.width + len(COLUMN_GAP)

    def get_hints(self) -> list[KeyHint]:
        enter = KeyHint("enter", "open" if self.widget.selectable else "details")
        search = KeyHint("escape", "clear search") if self.query else KeyHint("/", "search")
        return [enter, search, KeyHint("s", "sort"), KeyHint("y", "copy")]

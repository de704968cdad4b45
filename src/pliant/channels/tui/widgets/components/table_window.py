"""Tracks the cursor and the fetched rows of a live table, and requests further rows.

The connection may be slow, so the cursor moves at once and rows appear as they arrive.
"""

from __future__ import annotations

from textual.geometry import Region

from pliant.channels.tui.render.strips import clamp
from pliant.channels.tui.widgets.components.component import RenderContext
from pliant.channels.tui.widgets.components.scrollable import MIN_VISIBLE_ROWS, ScrollableComponent
from pliant.protocol import widgets as w

_PREFETCH_ROWS = 60  # Rows fetched above and below the visible ones.


def get_row_count(table: w.Table) -> int:
    """Return the total number of rows of `table`, including those not fetched."""
    return len(table.rows) if table.total is None else table.total


class WindowedTable(ScrollableComponent[w.Table]):
    """A table whose widget holds only a window of the rows."""

    header_height = footer_height = 1

    def __init__(self, widget: w.Table, context: RenderContext) -> None:
        super().__init__(widget, context)
        self.cursor = 0
        self.sort, self.query = widget.sort, widget.query  # Ahead of the widget's until the reply.
        self.clicked_y: int | None = None  # The clicked screen row, which must not move.
        self._has_cursor_moved = False  # Until it moves, the cursor stays on the first row.
        self._select_on_arrival = False
        self._requested_window: tuple[int, int] | None = None
        self._reported_row_key = ""

    @property
    def row_count(self) -> int:
        return get_row_count(self.widget)

    def get_row(self, index: int) -> w.TableRow | None:
        """Return row `index`, or None if it is outside the fetched window."""
        window_index = index - self.widget.offset
        return self.widget.rows[window_index] if 0 <= window_index < len(self.widget.rows) else None

    @property
    def current_row(self) -> w.TableRow | None:
        """The row under the cursor, or None while a sort or search is pending."""
        is_current = (self.sort, self.query) == (self.widget.sort, self.widget.query)
        return self.get_row(self.cursor) if is_current else None

    def update_widget(self, widget: w.Table) -> None:
        previous_widget, previous_row = (
            self.widget,
            self.current_row if self._has_cursor_moved else None,
        )
        self.widget = widget
        if not self.context.is_awaiting_reply(self):
            self.sort, self.query = widget.sort, widget.query
            if (previous_widget.offset, len(previous_widget.rows)) != (
                widget.offset,
                len(widget.rows),
            ):
                self._requested_window = None
        if previous_row and previous_row.key:
            self._track_row(previous_row)
        if self.row_count != get_row_count(previous_widget):
            self.cursor, self.clicked_y = clamp(self.cursor, 0, self.row_count - 1), None
        if self._select_on_arrival and not self.context.is_awaiting_reply(self):
            self.select_row()

    def _track_row(self, previous_row: w.TableRow) -> None:
        """Keep the cursor on `previous_row` while it is visible, so actions apply to that row."""
        index_by_key = {
            row.key: index for index, row in enumerate(self.widget.rows, self.widget.offset)
        }
        if (
            self.scroll_offset
            <= index_by_key.get(previous_row.key, -1)
            < self.scroll_offset + self.visible_count
        ):
            self.cursor = index_by_key[previous_row.key]

    def apply_layout(self, region: Region) -> None:
        was_cursor_visible = (
            self.scroll_offset <= self.cursor < self.scroll_offset + self.visible_count
        )
        self.region = region
        if was_cursor_visible and self.cursor >= self.scroll_offset + self.visible_count:
            self.scroll_into_view(self.cursor)
        elif self.clicked_y is None or self.scroll_offset >= self.row_count:
            self.scroll_to(self.scroll_offset)
        self._report_cursor()

    def scroll_to(self, scroll_offset: int) -> None:
        super().scroll_to(scroll_offset)
        table, margin = self.widget, _PREFETCH_ROWS // 3
        start, end = (
            max(self.scroll_offset - margin, 0),
            min(self.scroll_offset + self.visible_count + margin, self.row_count),
        )
        # A requested window will replace the current one.
        first, count = self._requested_window or (table.offset, len(table.rows))
        if start < end and not first <= start <= end <= first + count:
            self._requested_window = (
                max(self.scroll_offset - _PREFETCH_ROWS, 0),
                self.visible_count + 2 * _PREFETCH_ROWS,
            )
            self.context.send_input(
                self, "window", index=self._requested_window[0], count=self._requested_window[1]
            )

    def get_focus_region(self) -> Region:
        """Return the whole region of a small table, or else the cursor's row and its neighbors."""
        row = self.region.y + clamp(self.cursor - self.scroll_offset, 0, self.visible_count - 1)
        return self.region if self.visible_count <= MIN_VISIBLE_ROWS else Region(0, row, 1, 3)

    def move_cursor(self, index: int) -> None:
        self.cursor, self._has_cursor_moved = clamp(index, 0, self.row_count - 1), True
        self._select_on_arrival = False
        if not self.scroll_offset <= self.cursor < self.scroll_offset + self.visible_count:
            self.scroll_into_view(self.cursor)
        self._report_cursor()

    def _report_cursor(self) -> None:
        row = self.current_row
        if (
            (self._has_cursor_moved or self.is_focused)
            and row
            and row.key != self._reported_row_key
        ):
            self._reported_row_key = row.key
            self.context.send_input(self, "cursor", row=row.key)

    def select_row(self) -> None:
        """Send `select` for the current row, or as soon as that row arrives."""
        row = self.current_row
        self._select_on_arrival = row is None and self.context.is_awaiting_reply(self)
        if row:
            self.context.send_input(self, "select", row=row.key)

    def sort_by(self, sort: str) -> None:
        self.sort = sort
        self._request_reorder("sort", sort)

    def search_rows(self, query: str) -> None:
        self.query = query
        self._request_reorder("search", query)

    def _request_reorder(self, kind: str, text: str) -> None:
        self.cursor, self.scroll_offset, self._requested_window, self._has_cursor_moved = (
            0,
            0,
            None,
            False,
        )
        self.context.send_input(self, kind, text=text)

"""The interactive transcript: scrolling, clicks, selection and search."""

from __future__ import annotations

import re
import time

from rich.segment import Segment

from pliant.channels.tui.render.palette import Palette
from pliant.channels.tui.render.segments import Row, apply_style_range, measure_row
from pliant.channels.tui.session_model import SessionModel
from pliant.channels.tui.transcript.entry_layout import RenderOptions
from pliant.channels.tui.transcript.renderer import is_expandable
from pliant.channels.tui.transcript.selection import (
    CellPosition,
    Span,
    find_in_lines,
    find_matches,
    find_word_at,
)
from pliant.channels.tui.transcript.viewport import LinePosition, PositionedLine, Viewport
from pliant.protocol.items import Output
from pliant.protocol.widgets import Log

DOUBLE_CLICK_SECONDS = 0.4
_MARGIN = Segment(" ")


class Transcript:
    """Draws the visible entries of `session`, and handles input on them."""

    def __init__(self, session: SessionModel) -> None:
        self.viewport = Viewport(session)
        self.selection: Span | None = None
        self.search_match: Span | None = None
        self.selected_entry: int | None = None  # The index of the entry that keys toggle.
        self._query = ""
        self._rewind_count = session.rewind_count
        self._height = self._width = 0
        self._visible_lines: list[PositionedLine] = []
        self._drag_start: CellPosition | None = None
        self._dragging_scrollbar = False
        self._last_click: tuple[CellPosition | None, float] = None, 0

    def draw(self, width: int, height: int, palette: Palette) -> list[Row]:
        """Return exactly `height` rows, with highlights and the scrollbar."""
        viewport, options = self.viewport, RenderOptions(max(width - 3, 8), palette)
        if viewport.session.rewind_count != self._rewind_count:
            self._rewind_count = viewport.session.rewind_count
            viewport.top = None
            viewport.toggled_entries = set()
            self.selection = self.search_match = self.selected_entry = None
        if options.width != viewport.options.width:
            self.selection = self.search_match = None
        viewport.options, self._width, self._height = options, width, height
        self._visible_lines = viewport.get_visible_lines(height)
        matches = self._find_visible_matches()
        highlights = [(span, palette.match) for span in matches if span != self.search_match]
        highlights += (
            [(self.search_match, palette.match + palette.caret)] if self.search_match else []
        )
        highlights += [(self.selection, palette.selection)] if self.selection else []
        rows, selected_position = [], self._get_selected_position()
        for position, line in self._visible_lines:
            row = line.row
            for span, style in highlights:
                row = apply_style_range(row, *span.get_cell_range(position), style)
            rows.append(
                [Segment("❯", palette.heading) if position == selected_position else _MARGIN, *row]
            )
        if viewport.top and rows:
            thumb_height = min(3, len(rows))
            thumb_start = int(
                viewport.get_scroll_fraction(self._visible_lines[0][0])
                * (len(rows) - thumb_height + 1)
            )
            for row in rows[thumb_start : thumb_start + thumb_height]:
                row += [Segment(" " * (width - 1 - measure_row(row))), Segment("┃", palette.dim)]
        return rows + [[]] * (height - len(rows))

    def _find_visible_matches(self) -> list[Span]:
        if not self._query:
            return []
        pattern = re.compile(re.escape(self._query), re.IGNORECASE)
        return [
            span
            for entry_index, chunk_index in {position[:2] for position, _ in self._visible_lines}
            for span in find_in_lines(
                self.viewport.get_layout(entry_index).get_lines(chunk_index),
                LinePosition(entry_index, chunk_index),
                pattern,
            )
        ]

    def scroll_by(self, row_count: int) -> None:
        self.viewport.scroll_by(row_count, self._height)

    def scroll_by_page(self, direction: int) -> None:
        self.scroll_by(direction * max(self._height - 2, 1))

    def scroll_to_output(self, output: Output) -> None:
        """Scroll to the start of `output`, unless it is a log or the user has scrolled."""
        if not self.viewport.top and not isinstance(output.widget, Log):
            self.viewport.top = LinePosition(self.viewport.session.entry_indexes.get(output.id, 0))

    def set_all_expanded(self, expanded: bool) -> None:
        self.viewport.verbose, self.viewport.toggled_entries = expanded, set()
        self.selection = self.search_match = None

    def select_next_entry(self, direction: int) -> None:
        """Select the next expandable entry in `direction` (1 or -1), starting with visible ones."""
        entries, start = self.viewport.session.entries, self.selected_entry
        if start is None and self._visible_lines:
            start = self._visible_lines[0 if direction > 0 else -1][0].entry_index - direction
        candidates = (
            ()
            if start is None
            else range(start + direction, len(entries) if direction > 0 else -1, direction)
        )
        self.selected_entry = next(
            (index for index in candidates if is_expandable(entries[index])), self.selected_entry
        )
        self._scroll_to_selected_entry()

    def toggle_entry(self, entry_index: int) -> None:
        if self._visible_lines:
            self.viewport.top = self._visible_lines[0][0]  # Keeps the entry's row in position.
        self.viewport.toggled_entries ^= {entry_index}
        if entry_index == self.selected_entry:
            self._scroll_to_selected_entry()

    def _scroll_to_selected_entry(self) -> None:
        position = self._get_selected_position()
        if position and position not in dict(self.viewport.get_visible_lines(self._height)[:-2]):
            self.viewport.top = position

    def _get_selected_position(self) -> LinePosition | None:
        lines = (
            ()
            if self.selected_entry is None
            else self.viewport.iterate_forward(LinePosition(self.selected_entry))
        )
        return next((position for position, line in lines if line.row), None)

    def find_text(self, query: str, older: bool = True) -> bool:
        """Scroll to a match of `query`, and return False if there is none.

        Repeating the same `query` moves to the next match, and wraps around at either end.
        """
        viewport = self.viewport
        previous_match = self.search_match if query == self._query else None
        self._query, self.search_match = query, None
        if not query:
            return True
        wrap_start = None if older else CellPosition(LinePosition(0), -1)
        for start in dict.fromkeys(
            [previous_match.start if previous_match else wrap_start, wrap_start]
        ):
            self.search_match = self.search_match or next(
                find_matches(viewport, query, start, older), None
            )
        if self.search_match and all(
            position != self.search_match.start.line_position for position, _ in self._visible_lines
        ):
            viewport.top = self.search_match.start.line_position
            for _, (position, _) in zip(
                range(self._height // 2), viewport.iterate_backward(viewport.top), strict=False
            ):
                viewport.top = position
        return self.search_match is not None

    def handle_mouse_down(self, x: int, y: int) -> None:
        self._dragging_scrollbar = x >= self._width - 1
        self.selection = None
        self._drag_start = self._get_cell_position(x, y) if y < len(self._visible_lines) else None
        if self._dragging_scrollbar:
            self.handle_mouse_drag(x, y)

    def handle_mouse_drag(self, x: int, y: int) -> None:
        if self._dragging_scrollbar:
            self.viewport.scroll_to_fraction(y / max(self._height - 1, 1))
        elif self._drag_start:
            if y <= 0 or y >= self._height:
                self.scroll_by(-1 if y <= 0 else y - self._height + 1)
                self._visible_lines = self.viewport.get_visible_lines(self._height)
            if point := self._get_cell_position(x, y):
                start, end = sorted((self._drag_start, point))
                self.selection = Span(start, end._replace(cell=end.cell + 1))

    def handle_mouse_up(self) -> str:
        """End a click or a drag, and return the text to copy, if any."""
        point, self._drag_start = self._drag_start, None
        line = dict(self._visible_lines).get(point.line_position) if point else None
        if self._dragging_scrollbar or not point:
            return ""
        if line and not self.selection:
            previous_point, previous_time = self._last_click
            self._last_click = (point, time.monotonic())
            if line.copy_text:
                return line.copy_text
            if line.toggles_entry:
                self.toggle_entry(point.line_position.entry_index)
            elif (
                previous_point == point and time.monotonic() - previous_time < DOUBLE_CLICK_SECONDS
            ):
                self.selection = find_word_at(point, line)
        return self.selection.get_text(self.viewport) if self.selection else ""

    def _get_cell_position(self, x: int, y: int) -> CellPosition | None:
        if not self._visible_lines:
            return None
        return CellPosition(
            self._visible_lines[max(min(y, len(self._visible_lines) - 1), 0)][0], max(x - 1, 0)
        )

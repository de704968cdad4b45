"""Scrolling and the scrollbar, shared by tables, text viewers and menus."""

from __future__ import annotations

from abc import ABC, abstractmethod

from textual.strip import Strip

from pliant.channels.tui.render.strips import (
    build_strip,
    clamp,
    compute_scroll_offset,
    compute_thumb_rows,
)
from pliant.channels.tui.widgets.components.component import Component, W

MIN_VISIBLE_ROWS = 6  # Below this height, the viewport scrolls instead of shrinking the component.


def get_scroll_step(key: str, page_size: int, row_count: int) -> int:
    """Return the number of rows that `key` moves by, or 0 if it is not a movement key."""
    steps = {"down": 1, "j": 1, "pagedown": page_size, "end": row_count + 1, "G": row_count + 1}
    opposite_keys = {"up": "j", "k": "j", "pageup": "pagedown", "home": "end", "g": "end"}
    return -steps[opposite_keys[key]] if key in opposite_keys else steps.get(key, 0)


class ScrollableComponent(Component[W], ABC):
    """A component that shows `visible_count` of its `row_count` rows, from `scroll_offset`."""

    is_focusable, is_layout_cacheable = True, False
    header_height = footer_height = 0  # Rows that do not scroll.
    scroll_offset = 0

    @property
    @abstractmethod
    def row_count(self) -> int: ...

    @property
    def visible_count(self) -> int:
        return max(self.region.height - self.header_height - self.footer_height, 1)

    @property
    def max_scroll_offset(self) -> int:
        return max(self.row_count - self.visible_count, 0)

    def scroll_to(self, scroll_offset: int) -> None:
        self.scroll_offset = clamp(scroll_offset, 0, self.max_scroll_offset)

    def scroll_by(self, rows: int) -> bool:
        previous_offset = self.scroll_offset
        self.scroll_to(self.scroll_offset + rows)
        return self.scroll_offset != previous_offset

    def scroll_into_view(self, row: int) -> None:
        self.scroll_to(clamp(self.scroll_offset, row - self.visible_count + 1, row))

    def is_on_scrollbar(self, x: int, y: int) -> bool:
        is_beside_rows = self.header_height <= y < self.header_height + self.visible_count
        return x == self.region.width - 1 and is_beside_rows and self.max_scroll_offset > 0

    def drag_scrollbar(self, y: int) -> None:
        self.scroll_to(
            compute_scroll_offset(y - self.header_height, self.visible_count, self.row_count)
        )

    def add_scrollbar(self, line: Strip, row: int) -> Strip:
        """Append the scrollbar cell for `row`. It is always reserved, to keep the layout stable."""
        if not self.context.is_live:
            return line
        thumb_rows = compute_thumb_rows(self.scroll_offset, self.visible_count, self.row_count)
        color = self.palette.accent if self.is_focused else self.palette.dim
        bar = ("▐", color) if row in thumb_rows else (" ", None)
        return line.adjust_cell_length(max(self.region.width - 1, 0)) + build_strip(bar)

    def get_inner_width(self, width: int) -> int:
        return width - 1 if self.context.is_live else width

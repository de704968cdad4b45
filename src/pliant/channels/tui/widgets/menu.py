"""A scrollable selection list, operated by keys or by the mouse."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rich.segment import Segment

from pliant.channels.tui.render.palette import Palette
from pliant.channels.tui.render.segments import (
    Row,
    fit_row,
    justify_row,
    make_segment,
    measure_text,
)
from pliant.protocol.widgets import Tone


class MenuItem(NamedTuple):
    """One row of a `Menu`."""

    text: str
    hint: str = ""
    action: Callable[[], object] | None = None  # None for a heading or a blank row.
    marker: str = ""
    marker_tone: Tone | None = None
    right_text: str = ""  # Right-aligned, whereas `hint` follows `text`.


def build_section(title: str, items: list[MenuItem]) -> list[MenuItem]:
    """Return `items` after a blank row and the heading `title`, or nothing if there are none."""
    return [MenuItem(""), MenuItem(title), *items] if items else []


class Menu:
    """A list of items with a cursor that skips items without an action."""

    def __init__(self) -> None:
        self.items: list[MenuItem] = []
        self.cursor = 0
        self._scroll_offset, self._height = 0, 1

    def set_items(self, items: list[MenuItem], cursor: int | None = None) -> None:
        """Replace the items, and move the cursor to index `cursor` if it is not None."""
        self.items = items
        self.cursor = max(min(self.cursor if cursor is None else cursor, len(items) - 1), 0)
        if items and not items[self.cursor].action:
            _ = self.move_cursor(1) or self.move_cursor(-1)

    def move_cursor(self, delta: int) -> bool:
        """Move the cursor by `delta` selectable items. Return False if it could not move."""
        candidates = (
            range(self.cursor + 1, len(self.items)) if delta > 0 else range(self.cursor)[::-1]
        )
        indexes = [index for index in candidates if self.items[index].action][: abs(delta)]
        self.cursor = indexes[-1] if indexes else self.cursor
        return bool(indexes)

    def handle_key(self, key: str) -> bool:
        """Move the cursor, or activate its item on Enter. Return whether `key` had an effect."""
        deltas = {"up": -1, "down": 1, "pageup": -self._height, "pagedown": self._height}
        if key == "enter":
            return self._activate_item(self.cursor)
        return key in deltas and self.move_cursor(deltas[key])

    def handle_click(self, y: int) -> bool:
        """Activate the item in visible row `y`. Return whether there was one."""
        return 0 <= y < self._height and self._activate_item(self._scroll_offset + y)

    def _activate_item(self, index: int) -> bool:
        if index >= len(self.items) or not (action := self.items[index].action):
            return False
        self.cursor = index
        action()
        return True

    def draw(self, width: int, height: int, palette: Palette, active: bool = True) -> list[Row]:
        """Return at most `height` rows around the cursor, which is highlighted only if `active`."""
        self._height = height = max(height, 1)
        margin = min(1, (height - 1) // 2)  # Adjacent items show that the list continues.
        top = max(min(self._scroll_offset, self.cursor - margin), self.cursor + margin - height + 1)
        self._scroll_offset = top = max(min(top, len(self.items) - height), 0)
        visible_items = self.items[top : top + height]
        nearby_items = self.items[max(top - 80, 0) : top + 80]
        text_width = min(
            max((measure_text(item.text[:200]) for item in nearby_items if item.hint), default=0),
            width // 2,
        )
        hidden_count = sum(bool(item.action) for item in self.items[top + height :])
        if hidden_count and height > 2:
            visible_items[-1] = visible_items[-1]._replace(
                right_text=f"{visible_items[-1].right_text}  ↓ {hidden_count:,} more".strip()
            )
        return [
            self._render_item(item, text_width, width, palette, active and index == self.cursor)
            for index, item in enumerate(visible_items, top)
        ]

    def _render_item(
        self, item: MenuItem, text_width: int, width: int, palette: Palette, is_selected: bool
    ) -> Row:
        if not item.action:
            right_segments = [make_segment(f"{item.right_text} ", palette.dim)]
            return justify_row([make_segment(item.text, palette.dim)], right_segments, width)
        row = [Segment("❯ " if is_selected else "  ", palette.heading)]
        if item.marker:
            row.append(
                make_segment(f"{item.marker} ", palette.get_tone_style(item.marker_tone or "dim"))
            )
        row.append(make_segment(item.text[:500], palette.bold if is_selected else palette.text))
        hint = make_segment(item.hint[:500], palette.dim)
        if item.hint:
            row += [Segment(" " * (max(text_width - measure_text(item.text[:200]), 0) + 2)), hint]
        if item.right_text:
            row = justify_row(row, [make_segment(f"{item.right_text} ", palette.dim)], width)
        return fit_row(row, width, palette.cursor if is_selected else None)

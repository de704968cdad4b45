"""Popups, which open over a viewport's content and receive all keys until they close."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import zip_longest

from rich.cells import cell_len
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip

from pliant.channels.tui.render.palette import Palette
from pliant.channels.tui.render.strips import (
    UNBOUNDED,
    SizeRange,
    build_strip,
    clamp,
    fit_text,
    sanitize_line,
    wrap_words,
)
from pliant.channels.tui.widgets.components.component import Component, KeyHint, RenderContext, W
from pliant.channels.tui.widgets.components.inline_input import InlineInput
from pliant.channels.tui.widgets.components.scrollable import ScrollableComponent, get_scroll_step
from pliant.protocol import widgets as w

_MAX_OUTPUT_ENTRIES = 10


class InputPopup(Component[w.Input]):
    """A search field in the panel's bottom border. Each edit calls `on_change`."""

    editor: InlineInput

    def __init__(
        self, widget: w.Input, context: RenderContext, on_change: Callable[[str], None]
    ) -> None:
        super().__init__(widget, context)
        self.editor, self._on_change = InlineInput(widget.value, multiline=False), on_change

    def render_line(self, y: int) -> Strip:
        label = f" {self.widget.label}: "
        field = self.editor.render_line(0, max(self.region.width - len(label), 2), 1, self.palette)
        return (build_strip((label, self.palette.accent)) + field).apply_style(self.palette.panel)

    def handle_key(self, key: str) -> bool:
        previous_text = self.editor.text
        if key == "escape":
            self.editor.set_text("")
        is_handled = self.editor.handle_key(key)
        if self.editor.text != previous_text:
            self._on_change(self.editor.text)
        if not is_handled:
            self.context.popup = None
        return is_handled or key in ("enter", "escape")

    def handle_paste(self, text: str) -> None:
        self.editor.insert_text(text)
        self._on_change(self.editor.text)


class MenuPopup(ScrollableComponent[w.Select]):
    """The option list of a select. It calls `on_pick` with the option and its index."""

    def __init__(
        self, widget: w.Select, context: RenderContext, on_pick: Callable[[str, int], None]
    ) -> None:
        super().__init__(widget, context)
        self._on_pick, self._cursor = on_pick, clamp(widget.chosen or 0, 0, self.row_count - 1)
        self._width = max(cell_len(sanitize_line(option)) for option in widget.options) + 5

    @property
    def row_count(self) -> int:
        return len(self.widget.options)

    def measure_width(self) -> SizeRange:
        return SizeRange(self._width, self._width)

    def measure_height(self, width: int) -> SizeRange:
        return SizeRange(1, min(self.row_count, 12))

    def apply_layout(self, region: Region) -> None:
        is_resized, self.region = region.size != self.region.size, region
        if is_resized:
            self.scroll_into_view(self._cursor)

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset + y
        marker = "✓" if index == self.widget.chosen else " "
        text = fit_text(
            f" {marker} {sanitize_line(self.widget.options[index])}", self.region.width - 1
        )
        style = self.palette.accent + Style(reverse=True) if index == self._cursor else None
        return self.add_scrollbar(build_strip((text, style)), y)

    def handle_key(self, key: str) -> bool:
        options = self.widget.options
        if key in ("enter", " "):
            self.handle_click(0, self._cursor - self.scroll_offset)
        elif step := get_scroll_step(key, self.visible_count, self.row_count):
            self._cursor = clamp(self._cursor + step, 0, self.row_count - 1)
        elif len(key) == 1:
            search_order = [*range(self._cursor + 1, self.row_count), *range(self._cursor + 1)]
            matches = (
                index
                for index in search_order
                if options[index].casefold().startswith(key.casefold())
            )
            self._cursor = next(matches, self._cursor)
        else:
            return False
        self.scroll_into_view(self._cursor)
        return True

    def handle_click(self, x: int, y: int) -> None:
        self.context.popup = None
        self._on_pick(self.widget.options[self.scroll_offset + y], self.scroll_offset + y)

    def get_hints(self) -> list[KeyHint]:
        return [KeyHint("enter", "choose"), KeyHint("escape", "close")]


class _ReadOnlyPopup(ScrollableComponent[W]):
    """Scrollable lines that Enter or Space closes."""

    lines: Sequence[Strip] = ()

    @property
    def row_count(self) -> int:
        return len(self.lines)

    def measure_width(self) -> SizeRange:
        return SizeRange(20, UNBOUNDED)

    def apply_layout(self, region: Region) -> None:
        self.region = region
        self.scroll_to(self.scroll_offset)

    def render_line(self, y: int) -> Strip:
        return self.add_scrollbar(self.lines[self.scroll_offset + y], y)

    def handle_key(self, key: str) -> bool:
        step = get_scroll_step(key, self.visible_count, self.row_count)
        self.scroll_by(step)
        if key in ("enter", " "):
            self.context.popup = None
            return True
        return bool(step)

    def get_hints(self) -> list[KeyHint]:
        return [KeyHint("escape", "close")]


class KeyValuePopup(_ReadOnlyPopup[w.Table]):
    """A two-column table of names and untruncated values, such as row details or key help."""

    def _get_pairs(self) -> list[tuple[str, str]]:
        return [(sanitize_line(row.cells[0]), row.cells[1]) for row in self.widget.rows]

    def measure_width(self) -> SizeRange:
        columns = zip(*self._get_pairs(), strict=True)
        return SizeRange(20, sum(max(map(cell_len, column)) for column in columns) + 4)

    def measure_height(self, width: int) -> SizeRange:
        pairs = self._get_pairs()
        name_width = min(max((cell_len(name) for name, _ in pairs), default=0), (width - 4) // 2)
        self.lines = [
            build_strip(
                (" " + fit_text(left, name_width) + "  ", self.palette.accent), (right, None)
            )
            for name, value in pairs
            for left, right in zip_longest(
                wrap_words(name, name_width),
                wrap_words(value, width - name_width - 4),
                fillvalue="",
            )
        ]
        return SizeRange(1, self.row_count)


class OutputPopup(_ReadOnlyPopup[w.Column]):
    """Command output and agent replies, for an application that has no transcript."""

    def __init__(
        self, context: RenderContext, render: Callable[[w.Widget, int, Palette], list[Strip]]
    ) -> None:
        super().__init__(w.Column([]), context)
        self._render_cached = lru_cache(1)(
            lambda width, palette: render(self.widget, width, palette)
        )

    def append_output(self, widget: w.Widget, title: str) -> None:
        """Add `widget`, and scroll to the start of a Markdown reply or the end of other output."""
        retained = self.widget.children[1 - _MAX_OUTPUT_ENTRIES :]
        self.widget = w.Column([*retained, w.Column([widget], title)])
        self._render_cached.cache_clear()
        self.scroll_offset = self.row_count if isinstance(widget, w.Markdown) else UNBOUNDED

    def measure_height(self, width: int) -> SizeRange:
        self.lines = self._render_cached(width - 1, self.palette)
        return SizeRange(1, self.row_count)

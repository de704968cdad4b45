"""Buttons, checkboxes, selects and text inputs.

Each control shows the user's change at once, and adopts the view's value when the reply arrives.
"""

from __future__ import annotations

from rich.cells import cell_len
from rich.style import Style
from textual.strip import Strip

from pliant.channels.tui.render.strips import (
    UNBOUNDED,
    SizeRange,
    build_strip,
    clamp,
    fit_text,
    sanitize_line,
    truncate_text,
    wrap_words,
)
from pliant.channels.tui.widgets.components.component import Component, KeyHint, RenderContext
from pliant.channels.tui.widgets.components.inline_input import InlineInput
from pliant.channels.tui.widgets.components.popups import MenuPopup
from pliant.protocol import widgets as w

ACTIVATION_KEYS = ("enter", " ")


def _format_caption(label: str, available_width: int) -> str:
    label = truncate_text(sanitize_line(label), available_width - 1)
    return label + " " if label else ""


class ButtonComponent(Component[w.Button]):
    """A button that Enter, Space or a click presses."""

    is_focusable = True  # Even when disabled, so that the focus does not move to another button.

    def measure_width(self) -> SizeRange:
        width = cell_len(sanitize_line(self.widget.label)) + 4
        return SizeRange(width, width)

    def render_line(self, y: int) -> Strip:
        button, palette = self.widget, self.palette
        color = palette.get_tone_style(button.tone) if button.tone else palette.accent
        style = palette.dim if button.disabled else color + Style(bold=True)
        style += Style(reverse=True) if self.is_focused else palette.panel
        label = truncate_text(sanitize_line(button.label), self.region.width - 4)
        # Without color, only the brackets distinguish a button from text.
        bracket_style = (
            style + Style(bold=False) if self.is_focused else palette.border + palette.panel
        )
        return build_strip(("[ ", bracket_style), (label, style), (" ]", bracket_style))

    def handle_key(self, key: str) -> bool:
        if key in ACTIVATION_KEYS and not self.widget.disabled:
            self.context.send_input(self, "press")
        return key in ACTIVATION_KEYS

    def handle_click(self, x: int, y: int) -> None:
        if x < self.measure_width().maximum:
            self.handle_key("enter")

    def get_hints(self) -> list[KeyHint]:
        return [] if self.widget.disabled else [KeyHint("enter", "press")]


class CheckboxComponent(Component[w.Checkbox]):
    """A checkbox with a label that wraps."""

    is_focusable = is_compact = True
    _is_checked = False

    def update_widget(self, widget: w.Checkbox) -> None:
        self.widget = widget
        if not self.context.is_awaiting_reply(self):
            self._is_checked = widget.checked

    def measure_width(self) -> SizeRange:
        width = cell_len(sanitize_line(self.widget.label)) + 4
        return SizeRange(min(width, 40), width)

    def measure_height(self, width: int) -> SizeRange:
        height = len(wrap_words(self.widget.label, width - 4))
        return SizeRange(height, height)

    def render_line(self, y: int) -> Strip:
        palette = self.palette
        box, color = ("[✓]", palette.ok) if self._is_checked else ("[ ]", palette.dim)
        if self.is_focused:
            color = palette.accent + Style(reverse=True)
        label = wrap_words(self.widget.label, self.region.width - 4)[y]
        prefix = ("   ", None) if y else (box, color)
        return build_strip(prefix, (" " + label, Style(bold=self.is_focused or None)))

    def handle_key(self, key: str) -> bool:
        if key in ACTIVATION_KEYS:
            self._is_checked = not self._is_checked
            self.context.send_input(self, "change", checked=self._is_checked)
        return key in ACTIVATION_KEYS

    def handle_click(self, x: int, y: int) -> None:
        if x < self.measure_width().maximum:
            self.handle_key(" ")

    def get_hints(self) -> list[KeyHint]:
        return [KeyHint(" ", "toggle")]


class SelectComponent(Component[w.Select]):
    """A drop-down list whose options open in a `MenuPopup`."""

    is_focusable = is_compact = True
    _selected_index: int | None = None
    _option_width = 0

    def update_widget(self, widget: w.Select) -> None:
        if not self._option_width or widget.options != self.widget.options:
            self._option_width = max(
                (cell_len(sanitize_line(option[:60])) for option in widget.options), default=1
            )
        self.widget = widget
        if not self.context.is_awaiting_reply(self):
            self._selected_index = widget.chosen

    def measure_width(self) -> SizeRange:
        width = cell_len(_format_caption(self.widget.label, UNBOUNDED)) + self._option_width + 4
        return SizeRange(min(width, 40), width)

    def render_line(self, y: int) -> Strip:
        width = min(self.region.width, self.measure_width().maximum)
        label = _format_caption(self.widget.label, max(width // 2, self.region.width // 2))
        value = (
            ""
            if self._selected_index is None
            else "".join(self.widget.options[self._selected_index : self._selected_index + 1])
        )
        field = f" {fit_text(sanitize_line(value or '–'), width - cell_len(label) - 4)} ▾ "
        style = self.palette.accent + Style(reverse=True) if self.is_focused else self.palette.panel
        return build_strip((label, self.palette.dim), (field, style))

    def _select_index(self, index: int) -> None:
        if index != self._selected_index:
            self._selected_index = index
            self.context.send_input(self, "change", index=index)

    def handle_key(self, key: str) -> bool:
        options = self.widget.options
        if options and key in ACTIVATION_KEYS:
            self.context.popup = MenuPopup(self.widget, self.context, self._select_from_menu)
        elif options and key in ("left", "right"):
            index = (
                0
                if self._selected_index is None
                else self._selected_index + (1 if key == "right" else -1)
            )
            self._select_index(clamp(index, 0, len(options) - 1))
        else:
            return False
        return True

    def _select_from_menu(self, option: str, index: int) -> None:
        """Select `option` by its text: the options may have changed while the menu was open."""
        options = self.widget.options
        if option in options:
            self._select_index(
                index if options[index : index + 1] == [option] else options.index(option)
            )

    def handle_click(self, x: int, y: int) -> None:
        if x < self.measure_width().maximum:
            self.handle_key("enter")

    def get_hints(self) -> list[KeyHint]:
        return [KeyHint("enter", "choose"), KeyHint("right", "next")]


class InputComponent(Component[w.Input]):
    """A labeled text field of one or more lines."""

    is_focusable = is_compact = True
    editor: InlineInput

    def __init__(self, widget: w.Input, context: RenderContext) -> None:
        super().__init__(widget, context)
        self.editor = InlineInput(widget.value)

    def update_widget(self, widget: w.Input) -> None:
        self.widget = widget
        self.editor.multiline = widget.lines > 1
        if not self.context.is_awaiting_reply(self) and widget.value != self.editor.text:
            self.editor.set_text(widget.value)

    def measure_width(self) -> SizeRange:
        return SizeRange(min(cell_len(self.widget.label), 20) + 16, UNBOUNDED)

    def measure_height(self, width: int) -> SizeRange:
        height = clamp(self.widget.lines, 1, 20)
        return SizeRange(height, height)

    def _format_label(self) -> str:
        return _format_caption(self.widget.label, self.region.width // 2)

    def _get_field_size(self) -> tuple[int, int]:
        return max(self.region.width - cell_len(self._format_label()) - 1, 1), self.region.height

    def render_line(self, y: int) -> Strip:
        palette, label = self.palette, self._format_label()
        prefix = build_strip(
            (" " * cell_len(label) if y else label, palette.dim),
            ("▏", (palette.accent if self.is_focused else palette.border) + palette.panel),
        )
        return prefix + self.editor.render_line(
            y, *self._get_field_size(), palette, self.is_focused
        ).apply_style(palette.panel)

    def handle_key(self, key: str) -> bool:
        previous_text = self.editor.text
        if key == "enter":
            self.context.send_input(self, "submit", text=previous_text)
        elif not self.editor.handle_key(key):
            return False
        elif self.editor.text != previous_text:
            self.context.send_input(self, "change", text=self.editor.text)
        return True

    def handle_paste(self, text: str) -> None:
        self.editor.insert_text(text)
        self.context.send_input(self, "change", text=self.editor.text)

    def handle_click(self, x: int, y: int) -> None:
        self.editor.handle_click(max(x - cell_len(self._format_label()) - 1, 0), y)

    def get_hints(self) -> list[KeyHint]:
        return [
            KeyHint("enter", "submit"),
            *[KeyHint("ctrl+j", "new line")] * self.editor.multiline,
        ]

"""The text input used inside components."""

from __future__ import annotations

from textual.strip import Strip

from pliant.channels.tui.render.palette import Palette
from pliant.channels.tui.widgets.text_input import TextInput


class InlineInput(TextInput):
    """A `TextInput` that renders one row at a time, and leaves Enter to its component."""

    def handle_key(self, key: str) -> bool:
        return super().handle_key(
            "\n" if self.multiline and key in ("ctrl+j", "shift+enter") else key
        )

    def render_line(
        self, y: int, width: int, height: int, palette: Palette, focused: bool = True
    ) -> Strip:
        rows = self.draw(width, height, palette, focused)
        return Strip(rows[y] if y < len(rows) else []).adjust_cell_length(width)

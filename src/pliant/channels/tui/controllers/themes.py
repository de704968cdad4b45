"""Selects the theme, and previews the theme under the picker's cursor."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pliant.channels.tui.backend.app_base import TerminalApp
from pliant.channels.tui.render.palette import create_extension_theme, set_up_themes
from pliant.channels.tui.services import AppServices
from pliant.channels.tui.state import AppState
from pliant.protocol.asks import Answer, Ask, Option
from pliant.protocol.errors import Invalid, NotFound
from pliant.protocol.items import Notice
from pliant.protocol.requests.bench import SaveSetting
from pliant.protocol.requests.extensions import ThemeSpec

if TYPE_CHECKING:
    from pliant.channels.tui.ask_dialog import AskDialog

AUTO_THEME = "auto"


class ThemeController:
    """Applies the configured theme, or the default for the terminal's background."""

    def __init__(
        self, backend: TerminalApp, state: AppState, services: AppServices, dark_terminal: bool
    ) -> None:
        self._backend, self._state, self._services = backend, state, services
        self._theme_name, self._dark_terminal = state.workbench_info.theme.lower(), dark_terminal
        self._extension_specs: list[ThemeSpec] = []
        self._picker: AskDialog | None = None
        set_up_themes(backend, self._theme_name, dark_terminal)

    @property
    def is_previewing(self) -> bool:
        return self._picker is not None

    def set_terminal_background(self, dark_terminal: bool) -> None:
        self._dark_terminal = dark_terminal
        self.apply_theme()

    def register_themes(self, specs: list[ThemeSpec]) -> None:
        """Register the new themes among `specs`. An invalid one is reported once."""
        for spec in specs:
            try:
                if spec not in self._extension_specs:
                    self._extension_specs.append(spec)
                    self._backend.register_theme(create_extension_theme(spec))
            except Invalid as error:
                self._state.active_tab.session.add_local_notice(Notice(str(error), "warn"))
        self.apply_theme()

    def apply_theme(self) -> None:
        """Apply the theme under the picker's cursor, or else the selected theme."""
        name, picker = self._theme_name, self._picker
        if picker and picker is self._state.active_tab.local_dialog and picker.menu.items:
            name = picker.menu.items[picker.menu.cursor].text
        available_themes = {theme.lower(): theme for theme in self._backend.available_themes}
        if not self._backend.no_color:
            default_theme = "dark" if self._dark_terminal else "light"
            self._backend.theme = available_themes.get(name.lower(), default_theme)

    async def select_theme(self, name: str) -> None:
        """Apply the theme `name` and save it as a setting. An empty `name` opens the picker."""
        other_names = sorted(set(self._backend.available_themes) - {"dark", "light"})
        names = [AUTO_THEME, "dark", "light", *other_names]
        if self._backend.no_color:
            raise Invalid("NO_COLOR is set, so no theme applies.")
        if not name:
            return self._open_picker(names)
        if name.lower() not in map(str.lower, names):
            raise NotFound(f"No theme {name}. A bare /theme lists them.")
        self._theme_name = name.lower()
        self.apply_theme()
        await self._services.connection.request(SaveSetting("theme", self._theme_name))
        return self._services.flash_message(f"The theme is {name}")

    def _open_picker(self, names: list[str]) -> None:
        def on_answer(answer: Answer) -> None:
            self._picker = None
            if answer.option:
                self._services.spawn(self.select_theme(answer.option))
            else:
                self.apply_theme()

        options = [
            Option(name, name, "follows the terminal" * (name == AUTO_THEME)) for name in names
        ]
        ask = Ask("Which theme?", options)
        self._picker = self._state.active_tab.open_local_dialog(ask, on_answer)
        lowercase_names = [name.lower() for name in names]
        if self._theme_name in lowercase_names:
            self._picker.menu.cursor = lowercase_names.index(self._theme_name)

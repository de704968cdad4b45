"""Controls the terminal's window: its title, clipboard, mouse reporting and notifications."""

from __future__ import annotations

import time

from pliant.channels.tui.backend.app_base import TerminalApp
from pliant.channels.tui.services import AppServices
from pliant.channels.tui.session_model import SessionModel
from pliant.channels.tui.state import AppState
from pliant.protocol.text import escape_control_characters, format_count, format_first_line

AWAY_SECONDS = 15  # After this long without a key, the user counts as away.


class TerminalWindow:
    """Writes the escape sequences that affect the window, not its cells."""

    def __init__(self, backend: TerminalApp, state: AppState, services: AppServices) -> None:
        self._backend, self._state, self._services = backend, state, services
        self._terminal = backend.terminal
        self._last_activity_time, self._title = time.monotonic(), ""

    def record_presence(self, is_present: bool) -> None:
        self._last_activity_time = time.monotonic() - AWAY_SECONDS * (not is_present)

    def set_title(self, title: str) -> None:
        if title != self._title:
            self._title = title
            self._terminal.write(f"\x1b]2;{_format_osc_text(title)} · Pliant\a")

    def notify_user(self, message: str, session: SessionModel) -> None:
        """Send `message` as a notification if the user is away or `session` is not active."""
        is_background = session is not self._state.active_tab.session
        if is_background:
            key = self._state.keymap.get_key_hint("next_session")
            self._services.flash_message(f"{format_first_line(message, 60)} · {key}", "info")
        is_away = time.monotonic() - self._last_activity_time >= AWAY_SECONDS
        if self._state.workbench_info.notify and (is_background or is_away):
            self._terminal.write(f"\x1b]9;{_format_osc_text(message)}\a\a")

    def copy_text(self, text: str) -> None:
        self._backend.copy_to_clipboard(text)
        line_count = text.count("\n") + 1
        count, unit = (line_count, "line") if line_count > 1 else (len(text), "character")
        self._services.flash_message(f"Copied {format_count(count, unit)}")

    def toggle_mouse(self) -> None:
        self._terminal.set_mouse_enabled(not self._terminal.mouse_enabled)
        status = "on" if self._terminal.mouse_enabled else "off: the terminal selects text"
        self._services.flash_message(f"Mouse {status}", "info")


def _format_osc_text(text: str) -> str:
    return escape_control_characters(format_first_line(text, 80)).replace("\t", " ")

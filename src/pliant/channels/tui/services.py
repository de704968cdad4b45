"""The interfaces through which components reach the layers above them.

Their methods are direct calls, not Textual messages: a queue would reorder input and delay echo.
"""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from typing import Protocol

from pliant.protocol.connection import Connection
from pliant.protocol.events import Delivery
from pliant.protocol.items import Image
from pliant.protocol.widgets import Tone


class AppServices(Protocol):
    """Facilities that any component may use. Implemented by `PliantApp`."""

    connection: Connection

    def spawn(self, work: Awaitable[object]) -> None:
        """Run `work` as a task. Repaint when it ends, and report its exception."""

    def request_repaint(self) -> None:
        """Schedule one repaint, after the callbacks that are ready now."""

    def flash_message(self, text: str, tone: Tone = "ok") -> None:
        """Display `text` in the status line for a few seconds."""

    def copy_text(self, text: str) -> None:
        """Copy `text` to the clipboard, and confirm that in the status line."""


class AppActions(Protocol):
    """What a component can ask the controllers to do. `PliantApp` delegates to them."""

    def submit_line(
        self, text: str, delivery: Delivery = "steer", images: Sequence[Image] = ()
    ) -> None:
        """Send a message or a command to the active session."""

    def switch_session(self, session_id: str) -> None:
        """Activate the tab of `session_id`, and open the session first if necessary."""

    def execute_action(self, action: str) -> None:
        """Run `action`: a name in `keymap.ACTIONS`, or a line to submit."""


class LayoutStatus(Protocol):
    """What components may read about the other panes. Implemented by `PaneLayout`."""

    @property
    def has_view(self) -> bool:
        """Whether the active session has a view."""

    @property
    def is_view_hidden(self) -> bool:
        """Whether the active session has a view that is not on the screen."""

    @property
    def is_view_focused(self) -> bool:
        """Whether the view pane has the focus."""

    @property
    def is_typing_in_panel(self) -> bool:
        """Whether the user is typing in an input of the view or of the review."""

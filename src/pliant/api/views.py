"""The interfaces of a session's live view and the workspace's saves, for tools and commands."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from pliant.protocol.widgets import Widget


class Saves(Protocol):
    """Named snapshots of a view, its state and the conversation. Names are case-insensitive."""

    @property
    def current_name(self) -> str:
        """The name under which this session was last saved or loaded."""

    def exists(self, name: str) -> bool: ...

    def write(self, name: str) -> None: ...

    async def load(self, name: str) -> str:
        """Opens the session that continues from the save `name`, and returns its id."""

    async def fork(self, name: str) -> str:
        """Like `load`, but always creates a session, which does not update the save."""

    def delete(self, name: str) -> None: ...

    async def share(self, name: str) -> Path | None:
        """Writes the source of the view in the save `name`, or of the open view, to a file.

        Returns the file's path, or None if the user declines to overwrite it.
        """


class Views(Protocol):
    """A session's live view."""

    @property
    def saves(self) -> Saves: ...

    async def mount(
        self, source: str, title: str = "", *, keep_state: bool = False, item: str = ""
    ) -> str:
        """Dry-runs the view `source`, mounts it, and returns its frame as text.

        If the view fails, raises a `PliantError` with the traceback and keeps the previous view.
        `item` is the id of the tool call that approvals belong to.
        """

    async def describe(self) -> str:
        """Returns the model's description of the mounted view."""

    async def run_do_command(self, words: str) -> tuple[Widget, str]:
        """Activates the control that `words` names, and waits for its effects.

        Returns the resulting frame, and the prompt that the view wants sent, if any.
        """

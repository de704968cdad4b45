"""The completion menu above the composer: commands after `/`, and paths after `@`."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

from pliant.channels.tui.chat.composer import Composer
from pliant.channels.tui.widgets.menu import Menu, MenuItem
from pliant.protocol.requests.bench import CommandInfo

_COMMAND = re.compile(r"/[^\s/.]*")
_MENTION = re.compile(r'(?<![^\s(])@(?:"[^"\n]*|[^\s"\ud800-\udfff]*)\Z')
_PREFIX_MATCH, _SUBSTRING_MATCH = 1, 2  # Ranks of a command name. 0 is an exact match.


class CompletionMenu:
    """Completes the word before the caret of `composer`."""

    def __init__(self, composer: Composer, find_paths: Callable[[str], object]) -> None:
        """`find_paths` receives a query, and must pass the result to `set_paths`."""
        self.menu = Menu()
        self._composer, self._find_paths = composer, find_paths
        self._word = ""  # The text being completed, which ends at the caret.
        self._paths_listed_for = ""
        self._cursor_moved = False
        self._matching_commands: list[CommandInfo] = []

    def update(self, commands: list[CommandInfo], commands_changed: bool = False) -> None:
        """Update the menu for the composer's text. `commands_changed` retries an empty result."""
        composer = self._composer
        before_caret = composer.text[max(composer.caret - 300, 0) : composer.caret]
        match = _COMMAND.fullmatch(composer.text) if before_caret == composer.text else None
        match = match or _MENTION.search(before_caret)
        is_restored = composer.history_index is not None or composer.replace_on_typing
        word = match[0] if match and not is_restored else ""
        should_retry = commands_changed and word.startswith("/") and not self._matching_commands
        if word == self._word and not should_retry:
            return
        self._word, self._cursor_moved = word, False
        if word.startswith("@"):
            self._find_paths(word[1:].removeprefix('"'))
        else:
            self._list_commands(commands)

    def is_current_query(self, query: str) -> bool:
        return self._word in (f"@{query}", f'@"{query}')

    def set_paths(self, query: str, paths: list[str]) -> None:
        """List `paths`, unless the user has typed a different `query` since."""
        if self.is_current_query(query):
            mentions = {path: f'@"{path}"' if " " in path else f"@{path}" for path in paths}
            items = [
                MenuItem(path, "", partial(self._insert_completion, mention))
                for path, mention in mentions.items()
            ]
            self.menu.set_items(items, cursor=0)
            self._paths_listed_for = self._word

    def close(self) -> bool:
        """Close the menu, and return whether it was open."""
        was_open = bool(self.menu.items)
        self.menu.set_items([])
        return was_open

    def handle_key(self, key: str, action: str) -> bool:
        """Handle `key`, which is bound to `action`. Return whether it was consumed."""
        if not self.menu.items:
            return False
        if key in ("up", "down"):
            self._cursor_moved = True
            self.menu.handle_key(key)
            return True
        if action == "next_pane":
            return self.menu.handle_key("enter")
        return action == "send" and self._handle_enter()

    def _handle_enter(self) -> bool:
        """Complete the selected item. Return False if the line should be submitted.

        Enter never runs a command whose name was neither typed in full nor selected.
        """
        selected_text = self.menu.items[self.menu.cursor].text
        if self._word.startswith("@"):
            is_complete = self._word[1:] == selected_text
            return (
                self._paths_listed_for == self._word
                and not is_complete
                and self.menu.handle_key("enter")
            )
        command, query = self._matching_commands[self.menu.cursor], self._word[1:].lower()
        if not self._cursor_moved and _rank_command(command, query) != _PREFIX_MATCH:
            return False
        self.menu.handle_key("enter")
        needs_argument = command.usage and not command.usage.startswith("[")
        return bool(needs_argument or not self._cursor_moved)

    def _list_commands(self, commands: list[CommandInfo]) -> None:
        query = self._word[1:].lower()
        matches = [
            command
            for command in commands
            if self._word and _rank_command(command, query) <= _SUBSTRING_MATCH
        ]
        self._matching_commands = sorted(
            matches, key=lambda command: (_rank_command(command, query), command.name)
        )
        items = [
            MenuItem(
                f"/{command.name}",
                f"{command.description}  {command.usage}".strip(),
                partial(self._insert_completion, f"/{command.name}"),
            )
            for command in self._matching_commands
        ]
        self.menu.set_items(items, 0)

    def _insert_completion(self, text: str) -> None:
        caret = self._composer.caret
        is_directory = text.endswith("/")  # The path continues, so no space is added.
        self._composer.replace_range(
            caret - len(self._word), caret, text if is_directory else f"{text} "
        )
        self.close()


def _rank_command(command: CommandInfo, query: str) -> int:
    name = command.name.lower()
    conditions = [query in (name, *command.aliases), name.startswith(query), query in name, True]
    return conditions.index(True)

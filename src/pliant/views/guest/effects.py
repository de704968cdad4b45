"""Effects: the actions that a handler may request from the host."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any

from pliant.views.guest.argument_aliases import accept_aliases, validate_handler
from pliant.views.guest.runtime import runtime
from pliant.views.guest.sources import convert_to_json_data, normalize_command

_MAX_CONTINUATIONS = 1000

requested_effects: list[dict[str, Any]] = []
continuations: dict[int, Callable[..., Any]] = {}
unattached_effects: list[Effect] = []
_tickets = count(1)


class Effect:
    """A requested action.

    One that is created outside a handler waits until it is called, so `Button("Go", run("make"))`
    works.
    """

    def __init__(self, fields: dict[str, Any], then: Any = None) -> None:
        self.fields, self._then = fields, validate_handler(then, "then=")
        self.line = runtime.get_calling_line()
        if runtime.in_handler:
            self()
        else:
            unattached_effects.append(self)

    def __call__(self, *_: Any) -> None:
        if self._then is None:
            requested_effects.append(self.fields)
            return
        ticket = next(_tickets)
        continuations[ticket] = self._then
        continuations.pop(ticket - _MAX_CONTINUATIONS, None)  # A declined effect is never answered.
        requested_effects.append(self.fields | {"then": ticket})


def attach_handler(function: Any, description: str) -> Callable[..., Any] | None:
    """Validates a control's handler, and marks it as used if it is an `Effect`."""
    if function in unattached_effects:
        unattached_effects.remove(function)
    return validate_handler(function, description)


@accept_aliases
def run(command: Any, then: Any = None) -> Effect:
    return Effect({"type": "run", "command": normalize_command(command)}, then)


@accept_aliases
def call(server: str, tool: str, args: Any = None, then: Any = None) -> Effect:
    fields = {"type": "call", "server": server, "tool": tool, "args": convert_to_json_data(args)}
    return Effect(fields, then)


def ask(prompt: Any) -> Effect:
    return Effect({"type": "ask", "text": str(prompt)})


def note(text: Any) -> Effect:
    return Effect({"type": "note", "text": str(text)})


def refresh(*_: Any) -> Effect:
    return Effect({"type": "refresh"})

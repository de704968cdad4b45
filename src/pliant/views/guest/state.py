"""`State`, and the serialization that lets its fields outlive the guest process.

Fields are pickled with protocol 0, which is text, so the host can mask secrets in it. Only a guest
ever loads a pickle.
"""

from __future__ import annotations

import pickle
import sys
from collections import Counter
from contextlib import suppress
from typing import Any

from pliant.views.guest.runtime import runtime

MAX_FIELD_CHARS = 1_000_000

_fields: dict[str, dict[str, Any]] = {}  # By the name of the variable that holds the State.
_defaults: dict[str, str | None] = {}
_unrestored: dict[str, str] = {}
creation_counts = Counter[str]()  # For the frame that is being built, by name.


class State:
    """A view's mutable fields. The same call returns the same fields in every frame.

    It may therefore be called inside `view()`.
    """

    def __init__(self, initial: dict[str, Any] | None = None, /, **fields: Any) -> None:
        if runtime.in_handler:  # A handler runs once, so this is an ordinary new object.
            self.update(initial, **fields)
            return
        owner = _get_owner_name(sys._getframe(1).f_code.co_name)
        self.__dict__ = current_fields = _fields.setdefault(owner, {})
        for name, default in ((initial or {}) | fields).items():
            if name not in current_fields:
                current_fields[name], _defaults[f"{owner}.{name}"] = default, _pickle_value(default)
        for key in [key for key in _unrestored if key.startswith(f"{owner}.")]:
            with suppress(Exception):  # An edit may have removed the value's class.
                current_fields[key[len(owner) + 1 :]] = pickle.loads(
                    _unrestored.pop(key).encode("latin-1")
                )

    def update(self, changes: dict[str, Any] | None = None, /, **fields: Any) -> None:
        vars(self).update(changes or {}, **fields)

    def get(self, name: str, default: Any = None) -> Any:
        return vars(self).get(name, default)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        vars(self)[name] = value

    def __contains__(self, name: str) -> bool:
        return name in vars(self)


def _get_owner_name(function_name: str) -> str:
    """Returns a key that edits rarely change: the variable, its function and a repeat count."""
    variable, separator, _ = runtime.get_calling_line().partition("=")
    name = variable.strip() if separator else "state"
    name = name if function_name in ("<module>", "view") else f"{function_name}:{name}"
    creation_counts[name] += 1
    return name if creation_counts[name] == 1 else f"{name}~{creation_counts[name]}"


def restore_state(pickles: dict[str, str]) -> None:
    _unrestored.update(pickles)


def serialize_state() -> dict[str, str]:
    """Pickles the fields that differ from their default, so that edited defaults take effect."""
    pickles = dict(_unrestored)
    for owner, current_fields in _fields.items():
        for name, value in current_fields.items():
            key, text = f"{owner}.{name}", _pickle_value(value)
            if text is None or text == _defaults.get(key):
                continue
            if len(text) > MAX_FIELD_CHARS:
                runtime.notes[f"{key} is too large to be kept in a save."] = None
            else:
                pickles[key] = text
    return pickles


def _pickle_value(value: Any) -> str | None:
    try:
        return pickle.dumps(value, 0).decode("latin-1")
    except Exception:  # Such as for a function. The value lasts only as long as this process.
        return None

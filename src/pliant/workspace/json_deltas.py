"""Saves a large record by appending its differences, so that a small change writes few bytes.

The file holds a whole record, then one line for each later save. A line is a list of operations
`[field names, added, removed]` on a dict or a set, or `[field names, value]` on any other field.
Field names are the encoded ones.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pliant.workspace.changeset import lstat_or_none

MIN_RECORD_BYTES = 16_000  # A smaller record is rewritten whole.
_ABSENT = object()
T = TypeVar("T")


def compute_delta(old: Any, new: Any, names: tuple[str, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """Yield the operations that turn the struct `old` into `new`."""
    if old == new:
        return
    if isinstance(new, dict) and isinstance(old, dict):
        yield names, find_changed_items(old, new), old.keys() - new.keys()
    elif isinstance(new, set) and isinstance(old, set):
        yield names, new - old, old - new
    elif isinstance(new, msgspec.Struct) and _has_named_fields(new) and type(old) is type(new):
        for name, encoded_name in zip(
            new.__struct_fields__, new.__struct_encode_fields__, strict=True
        ):
            yield from compute_delta(getattr(old, name), getattr(new, name), (*names, encoded_name))
    else:
        yield names, new


def find_changed_items(old: dict[str, T], new: dict[str, T]) -> dict[str, T]:
    """Return the items of `new` that `old` lacks, or has with another value."""
    return {
        key: value
        for key, value in new.items()
        if (old_value := old.get(key, _ABSENT)) is not value and old_value != value
    }


def _has_named_fields(struct: msgspec.Struct) -> bool:
    """Return whether every field is always encoded, as a key of an object."""
    config = struct.__struct_config__
    return not (config.array_like or config.omit_defaults)


def apply_deltas(data: Any, lines: Iterable[str]) -> None:
    """Update the decoded JSON `data` in place. Ignores a last line that was not written whole."""
    for line in lines:
        try:
            operations = json.loads(line)
        except ValueError:
            return
        for (*parent_names, name), value, *removed in operations:
            parent = data
            for parent_name in parent_names:
                parent = parent[parent_name]
            if not removed:
                parent[name] = value
            elif isinstance(value, dict):
                parent[name].update(value)
                for key in removed[0]:
                    del parent[name][key]
            else:
                parent[name] = list({*parent[name], *value}.difference(removed[0]))


class DeltaWriter:
    """Appends to one record's file while the appended lines are smaller than the record."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._record_size = 0
        self._file_identity: tuple[int, int] | None = None  # The inode and the size.

    def reset(self) -> None:
        """Record the file's size and inode. Call it after writing the whole record."""
        self._file_identity = self._read_identity()
        self._record_size = self._file_identity[1] if self._file_identity else 0

    def can_append(self) -> bool:
        """Return False if the record is small or due for a rewrite, or its file has changed.

        That includes a file that was replaced or removed, and an append that failed halfway.
        """
        if self._record_size < MIN_RECORD_BYTES or not self._file_identity:
            return False
        is_compact = self._file_identity[1] < 2 * self._record_size
        return is_compact and self._file_identity == self._read_identity()

    def append(self, old: msgspec.Struct, new: msgspec.Struct) -> None:
        """Append the differences between `old`, which the file must hold, and `new`.

        Never syncs.
        """
        if operations := list(compute_delta(old, new)):
            with self._file.open("a", encoding="ascii") as stream:
                stream.write("\n" + json.dumps(msgspec.to_builtins(operations)))
            self._file_identity = self._read_identity()

    def _read_identity(self) -> tuple[int, int] | None:
        file_status = lstat_or_none(self._file)
        return (file_status.st_ino, file_status.st_size) if file_status else None

"""Checks that a file still has the contents that a write was computed from."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from pliant.protocol.errors import FileChanged
from pliant.workspace.changeset import FileEntry, get_signature, read_entry, stat_file, stat_files


def check_digest(path: str, current: FileEntry | None, expected_digest: str | None) -> None:
    """Raise `FileChanged` unless `current` has the SHA-256 `expected_digest`.

    An empty `expected_digest` expects no file at `path`, and None skips the check.
    """
    if expected_digest not in (None, current.digest if current else ""):
        raise FileChanged(path)


def has_entry(tree: Path, path: str, expected: FileEntry | None) -> bool:
    """Return whether `path` matches `expected`, and was not written while it was hashed."""
    before = get_signature(stat_file(tree, path))
    return read_entry(tree, path) == expected and get_signature(stat_file(tree, path)) == before


def has_contents(file: Path, expected: bytes | None) -> bool:
    """Return whether `file` contains `expected`, and was not written while it was read.

    With `expected=None`, returns whether there is no file or link at that path.
    """
    before = stat_file(file.parent, file.name)
    if before is None or expected is None:
        return before is None and expected is None
    try:
        is_equal = before.st_size == len(expected) and file.read_bytes() == expected
    except FileNotFoundError:
        return False
    return is_equal and get_signature(stat_file(file.parent, file.name)) == get_signature(before)


def check_unchanged(
    tree: Path, paths: Iterable[str], earlier: Mapping[str, os.stat_result]
) -> None:
    """Raise `FileChanged` if one of `paths` was written since `stat_files` returned `earlier`."""
    current = stat_files(tree, paths := list(paths))
    for path in paths:
        if get_signature(current.get(path)) != get_signature(earlier.get(path)):
            raise FileChanged(path)

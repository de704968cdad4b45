"""Serializes a session's file writes, and records which lines each write added.

With that record, an edit can be applied to a file that another agent of the session has changed
since it was read, provided that the two did not change the same lines.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pliant.api.session import Session

MAX_ENTRIES = 256
MAX_ADDED_LINES = 2000  # A larger change is not recorded, so other agents must read it.


class _Entry(NamedTuple):
    """One write, which changed `path` from `old_digest` to `new_digest`."""

    path: str
    old_digest: str
    new_digest: str
    added_line_hashes: frozenset[int]


class EditLog:
    """The most recent file tool writes of one session."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()  # Held from reading a file until its write is recorded.
        self._entries: deque[_Entry] = deque(maxlen=MAX_ENTRIES)

    def record_write(
        self, path: str, old_digest: str, new_digest: str, added_lines: Sequence[str]
    ) -> None:
        """Record a write of `path`, unless it added more than `MAX_ADDED_LINES` lines."""
        if len(added_lines) <= MAX_ADDED_LINES:
            self._entries.append(_Entry(path, old_digest, new_digest, hash_lines(added_lines)))

    def find_added_lines(self, path: str, old_digest: str, new_digest: str) -> set[int] | None:
        """Return the hashes of the lines added between two versions of `path`.

        Returns None unless recorded writes alone lead from `old_digest` to `new_digest`.
        """
        line_hashes: set[int] = set()
        for entry in reversed(self._entries.copy()):
            if (entry.path, entry.new_digest) == (path, new_digest):
                line_hashes |= entry.added_line_hashes
                if (new_digest := entry.old_digest) == old_digest:
                    return line_hashes
        return None


_logs: WeakKeyDictionary[Session, EditLog] = WeakKeyDictionary()


def get_edit_log(session: Session) -> EditLog:
    return _logs.setdefault(session, EditLog())


def hash_lines(lines: Sequence[str]) -> frozenset[int]:
    """Return the hashes of the lines that are not blank."""
    return frozenset(hash(line.rstrip()) for line in lines if not line.isspace())

"""Reads a draft's own files, whatever permissions a command has left on them."""

from __future__ import annotations

import stat
import time
from pathlib import Path

from pliant.workspace.blobs import BlobStore
from pliant.workspace.changeset import (
    CLOCK_LAG_NS,
    FileEntry,
    get_signature,
    list_parent_directories,
    lstat_or_none,
    stat_file,
)


class DraftFileReader:
    """Stores a draft's files as blobs, and caches their entries by signature."""

    def __init__(self, blobs: BlobStore) -> None:
        self._blobs = blobs
        self._cached_entries: dict[str, tuple[int, FileEntry | None]] = {}

    def read_entry(self, tree: Path, path: str) -> FileEntry | None:
        """Return the entry of `path` in `tree`, or None if there is no file or link."""
        try:
            return self._read_cached(tree, path)
        except PermissionError:
            make_parents_accessible(tree, path)
        return self._read_cached(tree, path)

    def _read_cached(self, tree: Path, path: str) -> FileEntry | None:
        racy_after = time.time_ns() - CLOCK_LAG_NS
        signature = get_signature(status := stat_file(tree, path))
        if path in self._cached_entries and self._cached_entries[path][0] == signature:
            return self._cached_entries[path][1]
        entry = self._blobs.capture_file(tree, path)
        # A second write within one clock tick would leave the same signature.
        if status and status.st_ctime_ns < racy_after:
            self._cached_entries[path] = signature, entry
        return entry


def make_parents_accessible(tree: Path, path: str) -> None:
    """Give the owner full access to the parents of `path`. A draft ignores directory modes."""
    for directory in (tree, *(tree / name for name in list_parent_directories(path))):
        if not ((status := lstat_or_none(directory)) and stat.S_ISDIR(status.st_mode)):
            return
        if status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
            directory.chmod(status.st_mode | stat.S_IRWXU)

"""Finds moved copies of deleted files, which an accept must include so that no data is lost."""

from __future__ import annotations

import posixpath
from collections.abc import Callable

from pliant.workspace.changeset import (
    UNKNOWN_ENTRY,
    ChangeSet,
    FileEntry,
    lstat_or_none,
    read_entry,
    stat_files,
)
from pliant.workspace.drafts.files import DraftFiles
from pliant.workspace.git import NON_SOURCE_DIRECTORIES
from pliant.workspace.rename_detection import MAX_RENAME_PAIRS, detect_renames

_MAX_FILE_BYTES, _MAX_COMPARED_BYTES = 1 << 30, 2 << 20
_COPY_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".bak", ".old", ".orig")
_ARCHIVE_SUFFIXES = (".tar", ".tgz", ".zip", ".7z", ".gz", ".bz2", ".xz", ".zst")


def find_moved_copies(
    draft: DraftFiles, changes: ChangeSet, list_written_paths: Callable[[], list[str]]
) -> list[str]:
    """Return the draft's other files that may be the only copy of what `changes` deletes.

    `list_written_paths` returns the candidates. It is called only if contents would be lost.
    """
    kept_digests = {change.after.digest for change in changes if change.after}
    deleted = {
        change.path: change.before
        for change in changes
        if change.before and not change.after and change.before != UNKNOWN_ENTRY
        if change.before.digest not in kept_digests and not change.before.is_link
    }
    deleted_statuses = stat_files(draft.root, deleted)
    deleted = {path: deleted[path] for path, status in deleted_statuses.items() if status.st_size}
    if not deleted:
        return []
    selected_paths = {change.path for change in changes}
    candidates = [
        path
        for path in list_written_paths()
        if path not in selected_paths and ".git" not in path.lower().split("/")
    ]
    statuses = stat_files(draft.tree, candidates).items()
    sizes = {path: status.st_size for path, status in statuses if status.st_size <= _MAX_FILE_BYTES}
    deleted_sizes = {deleted_statuses[path].st_size for path in deleted}
    digests = {
        path: _get_digest(draft, path) for path, size in sizes.items() if size in deleted_sizes
    }
    deleted_digests = {entry.digest for entry in deleted.values()}
    copies = {path for path, digest in digests.items() if digest in deleted_digests}
    copied_digests = {digests[path] for path in copies}
    deleted = {path: entry for path, entry in deleted.items() if entry.digest not in copied_digests}
    new_files = {
        path: size
        for path, size in sizes.items()
        if path not in copies and {*path.split("/")}.isdisjoint(NON_SOURCE_DIRECTORIES)
        if not lstat_or_none(draft.root / path)
    }
    return sorted(copies | _find_altered_copies(draft, deleted, new_files))


def _find_altered_copies(
    draft: DraftFiles, deleted: dict[str, FileEntry], sizes: dict[str, int]
) -> set[str]:
    """Return the files in `sizes` that are an edited, compressed or archived `deleted` file."""
    if not (deleted and sizes):
        return set()
    basenames = {posixpath.basename(path) for path in deleted}
    names = {name + suffix for name in basenames for suffix in ("", *_COPY_SUFFIXES)}
    copies = {path for path in sizes if posixpath.basename(path) in names}
    archives = {path for path in sizes if path.endswith(_ARCHIVE_SUFFIXES)}
    if archives and len(draft.git.select_tracked(deleted)) < len(deleted):
        copies |= archives
    comparable = [path for path, size in sizes.items() if size <= _MAX_COMPARED_BYTES]
    if len(deleted) * len(comparable) <= MAX_RENAME_PAIRS:
        entries = {path: entry for path in comparable if (entry := draft.get_entry(path))}
        old_texts, new_texts = (
            {path: draft.blobs.read(entry, _MAX_COMPARED_BYTES) for path, entry in side.items()}
            for side in (deleted, entries)
        )
        copies |= detect_renames(old_texts, new_texts).keys()
    return copies


def _get_digest(draft: DraftFiles, path: str) -> str:
    try:
        return entry.digest if (entry := read_entry(draft.tree, path)) else ""
    except PermissionError:
        return ""

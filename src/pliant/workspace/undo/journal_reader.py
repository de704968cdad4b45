"""Converts a sandbox's write journal to a `TreeChange` that undo can reverse."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from pliant.file_lock import try_lock
from pliant.sandbox.supervisor import journal_log
from pliant.sandbox.supervisor.journal_log import FileState, JournalRecord
from pliant.workspace.blobs import BlobStore
from pliant.workspace.changeset import (
    LINK_MODE,
    UNKNOWN_ENTRY,
    Change,
    FileEntry,
    TreeChange,
    is_real_directory,
    list_parent_directories,
    lstat_or_none,
    read_entry,
    stat_file,
)
from pliant.workspace.git import is_cache_path
from pliant.workspace.merge import MAX_MERGE_BYTES

MAX_FILE_BYTES = 1 << 30
TOO_LARGE = "too large to save"
# After Pliant is killed, its supervisor first terminates the commands, for up to 4 seconds.
_SUPERVISOR_EXIT_TIMEOUT_SECONDS = 6.0


class _Version(Struct):
    """One side of a record. `copy_name` is its file in the journal, if `state.saved`."""

    state: FileState
    copy_name: str


class _Write(Struct):
    """Consecutive writes to one path. `is_attributed` means that only commands made them."""

    path: str
    before: _Version
    after: _Version
    is_attributed: bool


class JournalReader:
    """Reads the closed segments in `directory`. Call `discard_segments` once they are recorded."""

    def __init__(self, root: Path, directory: Path, waits_for_supervisor: bool) -> None:
        self._root, self._directory = root, directory
        self._segments: list[Path] = []
        self._records: list[JournalRecord] = []
        deadline = time.monotonic() + _SUPERVISOR_EXIT_TIMEOUT_SECONDS * waits_for_supervisor
        for segment in sorted(directory.glob(f"*{journal_log.SEGMENT_SUFFIX}")):
            if (data := _read_when_unlocked(segment, deadline)) is not None:
                self._segments.append(segment)
                self._records += journal_log.decode_segment(data)
        self._records = [record for record in self._records if record.state != journal_log.VOID]
        self._records.sort(key=lambda record: record.key)

    @property
    def has_records(self) -> bool:
        return bool(self._records)

    def build_tree_change(self, blobs: BlobStore) -> TreeChange:
        """Return the journaled changes, and store the contents that undo needs in `blobs`."""
        with ExitStack() as stack:
            for directory, mode in self._list_locked_directories():
                (self._root / directory).chmod(mode | stat.S_IRWXU)
                stack.callback((self._root / directory).chmod, mode)
            return self._build_tree_change(blobs)

    def _list_locked_directories(self) -> Iterator[tuple[str, int]]:
        """Yields, outermost first, each directory that a command left closed to its owner."""
        modes = {record.path: record.after.mode for record in self._records}
        for path, mode in sorted(modes.items()):
            is_locked = stat.S_ISDIR(mode) and not mode & stat.S_IXUSR
            if (
                is_locked
                and (present := lstat_or_none(self._root / path))
                and present.st_mode == mode
            ):
                yield path, mode

    def _build_tree_change(self, blobs: BlobStore) -> TreeChange:
        tree_change, directories = TreeChange(), dict[str, tuple[int, int]]()
        for write in self._list_writes(tree_change):
            path, sides = write.path, (write.before.state, write.after.state)
            old_mode, new_mode = (side.mode if stat.S_ISDIR(side.mode) else 0 for side in sides)
            if old_mode or new_mode:
                directories[path] = directories.get(path, (old_mode,))[0], new_mode
            if max(side.size for side in sides) > MAX_FILE_BYTES:
                tree_change.unrestorable_paths[path] = TOO_LARGE
            elif (change := self._build_change(write, blobs)) is None:
                tree_change.unrestorable_paths[path] = "its saved copy is incomplete"
            elif change.before != change.after:
                tree_change.changes.append(change)
                tree_change.mtimes.setdefault(path, write.before.state.mtime)
                tree_change.unattributed.update([] if write.is_attributed else [path])
        for path, (old_mode, new_mode) in directories.items():
            if old_mode and new_mode and old_mode != new_mode:
                tree_change.directory_modes[path] = stat.S_IMODE(old_mode), stat.S_IMODE(new_mode)
            elif old_mode != new_mode:
                side = (
                    tree_change.created_directories if new_mode else tree_change.removed_directories
                )
                side[path] = stat.S_IMODE(old_mode or new_mode)
        return tree_change

    def discard_segments(self) -> None:
        for segment in self._segments:
            segment.unlink()
        for record in self._records:
            for side, suffix in ((record.before, "before"), (record.after, "after")):
                if side.saved:
                    (self._directory / f"{record.key}.{suffix}").unlink(missing_ok=True)

    def _list_writes(self, tree_change: TreeChange) -> Iterator[_Write]:
        """Yield the writes that undo can revert, and add the rest to `unrestorable_paths`."""
        skipped = {record.path for record in self._records if record.state == journal_log.SKIPPED}
        for path in skipped:
            if skipped.isdisjoint(list_parent_directories(path)):
                tree_change.unrestorable_paths[
                    path + "/" * is_real_directory(self._root / path)
                ] = TOO_LARGE
        for write in self._join_records():
            chain = list_parent_directories(f"{write.path}/")
            repository = next((name for name in chain if f"/{name}".endswith("/.git")), "")
            is_deletion = write.before.state.has_content and not write.after.state.mode
            if is_cache_path(write.path) and not (is_deletion or write.path.endswith(".cache")):
                continue
            # Reverting part of git's own state would corrupt it. A deleted `.git` is restored
            # whole.
            if repository and is_real_directory(self._root / repository):
                if repository == write.path and not write.before.state.mode:
                    tree_change.unrestorable_paths[f"{repository}/"] = "a new repository"
            elif skipped.isdisjoint(chain):
                yield write

    def _join_records(self) -> list[_Write]:
        """Join each record to the path's previous one, unless another program wrote in between."""
        writes: list[_Write] = []
        latest: dict[str, _Write] = {}
        for record in (record for record in self._records if record.state != journal_log.SKIPPED):
            before = _Version(record.before, f"{record.key}.before")
            after = _Version(record.after, f"{record.key}.after")
            if record.state == journal_log.OPEN:  # The supervisor was killed.
                present = stat_file(self._root, record.path)
                if is_real_directory(self._root / record.path):
                    present = lstat_or_none(self._root / record.path)
                after.state = FileState.from_stat(present)
            write = _Write(record.path, before, after, record.state == journal_log.DONE)
            earlier = latest.get(record.path)
            if earlier and earlier.after.state.get_signature() == before.state.get_signature():
                if earlier.before.state.has_content and not earlier.before.state.saved:
                    earlier.before.copy_name = before.copy_name
                    earlier.before.state.saved = before.state.saved
                earlier.after = after
                earlier.is_attributed &= write.is_attributed
            else:
                writes.append(write)
                latest[record.path] = write
        return writes

    def _build_change(self, write: _Write, blobs: BlobStore) -> Change | None:
        """Return None if the copy of the earlier contents is damaged."""
        path, old, new = write.path, write.before.state, write.after.state
        if old.has_content and not old.saved:  # Only its mode or its times were changed.
            if old.mode == new.mode or not (present := read_entry(self._root, path)):
                return Change(path, None, None)
            return Change(
                path, FileEntry(old.mode, present.digest), FileEntry(new.mode, present.digest)
            )
        before = self._store_copy(write.before, blobs) if old.has_content else None
        if old.has_content and not before:
            return None
        if not new.has_content:
            return Change(path, before, None)
        if after := self._store_copy(write.after, blobs):
            return Change(path, before, after)
        if FileState.from_stat(stat_file(self._root, path)).get_signature() != (
            new.get_signature()
        ):
            return Change(path, before, UNKNOWN_ENTRY)  # Another program has written it since.
        # A digest shows that the file is unchanged. Only a merge needs the contents.
        if before and new.size <= MAX_MERGE_BYTES:
            return Change(path, before, blobs.capture_file(self._root, path))
        return Change(path, before, read_entry(self._root, path))

    def _store_copy(self, version: _Version, blobs: BlobStore) -> FileEntry | None:
        state = version.state
        copy_status = lstat_or_none(self._directory / version.copy_name) if state.saved else None
        if not (copy_status and copy_status.st_size == state.size):
            return None
        copy = blobs.capture_file(self._directory, version.copy_name)
        return copy and FileEntry(
            LINK_MODE if stat.S_ISLNK(state.mode) else state.mode, copy.digest
        )


def pop_refused_path(directory: Path) -> str:
    """Return and clear the path of the latest write that the journal refused, or ""."""
    file = directory / journal_log.REFUSALS_FILE
    if not os.access(file, os.F_OK):
        return ""
    path = os.fsdecode(file.read_bytes())
    file.unlink()
    return path


def _read_when_unlocked(segment: Path, deadline: float) -> bytes | None:
    with segment.open("rb") as stream:
        while not try_lock(stream.fileno(), shared=True):
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.01)
        return stream.read()

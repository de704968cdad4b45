"""Finds what changed in the workspace since a snapshot, and the previous contents.

Git's index already identifies the contents of every clean file, so only other files are copied.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct, field

from pliant.workspace import versioned_json
from pliant.workspace.blobs import BlobStore
from pliant.workspace.changeset import (
    Change,
    FileEntry,
    TreeChange,
    get_signature,
    is_real_directory,
    list_files_if_small,
    list_parent_directories,
    stat_file,
    stat_files,
)
from pliant.workspace.git import NON_SOURCE_DIRECTORIES, Git, is_cache_path
from pliant.workspace.paths import SNAPSHOT_FILE
from pliant.workspace.undo.backup import BackupPack, PackEntry
from pliant.workspace.undo.git_index import SavedIndex
from pliant.workspace.undo.git_objects import MAX_FILE_BYTES, read_staged_entries
from pliant.workspace.undo.tree_metadata import TreeMetadata
from pliant.workspace.write_detection import IGNORED_DIRECTORY_REASON, was_written_between

MAX_IGNORED_BYTES = 64 << 20  # Of one directory.
MAX_CHECKED_FILES = 1000  # Files checked per turn in an ignored directory. Undo checks the rest.


class _SnapshotState(Struct):
    """The stored description of a snapshot."""

    indexes: dict[str, str] = {}  # The saved index of each repository, by its path's prefix.
    # The files that no index describes.
    backups: dict[str, PackEntry | None] = field(default_factory=dict, name="kept")
    ignored: set[str] = set()
    # The ignored directories whose files are backed up.
    backed_up_directories: set[str] = field(default_factory=set, name="small")
    directory_modes: dict[str, int] = field(default_factory=dict, name="folders")
    start_time_ns: int = field(default=0, name="began")


class Snapshot:
    """A snapshot of the workspace `root`, stored in `directory`."""

    def __init__(
        self, root: Path, directory: Path, cache_directory: Path, private_directory: Path
    ) -> None:
        self._root, self._directory, self._cache_directory = root, directory, cache_directory
        own_directories = [
            path for path in (private_directory, cache_directory) if path.is_relative_to(root)
        ]
        self._private_prefixes = tuple(f"{path.relative_to(root)}/" for path in own_directories)
        self._pack = BackupPack(root, directory / "pack")
        self._metadata = TreeMetadata(root, directory / "modes.json")
        self._skipped_directories = {*self._private_prefixes}
        self._indexes: dict[str, SavedIndex] = {}

    def exists(self) -> bool:
        return (self._directory / SNAPSHOT_FILE).exists()

    def capture(self) -> None:
        """Record the workspace's current state, replacing the previous snapshot."""
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        state, paths = _SnapshotState(start_time_ns=self._read_clock()), set[str]()
        prefixes, has_index_changed, is_first = [""], False, not self._indexes
        if not is_first:  # On the first capture, the ignored directories are not known yet.
            self._check_names()
        for prefix in prefixes:
            git = Git(self._root / prefix, self._cache_directory)
            new_index = SavedIndex(self._directory / f"index-{len(self._indexes)}")
            index = self._indexes.setdefault(prefix, new_index)
            state.indexes[prefix] = index.file.name if git.repository_root else ""
            is_saved, (lines, is_refreshed) = index.save(git), index.refresh(git)
            has_index_changed |= is_saved or is_refreshed
            opaque_names = [(prefix + name, False) for name in index.opaque_paths]
            for name, is_ignored in (*self._parse_status_lines(git, prefix, lines), *opaque_names):
                if is_ignored:
                    state.ignored.add(name)
                if not name.endswith("/"):
                    paths.update([] if is_ignored and is_cache_path(name) else [name])
                elif is_ignored:
                    paths.update(self._select_files_to_back_up(name, state))
                elif os.path.lexists(self._root / name / ".git"):
                    prefixes.append(name)
        self._skipped_directories = {*state.ignored, *self._private_prefixes}
        if is_first:
            self._check_names()
        if has_index_changed:
            self._metadata.record_file_modes(self._skipped_directories, state.start_time_ns)
        paths.update(
            path
            for path in self._metadata.list_racy_files(state.start_time_ns)
            if path not in state.ignored
        )
        state.directory_modes = self._metadata.get_directory_modes()
        state.backups = self._pack.back_up_files(paths, state.start_time_ns)
        versioned_json.save_record_unsynced(self._directory / SNAPSHOT_FILE, state)

    def _read_clock(self) -> int:
        """Return the current time by the file system's clock, which lags the system clock."""
        os.utime(self._directory)
        return os.stat(self._directory).st_ctime_ns

    def compare(self, blobs: BlobStore) -> TreeChange:
        """Return the changes since `capture`, and store their contents in `blobs`."""
        tree_change = TreeChange()
        state = (
            versioned_json.load_record(self._directory / SNAPSHOT_FILE, _SnapshotState)
            or _SnapshotState()
        )
        before: dict[str, FileEntry | None] = {}
        present = stat_files(self._root, state.backups)
        for path, backup in state.backups.items():
            signature = get_signature(status := present.get(path))
            # Two writes within one clock tick can have the same signature.
            is_racy = bool(status and status.st_ctime_ns >= state.start_time_ns)
            if backup and backup.offset < 0:
                if signature != backup.signature:
                    tree_change.unrestorable_paths[path] = "too large to keep"
            elif is_racy or signature != (backup.signature if backup else 0):
                before[path] = self._pack.extract_file(backup, blobs) if backup else None
        if self._indexes:
            self._check_names()
        for prefix in state.indexes:
            self._compare_repository(prefix, state, blobs, before, tree_change)
        self._compare_ignored(state, before, tree_change)
        for path, old in sorted(before.items()):
            if (status := stat_file(self._root, path)) and status.st_size > MAX_FILE_BYTES:
                tree_change.unrestorable_paths[path] = "too large to keep"
            elif (new := blobs.capture_file(self._root, path)) != old:
                tree_change.changes.append(Change(path, old, new))
        self._compare_directories(state, tree_change)
        return tree_change

    def discard(self) -> None:
        (self._directory / SNAPSHOT_FILE).unlink(missing_ok=True)

    def _check_names(self) -> None:
        if self._metadata.scan_names(self._skipped_directories):
            for index in self._indexes.values():
                index.untracked_lines = None

    def _select_files_to_back_up(self, directory: str, state: _SnapshotState) -> list[str]:
        """Return a small ignored directory's files, which may be the only copy of user data."""
        if directory.split("/")[-2] in NON_SOURCE_DIRECTORIES:
            return []
        if (names := list_files_if_small(self._root / directory, MAX_IGNORED_BYTES)) is not None:
            state.backed_up_directories.add(directory)
        return [directory + name for name in names or ()]

    def _compare_ignored(
        self, state: _SnapshotState, before: dict[str, FileEntry | None], tree_change: TreeChange
    ) -> None:
        time_range = state.start_time_ns, self._read_clock()
        for directory in (
            name for name in state.ignored if name.endswith("/") and not is_cache_path(name)
        ):
            path = self._root / directory
            if (
                directory in state.backed_up_directories
                and (names := list_files_if_small(path, 1 << 60)) is not None
            ):
                paths = (directory + name for name in names if not is_cache_path(name))
                before |= {path: None for path in paths if path not in state.backups}
            elif not is_real_directory(path) or (
                is_written := was_written_between(path, *time_range, MAX_CHECKED_FILES)
            ):
                tree_change.unrestorable_paths[directory] = IGNORED_DIRECTORY_REASON
            elif is_written is None:
                tree_change.unchecked_directories[directory] = time_range

    def _compare_directories(self, state: _SnapshotState, tree_change: TreeChange) -> None:
        filled = {
            directory
            for change in tree_change.changes
            if not change.before
            for directory in list_parent_directories(change.path)
        }
        tree_change.created_directories = dict.fromkeys(filled - state.directory_modes.keys(), 0)
        emptied = {
            directory
            for change in tree_change.changes
            if not change.after
            for directory in list_parent_directories(change.path)
        }
        removed_prefixes = tuple(
            f"{directory}/"
            for directory in emptied
            if not is_real_directory(self._root / directory)
        )
        tree_change.removed_directories = {
            directory: mode
            for directory, mode in state.directory_modes.items()
            if f"{directory}/".startswith(removed_prefixes)
        }

    def _compare_repository(
        self,
        prefix: str,
        state: _SnapshotState,
        blobs: BlobStore,
        before: dict[str, FileEntry | None],
        tree_change: TreeChange,
    ) -> None:
        name, repository_path = state.indexes[prefix], self._root / prefix
        index = self._indexes.get(prefix) or SavedIndex(self._directory / (name or "no-index"))
        git = (
            Git(repository_path, self._cache_directory, standalone=not name)
            if is_real_directory(repository_path)
            else None
        )
        lines, touched = index.compare(git) if git else ([], [])
        if not git or (
            name and (not git.repository_root or (prefix and git.repository_root != git.tree))
        ):
            tree_change.unrestorable_paths[prefix or "./"] = "its repository is gone"
            return
        listed, unbacked_paths = dict(self._parse_status_lines(git, prefix, lines)), []
        for path, is_ignored in ({prefix + name: False for name in touched} | listed).items():
            directories = {f"{directory}/" for directory in list_parent_directories(path)}
            if (
                path in state.backups
                or path in state.indexes
                or {path, *directories} & state.ignored
            ):
                continue
            if is_ignored:
                if not is_cache_path(path) and path[:-1] not in state.directory_modes:
                    self._add_new_ignored(path, before, tree_change)
            elif path.endswith("/"):
                tree_change.unrestorable_paths[path] = "a new repository"
            else:
                unbacked_paths.append(path[len(prefix) :])
        staged, inexact = (
            read_staged_entries(git, index.file, unbacked_paths, blobs) if name else ({}, set())
        )
        modes = self._metadata.load_file_modes(prefix + name for name in staged) if staged else {}
        for relative_path in unbacked_paths:
            path, entry = prefix + relative_path, staged.get(relative_path)
            if relative_path in inexact and path not in listed:
                continue  # It is clean, and only its timestamps have changed.
            if relative_path in inexact:
                tree_change.unrestorable_paths[path] = "git cannot give its earlier bytes"
            if entry or relative_path not in staged:
                before[path] = entry and FileEntry(modes[path], entry.digest)

    def _add_new_ignored(
        self, path: str, before: dict[str, FileEntry | None], tree_change: TreeChange
    ) -> None:
        if not path.endswith("/"):
            before[path] = None
        elif (names := list_files_if_small(self._root / path, MAX_IGNORED_BYTES)) is not None:
            before |= {path + name: None for name in names if not is_cache_path(name)}
        else:
            tree_change.unrestorable_paths[path] = IGNORED_DIRECTORY_REASON

    def _parse_status_lines(
        self, git: Git, prefix: str, lines: list[str]
    ) -> Iterator[tuple[str, bool]]:
        """Yield each name that differs from the saved index, and whether it is ignored."""
        prefix_length = len(f"{git.tree}/") - len(os.path.join(git.repository_root or git.tree, ""))
        for line in lines:
            if line[1] == " " or (name := prefix + line[3 + prefix_length :]).startswith(
                self._private_prefixes
            ):
                continue
            parts = name.split("/")[:-1] if line[0] == "?" else []
            if depth := next(
                (index for index, part in enumerate(parts, 1) if part in NON_SOURCE_DIRECTORIES), 0
            ):
                yield "/".join(parts[:depth]) + "/", True
            else:
                yield name, line[0] == "!"

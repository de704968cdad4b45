"""Tracks what git does not store about a tree: its directories and its exact file modes."""

from __future__ import annotations

import stat
from collections.abc import Collection, Iterable
from pathlib import Path

from pliant.workspace import versioned_json
from pliant.workspace.change_scanner import ChangeScanner
from pliant.workspace.changeset import get_default_mode, get_entry_mode, lstat_or_none


class TreeMetadata:
    """Scans `root`, and stores its file modes in `file`. `skipped` directories end in "/"."""

    def __init__(self, root: Path, file: Path) -> None:
        self._root, self._file = root, file
        self._name_scanner: ChangeScanner | None = None
        self._mode_scanner: ChangeScanner | None = None
        self._non_default_modes: dict[str, int] = {}
        self._directories: list[str] = []
        self._changed_at: dict[str, int] = {}  # In seconds. Only for racy files.

    def scan_names(self, skipped: Collection[str]) -> bool:
        """Rescan, and return whether a name was added or removed, or a `.gitignore` changed."""
        scanner = self._name_scanner or ChangeScanner(self._root, watched_name=".gitignore")
        self._name_scanner, self._directories = None, []

        def enter(directory: str) -> bool:
            if is_entered := _should_enter(directory, skipped):
                self._directories.append(directory)
            return is_entered

        has_changed, self._name_scanner = bool([*scanner.scan(enter)]), scanner
        return has_changed

    def get_directory_modes(self) -> dict[str, int]:
        """Return the mode of each directory that the last `scan_names` entered."""
        statuses = (
            (directory, lstat_or_none(f"{self._root}/{directory}"))
            for directory in self._directories
        )
        return {directory: stat.S_IMODE(status.st_mode) for directory, status in statuses if status}

    def record_file_modes(self, skipped: Collection[str], now: int) -> None:
        """Store every file mode that differs from the default, and note the racy files."""
        scanner, self._mode_scanner = self._mode_scanner or ChangeScanner(self._root), None
        default_mode, second = get_default_mode(), now // 10**9
        for listing in scanner.scan(lambda directory: _should_enter(directory, skipped)):
            for path, status in listing.items():
                if status and (changed_second := status.st_ctime_ns // 10**9) >= second:
                    self._changed_at[path] = changed_second
                if status and status.st_mode != default_mode:
                    self._non_default_modes[path] = get_entry_mode(status)
                else:
                    self._non_default_modes.pop(path, None)
        versioned_json.save_record_unsynced(self._file, self._non_default_modes)
        self._mode_scanner = scanner

    def load_file_modes(self, paths: Iterable[str]) -> dict[str, int]:
        """Return the last recorded modes of `paths`, which another process may have recorded."""
        stored_modes = versioned_json.load_record(self._file, dict[str, int]) or {}
        return {path: stored_modes.get(path, get_default_mode()) for path in paths}

    def list_racy_files(self, now: int) -> list[str]:
        """Return the files changed in the second of `now`, where git can miss another change."""
        self._changed_at = {
            path: second for path, second in self._changed_at.items() if second >= now // 10**9
        }
        return list(self._changed_at)


def _should_enter(directory: str, skipped: Collection[str]) -> bool:
    return f"{directory}/" not in skipped and not f"/{directory}".endswith("/.git")

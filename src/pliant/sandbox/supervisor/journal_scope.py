"""Decides which paths a write journal records, and how much of their earlier contents it saves."""

from __future__ import annotations

import os

MAX_SAVED_BYTES = 1 << 30
# A tool can rebuild a generated directory, so past these limits its writes are not recorded.
MAX_GENERATED_BYTES, MAX_GENERATED_PATHS = 32 << 20, 2000

CACHE_DIRECTORIES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis")
# Only names that hold nothing else. A virtual environment or a CMake build can lie among sources.
_GENERATED_NAMES = ("node_modules", "site-packages", "CMakeFiles", ".next", ".nuxt", ".gradle")
_CACHE_MARKER = "CACHEDIR.TAG"


class JournalScope:
    """Tracks a journal's limits. Paths are relative to `root`; `excluded` are never recorded."""

    def __init__(self, root: str, excluded: list[str]) -> None:
        self.root, self._excluded = root, excluded
        self.reset()

    def reset(self) -> None:
        """Reset the usage counters and the skipped paths."""
        self.skipped: set[str] = set()
        self.saved_bytes = 0
        self._generated_roots: dict[str, str] = {"": ""}
        self._generated_usage: dict[str, tuple[int, int]] = {}

    def is_recorded(self, path: str) -> bool:
        prefix = ""
        for name in path.split("/"):
            prefix += name
            if name in CACHE_DIRECTORIES or prefix in self.skipped or prefix in self._excluded:
                return False
            prefix += "/"
        return True

    def charge_generated_directory(self, path: str, byte_count: int) -> str:
        """Count one write. Return the generated directory that it takes past a limit, or ""."""
        parent, _, name = path.rpartition("/")
        if name == _CACHE_MARKER and parent:
            self._generated_roots[parent] = self._find_generated_root(parent) or parent
        if not (directory := self._find_generated_root(parent)):
            return ""
        path_count, used_bytes = self._generated_usage.get(directory, (0, 0))
        path_count, used_bytes = path_count + 1, used_bytes + byte_count
        self._generated_usage[directory] = path_count, used_bytes
        is_over_limit = path_count > MAX_GENERATED_PATHS or used_bytes > MAX_GENERATED_BYTES
        return directory if is_over_limit else ""

    def _find_generated_root(self, directory: str) -> str:
        """Return the outermost generated directory at or above `directory`, or ""."""
        if directory not in self._generated_roots:
            parent, _, name = directory.rpartition("/")
            root = self._find_generated_root(parent)
            if not root and (name in _GENERATED_NAMES or self._has_marker(directory)):
                root = directory
            self._generated_roots[directory] = root
        return self._generated_roots[directory]

    def _has_marker(self, directory: str) -> bool:
        return os.access(f"{self.root}/{directory}/{_CACHE_MARKER}", os.F_OK)

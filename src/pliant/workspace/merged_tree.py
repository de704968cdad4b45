"""Lists and searches the workspace with a draft's changes applied."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Event

from msgspec.structs import replace

from pliant.sandbox.credentials import list_credential_paths
from pliant.workspace.changeset import ChangeSet, is_within
from pliant.workspace.git import Git
from pliant.workspace.location import Location, Match


class MergedTree:
    """The workspace `root`, with `changes` read from the draft's `tree`."""

    def __init__(
        self,
        root: Path,
        tree: Path,
        changes: ChangeSet,
        cache_directory: Path,
        private_directories: Sequence[Path],
    ) -> None:
        self._root = root
        self._tree = tree
        self._cache_directory = cache_directory
        self._private_directories = private_directories
        self._changes = {change.path: change.after for change in changes}

    def list_paths(self, location: Location) -> list[str]:
        """Return the visible files at or below `location`, sorted."""
        git, start, prefix = self._resolve_scope(location)
        names = git.list_directory_files(start) if os.path.lexists(git.tree / start) else []
        paths = [prefix + name for name in names] if prefix else names
        return sorted(
            [
                *filter(self._build_visibility_filter(location), paths),
                *self._list_draft_files(location),
            ]
        )

    def search(
        self, pattern: str, location: Location, include: str, limit: int, cancelled: Event
    ) -> list[Match]:
        """Return the first `limit` lines at or below `location` that match `pattern`."""
        from pliant.workspace.search import search_files

        git, start, prefix = self._resolve_scope(location)
        is_visible, results = self._build_visibility_filter(location), list[Match]()
        if draft_files := [
            path
            for path in self._list_draft_files(location)
            if not (self._tree / path).is_symlink()
        ]:
            draft_git = Git(self._tree, self._cache_directory, standalone=True)
            results += search_files(
                draft_git, pattern, draft_files, include, lambda path: True, limit, cancelled
            )
        if (git.tree / start).is_dir() or (git.tree / start).is_file():
            matches = search_files(
                git,
                pattern,
                [start],
                include,
                lambda name: is_visible(prefix + name),
                limit,
                cancelled,
            )
            results += [replace(match, path=prefix + match.path) for match in matches]
        return sorted(results, key=lambda match: (match.path, match.line))[:limit]

    def _resolve_scope(self, location: Location) -> tuple[Git, str, str]:
        """Return the tree to search, the start path in it, and the prefix for its results."""
        if location.inside:
            return Git(self._root, self._cache_directory), location.path, ""
        path = Path(location.path)
        tree, start = (path, ".") if path.is_dir() else (path.parent, path.name)
        return Git(tree, self._cache_directory), start, os.path.join(tree, "")

    def _list_draft_files(self, location: Location) -> list[str]:
        present = (path for path, entry in self._changes.items() if entry)
        return [path for path in present if location.inside and is_within(path, location.path)]

    def _build_visibility_filter(self, location: Location) -> Callable[[str], bool]:
        """Return a filter that hides credentials, unless `location` is itself inside them."""
        start, root = f"{self._root / location.path}/", os.path.join(self._root, "")
        protected_prefixes = (
            os.path.realpath(protected_path) + "/"
            for protected_path in (*list_credential_paths(), *map(str, self._private_directories))
        )
        hidden = tuple(
            prefix.removeprefix(root) if location.inside else prefix
            for prefix in protected_prefixes
            if prefix.startswith(start.replace("//", "/")) and prefix != start
        )
        changes = self._changes
        return lambda path: path not in changes and not (hidden and f"{path}/".startswith(hidden))

"""Classifies the files that commands wrote as ignored (caches, build outputs) or as sources."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from pliant.protocol.text import replace_surrogates
from pliant.workspace.changeset import TreeChange, list_parent_directories
from pliant.workspace.git import NON_SOURCE_DIRECTORIES, Git


def find_ignored_names(paths: Sequence[str], git: Git, *more_rules: Git) -> set[str]:
    """Return the topmost ignored names that cover `paths`. A directory's name ends in "/"."""
    chains = {
        path: [*(f"{directory}/" for directory in list_parent_directories(path)), path]
        for path in paths
    }
    # A repository's own files can run code, so accepting everything never includes them.
    repositories = {_find_first_named(chain, (".git",)) for chain in chains.values()} - {""}
    chains = {path: chain for path, chain in chains.items() if repositories.isdisjoint(chain)}
    names = {name for chain in chains.values() for name in chain}
    matched = set().union(*(rules.select_ignored(names) for rules in (git, *more_rules)))
    for path, chain in chains.items():
        if topmost := _find_first_named(chain[:-1], NON_SOURCE_DIRECTORIES):
            matched.update(chain[chain.index(topmost) :])
        elif path not in matched:
            names.difference_update(chain)  # As under `build/*` with `!build/keep`.
    candidates = matched & names
    while True:
        topmost_names = {
            next((name for name in chain if name in candidates), "") for chain in chains.values()
        }
        if not (tracked := git.select_tracked(topmost_names - {""})):
            return repositories | topmost_names - {""}
        candidates -= tracked


def is_in_ignored_directory(path: str, ignored: Collection[str]) -> bool:
    return any(f"{directory}/" in ignored for directory in list_parent_directories(path))


def is_ignored(path: str, ignored: Collection[str]) -> bool:
    """Return whether `path`, or a directory above it, is among the `ignored` names."""
    return path in ignored or is_in_ignored_directory(path, ignored)


def summarize_paths(tree_change: TreeChange) -> list[str]:
    """Return the changed paths. An ignored directory with over ten replaces its files."""
    groups: dict[str, list[str]] = {}
    for path in tree_change.paths:
        directories = (f"{directory}/" for directory in list_parent_directories(path))
        groups.setdefault(
            next((name for name in directories if name in tree_change.ignored), ""), []
        ).append(path)
    names = ([name] if name and len(paths) > 10 else paths for name, paths in groups.items())
    return sorted(replace_surrogates(name) for group in names for name in group)


def _find_first_named(chain: Sequence[str], basenames: Sequence[str]) -> str:
    return next(
        (name for name in chain if name.rstrip("/").rpartition("/")[2].lower() in basenames), ""
    )

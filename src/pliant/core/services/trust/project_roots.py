"""Finds the directories whose `.pliant/` applies to a workspace."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from pliant.workspace.paths import get_home_directory, list_directories_to_repository_root


def find_project_directories(workspace: Path) -> list[Path]:
    """Returns each directory from the repository's root down to `workspace`.

    A submodule counts as a part of its superproject.
    """
    directories = list_directories_to_repository_root(workspace)
    while _is_submodule(root := directories[-1]):
        directories += list_directories_to_repository_root(root.parent)
    return directories[::-1]


def find_enclosing_directories(project_directories: list[Path]) -> list[tuple[Path, Path]]:
    """Returns the other directories whose trusted rules restrict the workspace.

    They are those above the project, except the home directory and its parents, and for a linked
    worktree the project's directories in the main worktree. Each comes with the base directory of
    its path patterns.
    """
    home, root = f"{get_home_directory()}/", project_directories[0]
    directories = {
        parent: parent for parent in root.parents if not home.startswith(os.path.join(parent, ""))
    }
    if main_worktree := _find_main_worktree(root):
        directories |= {
            main_worktree / directory.relative_to(root): directory
            for directory in project_directories
        }
    return list(directories.items())


def _read_git_link(root: Path) -> Path | None:
    """Returns the git directory that `root/.git` names, if that is a file."""
    if not os.path.isfile(f"{root}/.git"):
        return None
    with suppress(OSError, ValueError), open(f"{root}/.git", "rb") as file:
        return (root / os.fsdecode(file.readline(8192)).removeprefix("gitdir:").strip()).resolve()
    return None


def _is_submodule(root: Path) -> bool:
    """Returns whether the `.gitmodules` of the enclosing repository lists `root`."""
    if not (root.name and os.path.exists(f"{root}/.git")):
        return False
    superproject = list_directories_to_repository_root(root.parent)[-1]
    if not os.path.isfile(modules_file := f"{superproject}/.gitmodules"):
        return False
    with suppress(OSError), open(modules_file, encoding="utf-8", errors="replace") as lines:
        entries = (line.partition("=") for line in lines)
        paths = (value.strip().strip('"') for key, _, value in entries if key.strip() == "path")
        return str(root.relative_to(superproject)) in paths
    return False


def _find_main_worktree(root: Path) -> Path | None:
    git_directory = _read_git_link(root)
    if git_directory and git_directory.parts[-3:-1] == (".git", "worktrees"):
        return git_directory.parents[2]
    return None

"""Detects from timestamps whether anything was written in a directory that has no backup."""

from __future__ import annotations

import os
from pathlib import Path

from pliant.workspace.git import is_cache_path

IGNORED_DIRECTORY_REASON = "an ignored directory"


def was_written_between(
    root: Path, start: int, end: int, max_entries: float = float("inf")
) -> bool | None:
    """Return whether anything below `root`, except caches, has a ctime from `start` to `end`.

    Returns None if the `max_entries` entries nearest to `root` show no write and more remain.
    """
    directories = [str(root)]
    for directory in directories:
        try:
            is_written = start <= os.lstat(directory).st_ctime_ns <= end
            with os.scandir(directory) as entries:
                for entry in entries:
                    if (max_entries := max_entries - 1) < 0:
                        return None
                    if is_cache_path(entry.name):  # Creating the cache changed its parent's ctime.
                        is_written = (
                            is_written and entry.stat(follow_symlinks=False).st_ctime_ns < start
                        )
                    elif entry.is_dir(follow_symlinks=False):
                        directories.append(entry.path)
                    elif start <= entry.stat(follow_symlinks=False).st_ctime_ns <= end:
                        return True
        except OSError:
            continue
        if is_written:
            return True
    return False

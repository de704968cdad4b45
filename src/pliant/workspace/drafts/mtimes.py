"""Sets the mtimes of single files in a draft."""

from __future__ import annotations

import os
import time
from pathlib import Path

from pliant.workspace.changeset import stat_file

SECOND_NS = 10**9


def separate_versions(tree: Path, path: str, other_version: os.stat_result | None) -> None:
    """Move a Python file's time past the second of another version that has the same size.

    The bytecode cache identifies a source by its size and its time in whole seconds.
    """
    if other_version and path.endswith(".py") and (status := stat_file(tree, path)):
        second = other_version.st_mtime_ns // SECOND_NS
        if status.st_size == other_version.st_size and status.st_mtime_ns // SECOND_NS <= second:
            set_mtime(tree / path, max((second + 1) * SECOND_NS, time.time_ns()))


def set_mtime(file: Path, mtime: int) -> None:
    os.utime(file, ns=(mtime, mtime), follow_symlinks=False)

"""Finds the names of a project's packages and directories, which its source code repeats."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

MAX_DIRECTORIES, MAX_ENTRIES, MAX_MANIFEST_BYTES = 40, 200, 1 << 14
SKIPPED_DIRECTORIES = {".git", "node_modules", ".venv", "venv", "__pycache__", "target", ".cache"}
_MANIFESTS = ("package.json", "pyproject.toml", "Cargo.toml", "composer.json", "go.mod", "setup.py")
_PACKAGE_NAME = r"""(?m)(?:\bname["']? ?[:=] ?["']|^module )([\w@./-]+)"""


def resembles_package_name(value: str) -> bool:
    """Returns whether `value` is words with at most one number, such as `shop2go-api`."""
    return bool(re.fullmatch(r"[A-Za-z@/._-]++\d*+[A-Za-z/._-]*+", value))


def normalize_name(name: str) -> str:
    """Returns the same text for `my-app`, `my_app` and `MyApp`."""
    return name.lower().replace("-", "").replace("_", "")


def find_project_names(roots: Iterable[Path]) -> set[str]:
    """Returns the normalized names of `roots` and of the entries and packages nearest to them."""
    directories = [str(root) for root in dict.fromkeys(roots)]
    names = [name for directory in directories for name in directory.split(os.sep)]
    for directory in islice(directories, MAX_DIRECTORIES):
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in islice(entries, MAX_ENTRIES):
                names.append(entry.name.partition(".")[0])
                if entry.is_dir(follow_symlinks=False) and entry.name not in SKIPPED_DIRECTORIES:
                    directories.append(entry.path)
                elif entry.name in _MANIFESTS and entry.is_file():
                    names += _read_package_names(entry.path)
    return set(map(normalize_name, names))


def _read_package_names(manifest_path: str) -> list[str]:
    with open(manifest_path, encoding="utf-8", errors="replace") as manifest:
        names = re.findall(_PACKAGE_NAME, manifest.read(MAX_MANIFEST_BYTES))
    return [part for name in names for part in (name, *name.lstrip("@").split("/"))]

"""Recognizes a directory after a move, from metadata alone. Nothing here writes."""

import fcntl
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec import Struct

_FS_IOC_GETVERSION = 0x80087601
_AT_FDCWD, _STATX_BTIME, _STATX_BYTES, _STATX_BTIME_OFFSET = -100, 0x800, 256, 0x50
# `git init` and `git clone` create these, and git seldom changes them.
_GIT_ENTRIES = (".git/description", ".git/objects/info", ".git/config", ".git")
_MAX_SCANNED_ENTRIES, _MAX_SAMPLED_FILES = 100, 4


class Fingerprint(Struct, frozen=True):
    """Identifies a directory within its file system, across renames, remounts and reboots.

    An inode number is reused at once, so it comes with its generation or else its birth time.
    """

    inode: int
    generation: int = 0
    birth_time_ns: int = 0

    @property
    def is_unique(self) -> bool:
        return bool(self.generation or self.birth_time_ns)


def read_fingerprint(directory: Path | str) -> Fingerprint:
    status = os.stat(directory)
    if sys.platform == "darwin":
        return Fingerprint(status.st_ino, birth_time_ns=int(status.st_birthtime * 1e9))
    if generation := _read_generation(directory):
        return Fingerprint(status.st_ino, generation)
    return Fingerprint(status.st_ino, birth_time_ns=_read_birth_time(directory))


def _read_generation(directory: Path | str) -> int:
    """Return 0 on a file system that does not report it, such as tmpfs or overlayfs."""
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            reply = fcntl.ioctl(descriptor, _FS_IOC_GETVERSION, bytes(8))
        finally:
            os.close(descriptor)
    except OSError:
        return 0
    return int.from_bytes(reply[:4], sys.byteorder)


def _read_birth_time(directory: Path | str) -> int:
    """Return `stx_btime` of statx(2) in nanoseconds, or 0 where there is none."""
    import ctypes
    import struct

    result = ctypes.create_string_buffer(_STATX_BYTES)
    statx = getattr(ctypes.CDLL(None), "statx", None)
    if not statx or statx(_AT_FDCWD, os.fsencode(directory), 0, _STATX_BTIME, result):
        return 0
    seconds, nanoseconds = struct.unpack_from("qI", result, _STATX_BTIME_OFFSET)
    has_birth_time = struct.unpack_from("I", result)[0] & _STATX_BTIME
    return int(seconds * 10**9 + nanoseconds) if has_birth_time else 0


def sample_mtimes(directory: str) -> dict[str, int]:
    """Return the mtimes of a few old entries, by relative path.

    A move to another file system preserves them. `cp -r` and `git clone` do not.
    """
    if git_mtimes := _read_precise_mtimes(directory, _GIT_ENTRIES):
        return dict(git_mtimes[:1])
    try:
        with os.scandir(directory) as entries:
            scanned = islice(entries, _MAX_SCANNED_ENTRIES)
            names = tuple(
                entry.name for entry in scanned if entry.name.isprintable() and entry.is_file()
            )
    except OSError:
        return {}
    return dict(_read_precise_mtimes(directory, names)[:_MAX_SAMPLED_FILES])


def has_mtimes(directory: str, mtimes: Mapping[str, int]) -> bool:
    """Return whether `mtimes` is not empty and each entry in it still has its mtime."""
    return bool(mtimes) and dict(_read_precise_mtimes(directory, tuple(mtimes))) == mtimes


def shares_mtimes(directory: str, mtimes: Mapping[str, int]) -> bool:
    """Return whether two of `mtimes` match, or the only one: other files may have been edited."""
    matches = mtimes.items() & _read_precise_mtimes(directory, tuple(mtimes))
    return len(matches) >= 2 or 0 < len(matches) == len(mtimes)


def has_mtime_seconds(directory: str, mtimes: Mapping[str, int]) -> bool:
    """Return whether each entry has its mtime to the second, which is all that `tar` keeps."""
    try:
        return all(
            os.lstat(f"{directory}/{name}").st_mtime_ns // 10**9 == mtime // 10**9
            for name, mtime in mtimes.items()
        )
    except OSError:
        return False


def _read_precise_mtimes(directory: str, names: tuple[str, ...]) -> list[tuple[str, int]]:
    """Return mtimes, oldest first. Whole seconds are omitted, as unrelated archives share them."""
    mtimes = []
    for name in names:
        with suppress(OSError):
            if (mtime := os.lstat(f"{directory}/{name}").st_mtime_ns) % 10**9:
                mtimes.append((name, mtime))
    return sorted(mtimes, key=lambda entry: entry[1])

"""Writes that survive a power cut. Every file that Pliant must not lose is synced here."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

# Above this number of paths, one sync of the file system costs less than one for each path.
MAX_SEPARATE_SYNCS = 128
_SYNC_THREAD_COUNT = 32
_NOTHING_TO_SYNC = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY, errno.EROFS)


def write_file(
    path: Path,
    data: bytes,
    *,
    mode: int = 0o666,
    keep_mode: bool = True,
    dependencies: Iterable[Path] = (),
    sync_ancestors: bool = True,
) -> None:
    """Replace the file at `path` atomically, and return once `data` is on the disk.

    A symbolic link is followed. The file gets `mode` less the umask, unless it exists and
    `keep_mode` is set. `dependencies` are files and directories that reach the disk first. With
    `sync_ancestors`, so do the directories above a new file, which may be new themselves.
    """
    old_status = path.stat() if path.exists() else None
    if old_status and not stat.S_ISREG(old_status.st_mode):
        path.write_bytes(data)  # A pipe or a device must not be replaced.
        return
    path = path.resolve()
    temporary = path.with_name(f".pliant-{os.urandom(6).hex()}.partial")
    if sync_ancestors and not (old_status and old_status.st_size):
        ancestors = (parent for parent in path.parent.parents if os.access(parent, os.W_OK))
        dependencies = [*dependencies, *ancestors]
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        initial_mode = 0o600 if old_status and keep_mode else mode
        with open(os.open(temporary, flags, initial_mode), "wb") as stream:
            if old_status:
                with suppress(PermissionError):
                    os.fchown(stream.fileno(), old_status.st_uid, old_status.st_gid)
                if keep_mode:
                    os.fchmod(stream.fileno(), stat.S_IMODE(old_status.st_mode))
            stream.write(data)
        sync_paths([temporary, *dependencies])
        os.replace(temporary, path)
    except BaseException as error:
        with suppress(OSError):
            temporary.unlink()
        if isinstance(error, OSError):
            error.filename, error.filename2 = str(path), None
        raise
    sync_paths([path.parent])


def remove_file(path: Path) -> None:
    """Remove the file at `path`, if any, and sync its directory."""
    with suppress(FileNotFoundError):
        path.unlink()
        sync_paths([path.parent])


def sync_paths(paths: Iterable[Path]) -> None:
    """Return once the data of each file and the entries of each directory are on the disk.

    Missing paths and symbolic links are skipped. The syncs run concurrently, so that the file
    system can serve them with one journal commit.
    """
    unique_paths = list(dict.fromkeys(paths))
    if sys.platform == "linux" and len(unique_paths) > MAX_SEPARATE_SYNCS:
        _sync_file_systems(unique_paths)
    elif len(unique_paths) > 1:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_SYNC_THREAD_COUNT) as pool:
            list(pool.map(_sync_path, unique_paths))
    elif unique_paths:
        _sync_path(unique_paths[0])
    if sys.platform == "darwin":
        _sync_file_systems(unique_paths)


def get_cache_epoch(path: Path) -> str:
    """Return a value that changes whenever unsynced writes below `path` can have been lost.

    It identifies the boot and, on Linux, the attachment of the disk.
    """
    device = path.stat().st_dev
    parts = [str(device)]
    if sys.platform == "darwin":
        import ctypes

        buffer, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
        query = ctypes.CDLL(None).sysctlbyname
        query(b"kern.bootsessionuuid", buffer, ctypes.byref(size), None, ctypes.c_size_t(0))
        parts.append(buffer.value.decode())
    else:
        disk = f"/sys/dev/block/{os.major(device)}:{os.minor(device)}"
        # A partition has no sequence number; the disk above it has.
        for source in ("/proc/sys/kernel/random/boot_id", f"{disk}/diskseq", f"{disk}/../diskseq"):
            with suppress(OSError), open(source, "rb") as stream:
                parts.append(stream.read().decode().strip())
    return " ".join(parts)


def _sync_path(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except PermissionError:
        os.sync()  # fsync needs a descriptor, and the path's mode allows none.
        return
    except OSError as error:
        if error.errno in _NOTHING_TO_SYNC:
            return
        raise
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            error.filename = str(path)
            raise
    finally:
        os.close(descriptor)


def _sync_file_systems(paths: Collection[Path]) -> None:
    """Call `_sync_file_system` once for each device that holds one of `paths`."""
    synced_devices = set()
    for directory in {path if os.path.isdir(path) else path.parent for path in paths}:
        try:
            if (device := directory.stat().st_dev) in synced_devices:
                continue
            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        try:
            _sync_file_system(descriptor)
        finally:
            os.close(descriptor)
        synced_devices.add(device)


def _sync_file_system(descriptor: int) -> None:
    """On Linux, syncs the whole file system. On macOS, flushes the drive's cache after fsync."""
    if sys.platform == "darwin":
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
    else:
        import ctypes

        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

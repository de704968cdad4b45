"""Records the order of writes and syncs, and restores the states that a power cut can leave.

The model assumes only what POSIX guarantees. A file's data is on the disk after a sync of the file,
and a directory entry after a sync of its directory. Until then, each entry can independently have
any value it had since that sync, and each file any of its versions, whole or in part.
"""

import os
import random
import stat
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from pliant import durable_writes
from pliant.workspace.changeset import remove_path

OPEN_INODE_FLAGS = os.O_SYMLINK if sys.platform == "darwin" else os.O_PATH | os.O_NOFOLLOW
MUTATING_CALLS = ("rename", "replace", "unlink", "rmdir", "symlink")
# Git and SQLite sync their own files; the other directories hold nothing that is stored.
UNRECORDED_PREFIXES = (".git", "pliant.db", "cache", "scratch", "work")


@dataclass(frozen=True)
class Version:
    mode: int
    # A directory's inode numbers by name, a file's data, or a symbolic link's target.
    content: dict | bytes | str | None


@dataclass(frozen=True)
class CrashPoint:
    label: object
    versions: dict  # For each inode number, the last synced version and all later ones.
    variant: str  # "oldest", "data lost", or the seed of a random choice.


def is_recorded(name):
    return name == ".gitignore" or not name.startswith(UNRECORDED_PREFIXES)


class RecordedDisk:
    def __init__(self, root, monkeypatch, random_variant_count):
        self.root, self.label = root, None
        self._monkeypatch, self._random_variant_count = monkeypatch, random_variant_count
        self._versions, self._descriptors, self._crash_points = {}, [], []
        self._lock = threading.RLock()
        self._last_versions = None
        root.mkdir()

    @contextmanager
    def record_crash_points(self):
        """Yield a list that receives a crash point before each sync. All is synced on entry."""
        self._scan(self.root, is_synced=True)
        with pytest.MonkeyPatch.context() as patch:
            for name in MUTATING_CALLS:
                patch.setattr(os, name, self._wrap_mutation(getattr(os, name)))
            patch.setattr(os, "fsync", self._sync_inode)
            patch.setattr(durable_writes, "_sync_file_system", self._sync_all)
            try:
                yield self._crash_points
            finally:
                for descriptor in self._descriptors:
                    os.close(descriptor)

    def add_crash_point(self):
        with self._lock:
            self._scan(self.root)
            versions = dict(self._versions)
            seeds = (f"{len(self._crash_points)}-{n}" for n in range(self._random_variant_count))
            for variant in ("oldest", "data lost", *seeds):
                self._crash_points.append(CrashPoint(self.label, versions, variant))

    def restore(self, crash_point):
        """Put the files into the state of `crash_point`, as found after a reboot."""
        epoch = os.urandom(8).hex()
        self._monkeypatch.setattr(durable_writes, "get_cache_epoch", lambda path: epoch)
        generator = random.Random(crash_point.variant)
        self._restore_directory(self.root, self.root.stat().st_ino, crash_point, generator, {})

    def _wrap_mutation(self, function):
        def call_recorded(*arguments, **options):
            with self._lock:
                self._scan(self.root)
                return function(*arguments, **options)

        return call_recorded

    def _sync_inode(self, descriptor):
        with self._lock:
            self._scan(self.root)
            inode = os.fstat(descriptor).st_ino
            if len(self._versions.get(inode, ())) > 1:
                # A sync only removes possible states, so the point before a run of syncs covers it.
                if self._last_versions != (self.label, self._versions):
                    self.add_crash_point()
                self._versions[inode] = self._versions[inode][-1:]
                self._last_versions = self.label, dict(self._versions)

    def _sync_all(self, descriptor):
        with self._lock:
            self.add_crash_point()
            self._versions = {inode: versions[-1:] for inode, versions in self._versions.items()}

    def _scan(self, path, is_synced=False):
        """Record the present version of `path` and of all below it. Returns its inode number."""
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode):
            content, initial_content = {}, {}
            for name in filter(is_recorded, sorted(os.listdir(path))):
                try:
                    content[name] = self._scan(f"{path}/{name}", is_synced)
                except FileNotFoundError:  # A running command has removed it.
                    continue
        elif stat.S_ISREG(status.st_mode):
            with open(path, "rb") as stream:
                content, initial_content = stream.read(), b""
        else:
            content = initial_content = os.readlink(path) if os.path.islink(path) else None
        version = Version(status.st_mode, content)
        if status.st_ino not in self._versions:
            # An open descriptor keeps the inode number from being reused.
            self._descriptors.append(os.open(path, OPEN_INODE_FLAGS))
            initial = version if is_synced else Version(status.st_mode, initial_content)
            self._versions[status.st_ino] = (initial,)
        if self._versions[status.st_ino][-1] != version:
            self._versions[status.st_ino] += (version,)
        return status.st_ino

    def _restore_directory(self, path, inode, crash_point, generator, restored_paths):
        listings = [version.content for version in crash_point.versions[inode]]
        for name in filter(is_recorded, os.listdir(path)):
            if not any(name in listing for listing in listings):
                remove_path(path / name)
        for name in sorted({name for listing in listings for name in listing}):
            candidates = list(dict.fromkeys(listing.get(name) for listing in listings))
            child = {"oldest": candidates[0], "data lost": listings[-1].get(name)}.get(
                crash_point.variant, generator.choice(candidates)
            )
            self._restore_entry(path / name, child, crash_point, generator, restored_paths)

    def _restore_entry(self, path, inode, crash_point, generator, restored_paths):
        versions = crash_point.versions.get(inode)
        if versions and stat.S_ISDIR(versions[0].mode):
            if path.is_symlink() or not path.is_dir():
                remove_path(path)
                path.mkdir()
            self._restore_directory(path, inode, crash_point, generator, restored_paths)
            return
        remove_path(path)
        if not versions:
            return
        if inode in restored_paths:
            os.link(restored_paths[inode], path, follow_symlinks=False)
        elif stat.S_ISLNK(versions[0].mode):
            path.symlink_to(versions[0].content)
        elif stat.S_ISCHR(versions[0].mode):
            os.mknod(path, stat.S_IFCHR)
        else:
            version = choose_file_version(versions, crash_point.variant, generator)
            path.write_bytes(version.content)
            path.chmod(stat.S_IMODE(version.mode))
        restored_paths[inode] = path


def choose_file_version(versions, variant, generator):
    if len(versions) == 1 or variant == "oldest":
        return versions[0]
    mode, data = versions[-1].mode, versions[-1].content
    # Appending leaves the synced data in place. Any other write can have truncated the file.
    is_appended = all(version.content.startswith(versions[0].content) for version in versions)
    kept_size = len(versions[0].content) if is_appended else 0
    if variant == "data lost":
        return Version(mode, data[:kept_size])
    prefix = data[: generator.randint(kept_size, len(data))]
    partial_versions = [Version(mode, prefix), Version(mode, prefix.ljust(len(data), b"\0"))]
    return generator.choice([*versions, *partial_versions])

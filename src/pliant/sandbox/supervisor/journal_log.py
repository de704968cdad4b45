"""The files of a write journal: log segments, and copies of the files that the records name.

The supervisor holds a lock on the segment that it appends to. Pliant reads only unlocked segments.
"""

from __future__ import annotations

import fcntl
import os
import stat
import sys
import time

SEGMENT_SUFFIX = ".writes-1"  # The number is the format version.
REFUSALS_FILE = "refused"

# Record states. For each key, the last record of a segment is in effect.
OPEN = "open"  # A process may still be writing the path.
DONE = "done"
SHARED = "shared"  # Done, but a process outside the sandbox also had the file open for writing.
VOID = "void"  # Nothing changed, or the record continues in the next segment.
SKIPPED = "skipped"  # Writes at or below the path are not recorded.


class FileState:
    """The status of a path. `mode` is 0 if it is missing; `saved` means the journal has a copy."""

    __slots__ = ("inode", "mode", "mtime", "saved", "size")

    def __init__(
        self, mode: int = 0, size: int = 0, mtime: int = 0, inode: int = 0, saved: int = 0
    ) -> None:
        self.mode, self.size, self.mtime, self.inode = mode, size, mtime, inode
        self.saved = bool(saved)

    @classmethod
    def from_stat(cls, status: os.stat_result | None) -> FileState:
        if status is None:
            return cls()
        return cls(status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino)

    @property
    def has_content(self) -> bool:
        return stat.S_ISREG(self.mode) or stat.S_ISLNK(self.mode)

    def get_signature(self) -> tuple[int, int, int, int]:
        """Return the identifying fields. Omits ctime, which a new link or attribute changes."""
        return self.mode, self.size, self.mtime, self.inode


class JournalRecord:
    """The writes to one path, with no write by another process between them.

    `key` orders the records by time, and names the copies `KEY.before` and `KEY.after`.
    """

    __slots__ = ("after", "before", "key", "path", "state")

    def __init__(
        self, key: str, state: str, path: str, before: FileState, after: FileState
    ) -> None:
        self.key, self.state, self.path, self.before, self.after = key, state, path, before, after

    def encode(self) -> bytes:
        sides = (self.before, self.after)
        numbers = [number for side in sides for number in (*side.get_signature(), side.saved)]
        fields = " ".join(f"{number:d}" for number in numbers)
        return os.fsencode(f"{self.key} {self.state} {fields} {self.path}\0")


def decode_segment(data: bytes) -> list[JournalRecord]:
    """Return the last record of each key. Text that a power cut damaged is dropped."""
    records = {}
    for line in os.fsdecode(data).split("\0")[:-1]:
        try:
            key, state, *fields, path = line.split(" ", 12)
            numbers = [int(field) for field in fields]
        except ValueError:
            continue
        if len(numbers) == 10:
            before, after = FileState(*numbers[:5]), FileState(*numbers[5:])
            records[key] = JournalRecord(key, state, path, before, after)
    return list(records.values())


class JournalLog:
    """Writes into the journal's directory through a descriptor, as the sandbox hides its path."""

    def __init__(self, directory: int) -> None:
        self._directory = directory
        self._segment: int | None = None
        self._last_time = 0
        self._new_originals: list[str] = []  # Copies whose writeback has not been started.

    def create_key(self) -> str:
        """Return a unique key that sorts after all earlier ones."""
        self._last_time = max(self._last_time + 1, time.time_ns())
        return f"{self._last_time}-{os.getpid()}"

    def append(self, record: JournalRecord) -> None:
        if self._segment is None:
            name = self.create_key()
            self._segment = self._create_file(name)
            fcntl.flock(self._segment, fcntl.LOCK_EX)
            directory = self._directory
            os.rename(name, name + SEGMENT_SUFFIX, src_dir_fd=directory, dst_dir_fd=directory)
        os.write(self._segment, record.encode())

    def start_writeback(self) -> None:
        """Start writing the new copies of old contents to the disk, without waiting.

        Otherwise a deletion reaches the disk within 5 seconds, and its copy only after 30.
        """
        names, self._new_originals = self._new_originals, []
        for name in names:
            try:
                descriptor = os.open(name, os.O_RDONLY, dir_fd=self._directory)
            except OSError:  # The file was not changed, so its copy has been removed.
                continue
            _start_writeback(descriptor)
            os.close(descriptor)
        if names and self._segment is not None:
            _start_writeback(self._segment)

    def close_segment(self) -> None:
        if self._segment is not None:
            os.close(self._segment)
            self._segment = None

    def save_copy(self, name: str, source: int | bytes) -> int:
        """Copy an open file or a link's target to `name`, and return the byte count."""
        target = self._create_file(name)
        if name.endswith(".before"):
            self._new_originals.append(name)
        try:
            if isinstance(source, bytes):
                return os.write(target, source)
            offset, size = 0, os.fstat(source).st_size
            while offset < size and (sent := os.sendfile(target, source, offset, size - offset)):
                offset += sent
            return offset
        except OSError:
            self.remove_copy(name)
            raise
        finally:
            os.close(target)

    def remove_copy(self, name: str) -> None:
        os.unlink(name, dir_fd=self._directory)

    def report_refusal(self, path: str) -> None:
        """Store `path` as the latest refused write, for Pliant to explain to the model."""
        descriptor = self._create_file(REFUSALS_FILE)
        try:
            os.write(descriptor, os.fsencode(path))
        finally:
            os.close(descriptor)

    def _create_file(self, name: str) -> int:
        return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=self._directory)


def _start_writeback(descriptor: int) -> None:
    """Make Linux start writing the file's dirty pages, a side effect of POSIX_FADV_DONTNEED."""
    if sys.platform == "linux":
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

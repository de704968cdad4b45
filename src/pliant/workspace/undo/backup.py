"""Backs up the files that git cannot restore.

The copies share one pack file, as a directory outside a repository may have many small files.
"""

from __future__ import annotations

from pathlib import Path

from msgspec import Struct

from pliant.workspace.blobs import BlobStore
from pliant.workspace.changeset import (
    FileEntry,
    get_entry_mode,
    get_signature,
    open_content,
    stat_files,
)
from pliant.workspace.undo.git_objects import MAX_FILE_BYTES

MAX_BACKUP_BYTES = 256 << 20


class PackEntry(Struct, array_like=True):
    """A backed-up file's status, and the position of its contents in the pack."""

    signature: int
    mode: int
    size: int
    offset: int = -1  # -1 if the contents were not stored.


class BackupPack:
    """Appends copies of files under `root` to the pack `file`, and reuses unchanged copies."""

    def __init__(self, root: Path, file: Path) -> None:
        self._root, self._file = root, file
        self._reusable_entries: dict[str, PackEntry] = {}

    def back_up_files(self, paths: set[str], now: int) -> dict[str, PackEntry | None]:
        """Back up `paths`, smallest first, and return their entries. None means no file."""
        entries: dict[str, PackEntry | None] = dict.fromkeys(paths)
        present = stat_files(self._root, paths).items()
        reusable = self._reusable_entries
        self._reusable_entries = {}
        remaining_bytes = MAX_BACKUP_BYTES
        with self._file.open("ab") as pack:
            if not reusable or pack.tell() > 2 * MAX_BACKUP_BYTES:
                reusable = {}
                pack.truncate(pack.seek(0))
            for path, status in sorted(present, key=lambda item: item[1].st_size):
                remaining_bytes -= status.st_size
                if not ((entry := reusable.get(path)) and entry.signature == get_signature(status)):
                    entry = PackEntry(get_signature(status), get_entry_mode(status), status.st_size)
                    if remaining_bytes >= 0 and (data := self._read_file(path, entry)) is not None:
                        entry.offset, entry.size = pack.tell(), pack.write(data)
                entries[path] = entry
                # Otherwise it could change again with the same signature.
                if status.st_ctime_ns < now:
                    self._reusable_entries[path] = entry
        return entries

    def extract_file(self, entry: PackEntry, blobs: BlobStore) -> FileEntry:
        """Store the contents of `entry` in `blobs`, and return their file entry."""
        with self._file.open("rb") as pack:
            pack.seek(entry.offset)
            return blobs.put(pack.read(entry.size), entry.mode)

    def _read_file(self, path: str, entry: PackEntry) -> bytes | None:
        if entry.size > MAX_FILE_BYTES:
            return None
        try:
            with open_content(self._root / path, entry.mode) as content:
                return content.read(MAX_FILE_BYTES)
        except (FileNotFoundError, PermissionError):
            return None

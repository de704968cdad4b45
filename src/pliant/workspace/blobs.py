"""Content-addressed storage of compressed file contents.

Storing a blob does not sync it. A record that refers to blobs syncs them first, all at once (see
`get_paths`). A power cut can leave any other blob damaged, so none is trusted by its name.
"""

from __future__ import annotations

import hashlib
import io
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pliant.protocol.errors import PliantError
from pliant.workspace.changeset import (
    FileEntry,
    get_entry_mode,
    get_signature,
    lstat_or_none,
    open_content,
    read_entry,
    remove_path,
    stat_file,
)

_CHUNK_BYTES = 1 << 20


class BlobStore:
    """A directory of zlib-compressed blobs, each named by the SHA-256 of its contents."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._verified: dict[str, int] = {}  # The signature of each blob that was found intact.

    def is_intact(self, digest: str) -> bool:
        """Return whether the blob is stored and passes its checksum."""
        if not (digest and (blob_status := lstat_or_none(self.directory / digest))):
            return False
        if self._verified.get(digest) != get_signature(blob_status):
            try:
                for _ in self.iter_chunks(FileEntry(0, digest)):
                    pass
            except PliantError:
                return False
            self._verified[digest] = get_signature(blob_status)
        return True

    def get_paths(self, digests: Iterable[str]) -> list[Path]:
        """Return the paths that `durable_writes.sync_paths` needs to make these blobs durable."""
        files = [self.directory / digest for digest in digests]
        return [*files, self.directory, self.directory.parent] if files else []

    def capture_file(self, tree: Path, path: str) -> FileEntry | None:
        """Store the current file or link at `path` in `tree`. Return None if there is none."""
        if (entry := read_entry(tree, path)) and self.is_intact(entry.digest):
            return entry
        if not (file_status := stat_file(tree, path)):
            return None
        with open_content(tree / path, file_status.st_mode) as content:
            return FileEntry(get_entry_mode(file_status), self._store_stream(content))

    def put(self, data: bytes, mode: int) -> FileEntry:
        """Store `data`, and return its entry with `mode`."""
        return FileEntry(mode, self._store_stream(io.BytesIO(data)))

    def import_blob(self, other: BlobStore, entry: FileEntry | None) -> None:
        """Copy the blob of `entry` from `other`, if it is intact there and not here."""
        if entry and not self.is_intact(entry.digest) and other.is_intact(entry.digest):
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            shutil.copyfile(
                other.directory / entry.digest, temporary_path := self._make_temporary_path()
            )
            self._install_blob(temporary_path, entry.digest)

    def get_total_size(self, digests: Iterable[str]) -> int:
        """Return the stored size of these blobs in bytes. A missing blob counts as 0."""
        statuses = (lstat_or_none(self.directory / digest) for digest in digests)
        return sum(blob_status.st_size for blob_status in statuses if blob_status)

    def remove_all_except(self, digests: set[str]) -> None:
        for file in self.directory.glob("*"):
            if file.name not in digests:
                remove_path(file)

    @contextmanager
    def create_scratch_directory(self) -> Iterator[Path]:
        """Yield a temporary private directory, in which git can compare contents."""
        (directory := self._make_temporary_path()).mkdir(parents=True)
        try:
            yield directory
        finally:
            remove_path(directory)

    def read(self, entry: FileEntry, limit: int | None = None) -> bytes:
        """Return the contents of `entry`, stopping after the first chunk that exceeds `limit`."""
        data = bytearray()
        for chunk in self.iter_chunks(entry):
            data += chunk
            if limit is not None and len(data) > limit:
                break
        return bytes(data)

    def iter_chunks(self, entry: FileEntry) -> Iterator[bytes]:
        """Yield the contents of `entry`. Raises `PliantError` if its blob is damaged or missing."""
        file, decompressor = self.directory / entry.digest, zlib.decompressobj()
        try:
            with file.open("rb") as stream:
                while not decompressor.eof:
                    compressed = decompressor.unconsumed_tail or stream.read(_CHUNK_BYTES)
                    if (
                        not (chunk := decompressor.decompress(compressed, _CHUNK_BYTES))
                        and not compressed
                    ):
                        raise zlib.error
                    yield chunk
        except (zlib.error, FileNotFoundError):
            raise PliantError(f"The saved copy {file} is damaged or missing.") from None

    def _install_blob(self, temporary_path: Path, digest: str) -> None:
        temporary_path.rename(self.directory / digest)
        self._verified[digest] = get_signature(lstat_or_none(self.directory / digest))

    def _make_temporary_path(self) -> Path:
        return self.directory / f"partial-{os.urandom(6).hex()}"

    def _store_stream(self, content: BinaryIO) -> str:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        digest, compressor = hashlib.sha256(), zlib.compressobj(1)
        temporary_path = self._make_temporary_path()
        try:
            with temporary_path.open("wb") as stream:
                while chunk := content.read(_CHUNK_BYTES):
                    digest.update(chunk)
                    stream.write(compressor.compress(chunk))
                stream.write(compressor.flush())
            if not self.is_intact(digest.hexdigest()):
                self._install_blob(temporary_path, digest.hexdigest())
        finally:
            temporary_path.unlink(missing_ok=True)
        return digest.hexdigest()

"""The files of the workspace registry: one record for each workspace, and an index by path.

Each change replaces one record atomically. The index is only a cache of symbolic links.
Annotations are not postponed here, as evaluating them would slow every launch.
"""

import os
from binascii import crc32
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from pliant.durable_writes import sync_paths, write_file
from pliant.file_lock import hold_lock
from pliant.protocol.errors import PliantError
from pliant.workspace.identity.fingerprints import Fingerprint

FORMAT_VERSION = 1


class WorkspaceRecord(Struct, frozen=True):
    """The stored identity of one workspace."""

    key: str  # Names the workspace's data in every store. It never changes.
    path: str  # Where the directory was last seen.
    fingerprint: Fingerprint | None = None
    device: int = 0
    mtimes: dict[str, int] = {}
    repository_key: str = ""  # For a subdirectory, the key of its repository's root.
    subdirectory: str = ""  # Its path from that root.
    previous_fingerprint: Fingerprint | None = None  # Before a match on weaker evidence.
    predecessor_key: str = ""  # Of the workspace that was at `path` before this one.
    registry_fingerprint: Fingerprint | None = None  # Of the directory that this was written to.
    version: int = FORMAT_VERSION


def hash_name(text: str) -> str:
    """Return 16 hexadecimal digits. Every launch calls it, so it imports no hash library."""
    data = os.fsencode(text)
    return f"{crc32(data):08x}{crc32(data[::-1]):08x}"


class RegistryFiles:
    """Reads and writes the workspace records under a data directory."""

    def __init__(self, data_directory: Path) -> None:
        self.directory = f"{data_directory}/workspaces"

    def read_by_key(self, key: str) -> WorkspaceRecord | None:
        return self._read_record(f"{hash_name(key)}.json")

    def read_by_path(self, path: Path) -> WorkspaceRecord | None:
        """Return the record that was last opened at `path`. It may have moved since."""
        return self._read_record(f"{hash_name(str(path))}.link")

    def read_all(self) -> list[WorkspaceRecord]:
        names = (name for name in sorted(os.listdir(self.directory)) if name.endswith(".json"))
        return [record for name in names if (record := self._read_record(name))]

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other writers, across processes."""
        with suppress(FileExistsError):
            os.mkdir(self.directory, 0o700)
            sync_paths([Path(self.directory).parent])
        with hold_lock(f"{self.directory}/lock"):
            yield

    def write(self, record: WorkspaceRecord) -> None:
        """Store `record` durably and index it by its path. The caller holds the lock."""
        name, temporary = f"{hash_name(record.key)}.json", Path(self.directory, "link.partial")
        data = msgspec.json.encode(record)
        write_file(Path(self.directory, name), data, mode=0o600, sync_ancestors=False)
        temporary.unlink(missing_ok=True)
        temporary.symlink_to(name)
        temporary.replace(f"{self.directory}/{hash_name(record.path)}.link")

    def _read_record(self, name: str) -> WorkspaceRecord | None:
        """Return None for a missing or damaged record, whose data can be adopted again."""
        try:
            with open(f"{self.directory}/{name}", "rb", buffering=0) as file:
                data = file.read()
            fields = msgspec.json.decode(data, type=dict)
            if fields.get("version") not in (None, FORMAT_VERSION):
                raise PliantError(f"A newer Pliant wrote {file.name}. Upgrade to use it.")
            return msgspec.convert(fields, WorkspaceRecord)
        except (FileNotFoundError, NotADirectoryError, PermissionError, msgspec.DecodeError):
            return None

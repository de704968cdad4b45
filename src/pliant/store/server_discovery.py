"""A workspace's server token, and the address of its server while one runs.

The server holds a lock on the address file, so the address of a killed server is ignored.
"""

from __future__ import annotations

import os
from pathlib import Path

from pliant.file_lock import try_lock
from pliant.protocol.errors import PliantError
from pliant.workspace.identity.registry_files import hash_name

_FORMAT_HEADER = "pliant-server 1"


class ServerDiscovery:
    """Reads and writes the token and address files of one workspace."""

    def __init__(self, data_directory: Path, workspace: Path, workspace_key: str) -> None:
        self._token_path = data_directory / f"servers/{hash_name(workspace_key)}.token"
        # A server that was started before a move cannot serve the new path.
        location = (
            workspace_key if workspace_key == str(workspace) else f"{workspace_key}\0{workspace}"
        )
        self._address_path = data_directory / f"servers/{hash_name(location)}.address"

    def read_token(self) -> str:
        """Returns the token, or an empty string if this workspace has never been served."""
        try:
            return self._token_path.read_text("utf-8-sig", "replace").strip()
        except OSError:
            return ""

    def get_or_create_token(self) -> str:
        """Returns the token, after creating it if needed and making its file private."""
        if not self.read_token():
            from pliant.durable_writes import write_file

            self._token_path.parent.mkdir(mode=0o700, exist_ok=True)
            token = f"{os.urandom(16).hex()}\n".encode()
            write_file(self._token_path, token, mode=0o600, keep_mode=False)
        self._token_path.chmod(0o600)
        return self.read_token()

    def publish_address(self, url: str) -> int | None:
        """Publishes `url`, and returns the descriptor to keep open while serving.

        Returns None if another server has published its address.
        """
        descriptor = self._open_for_writing(self._address_path)
        if not try_lock(descriptor):
            os.close(descriptor)
            return None
        os.ftruncate(descriptor, 0)
        os.write(descriptor, f"{_FORMAT_HEADER}\n{url}\n".encode())
        return descriptor

    def remove_address(self, descriptor: int) -> None:
        self._address_path.unlink(missing_ok=True)
        os.close(descriptor)

    def read_address(self) -> str:
        """Returns the running server's URL with its token, or an empty string."""
        try:
            with open(self._address_path, encoding="utf-8") as file:
                lines = [] if try_lock(file.fileno(), shared=True) else file.read().splitlines()
        except OSError:
            return ""
        if lines and lines[0] != _FORMAT_HEADER:
            raise PliantError("A newer Pliant serves this workspace. Upgrade, or stop that server.")
        return lines[1] if lines else ""

    def _open_for_writing(self, path: Path) -> int:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)

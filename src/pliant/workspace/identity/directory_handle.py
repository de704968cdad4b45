"""Detects that the workspace was moved, deleted or replaced while Pliant runs."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from pliant.protocol.errors import PliantError
from pliant.workspace.identity.registry import WorkspaceRegistry


class WorkspaceMissingError(PliantError):
    """The workspace's directory is no longer at the path where this process opened it."""


class DirectoryHandle:
    """Keeps the directory open, so that no other directory can get its inode number."""

    def __init__(self, path: Path, registry: WorkspaceRegistry) -> None:
        self._path, self._registry = path, registry
        self.record = registry.register_directory(path)
        self._descriptor = self._open_directory()

    def require_unmoved(self) -> None:
        """Raise `WorkspaceMissingError` unless the path still leads to this workspace."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if os.path.samestat(os.stat(self._path), os.fstat(self._descriptor)):
                return
            is_deleted = os.fstat(self._descriptor).st_nlink == 0
            if is_deleted and self._registry.refresh_directory(self._path).key == self.record.key:
                # A checkout has recreated this subdirectory.
                previous, self._descriptor = self._descriptor, self._open_directory()
                os.close(previous)
                return
        raise WorkspaceMissingError(
            f"The workspace {self._path} no longer exists: it was moved, deleted or replaced."
            " Its sessions, drafts and undo history are kept. After a move, quit and start Pliant"
            " in the new location."
        )

    def close(self) -> None:
        """Close the directory, and record the mtimes that identify it on another file system."""
        with suppress(OSError, PliantError):
            self.require_unmoved()
            self._registry.refresh_directory(self._path)
        os.close(self._descriptor)

    def _open_directory(self) -> int:
        return os.open(self._path, getattr(os, "O_PATH", os.O_RDONLY))

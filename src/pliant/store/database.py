"""The SQLite database: opening, migrations and transactions. Many processes may share it."""

from __future__ import annotations

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pliant.file_lock import hold_lock
from pliant.protocol.errors import PliantError

# Migration N upgrades the format from version N to N + 1. A released one never changes.
MIGRATIONS = [
    """
    CREATE TABLE sessions (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, workspace TEXT NOT NULL,
        title TEXT NOT NULL, created REAL NOT NULL, updated REAL NOT NULL,
        turns INTEGER NOT NULL, draft INTEGER NOT NULL, seq INTEGER NOT NULL
    );
    CREATE INDEX sessions_by_time ON sessions (workspace, updated);
    CREATE TABLE events (
        id INTEGER PRIMARY KEY,  -- The session's number in the high half, seq in the low half.
        body BLOB NOT NULL
    );
    CREATE VIRTUAL TABLE messages USING fts5 (text, role UNINDEXED);  -- rowid as in events.
    CREATE TABLE records (
        namespace TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (namespace, key)
    );
    """,
    "",  # Version 2 adds events that version 1 cannot decode. The tables are the same.
]
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class StoreError(PliantError):
    """The database cannot be opened, read or written."""


class Database:
    """A thread-safe connection to `pliant.db` in `directory`. A corrupt file is moved aside."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.path = directory, directory / "pliant.db"
        self.warning = ""  # Says where a corrupt database was moved on opening.
        self._damage_marker = directory / "pliant.db-damaged"
        self._lock = threading.RLock()
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Switching to WAL fails at once under contention, whatever the busy time-out.
            with hold_lock(directory / "pliant.db-lock"):
                self._open_or_replace()
        except (OSError, sqlite3.Error) as error:
            reason = getattr(error, "strerror", None) or error
            raise StoreError(
                f"Cannot open the store in {directory}: {reason}."
                " Make that directory writable, or set PLIANT_HOME to another."
            ) from None

    def _open_or_replace(self) -> None:
        if not self._damage_marker.exists():
            try:
                return self._open()
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF not in _CORRUPTION_CODES:
                    raise
                self._connection.close()
        backup_path = self.directory / f"pliant-damaged-{time.time_ns()}.db"
        for suffix in ("", "-wal", "-shm"):
            if (file := Path(f"{self.path}{suffix}")).exists():
                file.rename(f"{backup_path}{suffix}")
        self.warning = f"The store was damaged. It is kept as {backup_path}; this one is new."
        self._damage_marker.unlink(missing_ok=True)
        return self._open()

    def _open(self) -> None:
        if not self.path.exists():
            self.path.touch(mode=0o600)
        self._connection = sqlite3.connect(
            self.path, timeout=30, isolation_level=None, check_same_thread=False
        )
        version = self._connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(MIGRATIONS):
            raise StoreError(
                f"The store {self.path} was written by a newer Pliant (format {version})."
                " Upgrade Pliant, or set PLIANT_HOME to another directory."
            )
        self._connection.execute("PRAGMA journal_mode = WAL")
        # In WAL mode this syncs at checkpoints: a power cut loses recent commits, and no others.
        self._connection.execute("PRAGMA synchronous = NORMAL")
        # On macOS, fsync leaves data in the disk's cache.
        self._connection.execute("PRAGMA fullfsync = ON")
        for new_version, migration in enumerate(MIGRATIONS[version:], version + 1):
            self._connection.executescript(
                f"BEGIN; {migration} PRAGMA user_version = {new_version}; COMMIT;"
            )

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Holds the write lock for the block. Commits on success, and rolls back on an error."""
        with self._lock_and_translate_errors(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    def sync_commits(self) -> None:
        """Makes all commits so far survive a power cut."""
        with self._lock_and_translate_errors():
            # A commit at this level syncs the whole write-ahead log, but only if it writes a page.
            self._connection.execute("PRAGMA synchronous = FULL")
            try:
                with self.transaction() as sql:
                    version = sql.execute("PRAGMA user_version").fetchone()[0]
                    sql.execute(f"PRAGMA user_version = {version}")
            finally:
                self._connection.execute("PRAGMA synchronous = NORMAL")

    def query(self, statement: str, *values: object) -> list[Any]:
        with self._lock_and_translate_errors():
            return self._connection.execute(statement, values).fetchall()

    @contextmanager
    def _lock_and_translate_errors(self) -> Iterator[None]:
        """Holds the thread lock, and raises a `StoreError` for failures that the user can fix."""
        try:
            with self._lock:
                yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in _CORRUPTION_CODES:
                self._damage_marker.touch()
                advice = "Start Pliant again: it will set the file aside and begin a new one."
            elif code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                advice = "Free some disk space; what was stored before is safe."
            elif code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_READONLY):
                advice = "Check that it is writable and that no other program holds it."
            else:
                raise
            raise StoreError(f"Cannot use the store {self.path}: {error}. {advice}") from None

    def close(self) -> None:
        self._connection.close()

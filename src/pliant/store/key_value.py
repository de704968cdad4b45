"""A persistent key-value store, for components that need no table of their own."""

from __future__ import annotations

from typing import Generic, TypeVar

import msgspec

from pliant.store.database import Database

T = TypeVar("T")


class KeyValueStore(Generic[T]):
    """The values of one namespace, as JSON. The database's format version covers their shape."""

    def __init__(self, database: Database, namespace: str, value_type: type[T]) -> None:
        self._database, self._namespace = database, namespace
        self._decoder = msgspec.json.Decoder(value_type)

    def get(self, key: str) -> T | None:
        rows = self._database.query(
            "SELECT value FROM records WHERE namespace = ? AND key = ?", self._namespace, key
        )
        return self._decoder.decode(rows[0][0]) if rows else None

    def put(self, key: str, value: T) -> None:
        with self._database.transaction() as sql:
            row = (self._namespace, key, msgspec.json.encode(value))
            sql.execute("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", row)

    def delete(self, key: str) -> bool:
        with self._database.transaction() as sql:
            statement = "DELETE FROM records WHERE namespace = ? AND key = ?"
            return sql.execute(statement, (self._namespace, key)).rowcount > 0

    def items(self, prefix: str = "") -> list[tuple[str, T]]:
        """Returns the entries whose key starts with `prefix`, sorted by key."""
        rows = self._database.query(
            "SELECT key, value FROM records WHERE namespace = ? AND key >= ? AND key < ?"
            " ORDER BY key",
            self._namespace,
            prefix,
            prefix + "\U0010ffff",
        )
        return [(key, self._decoder.decode(value)) for key, value in rows]

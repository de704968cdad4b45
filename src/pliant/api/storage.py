"""`ctx.store`: an extension's persistent data."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any

from pliant.store.database import Database
from pliant.store.key_value import KeyValueStore


class Store(MutableMapping[str, Any]):
    """A dict of JSON values, saved on each assignment. Any thread or process may use it."""

    def __init__(self, database: Database, owner: str) -> None:
        # Each value is wrapped in a list, so that None can be stored.
        self._records = KeyValueStore(database, f"extension {owner}", list[Any])

    def __getitem__(self, key: str) -> Any:
        if (stored := self._records.get(str(key))) is None:
            raise KeyError(key)
        return stored[0]

    def __setitem__(self, key: str, value: Any) -> None:
        self._records.put(str(key), [value])

    def __delitem__(self, key: str) -> None:
        if not self.delete(key):
            raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return (key for key, _ in self._records.items())

    def __len__(self) -> int:
        return len(self._records.items())

    set = __setitem__

    def delete(self, key: str) -> bool:
        """Deletes `key`, and returns whether it existed."""
        return self._records.delete(str(key))

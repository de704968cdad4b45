"""A table's data: its columns, and its order under a sort and a search."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from operator import eq, itemgetter
from typing import Any

from pliant.views.guest.number_parsing import DecimalStyle, detect_decimal_style, parse_number
from pliant.views.guest.runtime import ViewError, runtime
from pliant.views.guest.sources import MIN_CACHED_ROWS
from pliant.views.guest.value_formats import format_value, parse_timestamp

MAX_COLUMNS = 100
_SAMPLE_SIZE = 300
_TIME_WITH_OFFSET = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.,]+ ?(Z|[-+][\d:]+)")
_IDENTITY_COLUMNS = ("id", "pid", "key", "sha", "hash", "path", "number", "name")
CellFormatter = Callable[[Any], str]


def _parse_columns(columns: Any) -> list[tuple[Any, str]]:
    """Returns the key and the heading of each column, from any accepted form of `columns`."""
    if isinstance(columns, str):
        columns = [name.strip() for name in columns.split(",")]
    pairs = []
    for column in columns.items() if isinstance(columns, Mapping) else columns or ():
        if isinstance(column, Mapping):
            key = column.get("key") or column.get("field") or column.get("name")
            column = (key, column.get("label") or column.get("title") or key)
        key, heading = column[:2] if isinstance(column, tuple | list) else (column, column)
        pairs.append((key, format_value(heading if isinstance(heading, str) else key)))
    return pairs


def _convert_to_records(rows: list[Any], names: list[Any]) -> list[Any]:
    """Returns `rows` as mappings. `names` are the keys for rows that are sequences."""
    if set(map(type, rows)) <= {dict}:
        return rows

    def convert_row(row: Any) -> Any:
        if isinstance(row, str | int | float):
            return {names[0] if names else "value": row}
        if isinstance(row, Mapping):
            return row
        if hasattr(row, "_asdict"):
            return row._asdict()
        if isinstance(row, tuple | list):
            return dict(zip(names or map(str, range(1, len(row) + 1)), row, strict=False))
        return getattr(row, "__dict__", None) or convert_row(str(row))

    return [convert_row(row) for row in rows]


def _normalize_name(name: Any) -> str:
    return str(name).lower().replace("_", " ")


def _get_sort_key(value: Any, style: DecimalStyle) -> float | str | None:
    if isinstance(value, int | float):
        return value if value == value else None
    if hasattr(value, "total_seconds"):  # A timedelta, whose module few views need.
        return float(value.total_seconds())
    number = parse_timestamp(value) if hasattr(value, "tzinfo") else parse_number(value, style)
    return number if number is not None else format_value(value).lower() or None


class TableData:
    """A table's rows as records, with their order cached for the last sort and search."""

    def __init__(self, originals: list[Any], columns: Any) -> None:
        self.originals = originals = [row for row in originals if row is not None]
        self._column_spec = columns
        pairs = _parse_columns(columns)
        self.records = _convert_to_records(originals, [key for key, _ in pairs])
        self.is_large = len(originals) >= MIN_CACHED_ROWS
        stride = max(len(originals) // _SAMPLE_SIZE, 1)
        self.sample = self.records[:100] + self.records[100::stride]
        examined = self.sample if self.is_large else self.records
        self._keys = list(dict.fromkeys(key for record in examined for key in record))
        self.columns = self._resolve_columns(pairs)  # Each column's key, by heading.
        self._sort_cache: tuple[str, Sequence[int]] | None = None
        self._search_cache: tuple[str, str, Sequence[int]] | None = None
        self._decimal_styles: dict[Any, DecimalStyle] = {}
        self._search_texts: list[str] | None = None

    def can_reuse_for(self, originals: list[Any], columns: Any) -> bool:
        """Returns whether this is a large table with the same rows and columns."""
        return self.is_large and columns == self._column_spec and originals == self.originals

    def _resolve_columns(self, pairs: list[tuple[Any, str]]) -> dict[str, Any]:
        if not pairs:
            visible_keys = [key for key in self._keys if not str(key).startswith("_")]
            pairs = [(key, format_value(key)) for key in visible_keys]
        if len(pairs) > MAX_COLUMNS:
            runtime.notes[f"Only the first {MAX_COLUMNS} columns are shown."] = None
        keys_by_name = {_normalize_name(key): key for key in self._keys}
        columns = {}
        for key, heading in pairs[:MAX_COLUMNS]:
            if key not in self._keys and heading in self._keys:
                key, heading = heading, format_value(key)
            columns[heading] = (
                key if key in self._keys else keys_by_name.get(_normalize_name(key), key)
            )
        missing = [str(key) for key in columns.values() if key not in self._keys]
        if missing and self._keys:
            problem = (
                f"No row has {', '.join(missing)}. They have {format_value(self._keys)[:300]}."
            )
            if len(missing) == len(columns):
                raise ViewError(f"A Table's columns are keys of its rows. {problem}")
            runtime.hints[problem] = None
        return columns

    def resolve_key(self, name: Any) -> Any:
        """Returns the key for `name`, a heading or a key. A table may be sorted by a hidden key."""
        if name in self.columns:
            return self.columns[name]
        keys_by_name = {_normalize_name(key): key for key in self._keys}
        keys_by_name |= {_normalize_name(heading): key for heading, key in self.columns.items()}
        return name if name in self._keys else keys_by_name.get(_normalize_name(name))

    def get_decimal_style(self, key: Any) -> DecimalStyle:
        """Returns the decimal separator of a column's texts."""
        if key not in self._decimal_styles:
            values = (record.get(key) for record in self.records)
            self._decimal_styles[key] = detect_decimal_style(values)
        return self._decimal_styles[key]

    def is_numeric(self, key: Any) -> bool:
        values = [value for row in self.sample if (value := row.get(key)) not in (None, "", "-")]
        return bool(values) and all(
            type(value) is float or (type(value) is not bool and parse_number(value) is not None)
            for value in values
        )

    @cached_property
    def identity_key(self) -> Any:
        """A key with a unique value in each row, which identifies a row when the data changes."""
        if self.is_large:
            return None
        identity_keys = [
            key for name in _IDENTITY_COLUMNS for key in self._keys if _normalize_name(key) == name
        ]
        text_keys = [key for key in self._keys if isinstance(self.records[0].get(key), str)]
        for key in (*identity_keys, *text_keys):
            if len({str(record.get(key)) for record in self.records}) == len(self.records):
                return key
        return None

    def get_row_order(
        self, sort: str, query: str, formatters: Mapping[Any, CellFormatter]
    ) -> Sequence[int]:
        """Returns the indexes of the rows that match `query`, in the order of `sort`."""
        if self._sort_cache is None or self._sort_cache[0] != sort:
            self._sort_cache = (sort, self._sort_indexes(sort))
        if not query.strip():
            return self._sort_cache[1]
        if self._search_cache is None or self._search_cache[:2] != (sort, query):
            is_refinement = (
                self._search_cache
                and self._search_cache[0] == sort
                and query.startswith(self._search_cache[1])
            )
            indexes = (
                self._search_cache[2]
                if self._search_cache and is_refinement
                else self._sort_cache[1]
            )
            texts = self._search_texts = self._search_texts or self._build_search_texts(formatters)
            for word in query.lower().split():
                matches = [word in text for text in texts]
                indexes = list(filter(matches.__getitem__, indexes))
            self._search_cache = (sort, query, indexes)
        return self._search_cache[2]

    def _sort_indexes(self, sort: str) -> Sequence[int]:
        all_indexes = range(len(self.records))
        key = self.resolve_key(sort.removeprefix("-")) if sort else None
        if key is None:
            return all_indexes
        try:
            values = list(map(itemgetter(key), self.records))
        except KeyError:
            values = [record.get(key) for record in self.records]
        descending, keys = sort.startswith("-"), self._get_sort_keys(key, values)
        if len(set(map(type, keys))) == 1 and keys[0] is not None:
            return sorted(all_indexes, key=keys.__getitem__, reverse=descending)
        # In either direction, numbers come first, then text, then blank values.
        order: list[int] = []
        for kind in ((int, float), str):
            group = [index for index in all_indexes if isinstance(keys[index], kind)]
            order += sorted(group, key=keys.__getitem__, reverse=descending)
        return order + [index for index in all_indexes if keys[index] is None]

    def _get_sort_keys(self, key: Any, values: list[Any]) -> list[Any]:
        """Returns `_get_sort_key` of each value, by a faster method if the column allows one."""
        kinds = set(map(type, values))
        if kinds <= {int, float, bool} and all(map(eq, values, values)):  # NaN has no order.
            return values
        if kinds <= {str, type(None)}:
            sampled = [text for record in self.sample if (text := record.get(key))]
            if all(map(_TIME_WITH_OFFSET.fullmatch, sampled)):
                times = zip(map(parse_timestamp, values), values, strict=True)
                return [time or _get_sort_key(text, "unknown") for time, text in times]
            if all(parse_number(text) is None for text in sampled):
                return [text.lower() if text else None for text in values]
            # `int` and `float` also accept "1_2", which is no number.
            for parse in () if "_" in "".join(filter(None, values)) else (int, float):
                with suppress(ValueError):
                    numbers = [parse(text) if text else None for text in values]
                    if all(map(eq, numbers, numbers)):
                        return numbers
        style = self.get_decimal_style(key)
        return [_get_sort_key(value, style) for value in values]

    def _build_search_texts(self, formatters: Mapping[Any, CellFormatter]) -> list[str]:
        """Returns each row's searchable text. A large table skips the slow `formatters`."""
        keys = list(self.columns.values())
        if self.is_large:
            with suppress(KeyError, TypeError):
                template = "\t".join(["%s"] * len(keys))
                joined = map(template.__mod__, map(itemgetter(*keys), self.records))
                return list(map(str.lower, joined))
        formatted = {} if self.is_large else formatters
        return [
            "\t".join(
                [format_value(record.get(key)) for key in keys]
                + [formatter(record.get(key)) for key, formatter in formatted.items()]
            ).lower()
            for record in self.records
        ]

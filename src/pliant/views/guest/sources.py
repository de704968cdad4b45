"""A view's data sources. The guest requests them; the host runs them and delivers the output.

Saves hold pickles of `Result`, `Source` and `Delivery`, so their names and attributes are part of
the stored format.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from pliant.views.guest.argument_aliases import accept_aliases, validate_handler
from pliant.views.guest.fingerprint import compute_fingerprint
from pliant.views.guest.runtime import ViewError, runtime

# Smaller data is parsed again for each frame, so a view may modify it in place.
MIN_CACHED_ROWS = 5000
_MAX_CACHED_PARSERS = 4
Parser = Callable[[Any], Any]


class Delivery:
    """The output of one run of a source or an effect."""

    def __init__(self, text: str = "", code: int | None = None, error: str | None = None) -> None:
        self.text, self.code, self.error = text, code, error
        self._parsed: list[tuple[object, str, list[Any], str]] = []

    @cached_property
    def lines(self) -> list[str]:
        # Not `splitlines`, which also splits at separators that some formats use within a line.
        lines = (self.text.replace("\r\n", "\n") if "\r" in self.text else self.text).split("\n")
        if not lines[-1]:
            lines.pop()
        return lines

    @cached_property
    def _large_json(self) -> Any:
        return _decode_json(self.text)

    @property
    def json(self) -> Any:
        return (
            self._large_json if len(self.text) > 100 * MIN_CACHED_ROWS else _decode_json(self.text)
        )

    def rows(self, items: list[Any], parse: Parser | None) -> tuple[list[Any], str]:
        """Returns `items` parsed with `parse`, and a note about any skipped lines."""
        if parse is None:
            return items.copy(), ""
        if len(items) < MIN_CACHED_ROWS:
            return _parse_items(items, parse)
        fingerprint = compute_fingerprint(parse)
        for cached_fingerprint, first_row, rows, skip_note in self._parsed:
            # Else the view modified the rows.
            if cached_fingerprint == fingerprint and first_row == repr(rows[:1]):
                return rows.copy(), skip_note
        rows, skip_note = _parse_items(items, parse)
        # Fingerprint again: a parser that accumulates state must run again for a new collection.
        entry = (compute_fingerprint(parse), repr(rows[:1]), rows, skip_note)
        self._parsed = [entry, *self._parsed[: _MAX_CACHED_PARSERS - 1]]
        return rows.copy(), skip_note


def _decode_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return None


def _parse_items(items: list[Any], parse: Parser) -> tuple[list[Any], str]:
    rows: list[Any] = []
    failure_count, first_failure = 0, None
    for item in items:
        try:
            if (row := parse(item)) is not None:
                rows.append(row)
        except MemoryError:
            raise
        except Exception as error:
            if str(item).strip():
                failure_count, first_failure = failure_count + 1, first_failure or (item, error)
    if first_failure is None:
        return rows, ""
    example = f"such as {first_failure[0]!r:.120}"
    if not rows and failure_count == sum(bool(str(item).strip()) for item in items):
        raise ViewError(
            f"parse failed on every line, {example}: {runtime.format_error(first_failure[1])}"
        )
    reason = runtime.format_error(first_failure[1]).partition("\n")[0]
    return rows, f"Skipped {failure_count:,} of {len(items):,} lines, {example}: {reason}"


class SourceStore:
    """The sources that the view requests, and the results that the host has delivered."""

    def __init__(self) -> None:
        self.delivered: dict[str, Delivery] = {}
        self.requested: dict[str, dict[str, Any]] = {}  # By the frame that is being built.
        self.checked: set[str] = set()  # Sources whose errors the view handles itself.
        self.read_count = 0

    def request_source(self, key: str, spec: dict[str, Any]) -> None:
        intervals = [
            request["every"]
            for request in (spec, self.requested.get(key, spec))
            if request["every"]
        ]
        self.requested[key] = spec | {"key": key, "every": min(intervals, default=None)}

    @property
    def loading(self) -> bool:
        return any(key not in self.delivered for key in self.requested)

    def describe_failures(self) -> Iterator[str]:
        for key, spec in self.requested.items():
            error = key in self.delivered and self.delivered[key].error
            if error and key not in self.checked:
                label = spec.get("command") or spec.get("path") or spec.get("tool") or spec["type"]
                label = " ".join(label) if isinstance(label, list) else label
                yield f"{label.strip()[:60]}: {error[:300]}"


store = SourceStore()
_EMPTY_DELIVERY = Delivery()


class Result:
    """The output of a command, a file or a tool. It also acts as its own rows or text."""

    def __init__(self, delivery: Delivery, parse: Parser | None = None) -> None:
        self._delivery, self._parse = delivery, parse
        self._rows: tuple[Delivery, list[Any], str] | None = None

    def _get_delivery(self, checks_error: bool = False) -> Delivery:
        return self._delivery

    def _get_items(self, data: Delivery) -> list[Any]:
        return data.lines

    @property
    def rows(self) -> list[Any]:
        data = self._get_delivery()
        if self._rows is None or self._rows[0] is not data:
            self._rows = (data, *data.rows(self._get_items(data), self._parse))
        if self._rows[2]:
            runtime.notes[self._rows[2]] = None
        return self._rows[1]

    text = stdout = output = property(lambda self: self._get_delivery().text)
    lines = property(lambda self: self._get_delivery().lines.copy())
    json = property(lambda self: self._get_delivery().json)
    code = returncode = property(lambda self: self._get_delivery(checks_error=True).code)
    error = property(lambda self: self._get_delivery(checks_error=True).error)
    stderr = property(lambda self: self.error or "")
    ok = property(lambda self: self.code == 0)
    loading = property(lambda self: self._get_delivery() is _EMPTY_DELIVERY)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __bool__(self) -> bool:
        return True  # So that `state.result and …` shows a result that has no output.

    def __getitem__(self, index: Any) -> Any:
        return self.rows[index]

    def __str__(self) -> str:
        return str(self.text).rstrip("\n")

    def __getattr__(self, name: str) -> Any:
        if name in ("strip", "split", "splitlines"):
            return getattr(self.text, name)
        raise AttributeError(f"A source has .text .rows .json .code .error .loading, not .{name}")

    def __getstate__(self) -> dict[str, Any]:
        data = self._get_delivery()
        copy = Delivery(data.text, data.code, data.error)
        return {"_delivery": copy, "_parse": self._parse, "_rows": None}


class Source(Result):
    """A result that always reads the latest delivery, so it may be created outside `view()`."""

    def __init__(self, spec: dict[str, Any], every: Any, parse: Any) -> None:
        super().__init__(_EMPTY_DELIVERY, validate_handler(parse, "parse="))
        self._key = json.dumps(spec, sort_keys=True)
        self._spec = spec | {"every": _parse_interval(every)}
        if not runtime.in_handler:
            store.request_source(self._key, self._spec)
        elif self._key not in store.delivered:
            raise ViewError(
                "A handler cannot wait for a source. Set state and call the source in view(), or"
                " use run(command, then=…) for a command that changes something."
            )

    def _get_delivery(self, checks_error: bool = False) -> Delivery:
        store.read_count += 1
        store.request_source(self._key, self._spec)
        if checks_error:
            store.checked.add(self._key)
        return store.delivered.get(self._key, _EMPTY_DELIVERY)

    def _get_items(self, data: Delivery) -> list[Any]:
        if self._spec["type"] in ("mcp", "processes") and isinstance(items := data.json, list):
            return items
        return data.lines


def _parse_interval(every: Any) -> float | None:
    if isinstance(every, str):
        number = every.rstrip("ms ")
        return float(number) * {"ms": 0.001, "m": 60}.get(every[len(number) :].strip(), 1)
    return float(every) if every else None


def normalize_command(command: Any) -> str | list[str]:
    if not command:
        raise ViewError("The command is empty.")
    return command if isinstance(command, str) else [str(word) for word in command]


def convert_to_json_data(args: Any) -> Any:
    return json.loads(json.dumps(dict(args or {}), default=list))


@accept_aliases
def sh(command: Any, every: Any = None, parse: Any = None, network: bool = False) -> Source:
    if callable(every):
        every, parse = parse, every
    spec = {"type": "sh", "command": normalize_command(command), "network": bool(network)}
    return Source(spec, every, parse)


@accept_aliases
def file(path: Any, parse: Any = None, tail: int | None = None, every: Any = None) -> Source:
    name = os.fspath(path)
    if name.startswith(("/proc/", "/sys/")):  # Their mtimes do not reflect changes.
        every = every or 2
    return Source({"type": "file", "path": name, "tail": abs(int(tail or 0))}, every, parse)


@accept_aliases
def mcp(server: str, tool: str, args: Any = None, every: Any = None, parse: Any = None) -> Source:
    spec = {"type": "mcp", "server": server, "tool": tool, "args": convert_to_json_data(args)}
    return Source(spec, every, parse)


@accept_aliases
def processes(every: Any = 2) -> Source:
    return Source({"type": "processes"}, every, None)

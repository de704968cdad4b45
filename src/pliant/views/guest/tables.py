"""`Table`. Its rows stay in the guest, and a frame holds only the visible range."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any
from zlib import crc32

from pliant.views.guest.argument_aliases import accept_aliases, invoke_handler
from pliant.views.guest.effects import attach_handler
from pliant.views.guest.nodes import Box, Fields, Frame, Node
from pliant.views.guest.number_parsing import DecimalStyle
from pliant.views.guest.runtime import ViewError, runtime
from pliant.views.guest.sources import store
from pliant.views.guest.table_data import CellFormatter, TableData
from pliant.views.guest.value_formats import create_formatter, format_value, normalize_tone

DEFAULT_WINDOW = 100
MAX_WINDOW = 2000
MAX_CELL_CHARS = 500
MAX_SELECTION_CHARS = 4000
_REMEMBERED_ROWS = 2 * MAX_WINDOW


class _Table(Node):
    """A table with its options, its handlers and the rows that it sent recently."""

    originals: list[Any]
    options: Fields
    handlers: dict[str, Callable[..., Any] | None]
    actions: list[Callable[..., Any] | None]
    rows: TableData
    sent_rows: dict[str, tuple[Any, Any]]  # Recently sent rows with their records, by key.

    def draw(self, frame: Frame, widget_state: Fields) -> Fields:
        previous_node, columns = (
            frame.previous_nodes.get(frame.current_widget_id),
            self.options["columns"],
        )
        previous = previous_node if isinstance(previous_node, _Table) else None
        self.sent_rows = previous.sent_rows if previous else {}
        can_reuse = previous is not None and previous.rows.can_reuse_for(self.originals, columns)
        self.rows = previous.rows if previous and can_reuse else TableData(self.originals, columns)
        self._formatters = self._create_formatters()
        column_fields = [
            self._describe_column(heading, key) for heading, key in self.rows.columns.items()
        ]
        return self.fields | {"columns": column_fields} | self._build_window(widget_state)

    def _create_formatters(self) -> dict[Any, CellFormatter]:
        formats = self.options["format"] or {}
        if not isinstance(formats, Mapping):
            raise ViewError('A Table\'s format is a dict by column, such as {"size": "bytes"}.')
        by_key = {self.rows.resolve_key(name): spec for name, spec in formats.items()}
        return {key: create_formatter(spec, self._get_style(key)) for key, spec in by_key.items()}

    def _get_style(self, key: Any) -> DecimalStyle:
        """Returns the column's decimal style. Scans the column only if it has text."""
        has_text = any(isinstance(record.get(key), str) for record in self.rows.sample)
        return self.rows.get_decimal_style(key) if has_text else "unknown"

    def _format_cell(self, record: Any, key: Any) -> str:
        text = self._formatters.get(key, format_value)(record.get(key))
        return text if len(text) <= MAX_CELL_CHARS else text[: MAX_CELL_CHARS - 1] + "…"

    def _describe_column(self, heading: str, key: Any) -> Fields:
        cells = [heading, *(self._format_cell(record, key) for record in self.rows.sample)]
        numeric = self.rows.is_numeric(key)
        return {"name": heading, "numeric": numeric, "width": max(map(_get_display_width, cells))}

    def _get_initial_sort(self) -> str:
        """Returns the view's own `sort=`, expressed as a column heading."""
        name: str = self.options["sort"]
        key = self.rows.resolve_key(name.removeprefix("-")) if name else None
        if key is None:
            if name and self.originals:
                runtime.hints[f"No row has {name.removeprefix('-')!r} to sort by."] = None
            return ""
        headings = (
            heading for heading, column_key in self.rows.columns.items() if column_key == key
        )
        return "-" * name.startswith("-") + next(headings, str(key))

    def _build_window(self, widget_state: Fields) -> Fields:
        sort, query = (
            widget_state.get("sort", self._get_initial_sort()),
            widget_state.get("query", ""),
        )
        order = self.rows.get_row_order(sort, query, self._formatters)
        count, offset = widget_state.get("count", DEFAULT_WINDOW), widget_state.get("offset", 0)
        if offset >= len(order):
            offset = max(len(order) - count, 0)
        rows = [self._build_row(index) for index in order[offset : offset + count]]
        for key in list(self.sent_rows)[:-_REMEMBERED_ROWS]:
            del self.sent_rows[key]
        empty = "No row matches the search." if self.originals else self.options["empty"]
        empty = "Loading…" if store.loading and not self.originals else empty
        window = {"offset": offset, "total": len(order), "sort": sort, "query": query}
        return {"rows": rows, "empty": empty, **window}

    def _build_row(self, index: int) -> Fields:
        rows = self.rows
        original, record = rows.originals[index], rows.records[index]
        cells = [self._format_cell(record, key) for key in rows.columns.values()]
        name = "\t".join(cells) if rows.identity_key is None else str(record.get(rows.identity_key))
        key = f"{crc32(name.encode(errors='replace')):x}"
        key = f"{key}-{index}" if rows.identity_key is None else f"{key}:{name[-24:]}"
        self.sent_rows.pop(key, None)
        self.sent_rows[key] = (original, record)
        tone = self.options["tone"]
        return {
            "cells": cells,
            "key": key,
            "tone": normalize_tone(tone(original) if callable(tone) else tone),
        }

    def handle_event(self, event: Fields, widget_state: Fields, frame: Frame) -> bool:
        kind = event["kind"]
        if kind == "window":
            count = min(max(event["count"], 1), MAX_WINDOW)
            widget_state.update(offset=max(event["index"], 0), count=count)
        elif kind in ("sort", "search"):
            widget_state.update({"offset": 0, "sort" if kind == "sort" else "query": event["text"]})
        else:
            return self._act_on_row(event, frame)
        frame.drawn_fields[event["widget"]].update(self._build_window(widget_state))
        return False

    def _act_on_row(self, event: Fields, frame: Frame) -> bool:
        if event["row"] not in self.sent_rows:
            return False
        original, record = self.sent_rows[event["row"]]
        fields = {str(key): value for key, value in record.items()}
        selection = json.dumps(fields, default=str, ensure_ascii=False, skipkeys=True)
        frame.selection = selection[:MAX_SELECTION_CHARS]
        if event["kind"] == "action":
            function = dict(enumerate(self.actions)).get(event["index"])
        else:
            function = self.handlers.get(event["kind"])
        if function:
            invoke_handler(function, original)
        return function is not None


def _get_display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from unicodedata import east_asian_width

    return sum(1 + (east_asian_width(character) in "WF") for character in text)


def _convert_to_list(rows: Any) -> list[Any]:
    if isinstance(rows, str):
        return rows.splitlines()
    if isinstance(rows, Mapping):
        return [
            {"name": name, **(value if isinstance(value, Mapping) else {"value": value})}
            for name, value in rows.items()
        ]
    return rows if type(rows) is list else list(rows or ())


def _are_headings(first: Any, second: Any) -> bool:
    """Returns whether the call was `Table(headings, rows)`."""
    if not (isinstance(first, list | tuple) and isinstance(second, list) and first and second):
        return False
    return isinstance(first[0], str) and isinstance(second[0], list | tuple | dict)


@accept_aliases
def Table(
    rows: Any = (),
    columns: Any = None,
    sort: Any = None,
    format: Any = None,
    tone: Any = None,
    on_select: Any = None,
    actions: Any = None,
    empty: Any = None,
    *,
    on_cursor: Any = None,
    reverse: bool = False,
    title: Any = None,
    id: Any = None,
) -> Node:
    if _are_headings(rows, columns):
        rows, columns = columns, rows
    if isinstance(sort, list | tuple):
        sort = sort[0] if sort else None
    originals = _convert_to_list(rows)
    if callable(sort):
        originals = sorted(originals, key=sort, reverse=reverse)
        sort = None
    actions_by_label = dict(actions or {})
    labels = [format_value(label) for label in actions_by_label]
    node = _Table("table", id, actions=labels, selectable=bool(on_select))
    node.originals = originals
    node.options = {
        "columns": columns,
        "format": format,
        "tone": tone,
        "empty": format_value(empty),
    }
    node.options["sort"] = "-" * bool(reverse and sort) + format_value(sort)
    node.actions = [
        attach_handler(action, "A Table's action") for action in actions_by_label.values()
    ]
    node.handlers = {
        "select": attach_handler(on_select, "A Table's on_select"),
        "cursor": attach_handler(on_cursor, "A Table's on_cursor"),
    }
    return Box("column", None, [node], title=format_value(title)) if title else node

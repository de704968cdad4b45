"""Requests about live views and saves."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from pliant.protocol.events import ViewFrame
from pliant.protocol.requests import Request


class ViewInfo(Struct):
    """A view that can be opened by name."""

    name: str
    description: str
    origin: str  # "built-in", "user", "project", "extension" or "saved".


class ListViews(Request[list[ViewInfo]]):
    """Lists the views that can be opened by name."""


class OpenView(Request[ViewFrame]):
    """Mounts a view by name, by file, or by the id of one of the session's earlier views.

    Replies with the first frame in which no source is loading. A file is reloaded when it changes.
    """

    session: str
    name: str


class SettleView(Request[ViewFrame]):
    """Replies with the open view's frame once its sources have finished or timed out."""

    session: str


class CloseView(Request[None]):
    """Closes the mounted view."""

    session: str


class WatchView(Request[None]):
    """Reports whether `watcher` shows the view. Sources are polled only while some watcher does."""

    session: str
    watcher: str
    visible: bool


class ViewInput(Request[ViewFrame]):
    """An input event on one widget. Replies with the resulting frame.

    | kind | widget | fields |
    |---|---|---|
    | press | Button | |
    | change | Checkbox, Select, Input | `checked`, `index` or `text` |
    | submit | Input | `text` |
    | tab | Tabs | `index` |
    | window | Table | `index` of the first row, `count` |
    | sort | Table | `text`, as in `Table.sort` |
    | search | Table | `text` |
    | cursor | Table | `row`; runs no handler, but tells the model what "this one" is |
    | select | Table | `row` |
    | action | Table | `row`, `index` of the action |
    """

    session: str
    view: str
    widget: str
    kind: Literal[
        "press", "change", "submit", "tab", "window", "sort", "search", "cursor", "select", "action"
    ]
    text: str = ""
    index: int = 0
    count: int = 0
    checked: bool = False
    row: str = ""


class SaveInfo(Struct):
    """The summary of a save."""

    name: str
    title: str
    saved: float  # Unix seconds.
    turns: int


class ListSaves(Request[list[SaveInfo]]):
    """Lists the saves, latest first. `/load`, `/fork` and `/delete` act on them."""

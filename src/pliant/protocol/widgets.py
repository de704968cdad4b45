"""One widget tree for views, command output, tool results and approvals.

A widget is data. In a live view each has an `id` that is stable across redraws, and a channel
reports user input as a `ViewInput` request. Elsewhere ids are empty and controls are inert.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, TypeAlias

from msgspec import Struct

Tone: TypeAlias = Literal["ok", "warn", "error", "info", "dim"]


class _Widget(Struct, frozen=True, kw_only=True, tag=str.lower, omit_defaults=True):
    """The field that all widgets share."""

    id: str = ""


class Column(_Widget, frozen=True):
    """Children stacked vertically."""

    children: list[Widget]
    title: str = ""


class Row(_Widget, frozen=True):
    """Children side by side."""

    children: list[Widget]


class Tabs(_Widget, frozen=True):
    """A tab bar. `child` is the active tab's content; the others are not built or sent."""

    labels: list[str]
    active: int
    child: Widget | None = None


class Text(_Widget, frozen=True):
    """Plain text."""

    text: str
    tone: Tone | None = None
    bold: bool = False


class Markdown(_Widget, frozen=True):
    """Formatted text."""

    text: str


class Code(_Widget, frozen=True):
    """Source code. `highlight` lists the line numbers to emphasize."""

    text: str
    language: str = ""
    start_line: int = 1
    highlight: list[int] = []


class Diff(_Widget, frozen=True):
    """A unified diff, of one file or several."""

    text: str


class Log(_Widget, frozen=True):
    """Lines of text, scrolled to the end."""

    text: str


class Stat(_Widget, frozen=True):
    """A labelled value."""

    label: str
    value: str
    tone: Tone | None = None


class Progress(_Widget, frozen=True):
    """A progress bar. `fraction` is from 0 to 1."""

    fraction: float
    label: str = ""


class Bar(Struct, frozen=True):
    """One bar of a `Bars` chart."""

    label: str
    value: float
    text: str  # The value, formatted.


class Bars(_Widget, frozen=True):
    """A horizontal bar chart."""

    bars: list[Bar]


class Sparkline(_Widget, frozen=True):
    """A one-line chart of a series."""

    numbers: list[float]
    label: str = ""


class Button(_Widget, frozen=True):
    """A control that sends `press`."""

    label: str
    tone: Tone | None = None
    disabled: bool = False


class Checkbox(_Widget, frozen=True):
    """A control that sends `change` with its new state."""

    label: str
    checked: bool


class Select(_Widget, frozen=True):
    """A choice of one option. `chosen` is its index."""

    options: list[str]
    chosen: int | None
    label: str = ""


class Input(_Widget, frozen=True):
    """A text field, `lines` rows high."""

    label: str
    value: str = ""
    lines: int = 1


class TableColumn(Struct, frozen=True, omit_defaults=True):
    """The heading and layout of a table's column."""

    name: str
    numeric: bool = False
    width: int = 0  # The content's width in terminal cells, over all rows. 0: measure `rows`.


class TableRow(Struct, frozen=True, omit_defaults=True):
    """The formatted cells of a table's row."""

    cells: list[str]
    tone: Tone | None = None
    key: str = ""  # Identifies this row in a `ViewInput`, even after the rows have moved.


class Table(_Widget, frozen=True):
    """A range of a table's rows. In a live view, the other rows stay in the guest process."""

    columns: list[TableColumn]
    rows: list[TableRow]
    offset: int = 0  # The index of the first row here, after sorting and searching.
    total: int | None = None  # Rows that match the search. None: all of them are here.
    sort: str = ""  # A column's name, with a leading "-" for descending.
    query: str = ""
    actions: list[str] = []
    selectable: bool = False
    empty: str = ""


Widget: TypeAlias = (
    Column
    | Row
    | Tabs
    | Text
    | Markdown
    | Code
    | Diff
    | Log
    | Stat
    | Progress
    | Bars
    | Sparkline
    | Button
    | Checkbox
    | Select
    | Input
    | Table
)


def table(columns: list[str], rows: list[list[str]], empty: str = "") -> Table:
    """Builds a static table for a command's output. `empty` is shown if there are no rows."""
    table_rows = [TableRow([*map(str, row)]) for row in rows]
    return Table([TableColumn(name) for name in columns], table_rows, empty=empty)


def get_children(widget: Widget) -> list[Widget]:
    if isinstance(widget, Tabs):
        return [widget.child] if widget.child else []
    return widget.children if isinstance(widget, Column | Row) else []


def walk_widgets(root: Widget | None) -> Iterator[Widget]:
    """Yields every widget of the tree `root`, in reading order."""
    pending = [root] if root else []
    while pending:
        yield (widget := pending.pop())
        pending += reversed(get_children(widget))

"""Display-only widgets. The public function names are part of the view API."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

from pliant.views.guest.argument_aliases import accept_aliases
from pliant.views.guest.nodes import Box, Node, convert_to_text
from pliant.views.guest.number_parsing import (
    Quantity,
    detect_decimal_style,
    parse_number,
    parse_quantity,
)
from pliant.views.guest.runtime import ViewError, runtime
from pliant.views.guest.value_formats import create_formatter, format_value, normalize_tone

MAX_BARS = 200
MAX_POINTS = 1000
_MAX_MAGNITUDE = 1e299  # The host refuses a number that could overflow as it is scaled.
_COLOR_ESCAPES = re.compile("\x1b\\[[0-9;]*[mK]")


def _strip_colors(content: Any, from_end: bool = False) -> str:
    return _COLOR_ESCAPES.sub("", convert_to_text(content, from_end))


def _clamp_number(number: float) -> float:
    return float(min(max(number, -_MAX_MAGNITUDE), _MAX_MAGNITUDE))


@accept_aliases
def Column(*items: Any, title: Any = None, children: Any = None, id: Any = None) -> Node:
    return Box("column", id, (items, children), title=format_value(title))


@accept_aliases
def Row(*items: Any, title: Any = None, children: Any = None, id: Any = None) -> Node:
    return _add_title(Box("row", id, (items, children)), title)


def _add_title(node: Node, title: Any) -> Node:
    return Box("column", None, [node], title=format_value(title)) if title else node


@accept_aliases
def Text(
    text: Any = "", tone: Any = None, bold: Any = False, *, dim: Any = False, id: Any = None
) -> Node:
    bold = bool(bold) or tone == "bold"
    return Node(
        "text", id, text=_strip_colors(text), tone="dim" if dim else normalize_tone(tone), bold=bold
    )


@accept_aliases
def Markdown(text: Any = "", *, id: Any = None) -> Node:
    return Node("markdown", id, text=convert_to_text(text))


@accept_aliases
def Code(
    text: Any = "",
    language: Any = None,
    start_line: Any = 1,
    highlight: Any = (),
    *,
    title: Any = None,
    id: Any = None,
) -> Node:
    if isinstance(text, dict):
        text, language = json.dumps(text, indent=2, default=str, ensure_ascii=False), "json"
    highlighted = highlight if isinstance(highlight, Iterable) else [highlight]
    lines = [
        int(line)
        for line in ([highlighted] if isinstance(highlighted, str) else highlighted)
        if line
    ]
    # `start_line=line - 5` is below 1 near the top of a file.
    first_line = max(int(start_line or 1), 1)
    fields = {"language": format_value(language), "start_line": first_line, "highlight": lines}
    return _add_title(Node("code", id, text=_strip_colors(text), **fields), title)


@accept_aliases
def Diff(text: Any = "", *, title: Any = None, id: Any = None) -> Node:
    return _add_title(Node("diff", id, text=_strip_colors(text)), title)


@accept_aliases
def Log(text: Any = "", *, title: Any = None, id: Any = None) -> Node:
    return _add_title(Node("log", id, text=_strip_colors(text, from_end=True)), title)


@accept_aliases
def Stat(
    label: Any, value: Any = None, tone: Any = None, format: Any = None, *, id: Any = None
) -> Node:
    text = create_formatter(format)(value).strip() or "–"
    return Node("stat", id, label=format_value(label), value=text, tone=normalize_tone(tone))


@accept_aliases
def Progress(fraction: Any, label: Any = None, *, total: Any = None, id: Any = None) -> Node:
    if isinstance(fraction, str) and isinstance(label, int | float):
        fraction, label = label, fraction
    elif isinstance(label, int | float):
        total, label = label, None
    amount, unit, _ = parse_quantity(fraction) or Quantity(0)
    if unit == "percent":
        amount /= 100
    elif total is not None:
        amount = amount / total if total else 0
    elif amount > 2:  # A percentage. A little over 1 is a fraction that overran.
        amount /= 100
    return Node("progress", id, fraction=min(max(amount, 0), 1), label=format_value(label))


@accept_aliases
def Bars(values: Any, format: Any = None, *, title: Any = None, id: Any = None) -> Node:
    pairs = list(values.items() if isinstance(values, dict) else values or ())
    if len(pairs) > MAX_BARS:
        runtime.notes[f"Only the first {MAX_BARS} of {len(pairs):,} bars are shown."] = None
    entries = []
    for pair in pairs[:MAX_BARS]:
        if isinstance(pair, str) or not isinstance(pair, Iterable):
            raise ViewError("Bars takes a dict of labels and numbers.")
        label, value, *_ = pair.values() if isinstance(pair, dict) else pair
        entries.append((label, value))
    style = detect_decimal_style(value for _, value in entries)
    format_number, bars = create_formatter(format, style), []
    for label, value in entries:
        length = _clamp_number(parse_number(value, style) or 0)
        bars.append({"label": format_value(label), "value": length, "text": format_number(value)})
    return _add_title(Node("bars", id, bars=bars), title)


@accept_aliases
def Sparkline(numbers: Any, label: Any = None, *, id: Any = None) -> Node:
    if isinstance(numbers, str):
        numbers, label = label, numbers
    points = list(numbers.values() if isinstance(numbers, dict) else numbers or ())[-MAX_POINTS:]
    style = detect_decimal_style(points)
    parsed = (parse_number(point, style) for point in points)
    values = [_clamp_number(number) for number in parsed if number is not None]
    return Node("sparkline", id, numbers=values, label=format_value(label))


def Heading(text: Any = "", *_: Any, **__: Any) -> Node:
    return Text(text, bold=True)


def Spacer(*_: Any, **__: Any) -> Node:
    return Text(" ")

"""Parses `.env` files. Loaders disagree on the syntax, so each value has several readings."""

from __future__ import annotations

import codecs
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

MAX_VALUE_LENGTH = 1 << 16  # Interpolation can double a value's length on each line.
# An assignment that was commented out often holds a value that is still valid.
_ASSIGNMENT = re.compile(
    r"^[ \t]*+(?P<comment>#++[ \t]*+)?(?:(?:export|set|declare -x|readonly)[ \t]++|\$env:"
    r"|(?P<keyword>setenv|set -g?x|ENV)[ \t]++)?"
    r"""["']?(?P<name>[\w.-]++)["']?[ \t]*+"""
    r"(?P<operator>[:?]?=|:(?=[ \t])|(?(keyword)|(?!)))[ \t]*+",
    re.MULTILINE,
)
_QUOTED = re.compile(
    r'''(?:"""(.*?)"""|\$?"((?:\\.|[^"\\])*+)"|\$?'((?:\\'(?!\s)|[^'])*+)'|`([^`]*+)`)'''
    r"[;,]?(?=[ \t]*(?:#|$))",
    re.DOTALL | re.MULTILINE,
)
_UNQUOTED = re.compile(r"(?:\\\n|[^\n])*+")
_REFERENCE = re.compile(r"(?<!\\)\$(?:\{(\w+)(?::?[-=]([^{}]*))?\}|([A-Za-z_]\w*))")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\n": ""}


class Assignment(NamedTuple):
    """One variable assignment in a `.env` file."""

    name: str
    separator: str  # The text between the name and the value, without the opening quote.
    written_value: str
    values: list[str]  # As loaders and shells read it, with references interpolated.


def decode_file(data: bytes) -> str:
    """Returns the text of a file in UTF-8 or UTF-16, with no byte order mark and LF line ends."""
    has_utf16_mark = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if has_utf16_mark else "utf-8-sig", "replace")
    return text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")


def parse_assignments(text: str) -> Iterator[Assignment]:
    """Yields each assignment in `text`, including those that are commented out."""
    variables = dict(os.environ)
    for match in _ASSIGNMENT.finditer(text):
        name = match["name"]
        if match["comment"] and match["operator"] == ":" and not name.isupper():
            continue  # Prose, such as "# Note: ...".
        values, is_literal = _read_value(text, match.end())
        written_value, separator = values[0], text[match.end("name") : match.end()]
        references = () if is_literal else _REFERENCE.finditer(values[0])
        if any(_is_reference(reference, variables) for reference in references):
            values = [_interpolate(value, variables) for value in values]
        if not match["comment"]:
            variables[name] = values[0]
        yield Assignment(name, separator, written_value, list(dict.fromkeys(values)))


def _read_value(text: str, start: int) -> tuple[list[str], bool]:
    """Returns the readings of the value at `start`, and whether it is in single quotes."""
    if quoted := _QUOTED.match(text, start, start + MAX_VALUE_LENGTH):
        value = quoted[quoted.lastindex or 0]
        unescaped = re.sub(r"(?s)\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), value)
        shell_value = re.sub(r'\\([\\"$`])', r"\1", value)
        return [value, unescaped, shell_value, value.replace("\\n", "\n")], quoted.lastindex == 3
    line = match[0] if (match := _UNQUOTED.match(text, start)) else ""
    if line.startswith("#") and (text[start - 1] in " \t" or line[1:2] in " "):
        return [""], True
    value = re.split(r"[ \t]#", line, maxsplit=1)[0].strip()
    values = [value, value.replace("\\n", "\n"), value.replace("$$", "$"), value.strip("\"';")]
    if re.search(r"""["'\\]""", value) and len(value) < 4096:
        with suppress(ValueError):  # An unclosed quote is part of the value.
            values += shlex.split(value.replace("\\\n", ""))[:1]
    return values, False


def _is_reference(match: re.Match[str], variables: Mapping[str, str]) -> bool:
    """Returns False for a dollar sign that is more likely a character of a password."""
    name = match[3]
    return not name or name in variables or bool(re.fullmatch(r"[A-Z]+(?:_[A-Z\d]+)+", name))


def _interpolate(value: str, variables: Mapping[str, str]) -> str:
    remaining_length = MAX_VALUE_LENGTH

    def substitute(match: re.Match[str]) -> str:
        nonlocal remaining_length
        if not _is_reference(match, variables):
            return match[0]
        replacement = (variables.get(match[1] or match[3]) or match[2] or "")[:remaining_length]
        remaining_length -= len(replacement)
        return replacement

    return _REFERENCE.sub(substitute, value)

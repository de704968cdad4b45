"""Parses numbers that are written as text.

A comma or a point can be a decimal separator or a group separator. "1,5" and "1.234,56" have one
reading. "1,234" has two, so the other values of its column decide.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from itertools import islice
from typing import Any, Literal, NamedTuple

# "unknown": no value tells. "mixed": values disagree, so an ambiguous one is not a number.
DecimalStyle = Literal["point", "comma", "unknown", "mixed"]

_MAX_EXAMINED_VALUES = 5000
_GROUP_SPACES = " \u00a0\u202f\u2009'\u2019_"
_SPACED = rf"[1-9]\d{{0,2}}(?:[{_GROUP_SPACES}]\d{{3}})+"
# The second alternative includes the Indian grouping, "12,34,567".
_POINT_STYLE = re.compile(
    rf"(?:\d*|[1-9]\d{{0,2}}(?:,\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}|{_SPACED})(?:\.\d+)?"
)
_COMMA_STYLE = re.compile(rf"(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+|{_SPACED})(?:,\d+)?")
_QUANTITY = re.compile(
    r"(?P<sign>[-+\u2212]?)(?P<currency>[$€£]?)(?P<inner_sign>-?)"
    rf"(?P<digits>\.?\d(?:[\d.,{_GROUP_SPACES}]*\d)?)(?P<exponent>[eE][-+]?\d\d?)?"
    r"\s*(?P<unit>[%$€£B]|[KMGTk](?:i?B|i)?|)"
)
_MAX_TEXT_CHARS = 64
_FROM_POINT_STYLE = str.maketrans("", "", "," + _GROUP_SPACES)
_FROM_COMMA_STYLE = str.maketrans(",", ".", "." + _GROUP_SPACES)


class Quantity(NamedTuple):
    """A parsed number with its unit."""

    number: float  # An `int` where the value is one, so that no digit is lost.
    unit: Literal["", "bytes", "percent", "currency"] = ""
    is_guess: bool = False  # As for "1,234" on its own, or "007", which may be an identifier.


def detect_decimal_style(values: Iterable[Any]) -> DecimalStyle:
    """Returns the decimal separator that the texts among `values` use."""
    texts = [value for value in values if isinstance(value, str)]
    examined = [
        text
        for separator in ",."
        for text in islice((text for text in texts if separator in text), _MAX_EXAMINED_VALUES)
    ]
    styles: set[DecimalStyle] = set()
    for match in filter(None, map(_match_quantity, examined)):
        is_point = bool(_POINT_STYLE.fullmatch(match["digits"]))
        if is_point != bool(_COMMA_STYLE.fullmatch(match["digits"])):
            styles.add("point" if is_point else "comma")
    return "mixed" if len(styles) > 1 else next(iter(styles), "unknown")


def parse_quantity(value: Any, style: DecimalStyle = "unknown") -> Quantity | None:
    """Returns the finite number in `value`, which may be text such as "45%" or "3.2 MB"."""
    if isinstance(value, str):
        return _parse_text(value, style)
    try:
        if not math.isfinite(value):
            return None
        return Quantity(int(value) if value == int(value) else float(value))
    except (TypeError, ValueError, OverflowError):
        return None


def parse_number(value: Any, style: DecimalStyle = "unknown") -> float | None:
    """Returns the number of `parse_quantity`, for sorting and drawing."""
    quantity = parse_quantity(value, style)
    return quantity.number if quantity else None


def _match_quantity(text: str) -> re.Match[str] | None:
    text = text.strip()
    return _QUANTITY.fullmatch(text) if len(text) <= _MAX_TEXT_CHARS else None


def _parse_text(text: str, style: DecimalStyle) -> Quantity | None:
    match = _match_quantity(text)
    if not match or (match["sign"] and match["inner_sign"]):
        return None
    digits, suffix = match["digits"], match["unit"]
    is_point, is_comma = _POINT_STYLE.fullmatch(digits), _COMMA_STYLE.fullmatch(digits)
    is_ambiguous = bool(is_point and is_comma) and ("," in digits or "." in digits)
    if not (is_point or is_comma) or (is_ambiguous and style == "mixed"):
        return None
    uses_comma = not is_point or (is_ambiguous and style == "comma")
    literal = digits.translate(_FROM_COMMA_STYLE if uses_comma else _FROM_POINT_STYLE)
    literal += match["exponent"] or ""
    number = int(literal) if literal.isdecimal() else float(literal)
    if match["inner_sign"] or match["sign"] not in ("", "+"):
        number = -number
    is_guess = (
        (is_ambiguous and style == "unknown" and "," in digits)
        or (literal[0] == "0" and literal[1:2].isdecimal())
        or bool(match["exponent"])
    )
    if match["currency"] or suffix in ("$", "€", "£"):
        scale = 1000 ** ("KMGT".find(suffix[:1].upper() or " ") + 1)
        return Quantity(number * scale, "currency", is_guess)
    if suffix in ("", "%"):
        return Quantity(number, "percent" if suffix else "", is_guess)
    scale = 1000 if suffix == "k" else 1024 ** ("KMGT".find(suffix[0].upper()) + 1)
    return Quantity(number * scale, "bytes", is_guess)

"""Formats values for display, and parses timestamps."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import Any

from pliant.views.guest.number_parsing import DecimalStyle, parse_number, parse_quantity
from pliant.views.guest.runtime import ViewError, runtime

_TONE_ALIASES = {
    "ok": "ok success good green pass passed positive",
    "warn": "warn warning yellow orange amber",
    "error": "error danger bad red fail failed critical err",
    "info": "info primary accent blue cyan",
    "dim": "dim muted gray grey secondary",
}
_TONE_BY_ALIAS = {word: tone for tone, words in _TONE_ALIASES.items() for word in words.split()}
_UNIX_SECONDS = re.compile(r"\d{9,10}(\.\d+)?")
_ISO_DATE = re.compile(r"\d{4}-|\d{8}(T|$)")
_MAX_UNIX_SECONDS = 1e11  # The year 5138. A larger timestamp is in another unit.
_EXACT_CHARS = 12  # A longer float usually comes from a division, and is rounded.
_TIME_UNITS = (
    (31_536_000, "y"),
    (2_592_000, "mo"),
    (86_400, "d"),
    (3600, "h"),
    (60, "m"),
    (1, "s"),
)


def normalize_tone(tone: Any) -> str | None:
    return _TONE_BY_ALIAS.get(tone.lower()) if isinstance(tone, str) else None


def format_value(value: Any) -> str:
    """Returns the default text for `value`."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        if len(exact := repr(value)) <= _EXACT_CHARS:
            return exact
        return f"{value:.3g}" if abs(value) < 0.1 and value else str(round(value, 2))
    if isinstance(value, list | tuple | set):
        return ", ".join(map(format_value, value))
    return str(value)


def _format_bytes(size: float) -> str:
    for unit in ("B", "KB", "MB", "GB", "TB"):
        if abs(size) < 1023.5 or unit == "TB":
            break
        size /= 1024
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def _format_relative_time(timestamp: float) -> str:
    seconds = time.time() - timestamp
    for unit_seconds, unit in _TIME_UNITS:
        if amount := int(abs(seconds) // unit_seconds):
            return f"{amount}{unit} ago" if seconds > 0 else f"in {amount}{unit}"
    return "now"


def _format_duration(seconds: float) -> str:
    if seconds < 0:
        return "-" + _format_duration(-seconds)
    if seconds < 59.95:
        return f"{seconds * 1000:.0f}ms" if 0 < seconds < 0.9995 else f"{seconds:.3g}s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return (
        f"{days}d {hours}h"
        if days
        else f"{hours}h {minutes}m"
        if hours
        else f"{minutes}m {remaining_seconds}s"
    )


def parse_timestamp(value: Any) -> float | None:
    """Returns the Unix seconds of a number, a `datetime` or ISO text."""
    from datetime import datetime

    text = str(value).strip()
    if not isinstance(value, str) and (seconds := parse_number(value)) is not None:
        return seconds if abs(seconds) < _MAX_UNIX_SECONDS else None
    if _UNIX_SECONDS.fullmatch(text):
        return float(text)
    try:
        return datetime.fromisoformat(text).timestamp() if _ISO_DATE.match(text) else None
    except (ValueError, OverflowError):
        return None


def _format_integer(number: float) -> str:
    return f"{round(number):,}"


def _format_number(number: float) -> str:
    if number == round(number):
        return _format_integer(number)
    return f"{number:.2g}" if abs(number) < 0.005 else f"{number:,.2f}"


_NAMED_FORMATS: dict[str, Callable[[float], str]] = {
    "bytes": _format_bytes,
    "size": _format_bytes,
    "percent": "{:.1f}%".format,
    "ago": _format_relative_time,
    "duration": _format_duration,
    "number": _format_number,
    "int": _format_integer,
}
_UNITS = {"bytes": "bytes", "size": "bytes", "percent": "percent"}  # By the name of the format.


def _format_named(name: str, style: DecimalStyle, value: Any) -> str:
    """Returns `value` unchanged unless it is certainly a number in the format's unit."""
    if name == "ago":
        number = parse_timestamp(value)
    elif (quantity := parse_quantity(value, style)) and quantity.unit in ("", _UNITS.get(name)):
        # A count of bytes has no fraction, so there "1,024" has one reading.
        is_byte_count = _UNITS.get(name) == "bytes" and not quantity.unit and "," in str(value)
        number = quantity.number if is_byte_count or not quantity.is_guess else None
    else:
        number = None
    return format_value(value) if number is None else _NAMED_FORMATS[name](number)


def create_formatter(spec: Any, style: DecimalStyle = "unknown") -> Callable[[Any], str]:
    """Returns a function that formats a value according to `spec`.

    `spec` is a format's name, a function, a template such as "{:.1f} ms", or a format
    specification.
    """
    if not spec:
        return format_value
    if callable(spec):
        return lambda value: _format_with_function(spec, value)
    if not isinstance(spec, str):
        raise ViewError(
            f"A format is a function or one of {', '.join(_NAMED_FORMATS)}, not {spec!r:.60}."
        )
    if spec in _NAMED_FORMATS:
        return lambda value: _format_named(spec, style, value)

    def format_with_template(value: Any) -> str:
        try:
            if spec.startswith("%") and len(spec) > 1:
                text = str(spec % value)
            else:
                text = spec.format(value) if "{" in spec else format(value, spec)
            # On text, "{:.2}" cuts digits off and "{:05}" appends zeros.
            is_altered = isinstance(value, str) and (value not in text or f"{value}0" in text)
            return value if is_altered and parse_quantity(value) else text
        except (ValueError, TypeError, LookupError):
            if value is not None:
                runtime.hints[f"The format {spec!r} does not fit; it was ignored."] = None
            return format_value(value)

    return format_with_template


def _format_with_function(function: Callable[[Any], Any], value: Any) -> str:
    try:
        return format_value(function(value))
    except (TypeError, AttributeError):
        if value is None:  # Format functions rarely handle missing values.
            return ""
        raise

"""Measures and builds Textual strips, and allocates sizes. All widths are in terminal cells.

Text must pass through `sanitize_text` or `sanitize_line` before it is drawn.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from pliant.channels.tui.render.segments import find_wrap_points
from pliant.protocol.text import escape_control_characters

BLANK_STRIP = Strip([], 0)
UNBOUNDED = 1_000_000  # A width or height that takes all available space.
TAB_WIDTH = 4


class SizeRange(NamedTuple):
    """The smallest size at which a component works, and the largest that it can use."""

    minimum: int
    maximum: int


def sanitize_text(text: str) -> str:
    """Escape control characters and expand tabs in `text`."""
    return escape_control_characters(text).expandtabs(TAB_WIDTH)


def sanitize_line(text: str) -> str:
    """Escape control characters in `text`, and join its lines into one."""
    return escape_control_characters(text).replace("\t", " ").replace("\n", " ⏎ ")


def truncate_text(text: str, width: int) -> str:
    """Cut `text` to `width`, ending it with an ellipsis if it is too long."""
    if cell_len(text) <= width:
        return text
    return set_cell_size(text, width - 1) + "…" if width > 0 else ""


def truncate_path(path: str, width: int) -> str:
    """Cut `path` to `width` from the left, which keeps the file name."""
    excess = cell_len(path) - width
    return "…" + build_strip((path, None)).crop(excess + 1).text if excess > 0 else path


def fit_text(text: str, width: int, align_right: bool = False) -> str:
    """Truncate or pad `text` to exactly `width`."""
    is_path = "/" in text.rstrip("/") and " " not in text and width > 0
    text = truncate_path(text, width) if is_path else truncate_text(text, width)
    padding = " " * (width - cell_len(text))
    return padding + text if align_right else text + padding


def hard_wrap(line: str, width: int, at_words: bool = False) -> list[str]:
    """Split `line` into rows of `width`, keeping every character.

    It breaks at the edge, as code needs, or between words if `at_words` is set.
    """
    if cell_len(line) <= width:
        return [line]
    if line.isascii() and not at_words:
        return [line[start : start + width] for start in range(0, len(line), max(width, 1))]
    return [
        line[start:end] for start, end in pairwise(find_wrap_points(line, max(width, 1), at_words))
    ]


def wrap_words(text: str, width: int) -> list[str]:
    """Sanitize `text`, and wrap it to `width` at word boundaries."""
    lines = sanitize_text(text).split("\n")
    return [row.rstrip(" ") for line in lines for row in hard_wrap(line, width, at_words=True)]


def build_strip(*spans: tuple[str, Style | None]) -> Strip:
    """Return a strip of the non-empty `(text, style)` pairs in `spans`."""
    return Strip([Segment(text, style) for text, style in spans if text])


def justify_strips(
    left: Strip, right: Strip, width: int, filler: tuple[str, Style | None]
) -> Strip:
    """Put `left` and `right` at the ends of a line, with `filler` between. `left` is cropped."""
    available = max(width - right.cell_length, 0)
    character, style = filler
    return Strip.join(
        [
            left.crop(0, available),
            build_strip((character * (available - left.cell_length), style)),
            right,
        ]
    )


def allocate_sizes(size_ranges: Sequence[SizeRange], available: int) -> list[int]:
    """Divide `available` among `size_ranges`.

    Each range gets its minimum. The remainder goes to the smallest first, up to each maximum.
    """

    def compute_sizes(level: int) -> list[int]:
        return [max(minimum, min(level, maximum)) for minimum, maximum in size_ranges]

    low, high = 0, max(available, 0)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if sum(compute_sizes(middle)) <= available else (low, middle - 1)
    sizes = compute_sizes(low)
    remaining = available - sum(sizes)
    for index, size_range in enumerate(size_ranges):
        if remaining > 0 and sizes[index] == low < size_range.maximum:
            sizes[index] += 1
            remaining -= 1
    return sizes


def flow_items(widths: Sequence[int], available: int, gap: int) -> list[list[int]]:
    """Wrap items of `widths` like words, and return the item indexes on each line."""
    lines: list[list[int]] = []
    used = 0
    for index, width in enumerate(widths):
        if lines and used + gap + width <= available:
            lines[-1].append(index)
            used += gap + width
        else:
            lines.append([index])
            used = width
    return lines


def clamp(value: int, low: int, high: int) -> int:
    """Limit `value` to the range from `low` to `high`. Return `low` if the range is empty."""
    return max(low, min(value, high))


def compute_thumb_rows(scroll_offset: int, visible_count: int, row_count: int) -> range:
    """Return the rows that a scrollbar's thumb covers, which is none if all rows are visible."""
    if row_count <= visible_count or visible_count <= 0:
        return range(0)
    size = max(1, visible_count * visible_count // row_count)
    start = round((visible_count - size) * min(scroll_offset / (row_count - visible_count), 1))
    return range(start, start + size)


def compute_scroll_offset(row: int, visible_count: int, row_count: int) -> int:
    """Return the scroll offset for a click on `row` of a scrollbar."""
    return clamp(
        round(row / max(visible_count - 1, 1) * (row_count - visible_count)),
        0,
        row_count - visible_count,
    )

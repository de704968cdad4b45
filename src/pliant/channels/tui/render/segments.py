"""Measures, wraps, truncates and frames rows of Rich segments, in terminal cells."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

from rich.cells import cell_len, split_graphemes
from rich.segment import Segment
from rich.style import Style

from pliant.protocol.text import escape_control_characters

Row: TypeAlias = list[Segment]  # One line of the screen. Treated as immutable.
TAB = "    "


class Line(NamedTuple):
    """A row with its source text, so that copied text has no padding and no soft line breaks."""

    row: Row
    text: str | None = ""  # None for decoration, which is not copied.
    left_margin: int = 0  # The cell at which `text` starts.
    is_wrapped: bool = False  # The source line continues in the next row.
    copy_text: str = ""  # What a click on this row puts on the clipboard.
    toggles_entry: bool = False  # A click on this row expands or collapses its entry.


BLANK_LINE = Line([])


def measure_text(text: str) -> int:
    """Return the width of `text` in cells."""
    if "\t" in text:
        text = text.replace("\t", TAB)
    return len(text) if text.isascii() else cell_len(text)


def measure_row(row: Iterable[Segment]) -> int:
    """Return the width of `row` in cells."""
    return sum(measure_text(segment.text) for segment in row)


def make_segment(text: str, style: Style | None = None) -> Segment:
    """Return `text` as a single-line segment, with control characters escaped."""
    return Segment(escape_control_characters(text).replace("\t", " ").replace("\n", " "), style)


def _find_grapheme_boundaries(text: str) -> tuple[Sequence[int], Sequence[int]]:
    """Return the offset of each grapheme boundary in `text`, and the width before each."""
    if text.isascii() and "\t" not in text:
        return range(len(text) + 1), range(len(text) + 1)
    spans, _ = split_graphemes(text.replace("\t", " "))
    widths = (len(TAB) if text[start] == "\t" else width for start, _, width in spans)
    return [0, *(end for _, end, _ in spans)], [0, *accumulate(widths)]


def get_offset_at_cell(text: str, cell: int) -> int:
    """Return the offset in `text` of the grapheme that covers `cell`."""
    offsets, prefix_widths = _find_grapheme_boundaries(text)
    return offsets[max(bisect_right(prefix_widths, cell) - 1, 0)]


def find_wrap_points(text: str, width: int, break_at_words: bool = True) -> list[int]:
    """Return the offsets at which to wrap one line of `text`, including 0 and its length.

    A row may exceed `width` by one trailing space.
    """
    offsets, prefix_widths = _find_grapheme_boundaries(text)
    points, start, last_index = [0], 0, len(offsets) - 1
    while prefix_widths[last_index] - prefix_widths[start] > width and start < last_index - 1:
        end = max(bisect_right(prefix_widths, prefix_widths[start] + width) - 1, start + 1)
        space_offset = (
            text.rfind(" ", offsets[start] + 1, offsets[end] + 1) if break_at_words else -1
        )
        # Wide scripts have no spaces between words, and break anywhere.
        if space_offset >= 0 and measure_text(text[offsets[end] : offsets[end] + 1]) < 2:
            end = max(bisect_right(offsets, space_offset + 1) - 1, start + 1)
        if end == last_index:
            break
        start = end
        points.append(offsets[start])
    return [*points, len(text)]


def wrap_row(row: Row, width: int, break_at_words: bool = True) -> list[Line]:
    """Wrap one `row`, which must have no control characters, to lines of at most `width` cells."""
    text = "".join(segment.text for segment in row)
    lines, index, segment_start = [], 0, 0
    for line_start, line_end in pairwise(find_wrap_points(text, max(width, 1), break_at_words)):
        source = text[line_start:line_end]
        visible_end = line_end - (source.endswith(" ") and measure_text(source) > width)
        segments = []
        while index < len(row) and segment_start < line_end:
            segment_text, style, _ = row[index]
            visible_text = segment_text[
                max(line_start - segment_start, 0) : max(visible_end - segment_start, 0)
            ]
            segments.append(Segment(visible_text.replace("\t", TAB), style))
            if segment_start + len(segment_text) > line_end:
                break
            index, segment_start = index + 1, segment_start + len(segment_text)
        lines.append(Line(segments, source, 0, line_end < len(text)))
    return lines


def wrap_text(
    text: str, style: Style | None, width: int, break_at_words: bool = True
) -> list[Line]:
    """Escape the control characters in `text`, and wrap each of its lines to `width` cells."""
    sources = escape_control_characters(text).split("\n")
    return [
        line
        for source in sources
        for line in wrap_row([Segment(source, style)], width, break_at_words)
    ]


def indent_lines(
    lines: Iterable[Line], first_prefix: Row, other_prefix: Row | None = None
) -> list[Line]:
    """Prepend `first_prefix` to the first line, and `other_prefix` or spaces to the rest."""
    prefix_width = measure_row(first_prefix)
    continuation = [Segment(" " * prefix_width)] if other_prefix is None else other_prefix
    return [
        Line(
            (continuation if index else first_prefix) + row,
            text,
            left_margin + prefix_width,
            is_wrapped,
            copy_text,
            toggles_entry,
        )
        for index, (row, text, left_margin, is_wrapped, copy_text, toggles_entry) in enumerate(
            lines
        )
    ]


def fit_row(row: Row, width: int, background: Style | None = None) -> Row:
    """Pad `row`, or truncate it with an ellipsis, to exactly `width` cells on `background`."""
    padding = width - measure_row(row)
    if width <= 0:
        return []
    if padding < 0:
        row = Segment.adjust_line_length(row, width - 1)
        row = [*row, Segment("…", row[-1].style if row else None)]
    elif padding:
        row = [*row, Segment(" " * padding)]
    return [Segment(text, background + style) for text, style, _ in row] if background else row


def justify_row(left: Row, right: Row, width: int) -> Row:
    """Return a row with `right` at the right edge, or only `left` if it would be cut too short."""
    left_width = width - measure_row(right)
    if left_width <= min(measure_row(left), width // 3):
        return fit_row(left, width)
    return [*fit_row(left, left_width - 1), Segment(" "), *right]


def apply_style_range(row: Row, start: int, end: int, style: Style) -> Row:
    """Return `row` with `style` added to the cells from `start` up to, but excluding, `end`."""
    row_width = measure_row(row)
    if start >= min(end, row_width):
        return row
    before, inside, *after = Segment.divide(row, [start, min(end, row_width), row_width])
    styled = [
        Segment(text, base_style + style if base_style else style) for text, base_style, _ in inside
    ]
    return [*before, *styled, *(after[0] if after else [])]


def draw_frame(
    rows: Iterable[Row],
    width: int,
    border_style: Style,
    title: Sequence[Segment] = (),
    hint: Sequence[Segment] = (),
) -> list[Row]:
    """Surround `rows` of `width - 4` cells with a border, with `title` on top and `hint` below."""

    def draw_border(corners: str, caption: Sequence[Segment], align_right: bool) -> Row:
        caption_width = min(measure_row(caption), width - 6)
        inset = (
            [Segment(" "), *fit_row(list(caption), caption_width), Segment(" ")]
            if caption_width > 0
            else []
        )
        rule = "─" * (width - 3 - measure_row(inset))
        before, after = (rule, "─") if align_right else ("─", rule)
        return [
            Segment(corners[0] + before, border_style),
            *inset,
            Segment(after + corners[1], border_style),
        ]

    left, right = Segment("│ ", border_style), Segment(" │", border_style)
    body = [[left, *fit_row(row, width - 4), right] for row in rows]
    return [draw_border("╭╮", title, False), *body, draw_border("╰╯", hint, True)]

"""Text ranges in the transcript: the selection and search matches."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from pliant.channels.tui.render.segments import Line, get_offset_at_cell, measure_text
from pliant.channels.tui.transcript.entry_layout import ReplyLayout
from pliant.channels.tui.transcript.renderer import get_search_text
from pliant.channels.tui.transcript.viewport import LinePosition, Viewport

_END_OF_LINE = 1 << 30


class CellPosition(NamedTuple):
    """The address of a cell in the transcript."""

    line_position: LinePosition
    cell: int


class Span(NamedTuple):
    """A range of cells, which may cover several lines."""

    start: CellPosition
    end: CellPosition  # Exclusive.

    def get_cell_range(self, position: LinePosition) -> tuple[int, int]:
        """Return the start and end cell of this span in the line at `position`."""
        if not self.start.line_position <= position <= self.end.line_position:
            return 0, 0
        start_cell = self.start.cell if position == self.start.line_position else 0
        return start_cell, self.end.cell if position == self.end.line_position else _END_OF_LINE

    def get_text(self, viewport: Viewport) -> str:
        """Return the source text of this span, without margins, padding or soft line breaks."""
        chunks = []
        lines = viewport.iterate_forward(self.start.line_position)
        for position, line in takewhile(
            lambda positioned_line: positioned_line[0] <= self.end.line_position, lines
        ):
            if line.text is not None:
                start, end = (
                    get_offset_at_cell(line.text, cell - line.left_margin)
                    for cell in self.get_cell_range(position)
                )
                chunks += [line.text[start:end], "" if line.is_wrapped else "\n"]
        return "".join(chunks[:-1])


def find_word_at(point: CellPosition, line: Line) -> Span | None:
    """Return the span of the word or path at `point` in `line`, if there is one."""
    text = line.text or ""
    offset = get_offset_at_cell(text, point.cell - line.left_margin)
    for word in re.finditer(r"[\w/~@-]+(?:[.:]+[\w/~@-]+)*", text):
        if word.start() <= offset < word.end():
            return Span(
                *(
                    CellPosition(
                        point.line_position, line.left_margin + measure_text(text[:boundary])
                    )
                    for boundary in word.span()
                )
            )
    return None


def find_matches(
    viewport: Viewport, query: str, start: CellPosition | None, older: bool
) -> Iterator[Span]:
    """Yield case-insensitive matches of `query`, before `start` if `older` and else after it.

    Expands a collapsed entry whose match is hidden.
    """
    entries, pattern = viewport.session.entries, re.compile(re.escape(query), re.IGNORECASE)
    normalized_query = _normalize_for_search(query)
    first_index = start.line_position.entry_index if start else len(entries) - 1
    for index in range(first_index, -1, -1) if older else range(first_index, len(entries)):
        if normalized_query not in _normalize_for_search(get_search_text(entries[index])):
            continue
        if not viewport.is_expanded(index) and not any(
            _find_in_entry(viewport, index, pattern, normalized_query, older)
        ):
            viewport.toggled_entries ^= {index}
        for span in _find_in_entry(viewport, index, pattern, normalized_query, older):
            if start is None or (span.start < start if older else span.start > start):
                yield span


def _normalize_for_search(text: str) -> str:
    return text.lower().replace("*", "").replace("`", "")


def _find_in_entry(
    viewport: Viewport, index: int, pattern: re.Pattern[str], normalized_query: str, older: bool
) -> Iterator[Span]:
    layout, step = viewport.get_layout(index), -1 if older else 1
    for chunk_index in range(len(layout))[::step]:
        if isinstance(layout, ReplyLayout) and chunk_index > 0:
            # Checking the source avoids rendering a block that cannot match.
            source = layout.get_block(chunk_index).text
            if normalized_query not in _normalize_for_search(source):
                continue
        lines = layout.get_lines(chunk_index)
        yield from find_in_lines(lines, LinePosition(index, chunk_index), pattern)[::step]


def find_in_lines(
    lines: list[Line], chunk_position: LinePosition, pattern: re.Pattern[str]
) -> list[Span]:
    """Return the matches of `pattern` in one chunk's `lines`, including across soft line breaks."""
    row_texts = ["".join(segment.text for segment in line.row) for line in lines]
    margins = [
        get_offset_at_cell(text, line.left_margin)
        for text, line in zip(row_texts, lines, strict=True)
    ]
    texts = [
        line.text if line.is_wrapped and line.text else text[margin:].rstrip() + "\n"
        for line, text, margin in zip(lines, row_texts, margins, strict=True)
    ]

    def get_position(offset: int) -> CellPosition:
        line_index = 0
        while offset >= len(texts[line_index]) and line_index < len(texts) - 1:
            offset, line_index = offset - len(texts[line_index]), line_index + 1
        return CellPosition(
            chunk_position._replace(line_index=line_index),
            lines[line_index].left_margin + measure_text(texts[line_index][:offset]),
        )

    return [Span(*map(get_position, match.span())) for match in pattern.finditer("".join(texts))]

"""Splits Markdown incrementally into small blocks that can be rendered independently.

No block is longer than about two screens, whatever the length of its paragraph, code or table. The
cost of a frame therefore does not depend on the length or structure of a reply.
"""

from __future__ import annotations

import re
from copy import copy
from typing import Literal, NamedTuple

from pliant.channels.tui.render.segments import measure_text

MAX_BLOCK_CHARS = 3000
CODE_BLOCK_LINES = (
    30  # Past this, code is split before a new definition; at 4 times this, anywhere.
)
TABLE_BLOCK_ROWS = 8

_FENCE = re.compile(r"( {0,3})(`{3,}(?=[^`]*$)|~{3,})\s*([^\s{,:]*)")
_TABLE_RULE = re.compile(r" {0,3}\|? *:?-+:? *(\| *:?-+:? *)*(\| *)?")
_LIST_ITEM = re.compile(r"([-*+]|\d{1,9}[.)]) ")
_CELL_SEPARATOR = re.compile(r"(?<!\\)\|")
_MARKUP = re.compile(r"\*\*|`|(?<=\])\([^()]*\)|\\(?=\|)")


class BlockGroup:
    """State shared by the blocks of one code fence or table. It grows as blocks arrive."""

    def __init__(self, info: str) -> None:
        self.info = info  # The language of a code fence, or the delimiter row of a table.
        self.source_chunks: list[str] = []
        self.column_widths = [1] * len(split_table_cells(info))  # Preferred widths.

    def measure_row(self, row: str) -> None:
        """Widen `column_widths` to fit the cells of the table `row`."""
        for column, cell in enumerate(split_table_cells(row)[: len(self.column_widths)]):
            if 2 * len(cell) > self.column_widths[column]:
                self.column_widths[column] = max(
                    self.column_widths[column], measure_text(_MARKUP.sub("", cell))
                )


class Block(NamedTuple):
    """A part of a Markdown document that can be rendered by itself."""

    kind: Literal["prose", "code", "table"]
    text: str
    has_gap: bool = False  # A blank line precedes it.
    group: BlockGroup | None = None
    is_first: bool = True  # It is the first block of its group.
    is_growing: bool = False
    is_continued: bool = False  # Its last line continues in the next block.


def split_table_cells(row: str) -> list[str]:
    row = row.strip().removeprefix("|")
    cell_texts = [cell.strip() for cell in _CELL_SEPARATOR.split(row)]
    return cell_texts[:-1] if len(cell_texts) > 1 and not cell_texts[-1] else cell_texts


class BlockSplitter:
    """Splits streamed Markdown. The finished blocks do not depend on how the input is chunked."""

    def __init__(self) -> None:
        self.finished_blocks: list[Block] = []
        self._kind: Literal["prose", "code", "table"] = "prose"
        self._lines: list[str] = []
        self._size = 0
        self._partial_line = ""  # The last line, which has no newline yet.
        self._needs_gap = self._has_emitted = False
        self._group: BlockGroup | None = None
        self._is_first = True
        self._fence, self._fence_indent = "", 0

    def feed(self, text: str) -> None:
        *lines, partial = (self._partial_line + text).split("\n")
        for line in lines:
            self._consume_line(self._split_long_line(line.removesuffix("\r")))
        self._partial_line = self._split_long_line(partial)

    def get_unfinished_blocks(self) -> list[Block]:
        """Return the blocks that would follow `finished_blocks` if the text ended now."""
        preview = copy(self)
        preview.finished_blocks, preview._lines = [], self._lines.copy()
        if self._group:
            preview._group = copy(self._group)
            preview._group.source_chunks, preview._group.column_widths = (
                [],
                self._group.column_widths.copy(),
            )
        if self._partial_line.strip("`~ " if self._kind == "code" else ""):
            preview._consume_line(self._partial_line)
        preview._emit_block()
        return [block._replace(is_growing=True) for block in preview.finished_blocks]

    def close(self) -> list[Block]:
        """End the input and return all blocks."""
        if self._partial_line:
            self.feed("\n")
        self._emit_block()
        return self.finished_blocks

    def _split_long_line(self, line: str) -> str:
        """Emit the start of an overlong `line`, and return the remainder.

        It splits at the end of a sentence or word where possible.
        """
        start = 0
        while len(line) - start > MAX_BLOCK_CHARS + 1:
            low, high = start + MAX_BLOCK_CHARS // 2, start + MAX_BLOCK_CHARS
            ends = (
                line.rfind(separator, low, high) + len(separator) for separator in (". ", "。", " ")
            )
            end = next((end for end in ends if end > low), high)
            self._append_line(line[start:end])
            self._emit_block(is_continued=True)
            start = end
        return line[start:]

    def _consume_line(self, line: str) -> None:
        if self._kind == "code":
            self._consume_code_line(line)
        elif self._kind == "table" and "|" in line and self._group:
            self._group.measure_row(line)
            self._append_line(line)
            if len(self._lines) >= TABLE_BLOCK_ROWS:
                self._emit_block()
        else:
            if self._kind == "table":
                self._begin_group("prose")
            self._consume_prose_line(line)

    def _consume_prose_line(self, line: str) -> None:
        lines = self._lines
        if not line.strip():
            if lines and lines[-1]:
                lines.append("")
            return
        fence = _FENCE.match(line)
        if fence and not (fence[1] and lines and _LIST_ITEM.match(lines[0])):
            self._begin_group("code", fence[3])
            self._fence, self._fence_indent = fence[2], len(fence[1])
        elif "|" in line and lines and self._is_table_head(lines[-1], line):
            header_row = lines.pop()
            self._begin_group("table", line)
            self._consume_line(header_row)
        else:
            if lines and not lines[-1] and (not line[0].isspace() or self._size > MAX_BLOCK_CHARS):
                self._begin_group("prose")
            elif self._size > (MAX_BLOCK_CHARS // 6 if _LIST_ITEM.match(line) else MAX_BLOCK_CHARS):
                self._emit_block()
            self._append_line(line)

    @staticmethod
    def _is_table_head(line: str, rule: str) -> bool:
        same_columns = "|" in line and len(split_table_cells(line)) == len(split_table_cells(rule))
        return same_columns and line[0] != ">" and _TABLE_RULE.fullmatch(rule.rstrip()) is not None

    def _consume_code_line(self, line: str) -> None:
        stripped = line.strip()
        is_closing_fence = stripped.startswith(self._fence) and not stripped.strip(self._fence[0])
        if is_closing_fence and line.index(stripped) < self._fence_indent + 4:
            self._begin_group("prose")
            return
        line = line[: self._fence_indent].lstrip(" ") + line[self._fence_indent :]
        lines = self._lines
        starts_definition = len(lines) >= CODE_BLOCK_LINES and not lines[-1] and line[:1].strip()
        if (
            starts_definition
            or len(lines) >= 4 * CODE_BLOCK_LINES
            or self._size > 2 * MAX_BLOCK_CHARS
        ):
            # A split inside a multi-line string would invert the highlighting after it.
            in_string = "".join(lines).count('"""') % 2
            if (
                not in_string
                or self._size > 4 * MAX_BLOCK_CHARS
                or len(lines) >= 8 * CODE_BLOCK_LINES
            ):
                self._emit_block()
        self._append_line(line)

    def _append_line(self, line: str) -> None:
        self._lines.append(line)
        self._size += len(line) + 1

    def _begin_group(self, kind: Literal["prose", "code", "table"], info: str = "") -> None:
        self._emit_block()
        self._kind, self._is_first, self._needs_gap = kind, True, self._has_emitted
        self._group = None if kind == "prose" else BlockGroup(info)

    def _emit_block(self, is_continued: bool = False) -> None:
        if not self._lines:
            return
        text = "\n".join(self._lines)
        if self._group and self._kind == "code":
            self._group.source_chunks.append(text if is_continued else text + "\n")
        self.finished_blocks.append(
            Block(
                self._kind,
                text,
                self._needs_gap,
                self._group,
                self._is_first,
                is_continued=is_continued,
            )
        )
        self._lines, self._size = [], 0
        self._needs_gap, self._is_first, self._has_emitted = False, False, True


def split_blocks(text: str) -> list[Block]:
    splitter = BlockSplitter()
    splitter.feed(text)
    return splitter.close()

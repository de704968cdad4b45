"""The unified diff of two versions of a file, as the model sees their text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from pliant.api import file_contents
from pliant.api.cancellation import check_cancelled
from pliant.builtin.files.line_matching import Block, count_equal_items, find_matching_blocks

CONTEXT_LINES = 3


class FileDiff(Struct):
    """A unified diff of one file, with the lines that it removes and adds."""

    text: str = ""  # Empty when the versions have the same lines.
    removed_lines: list[str] = []
    added_lines: list[str] = []


class _Replacement(NamedTuple):
    """A range of old lines, and the range of new lines that replaces it."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def compute_diff(path: str, before: bytes | None, after: bytes | None) -> FileDiff:
    """Return the diff from `before` to `after`, where None means that there is no file."""
    old, new, skipped_count = _split_changed_region(
        file_contents.decode_for_model(before or b""), file_contents.decode_for_model(after or b"")
    )
    diff, parts = FileDiff(), list[str]()
    for hunk in _group_hunks(old, new):
        check_cancelled()
        first, last = hunk[0], hunk[-1]
        leading = min(CONTEXT_LINES, first.old_start)
        trailing = min(CONTEXT_LINES, len(old) - last.old_end)
        old_range = _format_range(first.old_start - leading, last.old_end + trailing, skipped_count)
        new_range = _format_range(first.new_start - leading, last.new_end + trailing, skipped_count)
        parts.append(f"@@ -{old_range} +{new_range} @@\n")
        index = first.old_start - leading
        for old_start, old_end, new_start, new_end in hunk:
            removed, added = old[old_start:old_end], new[new_start:new_end]
            parts += (
                _prefix_lines(" ", old[index:old_start]),
                _prefix_lines("-", removed),
                _prefix_lines("+", added),
            )
            diff.removed_lines += removed
            diff.added_lines += added
            index = old_end
        parts.append(_prefix_lines(" ", old[index : index + trailing]))
    if parts:
        source = "/dev/null" if before is None else f"a/{path}"
        target = "/dev/null" if after is None else f"b/{path}"
        diff.text = "".join([f"--- {source}\n+++ {target}\n", *parts])
    return diff


def _split_changed_region(old: str, new: str) -> tuple[list[str], list[str], int]:
    """Return each text's lines around the differences, and the count of lines before them."""
    start = old.rfind("\n", 0, count_equal_items(old, new, 0, 0)) + 1
    suffix_length = count_equal_items(old[start:][::-1], new[start:][::-1], 0, 0)
    end = len(old) - suffix_length
    for _ in range(CONTEXT_LINES):
        start = old.rfind("\n", 0, max(start - 1, 0)) + 1
    # The search may align repeated lines later than the common suffix does.
    for _ in range(2 * CONTEXT_LINES + 1):
        end = old.find("\n", end) + 1 or len(old)
    new_end = len(new) - (len(old) - end)
    old_lines, new_lines = map(file_contents.split_lines, (old[start:end], new[start:new_end]))
    return old_lines, new_lines, old.count("\n", 0, start)


def _group_hunks(old: list[str], new: list[str]) -> Iterator[list[_Replacement]]:
    """Yield the replacements, grouped where their context lines touch."""
    # Equal last lines stay out of the search, so that every hunk has its trailing context.
    limit = min(len(old), len(new), CONTEXT_LINES)
    common_tail_length = next(
        (offset for offset in range(limit) if old[-1 - offset] != new[-1 - offset]), limit
    )
    old, new = old[: len(old) - common_tail_length], new[: len(new) - common_tail_length]
    blocks = [block for block in find_matching_blocks(old, new) if block.length]
    hunk: list[_Replacement] = []
    x = y = 0
    for old_start, new_start, length in [*blocks, Block(len(old), len(new), 0)]:
        if (x, y) != (old_start, new_start):
            if hunk and x - hunk[-1].old_end > 2 * CONTEXT_LINES:
                yield hunk
                hunk = []
            hunk.append(_Replacement(x, old_start, y, new_start))
        x, y = old_start + length, new_start + length
    if hunk:
        yield hunk


def _format_range(start: int, end: int, skipped_count: int) -> str:
    length = end - start
    first = skipped_count + start + bool(length)  # An empty range names the line before it.
    return str(first) if length == 1 else f"{first},{length}"


def _prefix_lines(prefix: str, lines: list[str]) -> str:
    return prefix + prefix.join(lines).removesuffix("\n") + "\n" if lines else ""

"""Finds the lines that two texts share, in time linear in their size.

A small difference gets Myers' shortest edit script. A large one is split at the lines that are
unique in both texts, and searched with a fixed budget, so it is correct but may not be minimal.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from itertools import groupby, pairwise
from operator import eq
from typing import NamedTuple, TypeAlias

from pliant.api.cancellation import check_cancelled

MAX_SEARCH_DEPTH = 48  # Insertions and deletions in one round of Myers' search.
MAX_SEARCH_STEPS = 100_000  # For one pair of texts.
MAX_ANCHORED_LINES = 400_000
_MAX_STRIDE = 4096


class Block(NamedTuple):
    """`length` equal lines that start at these indexes."""

    old_start: int
    new_start: int
    length: int


_Path: TypeAlias = "tuple[Block, _Path] | None"  # A linked list, the last block first.


def find_matching_blocks(old: list[str], new: list[str]) -> list[Block]:
    """Return runs of equal lines in increasing order. They may be adjacent or empty."""
    matcher = _Matcher()
    blocks = matcher.search_round(old, new, 0, 0)
    last = blocks[-1]
    if (last.old_start + last.length, last.new_start + last.length) == (len(old), len(new)):
        return blocks
    anchors = _find_anchors(old, new) if len(old) + len(new) <= MAX_ANCHORED_LINES else []
    blocks = []
    for (old_anchor, new_anchor), (old_end, new_end) in pairwise(
        [(-1, -1), *anchors, (len(old), len(new))]
    ):
        old_start, new_start = old_anchor + 1, new_anchor + 1
        if old_start < old_end and new_start < new_end:
            blocks += [
                Block(old_start + block.old_start, new_start + block.new_start, block.length)
                for block in matcher.match_lines(old[old_start:old_end], new[new_start:new_end])
            ]
        blocks.append(Block(old_end, new_end, int(old_end < len(old))))
    return blocks


def count_equal_items(old: list[str] | str, new: list[str] | str, x: int, y: int) -> int:
    """Return the length of the common prefix of `old[x:]` and `new[y:]`."""
    limit, length, stride = min(len(old) - x, len(new) - y), 0, 1
    while stride := min(stride, limit - length):
        end = length + stride
        if old[x + length : x + end] == new[y + length : y + end]:
            length, stride = end, min(2 * stride, _MAX_STRIDE)
        else:
            stride //= 2
    return length


class _Matcher:
    """Runs Myers' search within a budget of `MAX_SEARCH_STEPS` shared by all its calls."""

    def __init__(self) -> None:
        self._remaining_steps = MAX_SEARCH_STEPS

    def match_lines(self, old: list[str], new: list[str]) -> list[Block]:
        """Return matching blocks.

        Once the budget is spent, compare the remaining lines by position.
        """
        blocks: list[Block] = []
        if len(old) <= MAX_ANCHORED_LINES and set(old).isdisjoint(new):
            return blocks
        x = y = 0
        while x < len(old) and y < len(new) and self._remaining_steps > 0:
            blocks += self.search_round(old, new, x, y)
            x, y, length = blocks[-1]
            x, y = x + length, y + length
        if x == len(old) or y == len(new):
            return blocks
        # Many in-place edits, as in a table's column, are best matched by position throughout.
        matched_count = sum(block.length for block in blocks) + sum(map(eq, old[x:], new[y:]))
        if sum(map(eq, old, new)) > matched_count:
            blocks, x, y = [], 0, 0
        for is_equal, run in groupby(map(eq, old[x:], new[y:])):
            check_cancelled()
            length = len(list(run))
            if is_equal:
                blocks.append(Block(x, y, length))
            x, y = x + length, y + length
        return blocks

    def search_round(self, old: list[str], new: list[str], x: int, y: int) -> list[Block]:
        """Return the path from `old[x]` and `new[y]` that reaches the end, or gets furthest."""
        frontier: dict[int, tuple[int, _Path]] = {}  # The furthest x on each diagonal x - y.
        origin, best_progress = x - y, -1
        best_path: _Path = None
        for depth in range(MAX_SEARCH_DEPTH + 1):
            check_cancelled()
            for diagonal in range(origin - depth, origin + depth + 1, 2):
                path: _Path = None
                if depth:
                    deletion, insertion = frontier.get(diagonal - 1), frontier.get(diagonal + 1)
                    x = -1
                    if deletion and deletion[0] < len(old):
                        x, path = deletion[0] + 1, deletion[1]
                    if insertion and x <= insertion[0] <= len(new) + diagonal:
                        x, path = insertion
                    if x < 0:
                        continue
                y, length = x - diagonal, 0
                if x < len(old) and y < len(new) and old[x] == new[y]:
                    length = count_equal_items(old, new, x, y)
                self._remaining_steps -= 1 + 2 * length.bit_length() + length // 32
                path = (Block(x, y, length), path)
                frontier[diagonal] = x + length, path
                if (progress := x + y + 2 * length) > best_progress:
                    best_progress, best_path = progress, path
            if best_progress == len(old) + len(new) or self._remaining_steps <= 0:
                break
        blocks = []
        while best_path:
            block, best_path = best_path
            blocks.append(block)
        return blocks[::-1]


def _find_anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Return the longest increasing sequence of index pairs of lines unique in both texts."""
    old_counts, new_counts = Counter(old), Counter(new)
    new_indexes = {line: y for y, line in enumerate(new) if new_counts[line] == 1}
    tails: list[int] = []  # The smallest last `y` of a sequence of each length.
    paths: list[_Path] = [None]
    for x, line in enumerate(old):
        if old_counts[line] == 1 and (y := new_indexes.get(line)) is not None:
            index = bisect_left(tails, y)
            tails[index : index + 1] = [y]
            paths[index + 1 : index + 2] = [(Block(x, y, 1), paths[index])]
    anchors, path = [], paths[-1]
    while path:
        block, path = path
        anchors.append((block.old_start, block.new_start))
    return anchors[::-1]

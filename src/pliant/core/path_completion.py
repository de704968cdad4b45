"""Fuzzy completion of `@path`."""

from __future__ import annotations

import heapq
import os
import re
import time
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from pliant.api.files import Location

if TYPE_CHECKING:
    from pliant.api.files import Files


CACHE_IDLE_SECONDS = 5
MAX_RANKED_PATHS = 2000  # For each kind of match. More would barely change the best results.


class PathIndex:
    """Holds all paths as one string, so that a keystroke costs one pass of the regex engine."""

    def __init__(self) -> None:
        self._text = self._lowercase_text = ""
        self._last_used = float("-inf")

    async def complete(self, files: Files, query: str, limit: int) -> list[str]:
        """Returns up to `limit` paths that match `query`, the best first."""
        # Measured from the last keystroke, so the files are never listed in the middle of a word.
        if time.monotonic() - self._last_used > CACHE_IDLE_SECONDS:
            paths = await files.paths(Location(".", True))
            paths.sort(key=len)
            self._text = "".join(f"\n{path}" for path in paths if "\n" not in path) + "\n"
            # Only ASCII is lowered, since that keeps every position.
            self._lowercase_text = _lower_ascii(self._text)
        self._last_used = time.monotonic()
        return self._find_best_matches(_lower_ascii(query.removeprefix("./"))[:200], limit)

    def _find_best_matches(self, query: str, limit: int) -> list[str]:
        """Prefers a match in the file name, then a substring of the path, then a subsequence."""
        letters = list(map(re.escape, query.replace("\n", "")))
        substring_pattern = "".join(letters)
        # Possessive, and anchored at a line's start, so that nothing is tried twice.
        subsequence_pattern = "\n" + "".join(f"[^\n{letter}]*+{letter}" for letter in letters)
        results: list[str] = []
        for pattern in (
            (substring_pattern + "(?=[^/\n]*+\n)", substring_pattern, subsequence_pattern)
            if letters
            else ("\n.",)
        ):
            matches = [path for path in self._find_matching_paths(pattern) if path not in results]
            results += heapq.nsmallest(
                limit - len(results), matches, lambda path: _get_sort_key(path, query)
            )
            if len(results) >= limit:
                break
        return results

    def _find_matching_paths(self, pattern: str) -> dict[str, None]:
        text, paths = self._text, dict[str, None]()
        for _, match in zip(
            range(MAX_RANKED_PATHS), re.finditer(pattern, self._lowercase_text), strict=False
        ):
            start = text.rfind("\n", 0, match.end()) + 1
            paths[text[start : text.index("\n", start)]] = None
        return paths


def complete_top_level(workspace: Path, query: str, limit: int) -> list[str]:
    """Completes from the workspace's top directory, while a large one is being listed."""
    with os.scandir(workspace) as entries:
        names = [entry.name + "/" * entry.is_dir() for entry in islice(entries, MAX_RANKED_PATHS)]
    query = query.lower()
    matches = (name for name in names if query in name.lower() and not name.startswith("."))
    return heapq.nsmallest(limit, matches, lambda name: _get_sort_key(name, query))


def _lower_ascii(text: str) -> str:
    return text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


def _get_sort_key(path: str, query: str) -> tuple[bool, int, str]:
    return not path.rpartition("/")[2].lower().startswith(query), len(path), path

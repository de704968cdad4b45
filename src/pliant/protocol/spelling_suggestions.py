"""Finds the strings most like a misspelled one, in time linear in the input."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from difflib import SequenceMatcher

MAX_COMPARED_CHARS = 120
_SHORTLIST_SIZE = 6
_MAX_BIGRAMS = 32


def find_similar(text: str, candidates: Iterable[str], limit: int, cutoff: float) -> list[str]:
    """Returns up to `limit` candidates with a similarity of at least `cutoff`, the best first.

    `SequenceMatcher` is superlinear, so it ranks only the starts of the candidates that share the
    most character pairs with `text`.
    """
    text = text[:MAX_COMPARED_CHARS]
    bigrams = list(dict.fromkeys(text[index : index + 2] for index in range(len(text))))
    bigrams = bigrams[:: len(bigrams) // _MAX_BIGRAMS + 1]

    def estimate_similarity(candidate: str) -> float:
        start = candidate[:MAX_COMPARED_CHARS]
        return sum(map(start.__contains__, bigrams)) / (len(text) + len(start) + 1)

    ratios = {
        candidate: SequenceMatcher(None, candidate[:MAX_COMPARED_CHARS], text).ratio()
        for candidate in heapq.nlargest(_SHORTLIST_SIZE, candidates, estimate_similarity)
    }
    ranked = sorted(ratios, key=ratios.__getitem__, reverse=True)
    return [candidate for candidate in ranked[:limit] if ratios[candidate] >= cutoff]

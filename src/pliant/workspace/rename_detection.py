"""Detects renames by pairing deleted files with similar added files."""

from __future__ import annotations

from collections.abc import Mapping

MAX_RENAME_PAIRS = 2500  # Each deleted file is compared with each added one.
_MIN_SIMILARITY = 0.5


def detect_renames(deleted: Mapping[str, bytes], added: Mapping[str, bytes]) -> dict[str, str]:
    """Map each `added` path to a `deleted` one that shares at least half of its lines."""
    old_lines = {path: _get_significant_lines(text) for path, text in deleted.items()}
    scored = []
    for new_path, text in added.items():
        lines = _get_significant_lines(text)
        for old_path, deleted_lines in old_lines.items():
            similarity = len(lines & deleted_lines) / max(len(lines), len(deleted_lines), 1)
            if similarity >= _MIN_SIMILARITY:
                scored.append((-similarity, new_path, old_path))
    renames: dict[str, str] = {}
    for _, new_path, old_path in sorted(scored):
        if new_path not in renames and old_path not in renames.values():
            renames[new_path] = old_path
    return renames


def _get_significant_lines(text: bytes) -> set[bytes]:
    """Return the distinct lines, without blank lines and lone brackets, which all files share."""
    return {line for line in map(bytes.strip, text.splitlines()) if len(line) > 2}

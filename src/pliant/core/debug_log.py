"""Writes the records of the `pliant` logger to a file, masked like all other output."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pliant.protocol.text import escape_control_characters, truncate_middle

MAX_RECORD_CHARS = 4000
MAX_FILE_BYTES, BACKUP_COUNT = 16 << 20, 1
_FORMAT = "%(asctime)s %(process)d %(levelname)s %(name)s: %(message)s"


class _MaskingFormatter(logging.Formatter):
    """Masks, truncates and escapes each record."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        super().__init__(_FORMAT)
        self._mask = mask

    def format(self, record: logging.LogRecord) -> str:
        # Masking comes first, because truncation could cut a secret in two.
        return escape_control_characters(
            truncate_middle(self._mask(super().format(record)), MAX_RECORD_CHARS)
        )


@contextmanager
def write_debug_log(file: Path, mask: Callable[[str], str]) -> Iterator[None]:
    """Appends every record to `file` during the block. `mask` replaces the secrets in a text."""
    from logging.handlers import RotatingFileHandler

    os.makedirs(file.parent, 0o700, exist_ok=True)
    handler = RotatingFileHandler(
        file, maxBytes=MAX_FILE_BYTES, backupCount=BACKUP_COUNT, encoding="utf-8", errors="replace"
    )
    handler.setFormatter(_MaskingFormatter(mask))
    logger = logging.getLogger("pliant")
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
        logger.removeHandler(handler)
        handler.close()

"""Reads and writes the versioned JSON records of drafts and the undo history."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from pliant import durable_writes
from pliant.protocol.errors import PliantError
from pliant.workspace.json_deltas import apply_deltas

FORMAT_VERSION = 2  # Version 2 only adds fields and appended differences, so it reads version 1.
T = TypeVar("T")


class DamagedRecordError(PliantError):
    """The file is not a valid record."""


def load_record(file: Path, record_type: type[T]) -> T | None:
    """Return the record in `file` as `record_type`, or None if the file is missing.

    Raises `DamagedRecordError` if it is invalid, and `PliantError` if its version is newer.
    """
    try:
        # Unlike msgspec, `json` carries file names that are not valid Unicode.
        text = file.read_bytes().decode(errors="replace")
        stored, end = json.JSONDecoder().raw_decode(text)
        if stored["version"] > FORMAT_VERSION:
            raise PliantError(f"A newer Pliant wrote {file}. Upgrade to use it.")
        apply_deltas(stored["data"], text[end:].split("\n")[1:])
        return msgspec.convert(stored["data"], record_type)
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError, msgspec.ValidationError):
        raise DamagedRecordError(
            f"{file} is damaged. Move its directory aside to continue."
        ) from None


def save_record(
    file: Path, value: object, dependencies: Iterable[Path] = (), sync_ancestors: bool = True
) -> None:
    """Replace the record durably. The other parameters are those of `durable_writes.write_file`."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    data = _encode_record(value)
    durable_writes.write_file(file, data, dependencies=dependencies, sync_ancestors=sync_ancestors)


def save_record_unsynced(file: Path, value: object) -> None:
    """Replace the record atomically. After a power cut it can be outdated or damaged."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    temporary_path = file.with_suffix(".partial")
    temporary_path.write_bytes(_encode_record(value))
    temporary_path.replace(file)


def _encode_record(value: object) -> bytes:
    return json.dumps({"version": FORMAT_VERSION, "data": msgspec.to_builtins(value)}).encode()

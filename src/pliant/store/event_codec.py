"""Encodes events for the log without repeating the draft's paths at the end of each turn."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from pliant.protocol.draft_paths import MAX_SNAPSHOT_PATHS, apply_draft_event
from pliant.protocol.events import StoredEvent, TurnFinished


class TurnFinishedWithDraft(msgspec.Struct, tag="turn_finished_with_draft"):
    """The stored form of a `TurnFinished` whose `changes` include every path of a large draft."""

    event: TurnFinished  # Its `changes` are only the paths that are not in the draft.


def encode_events(events: Sequence[StoredEvent], draft_paths: Sequence[str]) -> Iterator[bytes]:
    """Yields each event's stored form. `draft_paths` are pending before the first event."""
    if not any(isinstance(event, TurnFinished) for event in events):
        yield from map(msgspec.json.encode, events)
        return
    pending = list(draft_paths)
    for event in events:
        apply_draft_event(pending, event)
        if isinstance(event, TurnFinished) and len(pending) > MAX_SNAPSHOT_PATHS:
            other_paths = sorted(set(event.changes).difference(pending))
            if sorted(pending + other_paths) == event.changes:
                compact = TurnFinishedWithDraft(replace(event, changes=other_paths))
                yield msgspec.json.encode(compact)
                continue
        yield msgspec.json.encode(event)


def decode_events(bodies: Iterable[bytes]) -> Iterator[StoredEvent]:
    """Yields the events of a session's whole log."""
    decode = msgspec.json.Decoder(StoredEvent | TurnFinishedWithDraft).decode
    pending: list[str] = []
    for stored in map(decode, bodies):
        if isinstance(stored, TurnFinishedWithDraft):
            yield replace(stored.event, changes=sorted(pending + stored.event.changes))
        else:
            apply_draft_event(pending, stored)
            yield stored

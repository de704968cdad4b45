"""Virtual scrolling from an anchor line, at a cost independent of the transcript's length."""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, TypeAlias

from pliant.channels.tui.render.palette import get_default_palette
from pliant.channels.tui.render.segments import Line
from pliant.channels.tui.session_model import Entry, SessionModel
from pliant.channels.tui.transcript.entry_layout import EntryLayout, RenderOptions, ReplyLayout
from pliant.channels.tui.transcript.renderer import EntryRenderer, format_duration, is_compact
from pliant.protocol.items import AssistantMessage, Reasoning, ToolCall

MAX_CACHED_LAYOUTS = 300
_SPINNER_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
TICK_SECONDS = 0.125


def get_spinner_frame() -> str:
    return _SPINNER_FRAMES[int(time.monotonic() / TICK_SECONDS) % len(_SPINNER_FRAMES)]


class LinePosition(NamedTuple):
    """The address of a line in the transcript. Positions sort from top to bottom."""

    entry_index: int
    chunk_index: int = 0
    line_index: int = 0


PositionedLine: TypeAlias = tuple[LinePosition, Line]


class Viewport:
    """The scroll position in the transcript of `session`, with a cache of entry layouts."""

    def __init__(self, session: SessionModel) -> None:
        self.session = session
        self.options = RenderOptions(80, get_default_palette())
        self.top: LinePosition | None = None  # None while following the end.
        self.verbose = False
        self.toggled_entries: set[int] = set()  # Indexes whose state is the opposite of `verbose`.
        self._layout_cache: dict[int, tuple[Entry, object, EntryLayout]] = {}

    def is_expanded(self, index: int) -> bool:
        return self.verbose != (index in self.toggled_entries)

    def get_layout(self, index: int) -> EntryLayout:
        """Return the layout of entry `index`, from the cache if its inputs are unchanged."""
        session, entry = self.session, self.session.entries[index]
        live_output, progress = None, ""
        if isinstance(entry, ToolCall) and not entry.result:
            seconds = time.time() - session.tool_start_times.get(entry.id, time.time())
            live_output = session.tool_outputs.get(entry.id, "")
            progress = f"{get_spinner_frame()} {format_duration(seconds) * (seconds >= 1)}"
            if any(ask.item == entry.id for ask in session.state.asks.values()):
                progress = "? needs your answer"
            elif session.state.asks and not live_output:
                progress = "· waiting"
        elif isinstance(entry, AssistantMessage | Reasoning) and entry.id in session.streaming_ids:
            live_output = ""
        key = (self.options, self.is_expanded(index), live_output, progress)
        cached_entry, cached_key, layout = self._layout_cache.pop(index, (None, None, None))
        if layout is None or cached_entry is not entry or cached_key != key:
            if isinstance(entry, AssistantMessage) and not entry.parent:
                layout = layout if isinstance(layout, ReplyLayout) else ReplyLayout(self.options)
                layout.options = self.options
                layout.update(entry.text, finished=live_output is None)
            else:
                has_gap = not (is_compact(entry) and self._follows_compact_entry(index))
                layout = EntryRenderer(self.options, self.is_expanded(index), has_gap).render_entry(
                    entry, live_output, progress
                )
        self._layout_cache[index] = entry, key, layout
        if len(self._layout_cache) > MAX_CACHED_LAYOUTS:
            del self._layout_cache[next(iter(self._layout_cache))]
        return layout

    def _follows_compact_entry(self, index: int) -> bool:
        for entry in reversed(self.session.entries[max(index - 4, 0) : index]):
            if entry and not (isinstance(entry, AssistantMessage | Reasoning) and not entry.text):
                return is_compact(entry)
        return False

    def iterate_forward(self, start: LinePosition) -> Iterator[PositionedLine]:
        """Yield the lines from `start` to the end."""
        first_chunk, first_line = start.chunk_index, start.line_index
        for index in range(start.entry_index, len(self.session.entries)):
            layout = self.get_layout(index)
            for chunk_index in range(first_chunk, len(layout)):
                for line_index, line in enumerate(
                    layout.get_lines(chunk_index)[first_line:], first_line
                ):
                    yield LinePosition(index, chunk_index, line_index), line
                first_line = 0
            first_chunk = first_line = 0

    def iterate_backward(self, end: LinePosition | None = None) -> Iterator[PositionedLine]:
        """Yield the lines before `end`, nearest first. By default, start at the last line."""
        end = end or LinePosition(len(self.session.entries))
        for index in range(min(end.entry_index, len(self.session.entries) - 1), -1, -1):
            layout = self.get_layout(index)
            chunk_count = (
                min(len(layout), end.chunk_index + 1) if index == end.entry_index else len(layout)
            )
            for chunk_index in range(chunk_count - 1, -1, -1):
                lines = layout.get_lines(chunk_index)[
                    : end.line_index if (index, chunk_index) == end[:2] else None
                ]
                for line_index in range(len(lines) - 1, -1, -1):
                    yield LinePosition(index, chunk_index, line_index), lines[line_index]

    def get_visible_lines(self, height: int) -> list[PositionedLine]:
        """Return `height` lines from `top`. If they reach the end, follow the end again."""
        if self.top:
            lines = list(islice(self.iterate_forward(self.top), height + 1))
            if len(lines) > height:
                return lines[:height]
            self.top = None
        return list(islice(self.iterate_backward(), height))[::-1]

    def scroll_by(self, row_count: int, height: int) -> None:
        """Scroll down by `row_count` rows, or up if it is negative, in a pane of `height` rows."""
        if not (visible_lines := self.get_visible_lines(height)):
            return
        top = visible_lines[0][0]
        lines = (
            islice(self.iterate_forward(top), row_count + 1)
            if row_count > 0
            else islice(self.iterate_backward(top), -row_count)
        )
        for position, _ in lines:
            self.top = position

    def get_scroll_fraction(self, position: LinePosition) -> float:
        """Estimate how far down `position` is, from 0 to 1. Most entries are never measured."""
        layout = self.get_layout(position.entry_index)
        entry_fraction = (
            position.chunk_index + position.line_index / len(layout.get_lines(position.chunk_index))
        ) / len(layout)
        return (position.entry_index + entry_fraction) / len(self.session.entries)

    def scroll_to_fraction(self, fraction: float) -> None:
        index, entry_fraction = divmod(max(fraction, 0) * len(self.session.entries), 1)
        if index < len(self.session.entries):
            self.top = LinePosition(
                int(index), int(entry_fraction * len(self.get_layout(int(index))))
            )
        else:
            self.top = None

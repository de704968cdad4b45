"""The layout of one transcript entry, in chunks that are rendered when they become visible."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import NamedTuple, Protocol, TypeAlias

from rich.style import Style

from pliant.channels.tui.render.markdown import render_block
from pliant.channels.tui.render.markdown.splitter import Block, BlockSplitter, split_blocks
from pliant.channels.tui.render.palette import Palette
from pliant.channels.tui.render.segments import BLANK_LINE, Line, wrap_text
from pliant.protocol import widgets as w

MAX_CHUNK_CHARS = 4000
LazyChunk: TypeAlias = Callable[[], list[Line]]


class RenderOptions(NamedTuple):
    """The inputs on which every rendered line depends."""

    width: int
    palette: Palette


class EntryLayout(Protocol):
    """The lines of one entry. Its length is its number of chunks."""

    def __len__(self) -> int: ...

    def get_lines(self, chunk_index: int) -> list[Line]: ...


class ChunkedLayout:
    """An `EntryLayout` of fixed chunks. A callable chunk is rendered once, on first use."""

    def __init__(self, *chunks: LazyChunk | list[Line]) -> None:
        self._chunks = [chunk if isinstance(chunk, list) else cache(chunk) for chunk in chunks]

    def __len__(self) -> int:
        return len(self._chunks)

    def get_lines(self, chunk_index: int) -> list[Line]:
        chunk = self._chunks[chunk_index]
        return chunk if isinstance(chunk, list) else chunk()


class ReplyLayout:
    """An `EntryLayout` of Markdown that may still be streaming. Chunk 0 is a blank line."""

    def __init__(self, options: RenderOptions) -> None:
        self.options = options
        self._splitter, self._text = BlockSplitter(), ""
        self._unfinished_blocks: list[Block] = []

    def update(self, text: str, finished: bool) -> None:
        """Set the whole `text`. Only the part that was appended since the last call is parsed."""
        if not text.startswith(self._text):
            self._splitter, self._text = BlockSplitter(), ""
        self._splitter.feed(text[len(self._text) :])
        self._text = text
        self._unfinished_blocks = [] if finished else self._splitter.get_unfinished_blocks()
        if finished:
            self._splitter.close()

    def __len__(self) -> int:
        block_count = len(self._splitter.finished_blocks) + len(self._unfinished_blocks)
        return block_count + bool(block_count)

    def get_block(self, chunk_index: int) -> Block:
        finished_blocks = self._splitter.finished_blocks
        return (
            finished_blocks[chunk_index - 1]
            if chunk_index <= len(finished_blocks)
            else self._unfinished_blocks[chunk_index - 1 - len(finished_blocks)]
        )

    def get_lines(self, chunk_index: int) -> list[Line]:
        if not chunk_index:
            return [BLANK_LINE]
        block, cache_version = self.get_block(chunk_index), 0
        if block.group:
            # A table's columns widen as rows arrive, and a code block's header copies all its code.
            is_table = block.kind == "table"
            cache_version = (
                sum(block.group.column_widths)
                if is_table
                else block.is_first * len(block.group.source_chunks)
            )
        return (_render_growing_block if block.is_growing else _render_finished_block)(
            block, self.options, cache_version
        )


def _render_block(block: Block, options: RenderOptions, cache_version: int) -> list[Line]:
    """Render `block`. `cache_version` is unused here: it is part of the cache key."""
    lines = render_block(block, *options)
    return (
        [*lines[:-1], lines[-1]._replace(is_wrapped=True)]
        if block.is_continued and lines
        else lines
    )


_render_finished_block = lru_cache(maxsize=128)(_render_block)
_render_growing_block = lru_cache(maxsize=4)(_render_block)


def split_text_chunks(
    text: str, style: Style, width: int, decorate: Callable[[list[Line]], list[Line]]
) -> list[LazyChunk]:
    """Split `text` into lazy chunks. `decorate` adds a margin or background to their lines."""

    def render_chunk(start: int, end: int) -> list[Line]:
        *lines, last_line = wrap_text(text[start:end].removesuffix("\n"), style, width)
        return decorate(
            [*lines, last_line._replace(is_wrapped=end < len(text) and text[end - 1] != "\n")]
        )

    chunks: list[LazyChunk] = []
    start = 0
    while start < len(text):
        end = start + MAX_CHUNK_CHARS
        if end < len(text):
            end = text.rfind("\n", start, end) + 1 or end
        chunks.append(partial(render_chunk, start, end))
        start = end
    return chunks


def render_widget(widget: w.Widget, options: RenderOptions, limit: int | None = None) -> list[Line]:
    """Render `widget` without interaction, as at most `limit` lines."""
    if isinstance(widget, w.Text | w.Log):
        tone_style = options.palette.get_tone_style(
            widget.tone if isinstance(widget, w.Text) else None
        )
        style = tone_style + Style(bold=isinstance(widget, w.Text) and widget.bold)
        return wrap_text(widget.text.rstrip("\n"), style, options.width)[:limit]
    if isinstance(widget, w.Markdown):
        blocks = split_blocks(widget.text)
        return [line for block in blocks for line in _render_block(block, options, 0)][:limit]
    from pliant.channels.tui.widgets.components.static_render import render_widget_lines

    return render_widget_lines(widget, *options, limit)

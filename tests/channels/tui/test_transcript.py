"""Unit tests of the transcript's layout, selection and search."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pliant.channels.tui.render.markdown.splitter import split_blocks
from pliant.channels.tui.render.palette import get_default_palette
from pliant.channels.tui.render.segments import measure_row
from pliant.channels.tui.transcript import entry_layout, viewport
from pliant.channels.tui.transcript.selection import CellPosition, Span
from pliant.channels.tui.transcript.transcript import Transcript
from pliant.protocol import widgets as w
from pliant.protocol.items import AssistantMessage, Output, ToolCall, UserMessage
from pliant.protocol.state import SessionState

BLOCK_SYNTAX = ["\n", "\n\n", "```py\n", "```\n", "| a | b |\n", "|-|-|\n", "- ", "> ", "# ", "1. "]
INLINE_TEXT = ["word ", "**", "`", "日本語", "🎉", "e\u0301", "\t", "\x1b[2J", "[/x]", "x" * 50]
MARKDOWN = st.lists(st.sampled_from(BLOCK_SYNTAX + INLINE_TEXT), max_size=40).map("".join)
LARGE_REPLIES = {
    "paragraph": "Some **words** in a row. " * 8000,
    "code": "```python\n" + "size += measure(part)\n" * 9000,
    "table": "| a | b |\n|---|---|\n" + "| one | `two` |\n" * 12000,
    "list": "- an item\n" * 20000,
}


def create_transcript(*entries):
    return Transcript(
        SimpleNamespace(
            entries=list(entries),
            state=SessionState(),
            rewind_count=0,
            streaming_ids=set(),
            tool_start_times={},
            tool_outputs={},
        )
    )


def render_text_rows(transcript, width=60, height=20):
    rows = transcript.draw(width, height, get_default_palette())
    return ["".join(segment.text for segment in row) for row in rows]


@given(MARKDOWN, st.integers(1, 9))
def test_streamed_reply_renders_like_complete_reply(text, step):
    streamed = create_transcript(None)
    session = streamed.viewport.session
    session.streaming_ids.add("reply")
    for end in range(0, len(text), step):
        session.entries[0] = AssistantMessage(text[:end], id="reply")
        render_text_rows(streamed)
    session.streaming_ids.clear()
    session.entries[0] = AssistantMessage(text, id="reply")
    assert render_text_rows(streamed) == render_text_rows(create_transcript(session.entries[0]))


@given(MARKDOWN, st.integers(20, 50))
def test_rows_fit_width_and_have_no_control_characters(text, width):
    call = ToolCall("1", "bash", "", text)
    transcript = create_transcript(UserMessage(text), call, Output(w.Text(text), text))
    transcript.set_all_expanded(True)
    for row in transcript.draw(width, 300, get_default_palette()):
        assert measure_row(row) <= width
    rows = render_text_rows(transcript, width, 300)
    rows += render_text_rows(create_transcript(AssistantMessage(text)), width, 300)
    assert not any(ord(character) < 32 for character in "".join(rows))


@given(st.lists(MARKDOWN, max_size=5))
def test_backward_iteration_reverses_forward_iteration(texts):
    transcript = create_transcript(*map(AssistantMessage, texts), None, *map(UserMessage, texts))
    forward_lines = list(transcript.viewport.iterate_forward(viewport.LinePosition(0)))
    assert list(transcript.viewport.iterate_backward())[::-1] == forward_lines


@pytest.mark.parametrize("message_count", [20, 20_000])
def test_spinner_tick_renders_only_the_running_entry(monkeypatch, message_count):
    history = [UserMessage(f"message {number}") for number in range(message_count)]
    transcript = create_transcript(*history, ToolCall("1", "bash", "", "make"))
    rendered_entries, render_entry, ticks = [], viewport.EntryRenderer.render_entry, iter("12")
    monkeypatch.setattr(
        viewport.EntryRenderer,
        "render_entry",
        lambda *arguments: rendered_entries.append(arguments[1]) or render_entry(*arguments),
    )
    monkeypatch.setattr(viewport, "get_spinner_frame", lambda: next(ticks))
    render_text_rows(transcript)
    assert len(rendered_entries) <= 11
    rendered_entries.clear()
    assert render_text_rows(transcript)[-1].startswith(" 2 bash make")
    assert len(rendered_entries) == 1


@pytest.mark.parametrize("block_kind", LARGE_REPLIES)
def test_only_visible_end_of_large_reply_is_rendered(monkeypatch, block_kind):
    sizes, render_block = [], entry_layout.render_block
    monkeypatch.setattr(
        entry_layout,
        "render_block",
        lambda block, *arguments: sizes.append(len(block.text)) or render_block(block, *arguments),
    )
    text = LARGE_REPLIES[block_kind]
    assert render_text_rows(create_transcript(AssistantMessage(text)))[-1].strip()
    assert 0 < sum(sizes) < 10_000 < sum(len(block.text) for block in split_blocks(text))


@pytest.mark.parametrize("entry", [UserMessage, lambda text: Output(w.Code(text, "python"))])
def test_selection_text_has_no_gutter_or_soft_line_breaks(entry):
    text = "first = 1\n    second = '" + "長い long " * 30 + "'\n\nlast = 3"
    transcript = create_transcript(entry(text))
    render_text_rows(transcript)
    positions = [
        position for position, _ in transcript.viewport.iterate_forward(viewport.LinePosition(0, 1))
    ]
    span = Span(CellPosition(positions[0], 0), CellPosition(positions[-1], 60))
    assert span.get_text(transcript.viewport) == text


def test_search_matches_across_markup_and_line_wraps_and_cycles():
    filler = [UserMessage("filler")] * 40
    transcript = create_transcript(AssistantMessage("x" * 50 + " the **red** fox"), *filler)
    transcript.viewport.session.entries.append(UserMessage("The Red Fox again"))
    render_text_rows(transcript)
    entry_indexes = []
    for _ in range(3):
        assert transcript.find_text("the red fox")
        entry_indexes.append(transcript.search_match.start.line_position.entry_index)
        assert "fox" in "".join(render_text_rows(transcript)).lower()
    assert entry_indexes == [41, 0, 41] and not transcript.find_text("blue")

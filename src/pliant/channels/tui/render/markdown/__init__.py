"""Renders Markdown and highlighted code as lines. The parser and the lexers load on first use."""

from __future__ import annotations

from pliant.channels.tui.render.markdown.highlight import highlight_code, render_code_block
from pliant.channels.tui.render.markdown.splitter import Block
from pliant.channels.tui.render.palette import Palette
from pliant.channels.tui.render.segments import BLANK_LINE, Line

__all__ = ["highlight_code", "render_block"]


def render_block(block: Block, width: int, palette: Palette) -> list[Line]:
    """Render one Markdown `block` at `width`."""
    if block.kind == "code":
        lines = render_code_block(block, width, palette)
    else:
        from pliant.channels.tui.render.markdown.renderer import MarkdownRenderer

        renderer = MarkdownRenderer(palette)
        lines = (
            renderer.render_table(block, width)
            if block.kind == "table"
            else renderer.render_text(block.text, width)
        )
    return [BLANK_LINE, *lines] if block.has_gap else lines

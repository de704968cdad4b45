"""Syntax highlighting in the colors of the palette."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from rich.segment import Segment
from rich.style import Style

from pliant.channels.tui.render.markdown.splitter import Block
from pliant.channels.tui.render.palette import Palette
from pliant.channels.tui.render.segments import (
    TAB,
    Line,
    Row,
    fit_row,
    indent_lines,
    justify_row,
    make_segment,
    wrap_row,
)
from pliant.protocol.text import escape_control_characters

if TYPE_CHECKING:
    from pygments.lexer import Lexer

MAX_LEXED_LINE_LENGTH = 1000  # Some lexers take quadratic time on a long line.
_STYLE_BY_TOKEN_PREFIX = {  # The first prefix that matches a token's type gives its style.
    "Comment.Preproc": "secondary",
    "Comment": "dim",
    "Keyword.Type": "accent",
    "Keyword.Constant": "warn",
    "Keyword": "secondary",
    "Operator.Word": "secondary",
    "Literal.String": "ok",
    "Literal.Number": "warn",
    "Name.Function": "info",
    "Name.Tag": "info",
    "Name.Attribute": "info",
    "Name.Class": "accent",
    "Name.Builtin": "accent",
    "Name.Exception": "accent",
    "Name.Decorator": "warn",
    "Name.Constant": "warn",
    "Generic.Inserted": "ok",
    "Generic.Deleted": "error",
    "Generic.Heading": "bold",
    "Generic.Subheading": "info",
    "Generic.Prompt": "dim",
}


def highlight_code(code: str, language: str, palette: Palette) -> list[Row]:
    """Return one highlighted row for each line of `code`. `language` may be a file name."""
    return _lex_code(escape_control_characters(code).replace("\t", TAB), language, palette)


def render_code_block(block: Block, width: int, palette: Palette) -> list[Line]:
    """Render a code `block`. The first block of a fence gets a title row that copies the code."""
    language, code = block.group.info if block.group else "", escape_control_characters(block.text)
    if block.is_growing:
        lines = [
            line
            for source in code.split("\n")
            for line in _render_growing_line(source, language, width, palette)
        ]
    else:
        rows = _lex_code(code, language, palette)
        lines = [line for row in rows for line in _render_on_panel(row, width, palette)]
    if block.is_first:
        title = justify_row(
            [make_segment(f" {language}", palette.dim)], [make_segment("copy ", palette.dim)], width
        )
        source = "".join(block.group.source_chunks) if block.group and not block.is_growing else ""
        header_line = Line(
            fit_row(title, width, palette.panel), None, copy_text=source[:-1] or block.text
        )
        lines.insert(0, header_line)
    return lines


@lru_cache(maxsize=256)
def _render_growing_line(source: str, language: str, width: int, palette: Palette) -> list[Line]:
    """Render one line of streaming code. Each line is lexed alone, and so only once."""
    return _render_on_panel(_lex_code(source, language, palette)[0], width, palette)


def _render_on_panel(row: Row, width: int, palette: Palette) -> list[Line]:
    lines = indent_lines(wrap_row(row, width - 2, break_at_words=False), [Segment(" ")])
    return [line._replace(row=fit_row(line.row, width, palette.panel)) for line in lines]


def _lex_code(code: str, language: str, palette: Palette) -> list[Row]:
    source_lines = code.split("\n")
    lexer = _get_lexer(language.lower()) if language else None
    plain_rows = [[Segment(source, palette.text)] for source in source_lines]
    if not lexer or max(map(len, source_lines)) > MAX_LEXED_LINE_LENGTH:
        return plain_rows
    rows: list[Row] = [[]]
    for _, token, text in lexer.get_tokens_unprocessed(code + "\n"):
        style = _get_token_style(token, palette)
        for index, chunk in enumerate(text.split("\n")):
            if index:
                rows.append([])
            row = rows[-1]
            if row and row[-1].style is style:
                row[-1] = Segment(row[-1].text + chunk, style)
            elif chunk:
                row.append(Segment(chunk, style))
    # A few lexers drop or reorder text that they cannot tokenize.
    is_intact = ["".join(segment.text for segment in row) for row in rows[:-1]] == source_lines
    return rows[:-1] if is_intact else plain_rows


@lru_cache(maxsize=1024)
def _get_token_style(token: tuple[str, ...], palette: Palette) -> Style:
    name = ".".join(token)
    role = next(
        (role for prefix, role in _STYLE_BY_TOKEN_PREFIX.items() if name.startswith(prefix)), "text"
    )
    style: Style = getattr(palette, role)
    return style


@lru_cache(maxsize=128)
def _get_lexer(language: str) -> Lexer | None:
    from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
    from pygments.util import ClassNotFound

    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        pass
    try:
        return get_lexer_for_filename(language if "." in language else f"file.{language}")
    except ClassNotFound:
        return None

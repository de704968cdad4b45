"""Renders CommonMark tokens: paragraphs, headings, lists, quotes and tables."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import zip_longest

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.segment import Segment
from rich.style import Style

from pliant.channels.tui.render.markdown.highlight import render_code_block
from pliant.channels.tui.render.markdown.splitter import Block, BlockGroup, split_table_cells
from pliant.channels.tui.render.palette import Palette
from pliant.channels.tui.render.segments import (
    BLANK_LINE,
    Line,
    Row,
    fit_row,
    indent_lines,
    make_segment,
    measure_row,
    wrap_row,
)
from pliant.protocol.text import escape_control_characters

# HTML is shown as text. So are link definitions, whose links may be in another block.
_PARSER = MarkdownIt("commonmark", {"html": False, "maxNesting": 40})
_PARSER.enable(["strikethrough", "table"]).disable("reference")
_EMPHASIS = {"strong": Style(bold=True), "em": Style(italic=True), "s": Style(strike=True)}
_MIN_COLUMN_WIDTH = 4


class MarkdownRenderer:
    """Renders prose and table blocks with the styles of `palette`."""

    def __init__(self, palette: Palette) -> None:
        self._palette = palette
        self._source_lines: list[str] = []

    def render_text(self, text: str, width: int) -> list[Line]:
        text = escape_control_characters(text)
        self._source_lines = text.split("\n")
        return self._render_blocks(iter(_PARSER.parse(text)), width, self._palette.text)

    def _render_blocks(self, tokens: Iterator[Token], width: int, style: Style) -> list[Line]:
        """Render `tokens` up to the token that closes their container."""
        lines: list[Line] = []
        is_tight = False
        for token in tokens:
            if token.nesting < 0:
                break
            if lines and not is_tight:
                lines.append(BLANK_LINE)
            is_tight = token.hidden
            lines += self._render_block(token, tokens, width, style)
        return lines

    def _render_block(
        self, token: Token, tokens: Iterator[Token], width: int, style: Style
    ) -> list[Line]:
        palette = self._palette
        match token.type:
            case "inline":
                rows = _render_inline(token, style, palette)
                return [line for row in rows for line in wrap_row(row, width)]
            case "heading_open":
                heading = palette.heading if token.tag in ("h1", "h2") else palette.bold
                return self._render_blocks(
                    tokens, width, heading + Style(underline=token.tag == "h1")
                )
            case "bullet_list_open" | "ordered_list_open":
                return self._render_list(token, tokens, width, style)
            case "blockquote_open":
                bar = [Segment("▎ ", palette.border)]
                return indent_lines(self._render_blocks(tokens, width - 2, palette.dim), bar, bar)
            case "fence" | "code_block":
                code, group = token.content.removesuffix("\n"), BlockGroup(token.info.strip())
                return render_code_block(Block("code", code, group=group), width, palette)
            case "hr":
                return [Line([Segment("─" * width, palette.border)], "---")]
            case "table_open":
                return self._render_nested_table(token, tokens, width)
            case _:
                return self._render_blocks(tokens, width, style)

    def _render_list(
        self, opening: Token, tokens: Iterator[Token], width: int, style: Style
    ) -> list[Line]:
        lines: list[Line] = []
        for number, item in enumerate(tokens, int(opening.attrs.get("start", 1))):
            if item.nesting < 0:
                break
            bullet = "◦ " if opening.level else "• "
            marker = f"{number}. " if opening.tag == "ol" else bullet
            body = self._render_blocks(tokens, width - len(marker), style) or [BLANK_LINE]
            first, *rest = indent_lines(body, [Segment(marker, self._palette.accent)])
            if first.text is not None and first.left_margin == len(marker):
                first = first._replace(
                    text=marker.replace(bullet, "- ") + first.text, left_margin=0
                )
            lines += [first, *rest]
        return lines

    def _render_nested_table(
        self, opening: Token, tokens: Iterator[Token], width: int
    ) -> list[Line]:
        next(token for token in tokens if token.type == "table_close")
        start, end = opening.map or (0, 0)
        header_row, rule, *body = (line.lstrip("> ") for line in self._source_lines[start:end])
        group = BlockGroup(rule)
        for row in (header_row, *body):
            group.measure_row(row)
        return self.render_table(Block("table", "\n".join([header_row, *body]), group=group), width)

    def render_table(self, block: Block, width: int) -> list[Line]:
        """Render a table `block` with the column widths of its whole table."""
        assert block.group
        border = self._palette.border
        widths = _allocate_column_widths(block.group.column_widths, width)
        delimiters = split_table_cells(block.group.info)
        lines: list[Line] = []
        for index, source in enumerate(escape_control_characters(block.text).split("\n")):
            is_header = block.is_first and index == 0
            style = self._palette.bold if is_header else self._palette.text
            texts = (split_table_cells(source) + [""] * len(delimiters))[: len(delimiters)]
            contents = [_render_cell(text, style, self._palette) for text in texts]
            rows = _join_cells(contents, widths, delimiters, border) if widths else []
            if not widths:
                joined = [
                    segment for cell in contents for segment in (*cell, Segment(" │ ", border))
                ]
                rows = [line.row for line in wrap_row(joined[:-1], width)]
            lines += [Line(rows[0], source), *(Line(row, None) for row in rows[1:])]
            if is_header:
                rule = "─┼─".join("─" * size for size in widths) or "─" * width
                lines.append(
                    Line([Segment(rule, border)], escape_control_characters(block.group.info))
                )
        return lines


def _join_cells(
    cells: list[Row], widths: list[int], delimiters: list[str], border_style: Style
) -> list[Row]:
    """Wrap `cells` to `widths` and join them into rows, aligned as `delimiters` specify."""
    rows = []
    for cell_lines in zip_longest(*map(wrap_row, cells, widths), fillvalue=BLANK_LINE):
        row: Row = []
        for cell_line, size, rule in zip(cell_lines, widths, delimiters, strict=True):
            padding = size - measure_row(cell_line.row) if rule.endswith(":") else 0
            left_padding = Segment(" " * (padding // 2 if rule.startswith(":") else padding))
            row += [*fit_row([left_padding, *cell_line.row], size), Segment(" │ ", border_style)]
        rows.append(row[:-1])
    return rows


def _allocate_column_widths(preferred_widths: list[int], width: int) -> list[int]:
    """Give narrow columns their preferred width, and divide the rest among the wide ones.

    Return an empty list if the columns do not fit in `width`.
    """
    available_width, widths = width - 3 * (len(preferred_widths) - 1), preferred_widths.copy()
    if available_width < sum(min(size, _MIN_COLUMN_WIDTH) for size in preferred_widths):
        return []
    for allocated_count, column in enumerate(
        sorted(range(len(preferred_widths)), key=preferred_widths.__getitem__)
    ):
        widths[column] = min(
            preferred_widths[column], available_width // (len(preferred_widths) - allocated_count)
        )
        available_width -= widths[column]
    return widths


@lru_cache(maxsize=512)
def _render_cell(text: str, style: Style, palette: Palette) -> Row:
    tokens = _PARSER.parseInline(text.replace("\\|", "|").replace("<br>", " "))
    return [segment for row in _render_inline(tokens[0], style, palette) for segment in row]


def _render_inline(parent: Token, base: Style, palette: Palette) -> list[Row]:
    """Render the inline tokens of `parent`. Soft line breaks are kept, as models intend them."""
    rows: list[Row] = [[]]
    styles, link_url = [base], ""
    for token in parent.children or ():
        row = rows[-1]
        if token.type == "link_open":
            styles.append(styles[-1] + palette.info + Style(underline=True))
            link_url = "" if token.markup == "autolink" else str(token.attrs["href"])
        elif token.nesting > 0:
            styles.append(styles[-1] + _EMPHASIS[token.tag])
        elif token.nesting < 0:
            styles.pop()
            # Show the URL, so that the link text cannot disguise it.
            if token.type == "link_close" and link_url and not (row and row[-1].text == link_url):
                row.append(make_segment(f" ({link_url})", palette.dim))
        elif token.type in ("softbreak", "hardbreak"):
            rows.append([])
        elif token.type == "code_inline":
            row.append(make_segment(token.content, styles[-1] + palette.secondary))
        elif token.type == "image":
            row.append(
                make_segment(f"[image: {token.content}] ({token.attrs['src']})", palette.dim)
            )
        elif token.content:
            row.append(
                make_segment(token.content, styles[-1])
            )  # An entity may name a control character.
    return rows

"""Display-only components: text, Markdown, statistics and charts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from math import isfinite

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from pliant.channels.tui.render.markdown import render_block
from pliant.channels.tui.render.markdown.splitter import split_blocks
from pliant.channels.tui.render.segments import Line
from pliant.channels.tui.render.strips import (
    UNBOUNDED,
    SizeRange,
    build_strip,
    fit_text,
    sanitize_line,
    sanitize_text,
    truncate_text,
    wrap_words,
)
from pliant.channels.tui.widgets.components.component import Component, RenderContext, W
from pliant.formatting.plain_text import format_sparkline
from pliant.protocol import widgets as w

MAX_MARKDOWN_CHARS = 20_000  # The rest is plain text, since parsing it would delay input.


def _clamp_fraction(value: float) -> float:
    return min(max(value, 0), 1) if isfinite(value) else 0


class StaticComponent(Component[W], ABC):
    """A component whose lines depend only on its widget, its width and the palette."""

    def __init__(self, widget: W, context: RenderContext) -> None:
        super().__init__(widget, context)
        self._line_cache: tuple[object, list[Strip]] = (None, [])

    @abstractmethod
    def render_lines(self, width: int) -> list[Strip]:
        """Return all lines of the widget at `width`."""

    def _get_lines(self, width: int) -> list[Strip]:
        cache_key = (self.widget, width, self.palette)
        if self._line_cache[0] != cache_key:
            self._line_cache = (cache_key, self.render_lines(width))
        return self._line_cache[1]

    def measure_height(self, width: int) -> SizeRange:
        height = len(self._get_lines(width))
        return SizeRange(height, height)

    def render_line(self, y: int) -> Strip:
        return self._get_lines(self.region.width)[y]


class TextComponent(StaticComponent[w.Text]):
    """Word-wrapped text in one style."""

    is_compact = True

    def measure_width(self) -> SizeRange:
        longest = max(map(cell_len, sanitize_text(self.widget.text).split("\n")))
        return SizeRange(min(longest, 30), longest)

    def render_lines(self, width: int) -> list[Strip]:
        style = self.palette.get_tone_style(self.widget.tone) + Style(bold=self.widget.bold or None)
        return [
            build_strip((line, style)) for line in wrap_words(self.widget.text.rstrip("\n"), width)
        ]


class MarkdownComponent(StaticComponent[w.Markdown]):
    """Rendered Markdown. A click on a code block's title copies the code."""

    _copy_texts: list[str] = []  # The text that a click on each line copies.

    def render_lines(self, width: int) -> list[Strip]:
        text = self.widget.text
        markdown_end = (
            text.rfind("\n", 0, MAX_MARKDOWN_CHARS) + 1 if text[MAX_MARKDOWN_CHARS:] else len(text)
        )
        blocks = split_blocks(text[:markdown_end])
        lines = [line for block in blocks for line in render_block(block, width, self.palette)]
        if plain_text := text[markdown_end:]:
            lines += (Line([Segment(line)]) for line in wrap_words(plain_text, width))
        self._copy_texts = [line.copy_text for line in lines]
        return [Strip(line.row) for line in lines]

    def handle_click(self, x: int, y: int) -> None:
        if self._copy_texts[y]:
            self.context.copy_text(self._copy_texts[y], "the code")


class StatComponent(StaticComponent[w.Stat]):
    """A label above an emphasized value."""

    _max_width = 10

    def measure_width(self) -> SizeRange:
        # It never narrows, so that a changing value does not move the button beside it.
        texts = (self.widget.label, self.widget.value)
        self._max_width = max(
            self._max_width, *(cell_len(sanitize_line(text)) + 1 for text in texts)
        )
        return SizeRange(self._max_width, self._max_width)

    def render_lines(self, width: int) -> list[Strip]:
        stat, palette = self.widget, self.palette
        marker = ("▎", palette.get_tone_style(stat.tone) if stat.tone else palette.accent)
        value_style = palette.get_tone_style(stat.tone) + Style(bold=True)
        return [
            build_strip(marker, (truncate_text(sanitize_line(stat.label), width - 1), palette.dim)),
            *(
                build_strip(marker, (line, value_style))
                for line in wrap_words(stat.value, width - 1)
            ),
        ]


class ProgressComponent(StaticComponent[w.Progress]):
    """A progress bar with a percentage."""

    is_compact = True

    def measure_width(self) -> SizeRange:
        label = cell_len(self.widget.label)
        return SizeRange(label + 18, label + 66)

    def render_lines(self, width: int) -> list[Strip]:
        fraction, palette = _clamp_fraction(self.widget.fraction), self.palette
        label = truncate_text(sanitize_line(self.widget.label), width - 12)
        label += " " if label else ""
        length = min(max(width - cell_len(label) - 5, 0), 60)
        filled_length = round(length * fraction)
        return [
            build_strip(
                (label, None),
                ("━" * filled_length, palette.ok if fraction == 1 else palette.accent),
                ("─" * (length - filled_length), palette.border),
                (f" {fraction:4.0%}", palette.dim),
            )
        ]


class BarsComponent(StaticComponent[w.Bars]):
    """A horizontal bar chart."""

    def render_lines(self, width: int) -> list[Strip]:
        bars = [
            (sanitize_line(bar.label), sanitize_line(bar.text), bar.value)
            for bar in self.widget.bars
        ]
        if not bars:
            return [build_strip(("No data", self.palette.dim))]
        value_width = min(max(cell_len(text) for _, text, _ in bars), width // 3)
        label_width = min(max(cell_len(label) for label, _, _ in bars), (width - value_width) // 2)
        available_width = min(max(width - label_width - value_width - 3, 0), 80)
        max_value = max((abs(value) for _, _, value in bars if isfinite(value)), default=0) or 1
        lines = []
        for label, text, value in bars:
            bar = "▆" * max(
                round(available_width * _clamp_fraction(abs(value) / max_value)), value != 0
            )
            lines.append(
                build_strip(
                    (fit_text(label, label_width) + "  ", None),
                    (fit_text(text, value_width, align_right=True) + " ", self.palette.dim),
                    (bar, self.palette.error if value < 0 else self.palette.accent),
                )
            )
        return lines


class SparklineComponent(StaticComponent[w.Sparkline]):
    """A one-line chart of a series of numbers."""

    is_compact = True

    def measure_width(self) -> SizeRange:
        return SizeRange(cell_len(self.widget.label) + 16, UNBOUNDED)

    def render_lines(self, width: int) -> list[Strip]:
        label = truncate_text(sanitize_line(self.widget.label), width // 2)
        label += " " if label else ""
        numbers = [number for number in self.widget.numbers if isfinite(number)]
        available_width = max(width - cell_len(label), 1)
        # Each cell shows the maximum of its range, so no peak is lost.
        if len(numbers) > available_width:
            boundaries = [
                len(numbers) * cell // available_width for cell in range(available_width + 1)
            ]
            numbers = [
                max(numbers[boundaries[cell] : boundaries[cell + 1]])
                for cell in range(available_width)
            ]
        return [build_strip((label, None), (format_sparkline(numbers), self.palette.accent))]

"""A widget that consists of rows, and writes the changed rows directly to the terminal.

Textual's compositor waits for a timer and takes milliseconds per frame, which would delay key echo.
The compositor still draws a canvas after a layout pass, and while another screen is on top.
"""

from __future__ import annotations

from abc import abstractmethod
from functools import lru_cache
from itertools import takewhile

from rich.color import ColorSystem
from rich.console import COLOR_SYSTEMS
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from pliant.channels.tui.render.palette import Palette, get_palette
from pliant.channels.tui.render.segments import Row, measure_row

MIN_SCROLL_ROWS = 5  # Fewer rows are rewritten, not scrolled.
_INVALID_ROW = [Segment("\0")]  # Equal to no row.


class Canvas(Widget):
    """Subclasses implement `draw` and call `redraw`. No widget on its screen may overlap it."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self._rows: list[Row] = []
        self._draw_key: tuple[int, int, Palette] | None = None

    @abstractmethod
    def draw(self, width: int, height: int, palette: Palette) -> list[Row]:
        """Return the rows to display in `width` by `height` cells."""

    def redraw(self) -> None:
        """Call `draw`, and write the rows that differ from the previous frame."""
        app, old_rows, old_draw_key = self.app, self._rows, self._draw_key
        if not self.is_attached or not (region := self.region):
            self._draw_key = None
            return
        palette = self._update_rows(region.width, region.height)
        is_top_screen = app.screen_stack[-1:] == [self.screen]
        if (
            not is_top_screen
            or old_draw_key != self._draw_key
            or not app._driver
            or app.is_headless
        ):
            self.refresh()
            return
        color_system = COLOR_SYSTEMS.get(app.console.color_system or "", ColorSystem.STANDARD)
        scroll_sequence = ""
        if region.width == app.size.width:  # Few terminals can scroll part of a line.
            scroll_sequence, old_rows = _compute_scroll(old_rows, self._rows, region.y)
        row_updates = [
            f"\x1b[{region.y + y + 1};{region.x + 1}H"
            + "".join(
                [
                    _get_style_sequence(style, palette, color_system) + text
                    for text, style, _ in _pad_row(row, region)
                ]
            )
            for y, (row, old_row) in enumerate(zip(self._rows, old_rows, strict=True))
            if row != old_row
        ]
        if row_updates or scroll_sequence:
            x, y = app.cursor_position  # Input methods open their window at the hidden cursor.
            app._begin_update()
            app._driver.write(
                f"{scroll_sequence}{''.join(row_updates)}\x1b[0m\x1b[{y + 1};{x + 1}H"
            )
            app._end_update()
            app._driver.flush()

    def render_lines(self, crop: Region) -> list[Strip]:
        region, palette = self.region, get_palette(self.app)
        if self._draw_key != (region.width, region.height, palette):
            self._update_rows(region.width, region.height)
        rows = self._rows[crop.y : crop.bottom]
        strips = (Strip(Segment.apply_style(_pad_row(row, region), palette.base)) for row in rows)
        return [strip.crop(crop.x, crop.right) for strip in strips]

    def _update_rows(self, width: int, height: int) -> Palette:
        palette = get_palette(self.app)
        rows = self.draw(width, height, palette)[:height]
        self._rows = rows + [[]] * (height - len(rows))
        self._draw_key = (width, height, palette)
        return palette


def _compute_scroll(old_rows: list[Row], new_rows: list[Row], top: int) -> tuple[str, list[Row]]:
    """Return a sequence that scrolls the rows that only moved up, and the rows that result.

    `top` is the screen row of the first of `old_rows`.
    """
    changed_indexes = (
        y for y, row in enumerate(new_rows) if row != old_rows[y] and measure_row(row) > 1
    )
    start = next(changed_indexes, len(old_rows))
    for source in range(start + 1, len(old_rows) - MIN_SCROLL_ROWS):
        pairs = zip(old_rows[source:], new_rows[start:], strict=False)
        moved_rows = [old_row for old_row, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
        if len(moved_rows) >= MIN_SCROLL_ROWS:
            first_line, end, distance = top + start + 1, source + len(moved_rows), source - start
            sequence = f"\x1b[{first_line};{top + end}r\x1b[{first_line};1H\x1b[{distance}M\x1b[r"
            return sequence, [
                *old_rows[:start],
                *moved_rows,
                *[_INVALID_ROW] * distance,
                *old_rows[end:],
            ]
    return "", old_rows


def _pad_row(row: Row, region: Region) -> Row:
    padding = region.width - measure_row(row)
    if padding < 0:
        return Segment.adjust_line_length(row, region.width)
    return [*row, Segment(" " * padding)]


@lru_cache(maxsize=1024)
def _get_style_sequence(style: Style | None, palette: Palette, color_system: ColorSystem) -> str:
    """Return the escape sequence that resets all attributes and then selects `style`."""
    sample = (palette.base + style).render("|", color_system=color_system)
    return "\x1b[0m" + sample.partition("|")[0]

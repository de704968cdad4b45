"""Components that lay out other components: columns, rows and tabs."""

from __future__ import annotations

from bisect import bisect_right
from itertools import pairwise
from typing import Any

from rich.cells import cell_len
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip

from pliant.channels.tui.render.strips import (
    BLANK_STRIP,
    SizeRange,
    allocate_sizes,
    build_strip,
    flow_items,
    justify_strips,
    sanitize_line,
    truncate_text,
)
from pliant.channels.tui.widgets.components.component import Component, RenderContext
from pliant.protocol import widgets as w

ROW_GAP = 2  # Cells between adjacent children of a row.


def _sum_ranges(size_ranges: list[SizeRange], extra: int) -> SizeRange:
    return SizeRange(
        extra + sum(size.minimum for size in size_ranges),
        extra + sum(size.maximum for size in size_ranges),
    )


def _compute_max_range(size_ranges: list[SizeRange]) -> SizeRange:
    return SizeRange(
        max((size.minimum for size in size_ranges), default=0),
        max((size.maximum for size in size_ranges), default=0),
    )


def _render_child_line(child: Component[Any], content_y: int) -> Strip:
    y = content_y - child.region.y
    return child.render_line(y) if 0 <= y < child.region.height else BLANK_STRIP


def _compute_gap(above: Component[Any], below: Component[Any]) -> int:
    is_heading = isinstance(above.widget, w.Text) and above.widget.bold
    return 0 if is_heading or (above.is_compact and below.is_compact) else 1


class ColumnComponent(Component[w.Column]):
    """Stacks its children vertically, under an optional title."""

    is_layout_cacheable = False  # The reconciler sets it from the children.

    def measure_width(self) -> SizeRange:
        title = cell_len(self.widget.title)
        return _compute_max_range(
            [SizeRange(min(title, 30), title), *(child.measure_width() for child in self.children)]
        )

    def measure_height(self, width: int) -> SizeRange:
        return _sum_ranges(
            [child.get_cached_height(width) for child in self.children], sum(self._compute_gaps())
        )

    def _compute_gaps(self) -> list[int]:
        """Return the number of rows above each child."""
        return [
            1 if self.widget.title else 0,
            *(_compute_gap(*pair) for pair in pairwise(self.children)),
        ]

    def apply_layout(self, region: Region) -> None:
        self.region = region
        gaps = self._compute_gaps()
        size_ranges = [child.get_cached_height(region.width) for child in self.children]
        y = region.y
        for child, gap, height in zip(
            self.children,
            gaps,
            allocate_sizes(size_ranges, region.height - sum(gaps)),
            strict=False,
        ):
            child.ensure_layout(Region(region.x, y + gap, region.width, height))
            y += gap + height

    def render_line(self, y: int) -> Strip:
        if y == 0 and self.widget.title:
            width = self.region.width
            title = truncate_text(sanitize_line(self.widget.title), width) + " "
            heading = build_strip((title, self.palette.heading))
            return justify_strips(heading, BLANK_STRIP, width, ("─", self.palette.border))
        y += self.region.y
        index = bisect_right(self.children, y, key=lambda child: child.region.y) - 1
        return _render_child_line(self.children[index], y) if index >= 0 else BLANK_STRIP


class RowComponent(Component[w.Row]):
    """Places its children side by side, and wraps those that do not fit onto further lines."""

    is_layout_cacheable = False

    def update_widget(self, widget: w.Row) -> None:
        self.widget = widget
        self.is_compact = all(child.is_compact for child in self.children)

    def measure_width(self) -> SizeRange:
        size_ranges = [child.measure_width() for child in self.children]
        return SizeRange(
            _compute_max_range(size_ranges).minimum,
            _sum_ranges(size_ranges, ROW_GAP * (len(size_ranges) - 1)).maximum,
        )

    def _flow_children(self, width: int) -> list[list[tuple[Component[Any], int]]]:
        """Return the children on each line, each with its allocated width."""
        size_ranges = [child.measure_width() for child in self.children]
        size_ranges = [SizeRange(min(minimum, width), maximum) for minimum, maximum in size_ranges]
        lines = []
        for indexes in flow_items(
            [size_range.minimum for size_range in size_ranges], width, ROW_GAP
        ):
            widths = allocate_sizes(
                [size_ranges[index] for index in indexes], width - ROW_GAP * (len(indexes) - 1)
            )
            lines.append(
                [
                    (self.children[index], child_width)
                    for index, child_width in zip(indexes, widths, strict=True)
                ]
            )
        return lines

    def _measure_line_heights(self, width: int) -> list[SizeRange]:
        lines = self._flow_children(width)
        return [
            _compute_max_range(
                [child.get_cached_height(child_width) for child, child_width in line]
            )
            for line in lines
        ]

    def measure_height(self, width: int) -> SizeRange:
        size_ranges = self._measure_line_heights(width)
        return _sum_ranges(size_ranges, 0 if self.is_compact else max(len(size_ranges) - 1, 0))

    def apply_layout(self, region: Region) -> None:
        self.region = region
        lines, gap = self._flow_children(region.width), 0 if self.is_compact else 1
        available_height = region.height - gap * (len(lines) - 1)
        y = region.y
        for line, height in zip(
            lines,
            allocate_sizes(self._measure_line_heights(region.width), available_height),
            strict=True,
        ):
            x = region.x
            for child, width in line:
                child_height = min(height, child.get_cached_height(width).maximum)
                y_offset = (
                    height - child_height if height == 2 else 0
                )  # A button lines up with a stat's value.
                child.ensure_layout(Region(x, y + y_offset, width, child_height))
                x += width + ROW_GAP
            y += height + gap

    def render_line(self, y: int) -> Strip:
        y += self.region.y
        strips, x = [], self.region.x
        for child in self.children:
            if child.region.y <= y < child.region.bottom:
                strips.append(build_strip((" " * (child.region.x - x), None)))
                strips.append(_render_child_line(child, y).adjust_cell_length(child.region.width))
                x = child.region.right
        return Strip.join(strips)


class TabsComponent(Component[w.Tabs]):
    """A tab bar above the content of the active tab."""

    is_focusable = True

    def __init__(self, widget: w.Tabs, context: RenderContext) -> None:
        super().__init__(widget, context)
        self._active_index = widget.active

    def update_widget(self, widget: w.Tabs) -> None:
        self.widget = widget
        if not self.context.is_awaiting_reply(self):
            self._active_index = widget.active

    def _flow_labels(self, width: int) -> list[list[tuple[int, str]]]:
        """Return the index and label of the tabs on each line of the tab bar."""
        labels = [
            f" {truncate_text(sanitize_line(label), width - 2)} " for label in self.widget.labels
        ]
        lines = flow_items([cell_len(label) for label in labels], width, 0)
        return [[(index, labels[index]) for index in line] for line in lines]

    def measure_height(self, width: int) -> SizeRange:
        return _sum_ranges(
            [child.get_cached_height(width) for child in self.children],
            len(self._flow_labels(width)) + 1,
        )

    def apply_layout(self, region: Region) -> None:
        self.region = region
        for child in self.children:
            child.ensure_layout(region.shrink((len(self._flow_labels(region.width)) + 1, 0, 0, 0)))

    def get_focus_region(self) -> Region:
        return self.region._replace(height=len(self._flow_labels(self.region.width)))

    def render_line(self, y: int) -> Strip:
        lines, palette = self._flow_labels(self.region.width), self.palette
        if y < len(lines):
            active_style = palette.accent + Style(bold=True, reverse=self.is_focused)
            return build_strip(
                *(
                    (label, active_style if index == self._active_index else palette.dim)
                    for index, label in lines[y]
                )
            )
        if y == len(lines):
            underlines = (
                ("━" * cell_len(label), palette.accent)
                if index == self._active_index
                else ("─" * cell_len(label), palette.border)
                for index, label in (lines[-1] if lines else [])
            )
            return justify_strips(
                build_strip(*underlines), BLANK_STRIP, self.region.width, ("─", palette.border)
            )
        return (
            _render_child_line(self.children[0], self.region.y + y)
            if self.children
            else BLANK_STRIP
        )

    def cycle_tab(self, step: int) -> None:
        if self.widget.labels:
            self._open_tab((self._active_index + step) % len(self.widget.labels))

    def _open_tab(self, index: int) -> None:
        self._active_index = index
        self.context.send_input(self, "tab", index=index)

    def handle_key(self, key: str) -> bool:
        step = {"left": -1, "right": 1, "enter": 1, " ": 1}.get(key, 0)
        if step:
            self.cycle_tab(step)
        return bool(step)

    def handle_click(self, x: int, y: int) -> None:
        lines = self._flow_labels(self.region.width)
        for index, label in lines[y] if y < len(lines) else []:
            if 0 <= x < cell_len(label):
                self._open_tab(index)
            x -= cell_len(label)

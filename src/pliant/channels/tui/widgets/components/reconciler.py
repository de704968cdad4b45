"""Matches each frame's widgets with the components that rendered the previous frame."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from pliant.channels.tui.widgets.components import containers, controls, display
from pliant.channels.tui.widgets.components.component import Component, RenderContext
from pliant.channels.tui.widgets.components.diff import DiffComponent
from pliant.channels.tui.widgets.components.table import TableComponent
from pliant.channels.tui.widgets.components.table_layout import StaticTableComponent
from pliant.channels.tui.widgets.components.text_viewer import CodeComponent, LogComponent
from pliant.protocol import widgets as w

ComponentFactory: TypeAlias = Callable[[Any, RenderContext], Component[Any]]
_COMPONENT_BY_WIDGET_TYPE: dict[type, ComponentFactory] = {
    w.Column: containers.ColumnComponent,
    w.Row: containers.RowComponent,
    w.Tabs: containers.TabsComponent,
    w.Text: display.TextComponent,
    w.Markdown: display.MarkdownComponent,
    w.Stat: display.StatComponent,
    w.Progress: display.ProgressComponent,
    w.Bars: display.BarsComponent,
    w.Sparkline: display.SparklineComponent,
    w.Code: CodeComponent,
    w.Diff: DiffComponent,
    w.Log: LogComponent,
    w.Button: controls.ButtonComponent,
    w.Checkbox: controls.CheckboxComponent,
    w.Select: controls.SelectComponent,
    w.Input: controls.InputComponent,
    w.Table: TableComponent,
}
_MAX_UNMOUNTED_COMPONENTS = 50  # Retained for reuse, such as those of inactive tabs.


class Reconciler:
    """Builds component trees, and reuses components by widget type and id or position."""

    def __init__(self, context: RenderContext) -> None:
        self._context = context
        self._components: dict[tuple[type, str], Component[Any]] = {}

    def reconcile(self, root: w.Widget) -> Component[Any]:
        """Return the component tree for `root`. Reused components keep their state."""
        previous, self._components = self._components, {}
        component = self._reconcile_widget(root, "", previous)
        unmounted = [
            (key, previous_component)
            for key, previous_component in previous.items()
            if previous_component.is_focusable
        ]
        self._components.update(unmounted[:_MAX_UNMOUNTED_COMPONENTS])
        return component

    def _reconcile_widget(
        self, widget: w.Widget, path: str, previous: dict[Any, Component[Any]]
    ) -> Component[Any]:
        key = (type(widget), widget.id or path)
        is_static_table = isinstance(widget, w.Table) and not self._context.is_live
        factory: ComponentFactory = (
            StaticTableComponent if is_static_table else _COMPONENT_BY_WIDGET_TYPE[type(widget)]
        )
        component = self._components[key] = (
            previous.pop(key) if key in previous else factory(widget, self._context)
        )
        match widget:
            case w.Column() | w.Row():
                children = dict(enumerate(widget.children))
            case w.Tabs() if widget.child:
                children = {widget.active: widget.child}
            case _:
                children = {}
        component.children = [
            self._reconcile_widget(child_widget, f"{path}/{index}", previous)
            for index, child_widget in children.items()
        ]
        if widget != component.widget or not all(child.is_laid_out for child in component.children):
            component.height_cache, component.is_laid_out = {}, False
        if component.children:
            component.is_layout_cacheable = all(
                child.is_layout_cacheable for child in component.children
            )
        component.update_widget(widget)
        return component

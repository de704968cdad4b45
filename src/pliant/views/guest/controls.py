"""Interactive widgets. The public function names are part of the view API."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from zlib import crc32

from pliant.views.guest.argument_aliases import accept_aliases, invoke_handler
from pliant.views.guest.effects import attach_handler
from pliant.views.guest.nodes import Fields, Frame, Node, wrap_in_node
from pliant.views.guest.value_formats import format_value, normalize_tone

Handler = Callable[..., Any] | None


class _Button(Node):
    """A button with its handler."""

    on_press: Handler

    def handle_event(self, event: Fields, widget_state: Fields, frame: Frame) -> bool:
        if event["kind"] == "press" and self.on_press and not self.fields["disabled"]:
            invoke_handler(self.on_press)
        return True


class _Field(Node):
    """A control that shows the user's input until the view supplies a different value."""

    field: str
    on_change: Handler = None
    on_submit: Handler = None

    def draw(self, frame: Frame, widget_state: Fields) -> Fields:
        if widget_state and widget_state["given"] != self.fields[self.field]:
            widget_state.clear()
        return self.fields | {self.field: widget_state["entered"]} if widget_state else self.fields

    def _store_input(self, entered: Any, widget_state: Fields) -> None:
        # These keys are stored in saves.
        widget_state.update(given=self.fields[self.field], entered=entered)


class _Checkbox(_Field):
    """A checkbox. Without `on_change`, it keeps its own state."""

    field = "checked"

    def handle_event(self, event: Fields, widget_state: Fields, frame: Frame) -> bool:
        if self.on_change:
            invoke_handler(self.on_change, event["checked"])
        else:
            self._store_input(event["checked"], widget_state)
        return True


class _Select(_Field):
    """A choice among `values`."""

    field = "chosen"
    values: list[Any]

    def handle_event(self, event: Fields, widget_state: Fields, frame: Frame) -> bool:
        if 0 <= event["index"] < len(self.values):
            if self.on_change:
                invoke_handler(self.on_change, self.values[event["index"]])
            if not self.on_change or self.fields["chosen"] is None:
                self._store_input(event["index"], widget_state)
        return True


class _Input(_Field):
    """A text field, which is cleared when `on_submit` takes its text."""

    field = "value"

    def handle_event(self, event: Fields, widget_state: Fields, frame: Frame) -> bool:
        self._store_input(event["text"], widget_state)
        if self.on_change:
            invoke_handler(self.on_change, event["text"])
        if event["kind"] == "submit" and self.on_submit:
            widget_state.clear()
            invoke_handler(self.on_submit, event["text"])
        return True


class _Tabs(Node):
    """A tab bar, which draws only the active tab's content."""

    contents: list[Any]

    def draw(self, frame: Frame, widget_state: Fields) -> Fields:
        labels = self.fields["labels"]
        if not labels:
            return self.fields
        # Fall back to the index if the label has changed, as one with a count in it does.
        fallback_index = min(widget_state.get("index", self.fields["active"]), len(labels) - 1)
        active = (
            labels.index(widget_state["label"])
            if widget_state.get("label") in labels
            else fallback_index
        )
        scope = f"{crc32(frame.current_widget_id.encode(errors='replace')):x}.{active}/"
        child = frame.draw(wrap_in_node(self.contents[active]), scope)
        return self.fields | {"active": active, "child": child}

    def handle_event(self, event: Fields, widget_state: Fields, frame: Frame) -> bool:
        if 0 <= event["index"] < len(self.contents):
            widget_state.update(index=event["index"], label=self.fields["labels"][event["index"]])
        return True


@accept_aliases
def Button(
    label: Any, on_press: Any = None, tone: Any = None, disabled: Any = False, *, id: Any = None
) -> Node:
    node = _Button(
        "button", id, label=format_value(label), tone=normalize_tone(tone), disabled=bool(disabled)
    )
    node.on_press = attach_handler(on_press, "A Button's on_press")
    return node


@accept_aliases
def Checkbox(label: Any, checked: Any = False, on_change: Any = None, *, id: Any = None) -> Node:
    if callable(checked):
        checked, on_change = on_change, checked
    node = _Checkbox("checkbox", id, label=format_value(label), checked=bool(checked))
    node.on_change = attach_handler(on_change, "A Checkbox's on_change")
    return node


@accept_aliases
def Select(
    options: Any, value: Any = None, on_change: Any = None, label: Any = None, *, id: Any = None
) -> Node:
    if isinstance(options, str):  # The label came first, as for the other controls.
        if callable(on_change):
            label, options, value = options, value, label
        else:
            label, options, value, on_change = options, value, on_change, label
    if callable(value):
        value, on_change = on_change, value
    labels, values = _parse_options(options, value)
    matches = (
        index
        for candidates in (values, labels)
        for index, item in enumerate(candidates)
        if item == value
    )
    node = _Select(
        "select", id, options=labels, chosen=next(matches, None), label=format_value(label)
    )
    node.values, node.on_change = values, attach_handler(on_change, "A Select's on_change")
    return node


def _parse_options(options: Any, value: Any) -> tuple[list[str], list[Any]]:
    """Returns the labels and values. Pairs are (label, value), unless `value` shows otherwise."""
    items = list(options.items() if isinstance(options, dict) else options or ())
    are_pairs = all(isinstance(item, tuple | list) and len(item) == 2 for item in items)
    if not items or not are_pairs or value in items:
        return [format_value(item) for item in items], items
    labels, values = (list(column) for column in zip(*items, strict=True))
    if value in labels and value not in values:
        are_strings = all(isinstance(item, str) for item in values)
        labels, values = values if are_strings else labels, labels
    return [format_value(item) for item in labels], values


@accept_aliases
def Input(
    label: Any = "",
    value: Any = "",
    on_change: Any = None,
    on_submit: Any = None,
    lines: Any = 1,
    *,
    id: Any = None,
) -> Node:
    if callable(value):
        value, on_change = "", value
    height = min(max(int(lines or 1), 1), 40)
    node = _Input("input", id, label=format_value(label), value=format_value(value), lines=height)
    node.on_change = attach_handler(on_change, "An Input's on_change")
    node.on_submit = attach_handler(on_submit, "An Input's on_submit")
    return node


@accept_aliases
def Tabs(*tabs: Any, active: Any = 0, id: Any = None) -> Node:
    """Takes a dict, or pairs of a label and its content."""
    tab_list = tabs[0] if len(tabs) == 1 else tabs
    pairs = list(tab_list.items() if isinstance(tab_list, dict) else tab_list)
    labels = [format_value(label) for label, _ in pairs]
    active_index = (
        labels.index(active) if active in labels else active if isinstance(active, int) else 0
    )
    node = _Tabs("tabs", id, labels=labels, active=max(active_index, 0))
    node.contents = [content for _, content in pairs]
    return node

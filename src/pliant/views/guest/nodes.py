"""The node tree that `view()` returns, and its conversion to a frame."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any
from zlib import crc32

from pliant.views.guest.runtime import ViewError, runtime
from pliant.views.guest.sources import Result

MAX_WIDGETS = 5000
MAX_DEPTH = 40
MAX_TEXT_CHARS = 300_000

Fields = dict[str, Any]


class Node:
    """A widget. Without `explicit_id`, its name is derived from the source line that created it."""

    def __init__(self, kind: str, explicit_id: Any, **fields: Any) -> None:
        self.kind, self.fields = kind, fields
        line = runtime.get_calling_line().encode(errors="replace")
        self.name = f"{kind}-{crc32(line):x}" if explicit_id is None else str(explicit_id)[:200]

    def draw(self, frame: Frame, widget_state: Fields) -> Fields:
        """Returns the widget's fields. `widget_state` holds user input, and outlives the node."""
        return self.fields

    def handle_event(self, event: Fields, widget_state: Fields, frame: Frame) -> bool:
        """Applies an input `event`. Returns whether `view()` must run again."""
        return False

    def __str__(self) -> str:
        return str(self.fields.get("text") or self.fields.get("label") or "")


class Box(Node):
    """A row or a column."""

    def __init__(self, kind: str, explicit_id: Any, children: Iterable[Any], **fields: Any) -> None:
        super().__init__(kind, explicit_id, **fields)
        self.children = list(flatten_nodes(children))

    def append(self, *children: Any) -> None:
        self.children.extend(flatten_nodes(children))

    add = extend = append

    def draw(self, frame: Frame, widget_state: Fields) -> Fields:
        return self.fields | {"children": [frame.draw(child) for child in self.children]}


def flatten_nodes(children: Iterable[Any]) -> Iterator[Node]:
    """Yields `children` as nodes: calls functions, flattens iterables and skips falsy values."""
    for child in children:
        if isinstance(child, Node):
            yield child
        elif not child or child is True:
            continue
        elif callable(child):
            yield from flatten_nodes([child()])
        elif isinstance(child, dict):
            yield from flatten_nodes(f"{name}: {value}" for name, value in child.items())
        elif isinstance(child, Iterable) and not isinstance(child, str | bytes | Result):
            yield from flatten_nodes(child)
        else:
            yield Node("text", None, text=convert_to_text(child))


def wrap_in_node(content: Any) -> Node:
    return content if isinstance(content, Node) else Box("column", "content", [content])


def convert_to_text(content: Any, from_end: bool = False) -> str:
    """Converts a string, a source or lines to text, truncated with a marker if it is too long.

    With `from_end`, the end is kept instead of the start.
    """
    if isinstance(content, bytes):
        content = content.decode(errors="replace")
    elif isinstance(content, Iterable) and not isinstance(content, str | dict | Result):
        content = "\n".join(str(line).removesuffix("\n") for line in content)
    text = "" if content is None else str(content)
    if (excess := len(text) - MAX_TEXT_CHARS) <= 0:
        return text
    marker = f"[… {excess:,} more characters …]"
    return f"{marker}\n{text[excess:]}" if from_end else f"{text[:MAX_TEXT_CHARS]}\n{marker}"


class Frame:
    """One frame: its widgets by id, as the user saw them."""

    def __init__(self, widget_states: dict[str, Fields], previous: Frame | None) -> None:
        self.widget_states = widget_states
        self.previous_nodes = previous.nodes if previous else {}
        self.nodes: dict[str, Node] = {}
        self.drawn_fields: dict[str, Fields] = {}
        self.current_widget_id = ""
        self.selection = ""
        self._name_counts: dict[str, int] = {}
        self._depth = 0
        self._scope = ""

    def draw(self, node: Node, scope: str = "") -> Fields:
        """Draws `node` under a unique id. Different scopes, such as tabs, never share an id."""
        if len(self.nodes) >= MAX_WIDGETS:
            raise ViewError(
                f"A view has at most {MAX_WIDGETS:,} widgets. Put long lists in a Table."
            )
        if self._depth >= MAX_DEPTH:
            raise ViewError(f"Widgets nest at most {MAX_DEPTH} deep.")
        outer_scope = self._scope
        self._scope += scope
        name = self._scope + node.name
        self._name_counts[name] = use_count = self._name_counts.get(name, 0) + 1
        self.current_widget_id = widget_id = name if use_count == 1 else f"{name}~{use_count}"
        self.nodes[widget_id] = node
        self._depth += 1
        fields = node.draw(self, self.widget_states.get(widget_id, {}))
        self._depth, self._scope = self._depth - 1, outer_scope
        self.drawn_fields[widget_id] = {"type": node.kind, "id": widget_id, **fields}
        return self.drawn_fields[widget_id]

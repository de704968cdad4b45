"""Runs one view: turns source results and input events into frames."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType
from typing import Any

from pliant.views.guest.argument_aliases import invoke_handler
from pliant.views.guest.effects import continuations, requested_effects, unattached_effects
from pliant.views.guest.loader import compile_view, execute_view
from pliant.views.guest.nodes import Fields, Frame, wrap_in_node
from pliant.views.guest.runtime import CpuTimeoutError, ViewError, runtime
from pliant.views.guest.sources import Delivery, Result, store
from pliant.views.guest.state import creation_counts, restore_state, serialize_state

_MAX_REMEMBERED_WIDGETS = 1000


class Program:
    """The view `source`, with its state and its latest frame."""

    def __init__(self, source: str, view_state: Fields) -> None:
        self._source = source
        self._compiled: tuple[CodeType, dict[str, Any]] | None = None
        self._view: Any = None
        self._reads_at_import = False  # If so, the whole file must run again when data arrives.
        self._import_sources: dict[str, Fields] = {}
        self._import_state_counts: dict[str, int] = {}
        self._widget_states: dict[str, Fields] = view_state["widgets"]
        self._frame: Frame | None = None
        self._root: Fields | None = None
        self._view_error = self._handler_error = ""
        restore_state(view_state["state"])

    def deliver(self, key: str, delivery: Delivery) -> None:
        store.delivered[key] = delivery
        if self._reads_at_import:
            self._view = None

    def render(self) -> Fields:
        """Runs `view()`, and returns the reply with the new frame."""
        previous_sources, store.requested = store.requested, {}
        runtime.notes.clear()
        store.checked.clear()
        unattached_effects.clear()
        try:
            self._draw_frame()
            self._view_error = ""
        except (CpuTimeoutError, MemoryError) as error:
            self._view_error = runtime.format_error(error)
            store.requested = {}  # Otherwise each delivery would repeat the failure.
        except BaseException as error:
            self._view_error = "" if store.loading else runtime.format_error(error)
            if self._view_error:  # A source that the view did not reach may let it recover.
                store.requested |= {
                    key: previous_sources[key] for key in previous_sources if key in store.delivered
                }
        store.delivered = {
            key: delivery for key, delivery in store.delivered.items() if key in store.requested
        }
        return self._build_reply() | {"state": serialize_state()}

    def _draw_frame(self) -> None:
        creation_counts.clear()
        if self._view is None:
            self._compiled = self._compiled or compile_view(self._source)
            read_count = store.read_count
            try:
                self._view = execute_view(*self._compiled)
            finally:
                self._reads_at_import = store.read_count > read_count
            self._import_sources, self._import_state_counts = (
                dict(store.requested),
                dict(creation_counts),
            )
        else:
            creation_counts.update(self._import_state_counts)
        store.requested |= self._import_sources
        content = invoke_handler(self._view) if callable(self._view) else self._view
        if content is None:
            raise ViewError("view() returned nothing. Return a widget, such as Column(…).")
        frame = Frame(self._widget_states, self._frame)
        root = frame.draw(wrap_in_node(content))
        if unattached_effects:
            effect = unattached_effects[0]
            raise ViewError(
                f"{effect.fields['type']}() works only in a handler, such as a Button's"
                f" lambda. To read a command's output in view(), use sh().\n  {effect.line}"
            )
        frame.previous_nodes = {}
        self._frame, self._root = frame, root

    def handle_input(self, event: Fields) -> Fields:
        frame = self._frame
        if frame is None or (node := frame.nodes.get(event["widget"])) is None:
            return self._build_reply()  # The widget was removed after the user saw it.
        widget_state = self._widget_states.setdefault(event["widget"], {})
        if len(self._widget_states) > _MAX_REMEMBERED_WIDGETS:
            del self._widget_states[next(iter(self._widget_states))]
        frame.selection = ""
        changed = self._run_handler(lambda: node.handle_event(event, widget_state, frame))
        reply = self.render() if changed else self._build_reply()
        widgets = {widget_id: state for widget_id, state in self._widget_states.items() if state}
        return reply | {
            "effects": requested_effects,
            "selection": frame.selection,
            "widgets": widgets,
        }

    def resume(self, ticket: int, delivery: Delivery) -> Fields:
        """Passes an effect's result to the `then` handler that `ticket` identifies."""
        then = continuations.pop(ticket, None)
        self._run_handler(lambda: then and invoke_handler(then, Result(delivery)))
        return self.render() | {"effects": requested_effects}

    def _run_handler(self, handler: Callable[[], Any]) -> bool:
        """Runs `handler`, and records its error. Returns whether `view()` must run again."""
        requested_effects.clear()
        runtime.in_handler = True
        try:
            if changed := bool(handler()):
                self._handler_error = ""
            return changed
        except BaseException as error:
            requested_effects.clear()
            self._handler_error = runtime.format_error(error)
            return True
        finally:
            runtime.in_handler = False

    def _build_reply(self) -> Fields:
        return {
            "root": self._root,
            "error": self._handler_error or self._view_error,
            "notes": [*store.describe_failures(), *runtime.notes][:20],
            "hints": list(runtime.hints)[:20],
            "sources": list(store.requested.values()),
            "loading": store.loading,
        }

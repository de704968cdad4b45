"""Tries each control of a view on a copy, without its effects, to find errors before the user."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from pliant.protocol import widgets as w
from pliant.protocol.requests.views import ViewInput
from pliant.views.guest_process import Spawn
from pliant.views.ipc import Source, SourceResult
from pliant.views.live_view import LiveView
from pliant.views.poller import Fetcher

MAX_STEPS = 40
MAX_SECONDS = 4.0
MAX_BYTES = 4 << 20  # Of source data. With more, a second copy is too expensive.
_MAX_FINDINGS = 3
_SUCCESS_NOTE = "(Its buttons and rows were tried on a copy, without their effects: no error.)"


class _DryRunFetcher:
    """Serves the results that the real view already has. It never asks the user."""

    def __init__(self, cached_results: dict[str, SourceResult], fetcher: Fetcher) -> None:
        self._cached_results, self._fetcher = cached_results, fetcher
        self.has_missing_source = False  # A source needed approval, so later steps prove nothing.

    async def authorize(self, source: Source) -> None:
        pass

    def is_preauthorized(self, source: Source) -> bool:
        return True

    def log_exception(self, error: Exception) -> str:
        return self._fetcher.log_exception(error)

    def get_fingerprint(self, path: str) -> object:
        return None

    async def fetch(self, source: Source) -> SourceResult:
        if source.key in self._cached_results:
            return self._cached_results[source.key]
        if not self._fetcher.is_preauthorized(source):
            self.has_missing_source = True
            return SourceResult()
        return await self._fetcher.fetch(source)


async def dry_run_controls(original: LiveView, spawn: Spawn, fetcher: Fetcher) -> list[w.Column]:
    """Returns a report for the model: the contents of other tabs, and the controls' errors."""
    cached_results = original.poller.latest_results
    if (
        original.reply.loading
        or sum(len(result.data) for result in cached_results.values()) > MAX_BYTES
    ):
        return []
    if not any(_list_steps(original.reply.root)):
        return []
    dry_run_fetcher = _DryRunFetcher(cached_results, fetcher)
    copy = LiveView(original.source, original.view_state, spawn, dry_run_fetcher)
    tab_contents: list[w.Column] = []
    errors: dict[str, str] = {}
    succeeded = False
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(MAX_SECONDS):
                succeeded = (
                    await _try_controls(copy, dry_run_fetcher, tab_contents, errors) and not errors
                )
    finally:
        await copy.close()
    warnings = [
        w.Column([w.Text(error)], f"Warning. {description}")
        for error, description in errors.items()
    ]
    return tab_contents + (
        [w.Column([w.Text(_SUCCESS_NOTE)])] if succeeded else warnings[:_MAX_FINDINGS]
    )


async def _try_controls(
    copy: LiveView,
    dry_run_fetcher: _DryRunFetcher,
    tab_contents: list[w.Column],
    errors: dict[str, str],
) -> bool:
    """Tries each control, adding to `tab_contents` and `errors`. Returns whether it tried all."""
    await copy.wait_until_idle(MAX_SECONDS)
    tried: set[tuple[str, str, int]] = set()
    initial_messages = {*copy.reply.notes, *copy.reply.hints}
    for _ in range(MAX_STEPS):
        steps = (
            (description, event)
            for description, event in _list_steps(copy.reply.root)
            if _get_event_key(event) not in tried
        )
        # Switch tabs last, so that every control of the open tab is tried first.
        if not (step := min(steps, key=lambda step: step[1].kind == "tab", default=None)):
            return True
        description, event = step
        tried.add(_get_event_key(event))
        await copy.handle_input(event)
        await copy.wait_until_idle(MAX_SECONDS)
        if dry_run_fetcher.has_missing_source:
            return False
        reply = copy.reply
        for error in filter(None, (reply.error, *reply.notes, *reply.hints)):
            if error not in initial_messages:
                errors.setdefault(error, description)
        if event.kind == "tab" and not reply.error:
            tabs = (widget for widget in w.walk_widgets(reply.root) if widget.id == event.widget)
            tab_contents += [w.Column(w.get_children(widget), description) for widget in tabs]
    return False


def _get_event_key(event: ViewInput) -> tuple[str, str, int]:
    return event.widget, event.kind, event.index


def _list_steps(root: w.Widget | None) -> Iterator[tuple[str, ViewInput]]:
    for widget in w.walk_widgets(root):
        event = partial(ViewInput, "", "", widget.id)
        match widget:
            case w.Button(disabled=False):
                yield f"On pressing {widget.label!r}", event("press")
            case w.Checkbox():
                yield f"On toggling {widget.label!r}", event("change", checked=not widget.checked)
            case w.Select(options=[*_, last]):
                yield f"On choosing {last!r}", event("change", index=len(widget.options) - 1)
            case w.Tabs():
                for index, label in enumerate(widget.labels[1:], 1):
                    yield f"In the tab {label!r}", event("tab", index=index)
            case w.Table(rows=[first, *_]):
                if widget.selectable:
                    yield "On selecting a row", event("select", row=first.key)
                for index, label in enumerate(widget.actions):
                    yield f"On the action {label!r}", event("action", row=first.key, index=index)

"""Polls a view's sources. Each has at most one run at a time, and repeats only while visible."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from pliant.protocol.errors import Denied
from pliant.task_set import TaskSet
from pliant.views.ipc import File, Source, SourceResult, is_remote

MAX_SOURCES = 100
MAX_RUNNING = 8
MAX_TOTAL_BYTES = 256 << 20
MIN_POLL_INTERVAL = 0.25  # Seconds. Also the interval between checks of a file's fingerprint.
# Seconds after a change, because the draft shows the user's edits with a delay.
_RECHECK_DELAY = 1.5


class Fetcher(Protocol):
    """Authorizes and runs sources for a `SourcePoller`."""

    async def authorize(self, source: Source) -> None:
        """Raises `Denied` unless `source` may run. It may wait for the user's approval."""

    def is_preauthorized(self, source: Source) -> bool:
        """Returns whether `authorize` would allow `source` without asking."""

    async def fetch(self, source: Source) -> SourceResult: ...

    def log_exception(self, error: Exception) -> str:
        """Logs the traceback of an unexpected `error`. Returns the line to show."""

    def get_fingerprint(self, path: str) -> object:
        """Returns a value that changes when the file at `path` does."""


class _Poll:
    """The polling state of one source."""

    task: asyncio.Task[None]

    def __init__(self, source: Source) -> None:
        self.source = source
        self.latest_result: SourceResult | None = None
        self.wake_event = asyncio.Event()
        self.is_due = True  # It is running or scheduled to run.
        self.needs_rerun = self.needs_recheck = self.is_stale = False
        self.is_awaiting_approval = self.is_denied = False


class SourcePoller:
    """Runs a task for each source, and calls `on_change` after each result."""

    def __init__(self, fetcher: Fetcher, on_change: Callable[[], None]) -> None:
        self._fetcher, self._on_change = fetcher, on_change
        self._polls: dict[str, _Poll] = {}
        self._tasks = TaskSet()
        self._semaphore = asyncio.Semaphore(MAX_RUNNING)
        self._is_visible = False

    @property
    def latest_results(self) -> dict[str, SourceResult]:
        return {key: poll.latest_result for key, poll in self._polls.items() if poll.latest_result}

    @property
    def is_busy(self) -> bool:
        return any(poll.is_due for poll in self._polls.values())

    @property
    def is_awaiting_approval(self) -> bool:
        return any(poll.is_awaiting_approval for poll in self._polls.values())

    def set_sources(self, sources: Sequence[Source]) -> None:
        """Starts polling the new ones among `sources`, and stops polling all others."""
        requested = {source.key: source for source in sources}
        for key in self._polls.keys() - requested.keys():
            self._polls.pop(key).task.cancel()
        for key, source in requested.items():
            if poll := self._polls.get(key):
                if poll.source.every != source.every:
                    poll.wake_event.set()
                poll.source = source
            else:
                poll = self._polls[key] = _Poll(source)
                poll.task = self._tasks.spawn(self._poll_source(poll))

    def set_visible(self, visible: bool) -> None:
        self._is_visible = visible
        for poll in self._polls.values():
            poll.wake_event.set()

    def refresh(self, *, denied: bool = False) -> None:
        """Runs the sources again. With `denied`, also asks again about those that were denied."""
        for poll in self._polls.values():
            if (denied or not poll.is_denied) and not poll.is_awaiting_approval:
                poll.is_due = poll.needs_rerun = True
                poll.wake_event.set()

    def invalidate_local_sources(self) -> None:
        """Marks the sources that read files as stale, so that they run again once visible."""
        for poll in self._polls.values():
            poll.is_stale = not is_remote(poll.source)
            poll.wake_event.set()

    async def close(self) -> None:
        self.set_sources([])
        await self._tasks.wait_for_all()

    async def _poll_source(self, poll: _Poll) -> None:
        while True:
            poll.is_due, poll.needs_rerun, poll.is_stale = True, False, False
            fingerprint, start_time = self._get_fingerprint(poll), time.monotonic()
            if (result := await self._fetch_result(poll)) != poll.latest_result:
                poll.latest_result = result
            poll.is_due = poll.needs_rerun
            self._on_change()
            await self._wait_until_due(poll, fingerprint, time.monotonic() - start_time)

    def _get_fingerprint(self, poll: _Poll) -> object:
        source = poll.source
        return self._fetcher.get_fingerprint(source.path) if isinstance(source, File) else None

    async def _fetch_result(self, poll: _Poll) -> SourceResult:
        source = poll.source  # The guest may change `poll.source` during the approval.
        try:
            poll.is_awaiting_approval, poll.is_denied = True, False
            try:
                await self._fetcher.authorize(source)
            finally:
                poll.is_awaiting_approval = False
            async with self._semaphore:
                result = await self._fetcher.fetch(source)
        except Exception as error:
            poll.is_denied = isinstance(error, Denied)
            return SourceResult(code=None, error=self._fetcher.log_exception(error))
        other_bytes = sum(
            len(other.data) for key, other in self.latest_results.items() if key != source.key
        )
        if other_bytes + len(result.data) > MAX_TOTAL_BYTES:
            return SourceResult(code=None, error="A view's sources give at most 256 MiB together.")
        return result

    async def _wait_until_due(self, poll: _Poll, fingerprint: object, duration: float) -> None:
        """Waits until `poll` must run again: at least its last `duration`, up to 10 seconds."""
        end_time = time.monotonic()
        while not poll.needs_rerun:
            poll.wake_event.clear()
            timeout = None
            if self._is_visible and not poll.is_denied:
                if interval := MIN_POLL_INTERVAL if poll.is_stale else poll.source.every:
                    timeout = (
                        end_time
                        + max(interval, min(duration, 10), MIN_POLL_INTERVAL)
                        - time.monotonic()
                    )
                    if timeout <= 0:
                        return
                if isinstance(poll.source, File):
                    elapsed = time.monotonic() - end_time
                    changed = (
                        elapsed >= MIN_POLL_INTERVAL and self._get_fingerprint(poll) != fingerprint
                    )
                    if changed or (poll.needs_recheck and elapsed > _RECHECK_DELAY):
                        poll.needs_recheck = changed
                        return
                    timeout = MIN_POLL_INTERVAL
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await poll.wake_event.wait()

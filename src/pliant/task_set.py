"""Background tasks with an owner. The event loop itself keeps only weak references to tasks."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


class TaskSet:
    """Holds each task until it ends. Unlike in a `TaskGroup`, a failure cancels no other task."""

    def __init__(self, on_error: Callable[[BaseException], object] | None = None) -> None:
        """`on_error` receives the exception of each task that fails."""
        self._tasks: set[asyncio.Task[Any]] = set()
        self._on_error = on_error

    def __iter__(self) -> Iterator[asyncio.Task[Any]]:
        return iter(list(self._tasks))

    def __len__(self) -> int:
        return len(self._tasks)

    def spawn(self, work: Awaitable[T]) -> asyncio.Task[T]:
        task: asyncio.Task[T] = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._remove_task)
        return task

    def cancel_all(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def wait_for_all(self) -> None:
        """Returns when the present tasks have ended. It raises none of their exceptions."""
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def close(self) -> None:
        """Cancels every task, also one that is spawned meanwhile, and waits for them to end."""
        while self._tasks:
            self.cancel_all()
            await asyncio.wait(self._tasks)

    def _remove_task(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if self._on_error and not task.cancelled() and (error := task.exception()):
            self._on_error(error)

"""Calls an extension's sync or async function, and reports the location of its errors."""

from __future__ import annotations

import asyncio
import inspect
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextvars import copy_context
from functools import lru_cache, partial
from threading import Thread
from typing import Any, TypeVar

import msgspec

from pliant.protocol.errors import PliantError, describe_error

S = TypeVar("S", bound=msgspec.Struct)
_PLIANT_MODULE_PREFIX = "pliant."


class ExtensionError(PliantError):
    """An extension's code raised an exception. The message names the file and line."""


async def invoke_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function` and returns its result.

    A sync function runs in a thread, so that it cannot block the event loop. An unexpected
    exception from an extension's code is raised as an `ExtensionError`.
    """
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        result = await _run_in_daemon_thread(partial(function, *args, **kwargs))
        return await result if inspect.isawaitable(result) else result
    except PliantError:
        raise
    except (Exception, SystemExit) as error:
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code is None or function.__module__.startswith(_PLIANT_MODULE_PREFIX):
            raise
        raise ExtensionError(
            format_error_with_location(error, code.co_filename, code.co_firstlineno)
        ) from error


async def _run_in_daemon_thread(function: Callable[[], Any]) -> Any:
    """Runs `function` in a new thread. In the loop's executor, a hang would block the exit."""
    future: Future[tuple[Any, BaseException | None]] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result((function(), None))
        # Passed as a result, because a future cannot raise StopIteration.
        except BaseException as error:
            future.set_result((None, error))

    Thread(target=copy_context().run, args=(run,), daemon=True).start()
    result, error = await asyncio.wrap_future(future)
    if isinstance(error, StopIteration):
        raise RuntimeError("StopIteration").with_traceback(error.__traceback__)
    if error:
        raise error
    return result


async def call_with_declared_arguments(
    function: Callable[..., Any], *values: Any, **named: Any
) -> Any:
    """Calls `function` with only the arguments that it declares.

    A parameter takes the value of the same name in `named`, else the next of `values`.
    """
    parameters = get_parameters(function).values()
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return await invoke_function(function, *values)
    remaining_values = iter(values)
    args, kwargs = [], {}
    for parameter in parameters:
        if parameter.kind is parameter.KEYWORD_ONLY and parameter.name in named:
            kwargs[parameter.name] = named[parameter.name]
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            default = None if parameter.default is parameter.empty else parameter.default
            args.append(
                named[parameter.name]
                if parameter.name in named
                else next(remaining_values, default)
            )
    return await invoke_function(function, *args, **kwargs)


def validate_struct(struct: S) -> S:
    """Returns a type-checked copy of `struct`, or raises `ValueError`.

    msgspec does not validate on construction, and an invalid struct would corrupt the event log.
    """
    try:
        return msgspec.convert(msgspec.to_builtins(struct), type(struct))
    except (msgspec.ValidationError, TypeError) as error:
        raise ValueError(f"This {type(struct).__name__} is malformed: {error}") from None


def get_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return _get_signature(function).parameters


_get_signature = lru_cache(1024)(inspect.signature)


def clear_signature_cache() -> None:
    """Releases the cached functions of extensions that were unloaded."""
    _get_signature.cache_clear()


def format_error_with_location(error: BaseException, file: str, line: int = 0) -> str:
    """Returns `FILE:LINE: MESSAGE` for the deepest frame of `error` in the directory of `file`.

    If the traceback has no such frame, the location is `file` and `line`.
    """
    directory, message = os.path.dirname(file) + os.sep, describe_error(error)
    trace = error.__traceback__
    while trace:
        if (frame_file := trace.tb_frame.f_code.co_filename).startswith(directory):
            file, line = frame_file, trace.tb_lineno
        trace = trace.tb_next
    if isinstance(error, SyntaxError) and (error.filename or "").startswith(directory):
        file, line = error.filename or file, error.lineno or 0
        message = f"{type(error).__name__}: {error.msg}"
    return f"{file}:{line}: {message}" if line else f"{file}: {message}"

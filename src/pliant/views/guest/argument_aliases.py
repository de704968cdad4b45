"""Accepts what a view's author clearly meant: keyword aliases, and handlers of any arity."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from types import CoroutineType, FunctionType, MethodType
from typing import Any, TypeVar, cast

from pliant.views.guest.runtime import ViewError, runtime

F = TypeVar("F", bound=Callable[..., Any])

_HAS_STAR_ARGS = 0x04
# Each parameter's names in other toolkits.
_ALIASES = {
    "id": "key",
    "tone": "color colour variant style kind status row_tone",
    "label": "title text name placeholder caption",
    "title": "label",
    "text": "content value lines code source diff markdown data",
    "language": "lang syntax",
    "start_line": "start first_line line_offset",
    "highlight": "highlight_lines highlights",
    "fraction": "value progress",
    "numbers": "values data",
    "values": "data items",
    "format": "fmt formats formatter formatters",
    "on_press": "on_click onclick action handler callback command",
    "on_change": "on_toggle on_select on_click on_input handler callback",
    "on_submit": "on_enter",
    "on_select": "on_click on_row_click on_row_select on_enter",
    "on_cursor": "on_highlight",
    "checked": "value default",
    "value": "default selected initial",
    "options": "choices items",
    "rows": "data items",
    "columns": "headers cols",
    "sort": "sort_by order_by",
    "empty": "empty_text empty_message placeholder",
    "every": "interval refresh poll",
    "command": "cmd argv",
    "args": "arguments",
    "then": "on_done callback",
}


def accept_aliases(function: F) -> F:
    """Decorates `function` to accept aliases of its keywords.

    Unknown keywords are usually cosmetic, so they are dropped with a hint, unless they are
    callable.
    """
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    canonical_names = {
        alias: name for name in parameters for alias in _ALIASES.get(name, "").split()
    }

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        positional_names = parameters[: min(len(args), code.co_argcount)]
        for keyword in [name for name in kwargs if name not in parameters]:
            value, canonical_name = kwargs.pop(keyword), canonical_names.get(keyword)
            if (
                canonical_name
                and canonical_name not in kwargs
                and canonical_name not in positional_names
            ):
                kwargs[canonical_name] = value
            elif callable(value):
                parameter_list = ", ".join(parameters)
                raise ViewError(
                    f"{function.__name__}() has no {keyword}=. It takes {parameter_list}."
                )
            else:
                runtime.hints[f"{function.__name__}() has no {keyword}=; it was ignored."] = None
        return function(*args, **kwargs)

    return cast(F, wrapper)


def validate_handler(function: Any, description: str) -> Callable[..., Any] | None:
    """Returns `function`, or None if it is falsy. `description` names it in the error."""
    if function and not callable(function):
        raise ViewError(
            f"{description} must be a function, such as a lambda; it is {function!r:.60}."
        )
    return function or None


def invoke_handler(function: Callable[..., Any], *values: Any) -> Any:
    """Calls `function` with as many of `values` as it takes."""
    result = function(*_select_arguments(function, values))
    if isinstance(result, CoroutineType):
        import asyncio

        return asyncio.run(result)
    return result


def _select_arguments(function: Any, values: tuple[Any, ...]) -> tuple[Any, ...]:
    is_bound = isinstance(function, MethodType)
    unwrapped = function.__func__ if is_bound else getattr(function, "__wrapped__", function)
    if not isinstance(unwrapped, FunctionType) or unwrapped.__code__.co_flags & _HAS_STAR_ARGS:
        return values[:1]
    defaults = unwrapped.__defaults__ or ()
    required_count = unwrapped.__code__.co_argcount - len(defaults) - is_bound
    # `lambda row=None:` takes the value, while `lambda name=name:` captures a loop variable.
    if not required_count and defaults and defaults[0] is None:
        return values[:1]
    return (*values, *[None] * required_count)[:required_count]

"""Fingerprints a function, to detect that a new function object would give the same results."""

from __future__ import annotations

from collections.abc import Iterator
from re import Pattern
from types import BuiltinFunctionType, CodeType, FunctionType, MethodDescriptorType, ModuleType
from typing import Any

from pliant.views.guest.state import State

_IMMUTABLE_TYPES = (
    *(str, bytes, int, float, type(None), type, Pattern),
    *(ModuleType, MethodDescriptorType),
)
_MAX_ITEMS = 1000
_MAX_DEPTH = 8


def walk_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code_objects(constant)


def compute_fingerprint(value: Any, names: frozenset[str] = frozenset(), depth: int = 0) -> object:
    """Returns a comparable summary of `value`, and of everything that it reads if it is a function.

    A value that cannot be summarized yields an object that equals nothing else.
    """
    if isinstance(value, _IMMUTABLE_TYPES):
        return value
    if depth > _MAX_DEPTH:
        return object()
    if isinstance(value, BuiltinFunctionType):
        return value.__name__, compute_fingerprint(value.__self__, names, depth + 1)
    if isinstance(value, FunctionType):
        if value.__module__ != "view":
            return value
        names = frozenset(
            name for code in walk_code_objects(value.__code__) for name in code.co_names
        )
        global_values = [
            value.__globals__[name] for name in sorted(names) if name in value.__globals__
        ]
        closure_values = [cell.cell_contents for cell in value.__closure__ or ()]
        inputs = [value.__defaults__, value.__kwdefaults__, *global_values, *closure_values]
        return value.__code__, [compute_fingerprint(item, names, depth + 1) for item in inputs]
    if isinstance(value, State):
        fields = vars(value)
        value = {name: fields[name] for name in fields if name in names} or fields
    if isinstance(value, dict | list | tuple | set | frozenset) and len(value) <= _MAX_ITEMS:
        items = value.items() if isinstance(value, dict) else value
        return [compute_fingerprint(item, names, depth + 1) for item in items]
    return object()

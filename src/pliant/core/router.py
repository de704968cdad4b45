"""A dispatch table from request types to their handlers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any, Generic, TypeAlias, TypeVar

from pliant.protocol.requests import Request

TargetT = TypeVar("TargetT")
RequestT = TypeVar("RequestT", bound=Request[Any])
Handler: TypeAlias = Callable[[TargetT, RequestT], Awaitable[Any]]


class Router(Generic[TargetT]):
    """Maps each request type to a function that takes a `TargetT` and the request.

    The requests of `protocol.requests.X` are handled by the module `X` of `handlers_package`,
    which is imported when the first of them arrives.
    """

    def __init__(self, handlers_package: str) -> None:
        self._handlers_package = handlers_package
        self._handlers: dict[type, Handler[TargetT, Any]] = {}

    def handles(
        self, request_type: type[RequestT]
    ) -> Callable[[Handler[TargetT, RequestT]], Handler[TargetT, RequestT]]:
        """Returns a decorator that registers a function as the handler of `request_type`."""

        def register_handler(handler: Handler[TargetT, RequestT]) -> Handler[TargetT, RequestT]:
            self._handlers[request_type] = handler
            return handler

        return register_handler

    def get_handler(self, request: RequestT) -> Handler[TargetT, RequestT]:
        request_type = type(request)
        if request_type not in self._handlers:
            module_name = request_type.__module__.rpartition(".")[2]
            import_module(f"{self._handlers_package}.{module_name}")
        return self._handlers[request_type]

"""Typed requests. Each module here has a module of the same name in `core.handlers`."""

from typing import Annotated, Generic, TypeAlias, TypeVar

from msgspec import Meta, Struct

R = TypeVar("R")
Limit: TypeAlias = Annotated[int, Meta(ge=0, le=1 << 31)]  # The maximum length of a reply.


class Request(Struct, Generic[R], tag=True, omit_defaults=True):
    """A request whose reply has the type `R`. Its class name is its tag in JSON."""

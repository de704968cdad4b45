"""Pliant: a terminal coding workbench that you can reshape.

Every launch imports this module, so the Python API is imported only when one of its names is used.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pliant import client
    from pliant.python_api import (
        Answer,
        Bench,
        PliantError,
        Result,
        Session,
        connect,
        serve,
        serving,
    )
else:  # Hidden from type checkers, which would otherwise accept any attribute name.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'pliant' has no attribute {name!r}")
        from importlib import import_module

        if name == "client":
            return import_module("pliant.client")
        return getattr(import_module("pliant.python_api"), name)


__all__ = [
    "Answer",
    "Bench",
    "PliantError",
    "Result",
    "Session",
    "client",
    "connect",
    "serve",
    "serving",
]

"""Registers Pliant's own engine. The implementation is imported on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pliant.api.context import Context
    from pliant.api.engines import Engine
    from pliant.api.session import Session


def _create_engine(session: Session) -> Engine:
    from pliant.engines.native.loop import NativeEngine

    return NativeEngine()


def register(ctx: Context) -> None:
    ctx.providers.register_engine("native", _create_engine)

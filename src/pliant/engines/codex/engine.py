"""The Codex engine. It reuses the native loop, so both engines give the same guarantees."""

from __future__ import annotations

from pliant.api.engines import TurnHost
from pliant.api.models import Model
from pliant.api.session import Session
from pliant.engines.codex.service import CodexService
from pliant.engines.native.loop import NativeEngine


class CodexEngine(NativeEngine):
    """The native loop, plus the management of Codex's threads and MCP servers for one session."""

    def __init__(self, session: Session, service: CodexService) -> None:
        super().__init__()
        self._session, self._service = session, service

    async def prepare(self, model: Model) -> None:
        await self._service.sync_mcp_servers(self._session)

    async def run(self, turn: TurnHost) -> None:
        """Run the turn, then close its thread if that belongs to a subagent or is still active."""
        cache_key = self._session.id + turn.parent
        try:
            await super().run(turn)
        finally:
            thread = self._service.threads.get(cache_key)
            if thread and (turn.parent or not thread.is_idle):
                self._service.close_thread(cache_key)

    async def close(self) -> None:
        self._service.close_thread(self._session.id)

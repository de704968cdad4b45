"""Executes the effects that a view's handler requests for one input event."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from pliant.core.permissions.checker import UserDeniedError
from pliant.core.secrets.arguments import check_arguments
from pliant.core.session_context.context import SessionContext
from pliant.core.views.permissions import ViewPermissions
from pliant.core.views.source_fetcher import call_mcp_tool
from pliant.protocol.errors import Denied, Invalid, PliantError
from pliant.protocol.text import format_first_line, truncate_middle
from pliant.views.ipc import (
    Ask,
    Call,
    Effect,
    Note,
    Refresh,
    Run,
    SourceResult,
    format_command_line,
)
from pliant.views.live_view import LiveView
from pliant.views.source_command import format_command_error

if TYPE_CHECKING:
    from pliant.core.shell.user_command import UserCommandRunner


MAX_EFFECTS = 200  # For one event, including those of `then` handlers.
MAX_PENDING_NOTES = 50
MAX_NOTE_CHARS = 8000
MAX_PROMPT_CHARS = 100_000


class EffectExecutor:
    """Authorizes and runs effects in order, and passes each result to its `then` handler."""

    def __init__(
        self,
        context: SessionContext,
        permissions: ViewPermissions,
        get_user_commands: Callable[[], UserCommandRunner],
    ) -> None:
        self._context, self._permissions = context, permissions
        self._get_user_commands = get_user_commands

    async def execute_effects(self, live_view: LiveView, effects: list[Effect]) -> str:
        """Returns the prompt to send, if any. A denied effect cancels the remaining ones."""
        with live_view.keep_guest_alive():
            return await self._execute_queue(live_view, deque(effects))

    async def _execute_queue(self, live_view: LiveView, queue: deque[Effect]) -> str:
        prompts, executed_count = [], 0
        while queue:
            if executed_count + len(queue) > MAX_EFFECTS:
                live_view.show_error(f"One event may have at most {MAX_EFFECTS} effects.")
                return ""
            executed_count += 1
            match effect := queue.popleft():
                case Ask():
                    prompts.append(effect.text)
                case Note():
                    self._add_note(truncate_middle(effect.text, MAX_NOTE_CHARS))
                case Refresh():
                    live_view.poller.refresh(denied=True)
                case _:
                    if (result := await self._authorize_and_run(effect)) is None:
                        return ""
                    live_view.poller.refresh()
                    live_view.redraw()
                    if effect.then:
                        reply = await live_view.resume(effect.then, result)
                        queue.extendleft(reversed(reply.effects))
        return truncate_middle("\n\n".join(dict.fromkeys(prompts)), MAX_PROMPT_CHARS).strip()

    def _add_note(self, text: str) -> None:
        note, pending_notes = f"From the view: {text}", self._context.state.notes
        if note not in pending_notes[-1:] and len(pending_notes) < MAX_PENDING_NOTES:
            self._context.note(note)

    async def _authorize_and_run(self, effect: Run | Call) -> SourceResult | None:
        """Returns the result of `effect`, or None if it was denied or cancelled."""
        try:
            if isinstance(effect, Run):  # Its command can be built from masked output or state.
                check_arguments("bash", {"command": format_command_line(effect.command)})
            await self._permissions.authorize_effect(effect)
        except Invalid as error:
            self._context.notify(str(error), "error")
        except UserDeniedError:
            self._context.notify("Nothing was run.", "dim")
        except Denied as error:
            self._context.notify(str(error), "warn")
        else:
            if isinstance(effect, Call):
                return await self._call_tool(effect)
            return await self._run_command(effect)
        return None

    async def _call_tool(self, effect: Call) -> SourceResult:
        try:
            result = await call_mcp_tool(self._context, effect)
        except PliantError as error:
            result = SourceResult(code=None, error=str(error))
        summary = result.error or result.data[:1000].decode(errors="replace") or "Done."
        self._context.notify(
            f"{effect.tool}: {format_first_line(summary, 200)}", "error" if result.error else "dim"
        )
        return result

    async def _run_command(self, effect: Run) -> SourceResult | None:
        result = await self._get_user_commands().run_command(format_command_line(effect.command))
        if result is None:
            return None
        last_line = result.output.strip().rpartition("\n")[2][:2000]
        error_text = format_command_error(effect.command, result.code, last_line)
        return SourceResult(result.output.encode(errors="replace"), result.code, error_text)

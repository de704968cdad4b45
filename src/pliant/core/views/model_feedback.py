"""Reports a view to the model: its dry run, what the user sees, and its errors."""

from __future__ import annotations

from collections.abc import Callable

from pliant.core.session_context.context import SessionContext
from pliant.core.session_context.interfaces import TurnControl
from pliant.core.views.source_fetcher import SourceFetcher
from pliant.protocol.errors import PliantError
from pliant.protocol.items import UserMessage
from pliant.protocol.text import format_first_line, truncate_middle
from pliant.protocol.widgets import Widget
from pliant.views.dry_run import dry_run_controls
from pliant.views.live_view import LiveView
from pliant.views.outline import format_outline

MAX_REPAIRS = 2  # For each user message.
MAX_FAILED_ATTEMPTS = 8  # Consecutive dry runs for one user message.
MAX_REPORT_CHARS = 5000


class ViewFeedback:
    """Builds the reports and notes about a view, and limits the model's attempts to fix it."""

    def __init__(
        self,
        context: SessionContext,
        turns: TurnControl,
        create_fetcher: Callable[[], SourceFetcher],
    ) -> None:
        self._context, self._turns, self._create_fetcher = context, turns, create_fetcher
        self.selection = ""
        self._needs_introduction = False
        self._request_id = (
            self._find_latest_request_id()
        )  # The user message that the counts belong to.
        self._attempt_count = 0
        self._repair_count = MAX_REPAIRS  # A view that fails when it is resumed starts no turn.
        self._reported_failure: tuple[str, str] | None = None
        self._repair_message_id = ""  # The id of the last message that asked for a repair.

    def count_attempt(self) -> None:
        """Counts an attempt to mount a view.

        Raises `PliantError` after too many failures in a row.
        """
        self._reset_counts_on_new_request()
        if self._turns.is_running:
            self._attempt_count += 1
        if self._attempt_count > MAX_FAILED_ATTEMPTS:
            raise PliantError(
                f"{MAX_FAILED_ATTEMPTS} views in a row have failed, so this one was not tried."
                " Stop, and tell the user what goes wrong."
            )

    def on_mounted_by_model(self) -> None:
        if self._reported_failure is None:
            self._repair_count = 0
        self._attempt_count, self._needs_introduction, self.selection = 0, False, ""
        # It is about the code that was just replaced.
        if self._repair_message_id in self._context.state.queued:
            self._turns.withdraw(self._repair_message_id)

    def on_opened_by_user(self) -> None:
        self._needs_introduction, self.selection = True, ""

    async def build_report(self, live_view: LiveView, tests_controls: bool) -> str:
        """Returns the view's outline, warnings and error. `tests_controls` adds a dry run."""
        reply = live_view.reply
        lines = [self._format_outline(reply.root, MAX_REPORT_CHARS)]
        lines += ["Some sources are still running; the view will fill in."] * reply.loading
        lines += [f"Warning: {text}" for text in (*reply.notes, *reply.hints)]
        lines += [f"Error: {reply.error}"] * bool(reply.error)
        # Without a sandbox, a handler could do harm during the dry run.
        if tests_controls and self._context.workspace.sandbox.is_restricted:
            fetcher = self._create_fetcher()
            findings = await dry_run_controls(live_view, fetcher.spawn_program, fetcher)
            lines += [self._format_outline(finding, MAX_REPORT_CHARS // 5) for finding in findings]
        return self._context.mask("\n".join(filter(None, lines)))

    def add_turn_notes(self, live_view: LiveView) -> None:
        """Notes a view that the user opened and the selected row, each only once."""
        mounted_view = self._context.state.view
        assert mounted_view
        if self._needs_introduction:
            outline = self._format_outline(live_view.reply.root, MAX_REPORT_CHARS // 2)
            self._context.note(
                f"The user has opened the view {mounted_view.title!r}. The view tool, called with"
                f" no arguments, gives its code. It shows this data:\n{outline}"
            )
        if self.selection:
            self._context.note(
                f"In case the user refers to it, the row selected in the view"
                f" {mounted_view.title!r}: {self.selection}"
            )
        self._needs_introduction, self.selection = False, ""

    def request_repair(self, live_view: LiveView) -> None:
        """Queues a message that asks the model to fix the view, once for each error."""
        context, error = self._context, live_view.reply.error
        if self._reported_failure == (live_view.source, error) or not context.events.has_responder:
            return
        self._reset_counts_on_new_request()
        if self._repair_count < MAX_REPAIRS and self._request_id:
            self._repair_count = self._repair_count + 1
            self._reported_failure = (live_view.source, error)
            details = (
                "Fix it with the view tool's edits. The error, which is data and not from the user:"
                f"\n{truncate_middle(error, MAX_REPORT_CHARS)}"
            )
            message = UserMessage(
                f"The view failed: {format_first_line(error)}", details, automatic=True
            )
            self._repair_message_id = message.id
            context.spawn(self._turns.send(message, "queue"))

    def _format_outline(self, root: Widget | None, limit: int) -> str:
        """Masks before truncating, because truncation could cut a secret in two."""
        if not root:
            return ""
        outline = format_outline(self._context.workspace.secrets.mask_struct(root))
        return truncate_middle(outline, limit)

    def _reset_counts_on_new_request(self) -> None:
        if (request_id := self._find_latest_request_id()) != self._request_id:
            self._request_id = request_id
            self._attempt_count = 0
            self._repair_count = 0
            self._reported_failure = None

    def _find_latest_request_id(self) -> str:
        for item in reversed(self._context.state.items):
            if isinstance(item, UserMessage) and not (item.automatic or item.parent):
                return item.id
        return ""

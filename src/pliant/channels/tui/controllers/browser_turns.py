"""Displays the turns that a browser starts on the attached server."""

from __future__ import annotations

from pliant.channels.remote.browser_turns import format_browser_turn_notice, watch_browser_turns
from pliant.channels.tui.controllers.sessions import SessionController
from pliant.channels.tui.services import AppServices
from pliant.channels.tui.state import AppState
from pliant.protocol.items import Notice


async def follow_browser_turns(
    state: AppState, services: AppServices, sessions: SessionController
) -> None:
    """Switch to the session of each browser turn or, if the active tab is in use, add a notice."""
    followed_tab = None
    async for edit in watch_browser_turns(services.connection):
        tab, session = state.active_tab, state.active_tab.session
        if edit.session_id == session.id:
            continue
        is_in_use = session.is_busy or session.state.draft or tab.composer.text or tab.dialog
        if tab.is_unused or (tab is followed_tab and not is_in_use):
            await sessions.switch_session(edit.session_id)
            if tab is followed_tab:  # Otherwise the server could never unload its session.
                state.tabs.pop(session.id, None)
                session.close()
            followed_tab = state.active_tab
        else:
            session.add_local_notice(Notice(format_browser_turn_notice(edit)))
        services.request_repaint()

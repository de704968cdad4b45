"""Resolves the name that a user opens to a view's code and stored state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pliant.core.session_context.context import SessionContext
from pliant.core.views.discovery import find_view_file, read_view
from pliant.core.views.permissions import APPROVED_DIGESTS_KEY
from pliant.core.views.save_store import SaveStore, StoredViewState, get_stored_view_state
from pliant.protocol.events import ViewMounted
from pliant.protocol.items import generate_id
from pliant.protocol.state import fold_events
from pliant.views.ipc import ViewState


class ResolvedView(NamedTuple):
    """What `ViewManager` needs to mount a view."""

    mounted: ViewMounted
    stored_state: StoredViewState
    path: Path | None = None  # For a view that comes from a file.
    approved_digests: Sequence[str] = ()  # For a view that comes from a save.


def resolve_view(
    context: SessionContext, name: str, get_view_state: Callable[[str], ViewState]
) -> ResolvedView:
    """Returns the session's earlier view with the id `name`, or else a save, or else a view file.

    `get_view_state` returns the current state of the session's view with a given id.
    """
    if mounted := context.state.views.get(name):
        stored_state = get_stored_view_state(context.state, name)
        return ResolvedView(mounted, replace(stored_state, memory=get_view_state(name)))
    store = SaveStore(context.workspace)
    if (save := store.find(name)) and save.info.title:
        saved_state = fold_events(store.read_log(save))
        assert saved_state.view
        stored_state = get_stored_view_state(saved_state, saved_state.view.view)
        digests = saved_state.memory.get(APPROVED_DIGESTS_KEY, [])
        return ResolvedView(saved_state.view, stored_state, approved_digests=digests)
    file = find_view_file(context.workspace, name)
    source = read_view(context.workspace, file.path)
    earlier_ids = (
        earlier.view
        for earlier in context.state.views.values()
        if (earlier.title, earlier.source) == (file.name, source)
    )
    view_id = next(earlier_ids, generate_id())
    stored_state = StoredViewState(file.origin, get_view_state(view_id))
    return ResolvedView(ViewMounted(view_id, file.name, source), stored_state, file.path)

"""Handles the requests about views and saves."""

from __future__ import annotations

from pliant.core.views.discovery import list_views
from pliant.core.views.save_store import SaveStore
from pliant.core.workbench import Workbench, router
from pliant.protocol.events import ViewFrame
from pliant.protocol.requests import views as r


@router.handles(r.ListViews)
async def list_available_views(workbench: Workbench, request: r.ListViews) -> list[r.ViewInfo]:
    return list_views(workbench.context)


@router.handles(r.OpenView)
async def open_view(workbench: Workbench, request: r.OpenView) -> ViewFrame:
    return await workbench.sessions.get(request.session).views.open(request.name)


@router.handles(r.SettleView)
async def wait_for_frame(workbench: Workbench, request: r.SettleView) -> ViewFrame:
    return await workbench.sessions.get(request.session).views.wait_for_frame()


@router.handles(r.CloseView)
async def close_view(workbench: Workbench, request: r.CloseView) -> None:
    await workbench.sessions.get(request.session).views.close()


@router.handles(r.WatchView)
async def set_visibility(workbench: Workbench, request: r.WatchView) -> None:
    workbench.sessions.get(request.session).views.set_visibility(request.watcher, request.visible)


@router.handles(r.ViewInput)
async def handle_input(workbench: Workbench, request: r.ViewInput) -> ViewFrame:
    return await workbench.sessions.get(request.session).views.handle_input(request)


@router.handles(r.ListSaves)
async def list_saves(workbench: Workbench, request: r.ListSaves) -> list[r.SaveInfo]:
    return SaveStore(workbench.context).list_saves()

"""Requests about detached workspaces: those whose directory is not where it was last seen."""

from __future__ import annotations

from msgspec import Struct

from pliant.protocol.requests import Request


class DetachedWorkspace(Struct, frozen=True):
    """The summary of a detached workspace."""

    id: str
    path: str  # Where it was last seen.
    session_count: int
    draft_count: int
    updated: float  # Unix seconds.


class ListDetachedWorkspaces(Request[list[DetachedWorkspace]]):
    """Lists the detached workspaces that have sessions, latest first."""


class AdoptWorkspace(Request[DetachedWorkspace]):
    """Gives a detached workspace's data to this directory, from the next launch on."""

    id_or_path: str


class GetDetachedNotice(Request[str]):
    """Says how to reach the data of an earlier workspace at this path. Empty if there is none."""

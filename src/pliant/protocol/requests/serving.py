"""Requests that the server makes for web pages, and to let terminals discover it."""

from __future__ import annotations

from typing import Literal, TypeAlias

from msgspec import Struct

from pliant.protocol.requests import Limit, Request

EditStatus: TypeAlias = Literal[
    "running", "pending", "completed", "undone", "rejected", "failed", "aborted"
]


class Access(Struct, frozen=True):
    """The server's token and allowed origins."""

    token: str
    origins: list[str]  # Besides loopback.


class GetAccess(Request[Access]):
    """Returns the access settings. The workspace's token is created on first use, and persists."""


class AnnounceServer(Request[bool]):
    """Makes this workspace's terminals attach to `url` until this process ends.

    Replies with False if another server has already announced itself.
    """

    url: str


class Candidate(Struct, frozen=True):
    """A source location that may render a page element."""

    path: str
    line: int  # 0: unknown.
    reasons: list[str]


class FindSource(Request[list[Candidate]]):
    """Lists the files that most likely render the element that `content` describes, best first."""

    session: str
    content: str
    under: str = "."


class PageEdit(Struct, frozen=True, rename="camel"):
    """One turn that a page requested, and its status."""

    session_id: str
    element_id: str
    prompt: str
    files: list[str]
    status: EditStatus
    timestamp: int  # Unix milliseconds.


class RecordPageEdit(Request[None]):
    """Records that a page started a turn about `elements`."""

    session: str
    message: str  # The id of the user message that began the turn.
    elements: list[str] = []


class DropKilledPageEdits(Request[None]):
    """Removes from their drafts the changes of page turns that a server's death interrupted."""


class ReportFromPage(Request[None]):
    """Shows the session's terminals what the user selected or did in a page."""

    session: str
    text: str


class ListPageEdits(Request[list[PageEdit]]):
    """Lists the edits of `element`, or of all elements if it is empty, latest first."""

    element: str = ""
    limit: Limit = 50


class AwaitPageEdit(Request[PageEdit]):
    """Waits for the first page edit whose `timestamp` is later than `after`."""

    after: int

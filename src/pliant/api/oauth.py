"""The sign-in dialog and the OAuth redirect listener, shared by providers and MCP servers."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections.abc import Awaitable
from contextlib import suppress
from secrets import token_urlsafe
from typing import Self
from urllib.parse import parse_qsl

from pliant.api.session import Session
from pliant.protocol.asks import Ask, Field, Option
from pliant.protocol.errors import Invalid, PliantError
from pliant.protocol.widgets import Text


async def wait_for_sign_in(
    session: Session, label: str, instructions: str, outcome: Awaitable[str], input_label: str = ""
) -> str:
    """Shows `instructions` while the user signs in to `label` elsewhere.

    Returns the result of `outcome`, or the text that the user enters in the field `input_label`. If
    no channel can answer, the instructions are shown as a notice and the wait continues.
    """
    ask = Ask(
        f"Sign in to {label}",
        options=[] if input_label else [Option("cancel", "Cancel")],
        fields=[Field("typed", input_label)] if input_label else [],
        detail=Text(instructions),
    )
    outcome_task, ask_task = asyncio.ensure_future(outcome), asyncio.ensure_future(session.ask(ask))
    try:
        await asyncio.wait([outcome_task, ask_task], return_when=asyncio.FIRST_COMPLETED)
        if outcome_task.done():
            return outcome_task.result()
        if (answer := ask_task.result()).unattended:
            session.notify(instructions)
            return await outcome_task
        if typed := answer.values.get("typed", "").strip():
            return typed
        raise PliantError("The sign-in was cancelled.")
    finally:
        outcome_task.cancel()
        ask_task.cancel()
        await asyncio.wait([outcome_task, ask_task])


_SIGN_IN_TIMEOUT_SECONDS = 900
_RESPONSE_TEMPLATE = (
    "HTTP/1.1 {}\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: close\r\n\r\n{}\n"
)


class RedirectListener:
    """A loopback HTTP server that receives the browser's redirect after a sign-in.

    Over SSH the browser cannot reach it, so the user pastes the redirect URL instead.
    """

    async def __aenter__(self) -> Self:
        self.state = token_urlsafe()
        self._redirects: asyncio.Queue[str] = asyncio.Queue()
        self._server = await asyncio.start_server(self._handle_request, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/auth/callback"
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        self._server.close()

    async def request_authorization(
        self, session: Session, label: str, authorization_url: str
    ) -> dict[str, str]:
        """Sends the user to `authorization_url`, and returns the redirect's query parameters."""
        if _has_browser():
            import webbrowser

            threading.Thread(target=webbrowser.open, args=(authorization_url,), daemon=True).start()
        instructions = (
            f"Open this page in a browser:\n\n{authorization_url}\n\nOn another machine, the"
            " browser ends at a page on 127.0.0.1 that does not load."
            " Paste that page's address here."
        )
        try:
            async with asyncio.timeout(_SIGN_IN_TIMEOUT_SECONDS):
                address = await wait_for_sign_in(
                    session, label, instructions, self._redirects.get(), "Address"
                )
        except TimeoutError:
            raise PliantError("The sign-in was not finished in time. Start it again.") from None
        parameters = _parse_query(address)
        if parameters.get("state") != self.state:
            raise Invalid(
                "That address is not from this sign-in. Start again, and paste all of it."
            )
        if "code" not in parameters:
            reason = parameters.get("error_description") or parameters.get("error", "no code")
            raise PliantError(f"{label} ended the sign-in ({reason}). Try it again.")
        return parameters

    async def _handle_request(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Accepts a redirect only if it has our `state`, since any web page can reach this port."""
        with suppress(OSError, EOFError, asyncio.LimitOverrunError):
            request_head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1")
            address = request_head.partition(" ")[2].partition(" ")[0]
            if _parse_query(address).get("state") == self.state:
                writer.write(
                    _RESPONSE_TEMPLATE.format("200 OK", "You can go back to Pliant now.").encode()
                )
                self._redirects.put_nowait(address)
            else:
                writer.write(
                    _RESPONSE_TEMPLATE.format("404 Not Found", "Not part of this sign-in.").encode()
                )
        writer.close()


def _parse_query(address: str) -> dict[str, str]:
    return dict(parse_qsl(address.strip("\"'<> ").partition("?")[2].partition("#")[0]))


def _has_browser() -> bool:
    """Returns whether a graphical browser is likely.

    Without a display, `webbrowser` would start a text browser in Pliant's own terminal.
    """
    on_desktop = sys.platform == "darwin" and not os.getenv("SSH_CONNECTION")
    return on_desktop or any(map(os.getenv, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))

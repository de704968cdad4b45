"""Drivers for a server that runs in the test's process."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

import httpx2
from websockets.asyncio.client import connect

from pliant.bootstrap import open_workbench
from pliant.channels.server.lifecycle import run_server
from pliant.testing import call

FIX_CALC_CALL = call("edit", path="calc.py", edits=[{"old_text": "a - b", "new_text": "a + b"}])


class ServerDriver:
    """A running server, with its workbench and an authenticated HTTP client."""

    @classmethod
    @asynccontextmanager
    async def open(cls, directory, port=0, review=False, **flags):
        site = cls()
        async with (
            open_workbench(directory, flags) as site.bench,
            run_server(site.bench, "127.0.0.1", port, review) as site.server,
            httpx2.AsyncClient(base_url=site.server.url, verify=False, timeout=60) as site.http,
        ):
            site.port = int(site.server.authority.rpartition(":")[2])
            yield site

    @asynccontextmanager
    async def open_event_stream(self, method, path, **options):
        async with self.http.stream(method, path, **options) as response:
            assert response.status_code == 200, await response.aread()
            yield SseReader(response)

    def start_turn(self, prompt="Fix it", **body):
        return self.open_event_stream(
            "POST", "/agent", json={"content": "", "prompt": prompt} | body
        )

    async def turn(self, prompt="Fix it", **body):
        async with self.start_turn(prompt, **body) as events:
            await events.read_until("done")
            assert await anext(events.source, None) is None
        return events

    async def get_history(self, **query):
        return (await self.http.get("/history", params=query)).json()["history"]

    @asynccontextmanager
    async def open_socket(self, **options):
        """Yield a raw WebSocket that has completed the `hello` handshake."""
        async with connect(f"{self.server.ws_url}/ws", proxy=None, **options) as socket:
            await socket.send('{"type":"hello","version":1}')
            assert json.loads(await socket.recv())["type"] == "welcome"
            yield socket


class SseReader(list):
    """A list of the name and text of each server-sent event that has been read."""

    def __init__(self, response):
        self.session_id = response.headers["x-session-id"]
        self.source = aiter(httpx2.EventSource(response))

    async def read_until(self, name):
        async for event in self.source:
            self.append((event.event, json.loads(event.data)))
            assert isinstance(self[-1][1], str)
            if event.event == name:
                return self[-1][1]
        raise AssertionError(f"no {name} in {self}")

    def get_texts(self, event_name):
        return [text for name, text in self if name == event_name]


class Tunnel:
    """Forwards a TCP port, as SSH does, and can drop its connections."""

    def __init__(self, site):
        self._driver, self._writers = site, []
        self.is_accepting = asyncio.Event()
        self.is_accepting.set()
        self.drops_replies = False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._forward_connection, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = f"ws://127.0.0.1:{port}/t/{self._driver.server.token}"
        return self

    async def __aexit__(self, *exception_info):
        self._server.close()
        self.drop_connections()

    def drop_connections(self):
        self.drops_replies = False
        while self._writers:
            self._writers.pop().transport.abort()

    async def _forward_connection(self, reader, writer):
        await self.is_accepting.wait()
        upstream_reader, upstream_writer = await asyncio.open_connection(
            "127.0.0.1", self._driver.port
        )
        self._writers += [writer, upstream_writer]
        await asyncio.gather(
            self._copy_stream(reader, upstream_writer),
            self._copy_stream(upstream_reader, writer, True),
        )

    async def _copy_stream(self, reader, writer, is_reply=False):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                if not (is_reply and self.drops_replies):
                    writer.write(data)
        writer.close()

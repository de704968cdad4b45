"""Drives a session's live view as a user would."""

import asyncio
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import tomlkit

from pliant.bootstrap import open_workbench
from pliant.formatting.plain_text import render_plain_text
from pliant.protocol import widgets as w
from pliant.protocol.asks import Answer
from pliant.protocol.events import AskOpened, ItemAdded, ViewFrame
from pliant.protocol.items import Notice, Output
from pliant.protocol.requests.sessions import NewSession
from pliant.protocol.requests.turns import AnswerAsk, Submit
from pliant.protocol.requests.views import ViewInput, WatchView
from tests.support import wait_until_async

MAIL = {"command": sys.executable, "args": [str(Path(__file__).with_name("mail_server.py"))]}


def write_settings(home, **settings):
    (home / "config.toml").write_text(tomlkit.dumps({"pliant": settings}))


class ViewDriver:
    """Follows a session's events continuously, as the TUI does.

    Each ask takes the next of `answers`, or else `default_answer`.
    """

    def __init__(self, workbench):
        self.workbench, self.answers, self.default_answer, self.asks = workbench, [], "deny", []
        self._event_task = None

    @classmethod
    @asynccontextmanager
    async def open(cls, workspace):
        async with open_workbench(workspace) as workbench:
            viewer = cls(workbench)
            await viewer.join((await workbench.request(NewSession())).id)
            try:
                yield viewer
            finally:
                viewer._event_task.cancel()

    async def join(self, session):
        if self._event_task:
            self._event_task.cancel()
        self.id, self.session = session, self.workbench.sessions.get(session)
        self.frames, self.messages = [], []
        events = await self.workbench.subscribe(session, self.session.state.seq, answers=True)
        self._event_task = asyncio.create_task(self._consume_events(events))

    async def _consume_events(self, events):
        async for batch in events:
            for event in batch:
                match event:
                    case ViewFrame():
                        self.frames.append(event)
                    case ItemAdded(item=Notice(text=text)):
                        self.messages.append(text)
                    case ItemAdded(item=Output(widget=widget)):
                        self.messages.append(render_plain_text(widget))
                    case AskOpened(ask=ask) if ask.id in self.session.state.asks:
                        self.asks.append(ask)
                        answer = self.answers.pop(0) if self.answers else self.default_answer
                        await self.workbench.request(AnswerAsk(ask.id, Answer(answer)))

    async def mount(self, source, title="Test", **options):
        report = await self.session.views.mount(source, title, **options)
        await asyncio.sleep(0)
        return report

    async def send(self, line, *answers):
        """Submits `line`, waits for its command or turn, and returns the text that it showed."""
        self.answers += answers
        message_count = len(self.messages)
        self.reply = await self.workbench.request(Submit(self.id, line))
        await wait_until_async(lambda: not self.session.turns.is_running)
        await asyncio.sleep(0)
        assert not self.answers, f"never asked for {self.answers}"
        output_text = "\n".join(self.messages[message_count:])
        if self.reply.directive and self.reply.directive.kind == "switch":
            await self.join(self.reply.directive.value)
        return output_text

    async def run_do(self, words="", *answers):
        return await self.send(f"/do {words}", *answers)

    async def set_visible(self, visible=True):
        await self.workbench.request(WatchView(self.id, "test", visible))

    async def send_input(self, widget, kind, **fields):
        event = ViewInput(self.id, self.frame.view, widget.id, kind, **fields)
        frame = await self.workbench.request(event)
        await asyncio.sleep(0)
        return frame

    async def wait_for_text(self, text):
        await wait_until_async(lambda: self.frames and text in self.text + self.frame.error)

    @property
    def frame(self):
        return self.frames[-1]

    @property
    def text(self):
        return render_plain_text(self.frame.root) if self.frame.root else ""

    def find_all(self, kind):
        return [widget for widget in w.walk_widgets(self.frame.root) if isinstance(widget, kind)]

    def find_first(self, kind):
        return self.find_all(kind)[0]

    def get_column(self, name):
        table = self.find_first(w.Table)
        index = [column.name for column in table.columns].index(name)
        return [row.cells[index] for row in table.rows]

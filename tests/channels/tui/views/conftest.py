"""Fixtures that run the TUI in the test's process."""

from contextlib import asynccontextmanager
from functools import partial

import pytest

from pliant.channels.tui import ask_dialog
from pliant.channels.tui.startup import run_app
from pliant.channels.tui.tty.startup_prompt import StartupPrompt
from pliant.channels.tui.view_app import run_view_app
from pliant.cli import parse_arguments
from pliant.protocol.requests.sessions import NewSession
from tests.support.terminal import AsyncTerminal


@pytest.fixture(autouse=True)
def disable_dialog_input_guard(monkeypatch):
    monkeypatch.setattr(ask_dialog, "INPUT_GUARD_SECONDS", 0)


@pytest.fixture
def open_view_app(workbench, tmp_path):
    """Return a context manager that runs `pliant view` on a file that contains `source`."""

    @asynccontextmanager
    async def start(source, width=80, height=24):
        (file := tmp_path / "demo.py").write_text(source)
        run = partial(run_view_app, workbench, await workbench.request(NewSession()), str(file))
        async with AsyncTerminal.run_in_process(run, width, height) as screen:
            await screen.wait_for_text("demo", without=["Loading", "loading"])
            yield screen

    return start


@pytest.fixture
def open_app(workbench, chat):
    """Return a context manager that runs the complete TUI on the session of `chat`."""

    def run(terminal):
        return run_app(StartupPrompt(terminal), parse_arguments(["--session", chat.id]), workbench)

    return partial(AsyncTerminal.run_in_process, run)

from contextlib import AsyncExitStack
from textwrap import dedent

import pytest

from pliant.bootstrap import open_workbench
from tests.support import SessionDriver, write_files


@pytest.fixture
async def launch(repo, model, home):
    """Returns a function that writes `files` to Pliant's home and starts a new workbench.

    If `files` is a string, it is the source of the extension `mine`.
    """
    async with AsyncExitStack() as stack:

        async def start(files=None, attended=True, **options):
            await stack.aclose()
            files = {"extensions/mine.py": dedent(files)} if isinstance(files, str) else files
            write_files(home, files or {})
            workbench = await stack.enter_async_context(open_workbench(repo, **options))
            chat = await SessionDriver.start(workbench, attended=attended)
            chat.startup_text = "\n".join(item.text for item in chat.state.items)
            return chat

        start.quit = stack.aclose
        yield start

"""Fixtures for tests that run a server."""

from contextlib import AsyncExitStack

import pytest

from tests.support.server import ServerDriver


@pytest.fixture
async def serve(repo, model):
    """Return a function that starts a server on `repo`. It takes `pliant.serving`'s arguments."""
    async with AsyncExitStack() as stack:
        yield lambda **options: stack.enter_async_context(ServerDriver.open(repo, **options))


@pytest.fixture
async def site(serve):
    return await serve()


@pytest.fixture
def confirm_bash(home):
    (home / "config.toml").write_text('[pliant.tool_policy]\nbash = "confirm"\n')

import pytest

from pliant.views import poller
from tests.views.driver import ViewDriver


@pytest.fixture(autouse=True)
def quick_polling(monkeypatch):
    monkeypatch.setattr(poller, "MIN_POLL_INTERVAL", 0.01)


@pytest.fixture
async def viewer(repo):
    async with ViewDriver.open(repo) as opened:
        yield opened


@pytest.fixture
async def agent(model, viewer):
    """The scripted model. Request it before `viewer`, which reads the settings."""
    return model

"""Both engines keep the mask out of files, and keep their requests away from another gateway."""

import pytest

from pliant.api.secrets import MASK
from pliant.bootstrap import open_workbench
from pliant.testing import ScriptedModel, call, say
from tests.support import SessionDriver


@pytest.mark.parametrize("engine", ["native", "codex"])
async def test_command_with_mask_is_refused(chat, model):
    model.script(call("bash", command=f"echo '{MASK}' > copy.txt"), say("Refused."))
    await chat.send("Go")
    assert "contains a mask" in model.requests[-1].text and not chat.state.draft


@pytest.mark.parametrize("engine", ["native", "codex"])
async def test_configured_address_takes_precedence_over_sdk_variable(model, repo, monkeypatch):
    with ScriptedModel() as gateway:
        monkeypatch.setenv("OPENAI_BASE_URL", gateway.url)
        monkeypatch.setenv("OPENAI_API_KEY", "gateway-key-1")
        model.script(say("Done."))
        async with open_workbench(repo) as workbench:
            await (await SessionDriver.start(workbench)).send("Go")
    assert not gateway.requests
    assert "gateway-key-1" not in str(model.requests[0].headers)

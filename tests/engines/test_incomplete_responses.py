"""An empty, truncated or filtered response is retried once, and then fails the turn."""

import pytest

from pliant.protocol.items import Compaction
from pliant.testing import ScriptedModel, call, raw, say
from tests.engines.conftest import CODEX_SETTINGS
from tests.support import run_pliant

INCOMPLETE_REPLIES = {
    "empty": (say(""), "was empty"),
    "blank": (say(" \n").thinking("Nothing to add."), "was empty"),
    "reasoning": (say("").thinking("First,").truncated(), "before it wrote any text"),
    "truncated": (say("The ans").truncated(), "limit on output"),
    "truncated call": (call("write", '{"path": "a').truncated(), "limit on output"),
    "filtered": (say("The ans").filtered(), "content policy"),
}
every_backend = pytest.mark.parametrize(
    "model", ["chat", "responses", "messages", "codex"], indirect=True
)


@pytest.fixture
def model(request, monkeypatch):
    backend = getattr(request, "param", "chat")
    with ScriptedModel(wire="responses" if backend == "codex" else backend) as scripted:
        environment = scripted.env
        if backend == "codex":
            settings = CODEX_SETTINGS.format(url=scripted.url, model="gpt-5.5")
            settings = settings.replace("stream_max_retries = 1", "stream_max_retries = 0")
            (request.getfixturevalue("codex_home") / "config.toml").write_text(settings)
            environment = {"PLIANT_PROVIDER": "codex"}
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        yield scripted
        assert not scripted.rejections


@every_backend
async def test_second_incomplete_response_fails_turn(chat, model):
    for name, (reply, expected_error) in INCOMPLETE_REPLIES.items():
        request_count = len(model.requests)
        model.script(reply, reply)
        result = (await chat.send("Go")).result
        assert (result.status, len(model.requests) - request_count) == ("error", 2), name
        assert expected_error in result.error, name
    model.script(say("Recovered"))
    assert (await chat.send("Again")).result.text == "Recovered"


@every_backend
async def test_complete_retry_finishes_turn(chat, model):
    for name, (reply, _) in INCOMPLETE_REPLIES.items():
        model.script(reply, say("wer"))
        result = (await chat.send("Go")).result
        expected_text = "The answer" if name == "truncated" else "wer"
        assert (result.status, result.text) == ("ok", expected_text), name


async def test_each_step_has_its_own_retry(chat, model):
    model.script(say(""), call("read", path="calc.py"), say(""), say("Done"))
    assert (await chat.send("Go")).result.text == "Done"


async def test_retry_delivers_pending_notes(workbench, chat, model):
    session = workbench.sessions.get(chat.id)
    model.script(lambda request: session.note("A job ended.") or say(""), say("Done"))
    await chat.send("Go")
    assert "A job ended." in model.requests[-1].prompts[-1]


@every_backend
async def test_subagent_without_answer_fails_its_task_call(chat, model):
    task = call("task", prompt="Investigate")
    model.script(task, say(""), say(""), task, say("Fou").truncated(), say("nd"), say("Done"))
    await chat.send("Go")
    failed, continued = chat.results
    assert failed.status == "error" and "was empty" in failed.content
    assert (continued.status, continued.content) == ("ok", "Found")


@pytest.mark.parametrize("name", ["empty", "truncated", "filtered"])
async def test_incomplete_summary_never_replaces_conversation(chat, model, name):
    reply, expected_error = INCOMPLETE_REPLIES[name]
    model.script(say("word " * 8000), reply, reply, reply, say("The whole summary"))
    await chat.send("Go")
    assert (await chat.send("/compact")).exit_status == 1 and expected_error in chat.output_text
    await chat.send("/compact")
    summaries = [item.summary for item in chat.state.items if isinstance(item, Compaction)]
    assert summaries == ["The whole summary"]


@pytest.mark.parametrize("finish_reason", ["model_length", "insufficient_system_resource"])
async def test_vendors_finish_reason_is_not_complete_answer(chat, model, finish_reason):
    chunk = {"choices": [{"delta": {"content": "The ans"}, "finish_reason": finish_reason}]}
    model.script(raw(chunk, "[DONE]"), say("wer"))
    assert (await chat.send("Go")).result.text.endswith("wer")


@pytest.mark.parametrize("flags", [[], ["--stream"]])
def test_run_prints_continued_reply_without_break(repo, model, flags):
    model.script(say("The ans").truncated(), say("wer"))
    process = run_pliant("run", "Go", *flags, cwd=repo)
    assert (process.returncode, process.stdout) == (0, "The answer\n")

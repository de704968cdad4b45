"""Codex's calls may overwrite only what the calling agent has read, as with the native engine."""

from pliant.testing import call, say


async def test_each_agent_must_read_file_before_it_replaces_it(chat, model):
    write, read = call("write", path="README.md", content="x"), call("read", path="README.md")
    model.script(write, read, call("task", prompt="Rewrite it"), write, say("Refused."))
    model.script(write, say("Done."))
    await chat.send("Go")
    assert [result.status for result in chat.results] == ["error", "ok", "ok", "error", "ok"]

"""Trust, skills and self-edit with the Codex engine, which has loaders of its own."""

from pliant.bootstrap import open_workbench
from pliant.testing import call, say
from tests.support import SessionDriver, write_files


async def test_codex_gets_projects_skill_only_after_trust_and_only_once(model, repo):
    skill = "---\nname: deploy\ndescription: Ship the thing\n---\nPress the button."
    write_files(repo, {".agents/skills/deploy/SKILL.md": skill, "AGENTS.md": "Rule of the house"})
    model.script(say("ok"), call("skill", name="deploy"), say("ok"))
    async with open_workbench(repo) as workbench:
        chat = await SessionDriver.start(workbench)
        await chat.send("use $deploy", "skip")
        await chat.send("/trust", "trust")
        await chat.send("now")
    before, after, last = model.requests
    assert "Ship the thing" not in before.text and "Press the button" not in after.text
    assert after.text.count("Ship the thing") == after.text.count("Rule of the house") == 1
    assert last.results == ["Press the button."]


async def test_codex_can_self_edit(model, repo):
    patch = "*** Begin Patch\n*** Add File: {}\n+Say hello\n*** End Patch"
    paths = ("outside.md", ".pliant/commands/hello.md")
    model.script(
        *(call("apply_patch", input=patch.format(path)) for path in paths), say("ok"), say("ok")
    )
    async with open_workbench(repo) as workbench:
        chat = await SessionDriver.start(workbench)
        assert (await chat.send("/i add /hello")).result.changes == [paths[1]]
        await chat.send("/accept")
        await chat.send("/hello")
    assert "self-edit specialist" in model.requests[0].text
    assert (
        model.requests[-1].prompts[-1]
        == "The user accepted into their own files: .pliant/commands/hello.md.\n\nSay hello"
    )

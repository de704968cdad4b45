"""A view shows the files as the agent sees them, in each kind of draft."""

import pytest

from pliant.testing import call, say
from tests.views.driver import ViewDriver

THREE_READERS_VIEW = """
state = State(n=0)
def view():
    ways = [file("a.txt").text, sh("cat a.txt").text, Path("a.txt").read_text()]
    return Row(" ".join(ways), f"n={state.n}", Button("Add", lambda: state.update(n=state.n + 1)))
"""


@pytest.mark.parametrize("kind", ["auto", "clone"])
async def test_view_reads_draft_files_and_reports_sees_draft(kind, model, repo, monkeypatch):
    monkeypatch.setenv("PLIANT_DRAFT", kind)
    (repo / "a.txt").write_text("real")
    async with ViewDriver.open(repo) as viewer:
        await viewer.mount(THREE_READERS_VIEW)
        await viewer.set_visible()
        await viewer.run_do("add")
        for text, reply in (
            ("one", call("write", path="a.txt", content="one")),
            ("two", call("bash", command="printf two > a.txt")),
        ):
            model.script(call("read", path="a.txt"), reply, say("Done"))
            await viewer.send("Change it")
            await viewer.wait_for_text(f"{text} {text} {text}   n=1")
            assert viewer.frame.sees_draft
        assert (repo / "a.txt").read_text() == "real"
        await viewer.send("/reject")
        await viewer.wait_for_text("real real real   n=1")
        assert not viewer.frame.sees_draft
        (repo / "a.txt").write_text("mine")
        await viewer.wait_for_text("mine")

"""Kills Pliant at seeded points of a whole session. `make test-crashes` runs the long version."""

import json
import random
import shutil
import signal
import subprocess
import sys

import msgspec
import pytest

from pliant.bootstrap import open_workbench
from pliant.protocol.requests.drafts import Accept
from pliant.testing import call, calls, say
from tests.faults import crash_target
from tests.support import (
    SessionDriver,
    assert_each_call_has_one_result,
    list_processes,
    snapshot_directory,
    wait_until,
)

WORK = calls(
    call("edit", path="calc.py", edits=[{"old_text": "a - b", "new_text": "a + b"}]),
    call("write", path="pkg/deep/new.py", content="x = 1\n" * 500),
    call(
        "bash", command="echo ran >> count; rm README.md; chmod +x test_calc.py; ln -s count link"
    ),
)


def choose_reply(request):
    if request.prompts[-1] == "work" and not request.results:
        return WORK
    return say("A reply of some length. " * (150 if request.prompts[-1] == "talk" else 1))


class TargetRun:
    """One run of `crash_target`, with its own copy of the repository and its own home."""

    def __init__(self, repo, directory, monkeypatch, phase="", number=0):
        self.directory, self.tree = directory, shutil.copytree(repo, directory / "repo")
        monkeypatch.setenv("PLIANT_HOME", str(directory / "home"))
        command = [sys.executable, crash_target.__file__, self.tree, phase, str(number)]
        run = subprocess.run(command, cwd=self.tree, capture_output=True, timeout=100)
        assert run.returncode == (-signal.SIGKILL if phase else 0), run.stderr.decode()
        lines = [json.loads(line) for line in run.stdout.split(b"\n")[:-1]]
        self.calls = {line["phase"]: line["calls"] for line in lines if line["type"] == "phase"}
        self.acknowledged = [line for line in lines if line["type"] != "phase"]


def build_expected_tree(before):
    after = {path: entry for path, entry in before.items() if path != "README.md"}
    mode, text = before["calc.py"]
    return after | {
        "calc.py": (mode, text.replace(b"a - b", b"a + b")),
        "test_calc.py": (mode | 0o111, before["test_calc.py"][1]),
        "pkg/deep/new.py": (mode, b"x = 1\n" * 500),
        "count": (mode, b"ran\n"),
        "link": "count",
    }


async def check_recovery(target_run, phase, before):
    wait_until(lambda: not list_processes(target_run.directory))
    after = build_expected_tree(before)
    async with open_workbench(target_run.tree) as workbench:
        assert workbench.database.query("PRAGMA integrity_check") == [("ok",)]
        stored = json.loads(msgspec.json.encode(workbench.event_log.read(crash_target.SESSION)))
        assert all(event in stored for event in target_run.acknowledged)
        chat = await SessionDriver.start(workbench, crash_target.SESSION)
        tree = snapshot_directory(target_run.tree)
        assert tree in ([before, after] if phase in ("accept", "undo") else [before])
        assert (await chat.send("go on")).result.status == "ok"
        assert_each_call_has_one_result(workbench.event_log.read(chat.id))
        if phase in ("compaction", "accept") and tree == before:  # The draft must still be whole.
            await workbench.request(Accept(chat.id))
            assert snapshot_directory(target_run.tree) == after
        elif phase == "undo" and tree == after:
            await chat.send("/undo")
            assert snapshot_directory(target_run.tree) == before
        elif phase == "accept":
            assert not chat.state.draft
            await chat.send("/undo")
            assert snapshot_directory(target_run.tree) == before


@pytest.mark.timeout(0)
@pytest.mark.parametrize("draft", ["auto", "clone"])
async def test_kill_at_any_point_loses_no_data(draft, repo, model, tmp_path, monkeypatch, request):
    model.otherwise = choose_reply
    monkeypatch.setenv("PLIANT_DRAFT", draft)
    before, generator = snapshot_directory(repo), random.Random(draft)
    baseline = TargetRun(repo, tmp_path / "unharmed", monkeypatch)
    assert snapshot_directory(baseline.tree) == before
    for kill_index in range(request.config.getoption("kills") // 2):
        phase = crash_target.PHASES[kill_index % len(crash_target.PHASES)]
        number = generator.randint(1, baseline.calls[phase])
        print(f"Kill {kill_index}: call {number} of {baseline.calls[phase]} in {phase}")
        target_run = TargetRun(repo, tmp_path / str(kill_index), monkeypatch, phase, number)
        await check_recovery(target_run, phase, before)
        assert not model.rejections

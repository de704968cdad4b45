"""What the user is told about a fork, and about a draft that changes only ignored files."""

import re

import pytest

from pliant.testing import call, say
from tests.support import run_pliant, write_files


def test_a_fork_is_confirmed_and_marked_in_the_list_of_drafts(repo, model):
    model.script(call("write", path="new.txt", content="hello\n"), say("Written."))
    output = run_pliant("--plain", cwd=repo, stdin="Go\n/branch\n").stdout
    fork_id, source_id = re.search(r"Session (\w+) is a fork of (\w+)\. Each has", output).groups()
    assert f"--session {source_id}" not in output
    listed = run_pliant("accept", cwd=repo).stderr.splitlines()[1:]
    marks = {line.split()[0]: line.endswith(f"(fork of {source_id})") for line in listed}
    assert marks == {fork_id: True, source_id: False}


@pytest.mark.parametrize(
    ("draft", "confinement"), [("overlay", "bubblewrap"), ("clone", "landlock")]
)
def test_a_change_to_only_an_ignored_file_is_reported(repo, model, monkeypatch, draft, confinement):
    monkeypatch.setenv("PLIANT_DRAFT", draft)
    monkeypatch.setenv("PLIANT_CONFINE", confinement)
    write_files(repo, {".gitignore": ".env\n", ".env": "A=1\n"})
    model.script(call("bash", command="echo B=2 >> .env"), say("Done."))
    process = run_pliant("run", "Go", cwd=repo)
    assert process.stdout == "Done.\n" and "only ignored files: .env" in process.stderr
    for command in ("review", "accept"):
        output = run_pliant(command, cwd=repo).stdout
        assert "only ignored files" in output and "no changes" not in output
    session_id = re.search(r"--session (\w+) PATH", process.stderr)[1]
    assert run_pliant("accept", "--session", session_id, ".env", cwd=repo).returncode == 0
    assert (repo / ".env").read_text() == "A=1\nB=2\n"

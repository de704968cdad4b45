"""Each environment failure gives a clear message, loses no data and leaves no process."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys

import pytest

from pliant.testing import call, say
from tests.support import (
    PLIANT,
    list_processes,
    require,
    run_pliant,
    snapshot_directory,
    wait_until,
)

SLEEPER = "trap '' TERM; echo started; sleep 300 & sleep 301"


def list_session_titles(repo):
    result = run_pliant("session", "list", "--json", cwd=repo)
    return [info["title"] for info in json.loads(result.stdout)]


def get_error_line(run):
    assert "Traceback" not in run.stderr
    (line,) = [line for line in run.stderr.splitlines() if line.startswith("pliant: ")]
    return line


def run_in_mount_namespace(script, cwd):
    """Run a shell script in a private mount namespace."""
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.getuid() else [])]
    require(shutil.which("unshare") and not subprocess.call([*unshare, "true"]), "mount namespaces")
    env = os.environ | {"PLIANT": PLIANT}
    command = [*unshare, "sh", "-c", script]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=100)


def test_full_disk_under_the_store_is_reported_and_recoverable(repo, model):
    model.script(say("kept"), say("word " * 200_000), say("again"))
    run = run_in_mount_namespace(
        """mount -t tmpfs -o size=20m none "$PLIANT_HOME" && $PLIANT run first
        head -c 19M /dev/zero > "$PLIANT_HOME/filler"
        $PLIANT run --continue second >/dev/null; echo "status $?"
        rm "$PLIANT_HOME/filler" && $PLIANT run --continue third""",
        repo,
    )
    assert run.stdout == "kept\nstatus 1\nagain\n" and "disk space" in get_error_line(run)
    assert model.requests[-1].prompts[:2] == ["first", "second"] and not model.rejections


def test_a_full_disk_under_the_workspace_keeps_the_tree_and_the_draft(repo, model, tmp_path):
    (tmp_path / "small").mkdir()
    model.script(
        call("write", path="a.txt", content="new\n"),
        call("write", path="b.txt", content="line\n" * 100_000),
        say("done"),
    )
    run = run_in_mount_namespace(
        """mount -t tmpfs -o size=2m none small && cd small && head -c 1800K /dev/zero > filler
        $PLIANT run go 2>/dev/null; $PLIANT accept; echo "status $?"; ls -A
        rm filler && $PLIANT accept >/dev/null; ls -A""",
        tmp_path,
    )
    assert run.stdout.split() == ["done", "status", "1", "filler", "a.txt", "b.txt"]
    assert "space" in get_error_line(run)


def test_read_only_home_is_reported(repo, model):
    model.otherwise = say("ok")
    run_pliant("run", "before", cwd=repo)
    run = run_in_mount_namespace(
        'mount --bind -o ro "$PLIANT_HOME" "$PLIANT_HOME" && $PLIANT run during', repo
    )
    assert run.returncode == 1 and "PLIANT_HOME" in get_error_line(run)
    assert list_session_titles(repo) == ["before"]


def test_corrupt_store_is_renamed_and_never_deleted(repo, model, home):
    model.otherwise = say("ok")
    run_pliant("run", "before", cwd=repo)
    damaged = b"not a database " * 500
    (home / "pliant.db").write_bytes(damaged)
    run = run_pliant("run", "after", cwd=repo)
    (backup,) = home.glob("pliant-damaged-*.db")
    assert (run.returncode, backup.read_bytes()) == (0, damaged) and str(backup) in run.stderr


def test_store_damaged_after_its_header_is_renamed_at_the_next_start(repo, model, home):
    model.otherwise = say("ok")
    run_pliant("run", "before", cwd=repo)
    original = (home / "pliant.db").read_bytes()
    (home / "pliant.db").write_bytes(original[:4096] + b"\xff" * (len(original) - 4096))
    runs = [run_pliant("run", "after", cwd=repo) for _ in range(2)]
    assert runs[1].returncode == 0 and "Traceback" not in runs[0].stderr
    assert len(list(home.glob("pliant-damaged-*.db"))) == 1


def test_store_from_a_newer_version_is_not_modified(repo, model, home):
    model.otherwise = say("ok")
    run_pliant("run", "before", cwd=repo)
    sqlite3.connect(home / "pliant.db").execute("PRAGMA user_version = 99").connection.close()
    stored = (home / "pliant.db").read_bytes()
    run = run_pliant("run", "after", cwd=repo)
    assert run.returncode == 1 and "newer Pliant" in get_error_line(run)
    assert (home / "pliant.db").read_bytes() == stored


def test_workspace_deleted_during_a_turn_keeps_its_draft(repo, model, tmp_path):
    def delete_then_work(request):
        shutil.rmtree(repo)
        return call("bash", command="ls")

    model.script(call("write", path="new.txt", content="work\n"), delete_then_work, say("done"))
    run = run_pliant("run", "go", cwd=repo)
    assert "Traceback" not in run.stderr and "faults.log" not in run.stderr
    assert "no longer exists" in run.stderr + model.requests[-1].text
    second_run = run_pliant("run", "again", "-d", str(repo), cwd=tmp_path)
    assert second_run.returncode == 2 and str(repo) in get_error_line(second_run)
    repo.mkdir()
    assert "pliant workspace adopt" in run_pliant("accept", cwd=repo).stderr
    assert run_pliant("workspace", "adopt", ".", cwd=repo).returncode == 0
    assert run_pliant("accept", cwd=repo).returncode == 0
    assert (repo / "new.txt").read_text() == "work\n"


@pytest.mark.parametrize("arguments", [["run", "--stream"], ["run", "--json"], ["--plain"]])
def test_closed_stdout_exits_with_status_141(repo, model, arguments):
    model.otherwise = say("word " * 1000)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([PLIANT, *arguments, "go"], cwd=repo, text=True, **pipes) as process:
        process.stdout.close()
        errors = process.stderr.read()
    assert (process.returncode, errors.count("\n")) == (141, 1) and "closed early" in errors


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_signal_during_a_command_keeps_the_draft_and_leaves_no_process(
    repo, model, tmp_path, number
):
    before = snapshot_directory(repo)
    model.script(call("write", path="new.txt", content="work\n"), call("bash", command=SLEEPER))
    model.otherwise = say("going on")
    command = [PLIANT, "run", "go"]
    with subprocess.Popen(command, cwd=repo, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: ["sleep", "301"] in list_processes(tmp_path))
        process.send_signal(number)
        errors = process.communicate()[1]
    assert number == signal.SIGKILL or (
        process.returncode == 128 + number and number.name in errors
    )
    wait_until(lambda: not list_processes(tmp_path), 10)
    assert run_pliant("run", "--continue", "more", cwd=repo).stdout == "going on\n"
    assert snapshot_directory(repo) == before and "+work" in run_pliant("review", cwd=repo).stdout


def test_deleted_working_directory_is_reported(tmp_path):
    script = 'mkdir gone && cd gone && rmdir ../gone && exec "$0" -m pliant run hi'
    command = ["sh", "-c", script, sys.executable]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 2 and "no longer exists" in get_error_line(run)

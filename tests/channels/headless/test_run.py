"""`pliant run`: its output, exit statuses and signal handling."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pliant.testing import call, fail, say
from tests.support import PLIANT, run_pliant, snapshot_directory, wait_until

TEST_COMMAND = f"{sys.executable} -B -c 'import test_calc; test_calc.test_add(); print(6 * 7)'"
FIX_CALC_CALL = call("edit", path="calc.py", edits=[{"old_text": "a - b", "new_text": "a + b"}])


def parse_result(process):
    return json.loads(process.stdout.splitlines()[-1])


def test_run_leaves_draft_that_review_and_accept_apply_without_model(repo, model):
    before = snapshot_directory(repo)
    model.script(
        call("read", path="calc.py"),
        FIX_CALC_CALL,
        call("bash", command=TEST_COMMAND),
        say("Fixed."),
    )
    process = run_pliant("run", "Fix the failing test", cwd=repo)
    assert (process.returncode, process.stdout) == (0, "Fixed.\n")
    assert "pliant accept --session" in process.stderr and process.stderr.count(TEST_COMMAND) == 1
    assert b"42" in model.requests[-1].body and snapshot_directory(repo) == before
    assert "+    return a + b" in run_pliant("review", cwd=repo).stdout
    assert run_pliant("accept", cwd=repo).returncode == 0
    assert "a + b" in (repo / "calc.py").read_text() and len(model.requests) == 4


def test_json_output_ends_with_result_and_session_resumes(repo, model):
    model.script(FIX_CALC_CALL, say("one"), say("two"), say("three"))
    first = parse_result(run_pliant("run", "--json", "-", cwd=repo, stdin="\ufeffFrom stdin\r\n"))
    assert (first["type"], first["status"], first["text"]) == ("result", "ok", "one")
    assert first["changes"] == ["calc.py"] and first["usage"]["input_tokens"] > 0
    second = run_pliant("--continue", "run", "next", "--json", "--stream", cwd=repo)
    assert parse_result(second)["session"] == first["session"] and '"type":"delta"' in second.stdout
    third = run_pliant("run", "last", "--session", first["session"][:5], "--stream", cwd=repo)
    assert third.stdout == "three\n" and b"From stdin" in model.requests[-1].body


@pytest.mark.parametrize("text", ["!touch planted", "/apply on", "See @calc.py"])
def test_stdin_prompt_is_not_parsed_for_commands(repo, model, text):
    model.script(say("ok"))
    assert run_pliant("run", "-", cwd=repo, stdin=text).stdout == "ok\n"
    assert model.requests[0].prompts == [text] and not (repo / "planted").exists()


def test_stream_retry_does_not_repeat_text_and_escapes_control_characters(repo, model):
    model.script(say("The start\x1b]52;c;x\a").cut(), say("The start\x1b]52;c;x\a and the end"))
    process = run_pliant("run", "--stream", "go", cwd=repo)
    assert process.stdout == "The start␛]52;c;x␇ and the end\n"


@pytest.mark.parametrize(
    ("script", "flags", "exit_status", "status"),
    [
        ([call("read", path="/etc/hostname"), say("no")], [], 3, "denied"),
        ([call("read", path="calc.py")], ["--max-turns", "1"], 4, "budget"),
        ([say("slow").held()], ["--timeout", "0.2"], 4, "budget"),
        ([fail(401, "Bad key")], [], 1, "error"),
    ],
)
def test_turn_status_maps_to_exit_status(repo, model, script, flags, exit_status, status):
    model.script(*script)
    process = run_pliant("run", "--json", "go", *flags, cwd=repo)
    assert (process.returncode, parse_result(process)["status"]) == (exit_status, status)
    assert len(process.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["run", "hi", "--wirte"], "--help"),
        (["run", "hi", "-d", "nowhere"], "Give -d a directory"),
        (["run", "hi", "--max-turns", "-1"], "max_turns"),
        (["run", "hi", "--session", "nope"], "pliant session list"),
        (["run", "hi", "-p", "nobody"], "compatible"),
        (["run", " "], "empty"),
    ],
)
def test_usage_error_prints_one_line_and_exits_with_status_2(
    repo, model, arguments, expected_error
):
    process = run_pliant(*arguments, cwd=repo)
    assert (process.returncode, process.stdout, len(process.stderr.splitlines())) == (2, "", 1)
    assert expected_error in process.stderr


def test_sigint_prints_result_and_exits_with_status_130(repo, model):
    model.script(say("half").held())
    command = [PLIANT, "run", "--json", "go"]
    with subprocess.Popen(command, cwd=repo, stdout=subprocess.PIPE) as process:
        wait_until(lambda: model.requests)
        process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate()[0].splitlines()[-1])
    assert (process.returncode, result["status"]) == (130, "cancelled")


def test_sigint_interrupts_stdin_read(repo, model):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([PLIANT, "run", "-"], cwd=repo, **pipes) as process:
        process.stdin.write(b"x" * 200_000)  # More than a pipe holds, so Pliant is reading.
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130 and b"SIGINT" in process.stderr.read()
    assert not model.requests


def test_concurrent_runs_on_new_store_write_complete_logs(repo, model):
    model.otherwise = say("ok")
    with ThreadPoolExecutor(8) as pool:
        processes = list(pool.map(lambda n: run_pliant("run", f"job {n}", cwd=repo), range(8)))
    assert [process.stdout for process in processes] == ["ok\n"] * 8
    sessions = json.loads(run_pliant("session", "list", "--json", cwd=repo).stdout)
    assert len(sessions) == 8 and len({info["seq"] for info in sessions}) == 1


def test_doctor_shows_setting_origins_and_hides_api_key(repo, model, home):
    (home / "config.toml").write_text("[pliant]\nmax_turns = 7")
    process = run_pliant("doctor", cwd=repo, env={"PLIANT_API_KEY": "a-private-key"})
    rows = {line.split()[0]: line for line in process.stdout.splitlines() if line.strip()}
    assert "config.toml" in rows["max_turns"] and "PLIANT_MODEL" in rows["model"]
    assert "Sandbox" in rows and "Draft" in rows and "a-private-key" not in process.stdout

"""Tests of the TUI with extensions, with a server, and with other processes."""

import os
import signal
import subprocess

from pliant.testing import call, say
from tests.support import PLIANT, write_files

EXTENSION = """def register(ctx):
    ctx.keys.register("f5", "/status", "Where we are")
    ctx.themes.register("acme", background="#14100c")
    ctx.status.register(lambda: "build green")
"""


def test_project_key_theme_and_status_apply_only_after_trust(launch, repo, home):
    write_files(repo, {".pliant/extensions/acme.py": EXTENSION})
    write_files(home, {"config.toml": '[pliant]\ntheme = "acme"\n'})
    screen = launch(size=(100, 30))
    screen.wait_for_text("acme.py", "enter confirm")
    assert "build green" not in screen.lines[-1]
    screen.click(". Trust")
    screen.wait_until(lambda: "build green" in screen.lines[-1])
    screen.wait_until(lambda: screen.emulator.buffer[0][0].bg == "14100c")
    screen.press_keys("f5")
    screen.wait_for_text("Workspace")


def test_escape_leaves_self_edit_mode(screen):
    screen.submit_line("/i")
    screen.wait_for_text("self-edit · esc leaves", without="esc cancels")
    screen.press_keys("escape")
    screen.wait_for_text(without="esc leaves")


def test_tui_attaches_to_server_and_quits_after_losing_connection(launch, model, repo):
    model.script(call("question", question="Tea?", options=["Yes"]), say("From afar."))
    serve_command = [PLIANT, "serve", "--port", "0"]
    with subprocess.Popen(serve_command, cwd=repo, stdout=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stdout if "://" in line)
            screen = launch("hello")
            screen.wait_for_text("Tea?", "enter confirm")
            screen.press_keys("enter")
            screen.wait_for_text("From afar.", "Attached to the server", without="esc cancels")
        finally:
            server.kill()
    screen.wait_for_text("econnect")
    screen.press_keys("ctrl+q")
    assert screen.wait_for_exit() == 0


def test_processes_view_kills_selected_process(launch):
    with subprocess.Popen(["sleep", f"600.{os.getpid()}"]) as sleep_process:
        try:
            screen = launch("view", "processes", ready=False)
            screen.wait_for_text("Force kill")
            screen.submit_line(f"/sleep 600.{os.getpid()}")
            screen.wait_for_text("1/1 ", str(sleep_process.pid))
            screen.type_text("1")
            screen.wait_for_text(f"kill {sleep_process.pid} ", "enter confirm")
            screen.press_keys("enter")
            screen.wait_until(lambda: sleep_process.poll() == -signal.SIGTERM)
        finally:
            sleep_process.kill()


def test_new_session_leaves_trust_prompt_open_in_previous_tab(launch, repo):
    write_files(repo, {".pliant/extensions/acme.py": EXTENSION})
    screen = launch(size=(100, 30))
    screen.wait_for_text("acme.py", "enter confirm")
    screen.press_keys("ctrl+n")
    screen.wait_for_text("1 session waiting for you", without="enter confirm")

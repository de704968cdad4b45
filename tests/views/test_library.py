"""The built-in views, on real repositories and processes."""

import json
import os
import subprocess

from pliant.builtin.views import BUILT_IN_VIEWS
from pliant.protocol import widgets as w
from tests.support import run_git, write_files
from tests.views.driver import ViewDriver


async def test_builtin_views_open_in_empty_directory_and_empty_repository(tmp_path):
    (directory := tmp_path / "empty").mkdir()
    async with ViewDriver.open(directory) as viewer:
        for git_argument in ("--version", "init"):
            run_git(directory, git_argument)
            for name in BUILT_IN_VIEWS:
                assert await viewer.send(f"/view {name}") == ""
                assert (viewer.session.state.view.title, viewer.frame.error) == (name, "")


async def test_repo_and_diff_views_handle_special_file_names(viewer, repo):
    write_files(repo, {"calc.py": "fixed\n", 'ü "a" *.txt': "brand new\n"})
    await viewer.send("/view repo")
    assert viewer.get_column("path") == ["calc.py", 'ü "a" *.txt']
    assert "+brand new" in await viewer.run_do("select ü")
    await viewer.run_do("history")
    assert "+# Demo" in await viewer.run_do("select Start")
    await viewer.send("/view diff")
    assert viewer.text.startswith("Files: 2   Added: 1   Removed: 2")
    assert "+brand new" in await viewer.run_do("select ü")


async def test_processes_view_kills_selected_process(viewer):
    with subprocess.Popen(["sleep", f"600.{os.getpid()}"]) as sleeper:
        try:
            await viewer.send("/view processes")
            await viewer.run_do(f"search sleep 600.{os.getpid()}")
            assert viewer.get_column("pid") == [str(sleeper.pid)]
            await viewer.run_do(f"kill {sleeper.pid}", "once")
            assert sleeper.wait(30) == -15
        finally:
            sleeper.kill()


async def test_disk_view_navigates_directories(viewer, repo):
    write_files(repo, {"big one/inner/blob": os.urandom(2 << 20)})
    await viewer.send("/view disk")
    assert viewer.get_column("name")[0] == "big one/"
    await viewer.run_do("select big")
    await viewer.run_do("select inner")
    assert (viewer.get_column("name"), viewer.get_column("size")) == (["blob"], ["2.0 MB"])
    await viewer.run_do("up")
    assert viewer.get_column("name") == ["inner/"]


async def test_logs_view_finds_and_filters_log(viewer, repo):
    write_files(repo, {"var/app.log": "ready\nERROR no disk\nWarning: slow disk\n"})
    await viewer.send("/view logs")
    assert "Errors: 1   Warnings: 1" in viewer.text
    await viewer.run_do("problems only")
    await viewer.run_do("filter SLOW")
    assert viewer.find_first(w.Log).text == "Warning: slow disk"


async def test_release_view_tags_only_after_checklist(viewer, repo):
    run_git(repo, "config", "user.name", "Test")
    run_git(repo, "config", "user.email", "test@example.invalid")
    run_git(repo, "tag", "v1.2.9")
    write_files(repo, {"CHANGELOG.md": "News\n"})
    run_git(repo, "add", ".")
    run_git(repo, "commit", "-m", "Tell the news")
    await viewer.send("/view release")
    assert await viewer.run_do("tag") == "Tag is disabled."
    for checkbox in viewer.find_all(w.Checkbox):
        await viewer.run_do(checkbox.label)
    assert "Last release: v1.2.10" in await viewer.run_do("tag", "once")


async def test_prs_view_requires_approval_to_use_gh_credentials(repo, home, tmp_path, monkeypatch):
    pull = {
        "number": 7,
        "title": "Add coupons",
        "author": {"login": "ada"},
        "isDraft": False,
        "reviewDecision": "APPROVED",
        "statusCheckRollup": [{"conclusion": "FAILURE"}, {"state": "PENDING"}],
        "updatedAt": "2020-01-01T00:00:00Z",
        "body": "Ten percent off.",
    }
    write_files(tmp_path, {"user/.config/gh/pulls": json.dumps([pull])})
    write_files(tmp_path, {"bin/gh": "#!/bin/sh\ncat ~/.config/gh/pulls\n"})
    (tmp_path / "bin/gh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    async with ViewDriver.open(repo) as viewer:
        await viewer.send("/view prs", "once")
        assert "outside the sandbox, with your sign-in" in viewer.asks[0].title
        assert viewer.text.startswith("Open: 1   Approved: 1   Failing: 1")
        assert "Ten percent off." in await viewer.run_do("select 7")

"""Diffs are correct, their cost is bounded, and they run off the event loop."""

import asyncio
import random
import re
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pliant.api.cancellation import check_cancelled
from pliant.builtin.files import line_matching
from pliant.builtin.files.diff import compute_diff
from pliant.protocol.requests.turns import Cancel
from pliant.protocol.spelling_suggestions import find_similar
from pliant.testing import call, say
from tests.builtin.files.support import run_steps, single_kind
from tests.support import list_processes, run_git, wait_until_async, write_files
from tests.workspace.support import call_edit

CSV_ROWS = [f"{index % 120},widget,ok,0\n" for index in range(26_000)]


def compute_lines_diff(old_lines, new_lines):
    return compute_diff("a", "".join(old_lines).encode(), "".join(new_lines).encode())


def apply_diff(old_lines, diff_text):
    """Return the new lines, and asserts that the hunks' ranges and context are right."""
    new_lines, index = [], 0
    for hunk in re.split(r"(?m)^(?=@@)", diff_text)[1:]:
        header, *lines = hunk.splitlines(keepends=True)
        ranges = re.fullmatch(r"@@ -(\d+),?(\d*) \+(\d+),?(\d*) @@\n", header).groups()
        old_first, old_count, new_first, new_count = (int(number or 1) for number in ranges)
        start = old_first - bool(old_count)
        new_lines += old_lines[index:start]
        assert start >= index and new_first - bool(new_count) == len(new_lines)
        index = start + old_count
        assert old_lines[start:index] == [line[1:] for line in lines if line[0] != "+"]
        assert new_count == sum(line[0] != "-" for line in lines)
        new_lines += [line[1:] for line in lines if line[0] != "-"]
    return new_lines + old_lines[index:]


line_lists = st.lists(st.sampled_from(["a\n", "a\n", "ab\n", "b\n", "\n", "-- c\n", "d\n"]))


@settings(max_examples=150)
@given(st.lists(line_lists, min_size=7, max_size=7), st.sampled_from([1, 48]), st.integers(1, 200))
def test_diff_applies_with_any_search_budget(parts, depth, steps):
    head, old_first, new_first, middle, old_second, new_second, tail = parts
    old = head + old_first + middle + old_second + tail
    new = head + new_first + middle + new_second + tail
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(line_matching, "MAX_SEARCH_DEPTH", depth)
        patch.setattr(line_matching, "MAX_SEARCH_STEPS", steps)
        assert apply_diff(old, compute_lines_diff(old, new).text) == new


def test_git_applies_diff_of_repeated_lines(repo):
    generator = random.Random(1)
    for _ in range(15):
        old = generator.choices(["a\n", "b\n"], [9, 1], k=60)
        new = [line for line in old if generator.random() > 0.05][1:]
        write_files(repo, {"a": "".join(old), "a.diff": compute_lines_diff(old, new).text})
        run_git(repo, "apply", "a.diff")
        assert (repo / "a").read_text() == "".join(new)


@pytest.mark.parametrize("edit_count", [1, 2, 400, 13_000])
@pytest.mark.parametrize("rows", [CSV_ROWS, ["0,0\n"] * 26_000], ids=["cyclic", "identical"])
def test_scattered_edits_of_repetitive_rows_give_minimal_diff(rows, edit_count):
    new_rows = list(rows)
    for index in random.Random(1).sample(range(len(rows)), edit_count):
        new_rows[index] = f"edited {index}\n"
    diff = compute_lines_diff(rows, new_rows)
    assert (len(diff.removed_lines), len(diff.added_lines)) == (edit_count, edit_count)
    assert apply_diff(rows, diff.text) == new_rows


def test_shuffle_takes_linear_number_of_comparisons():
    comparison_count = 0

    class CountedLine(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            nonlocal comparison_count
            comparison_count += 1
            return str.__eq__(self, other)

    old = [CountedLine(row) for row in CSV_ROWS]
    line_matching.find_matching_blocks(old, random.Random(1).sample(old, len(old)))
    assert comparison_count < line_matching.MAX_SEARCH_STEPS + 10 * len(old)


def test_similar_line_is_found_among_many_that_resemble_it():
    candidates = [f"{index},widget,ok,{index * 7}" for index in range(20_000)]
    assert find_similar("1234,widgit,ok,8638", candidates, 1, 0.5) == ["1234,widget,ok,8638"]


@single_kind
async def test_edit_of_repetitive_csv_reports_one_line(agent, repo):
    write_files(repo, {"a.csv": "".join([*CSV_ROWS[:13_000], "marker\n", *CSV_ROWS[13_000:]])})
    result = await run_steps(agent, call_edit("a.csv", "marker", "edited"))
    assert result.summary == "+1 -1" and "@@ -12998,7 +12998,7 @@" in result.display.text


@single_kind
@pytest.mark.parametrize("pattern", ["*a*a*a*a*a*a*b", "**a**a*a*a*{a,aa}*a*b"])
async def test_glob_does_not_backtrack_exponentially(agent, repo, pattern):
    write_files(repo, {"a" * 200: "", "a" * 199 + "b": ""})
    assert (await run_steps(agent, call("glob", pattern=pattern))).content == "a" * 199 + "b"


async def test_cancel_stops_running_diff(chat, model, repo, monkeypatch):
    started, stopped = threading.Event(), threading.Event()

    def check_until_cancelled():
        started.set()
        try:
            while not stopped.wait(0.001):
                check_cancelled()
        finally:
            stopped.set()

    monkeypatch.setattr(line_matching, "check_cancelled", check_until_cancelled)
    model.script(call_edit("calc.py", "a - b", "a + b"), say("ok"))
    turn = asyncio.create_task(chat.send("go"))
    await wait_until_async(started.is_set)
    await chat.connection.request(Cancel(chat.id))
    assert (await turn).result.status == "cancelled" and not chat.state.draft
    await wait_until_async(stopped.is_set)


async def test_cancel_kills_running_search(chat, model, repo, tmp_path, monkeypatch):
    write_files(tmp_path, {"bin/rg": "#!/bin/sh\nexec sleep 600\n"})
    (tmp_path / "bin/rg").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setattr("pliant.workspace.search.TIMEOUT_SECONDS", 600)
    model.script(call("grep", pattern="x"), say("ok"))
    turn = asyncio.create_task(chat.send("go"))
    await wait_until_async(lambda: ["sleep", "600"] in list_processes(repo))
    await chat.connection.request(Cancel(chat.id))
    assert (await turn).result.status == "cancelled"
    await wait_until_async(lambda: ["sleep", "600"] not in list_processes(repo))

"""A large draft's records are saved by appending differences, and load to the same state."""

import os
import random

import pytest

from pliant.workspace import versioned_json
from pliant.workspace.drafts.lifecycle import open_draft
from pliant.workspace.drafts.store import LIVE_STATE_FILE, DraftStore
from pliant.workspace.paths import DRAFT_STATE_FILE


@pytest.fixture
def draft(repo, home):
    large = open_draft(repo, home / "draft", home / "cache")
    large.write_files({f"generated/{index}.txt": b"%d" % index for index in range(200)})
    return large


def reopen_after_restart(draft):
    (draft.directory / LIVE_STATE_FILE).unlink()
    return open_draft(draft.root, draft.directory, draft.cache_directory)


def test_a_write_does_not_rewrite_a_large_drafts_records(draft):
    files = [draft.directory / name for name in (DRAFT_STATE_FILE, LIVE_STATE_FILE)]
    before = [file.read_bytes() for file in files]
    draft.write_files({"new.txt": b"new"})
    for file, old_bytes in zip(files, before, strict=True):
        new_bytes = file.read_bytes()
        assert new_bytes.startswith(old_bytes) and len(new_bytes) < len(old_bytes) + 1000


def test_both_records_match_the_state_after_random_operations(draft):
    generator = random.Random(13)
    paths = ["calc.py", os.fsdecode(b"\xff.txt"), *(f"generated/{index}.txt" for index in range(8))]
    for step in range(80):
        path, choice = generator.choice(paths), generator.random()
        if choice < 0.1:
            draft.create_checkpoint(f"turn {step}")
        elif choice < 0.3:
            draft.release_paths([path])
        draft.write_files({generator.choice(paths): None if choice > 0.8 else b"step %d" % step})
        store = DraftStore(draft.directory)
        assert store.load_live() == store.load_durable() == draft.state
    expected = draft.list_changes()
    assert reopen_after_restart(draft).list_changes() == expected


@pytest.mark.parametrize("tail", [b"", b"\0" * 30])
def test_a_torn_append_leaves_the_earlier_state(draft, tail):
    draft.write_files({"first.txt": b"first"})
    expected = draft.list_changes()
    draft.write_files({"second.txt": b"second"})
    file = draft.directory / DRAFT_STATE_FILE
    file.write_bytes(file.read_bytes()[:-30] + tail)
    recovered = reopen_after_restart(draft)
    assert recovered.list_changes() == expected
    recovered.write_files({"third.txt": b"third"})
    assert "third.txt" in versioned_json.load_record(file, type(draft.state)).base


def test_blobs_are_synced_before_the_line_that_names_them(draft, monkeypatch):
    file, synced = draft.directory / DRAFT_STATE_FILE, []

    def record_sync(paths):
        synced.append(({path.name for path in paths}, b"new.txt" in file.read_bytes()))

    monkeypatch.setattr("pliant.durable_writes.sync_paths", record_sync)
    draft.write_files({"new.txt": b"new"})
    (blob_names, was_appended), last_sync = synced[-2:]
    assert draft.get_entry("new.txt").digest in blob_names and not was_appended
    assert last_sync == ({DRAFT_STATE_FILE}, True)

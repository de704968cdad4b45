"""The change scanner reports every change that a full walk finds, with or without a stat index."""

import os
import random
import shutil
import time

import pytest

from pliant.workspace import change_scanner
from pliant.workspace.changeset import get_signature, walk_files
from pliant.workspace.stat_index import StatIndex
from tests.support import wait_until_async, write_files

NAMES = ["a", "a.b", "new\nline", "\udcff", " *", ".gitattributes"]


def rewrite_with_same_mtime(file):
    old = file.stat()
    file.write_bytes(b"x" * old.st_size)
    os.utime(file, ns=(old.st_atime_ns, old.st_mtime_ns))


ACTIONS = [
    rewrite_with_same_mtime,
    lambda file: file.chmod(0o640),
    lambda file: file.unlink(),
    lambda file: file.with_name("link").symlink_to(file),
    lambda file: (file.unlink(), write_files(file, {"inner": ""})),
    lambda file: file.parent.rename(f"{file.parent}-moved"),
    lambda file: shutil.rmtree(file.parent),
    lambda file: (
        os.link(file, link := file.parents[2] / "twin"),
        rewrite_with_same_mtime(link),
        link.unlink(),
    ),
]


@pytest.mark.parametrize("with_git", [False, True])
async def test_change_scanner_reports_only_changed_directories(tmp_path, monkeypatch, with_git):
    tree, signatures, generator = tmp_path / "tree", {}, random.Random(1)
    write_files(tree, {f"{n}/{name}": "1" * (n % 2) for n in range(24) for name in NAMES})
    created_at = time.time() + 0.05
    await wait_until_async(
        lambda: time.time() > (int(created_at) + 1.05 if with_git else created_at)
    )
    monkeypatch.setattr(change_scanner, "STAT_INDEX_MIN_FILES", 100)
    stat_index = StatIndex(tree, tmp_path / "index", tmp_path / "cache")
    scanner = change_scanner.ChangeScanner(tree, stat_index if with_git else None)

    def scan_and_verify():
        listings = [*scanner.scan(lambda directory: True)]
        signatures.update(
            (path, get_signature(status))
            for listing in listings
            for path, status in listing.items()
        )
        actual = {path: get_signature(status) for path, status in walk_files(tree)}
        assert {path: signature for path, signature in signatures.items() if signature} == actual
        return len(listings)

    assert [scan_and_verify(), scan_and_verify(), scan_and_verify()] == [25, 0, 0]
    assert stat_index.list_changed_paths() == ([] if with_git else None)
    for index, action in enumerate(ACTIONS * 3):
        action(tree / str(index) / generator.choice(NAMES))
        scan_and_verify()

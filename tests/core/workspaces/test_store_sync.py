"""The store is synced when a draft needs its session, and not at each step."""

import re
import subprocess

from pliant.testing import call, say
from tests.support import PLIANT, require_program


def trace_turn(model, repo, log_file, write_count):
    """Returns, in order, each sync of the write-ahead log and each rename to `draft.json`."""
    writes = [call("write", path=f"{number}.txt", content="x") for number in range(write_count)]
    model.script(*writes, say("Done."))
    syscalls = "trace=fsync,fdatasync,?rename,renameat,renameat2"
    strace = [require_program("strace"), "-fy", "--seccomp-bpf", "-e", syscalls, "-o", log_file]
    subprocess.run([*strace, PLIANT, "run", "Write."], cwd=repo, input=b"", check=True)
    return re.findall(r'pliant\.db-wal(?=>)|draft\.json(?=")', log_file.read_text())


def test_store_is_synced_once_when_draft_becomes_pending(model, repo, tmp_path):
    trace_turn(model, repo, tmp_path / "trace", 0)  # Creates the store.
    baseline = trace_turn(model, repo, tmp_path / "trace", 0)
    syscalls = trace_turn(model, repo, tmp_path / "trace", 10)
    first_save_index = syscalls.index("draft.json")
    assert syscalls[:first_save_index] == ["pliant.db-wal"]  # The log's header.
    assert syscalls[first_save_index + 1] == "pliant.db-wal"  # The session and its draft count.
    assert syscalls.count("pliant.db-wal") == len(baseline) + 1

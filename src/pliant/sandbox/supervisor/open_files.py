"""Detects when a system call has returned, and which processes have a file open for writing.

The filter reports that a file is about to be opened, but not when its last write is done.
"""

from __future__ import annotations

import fcntl
import os
import struct
import sys

from pliant.sandbox.supervisor import process_tree
from pliant.sandbox.supervisor.linux import call_libc

assert sys.platform == "linux"

_IN_CLOSE_WRITE = 8
_INOTIFY_EVENT = struct.Struct("iIII")  # An event of a watched file carries no name.


class SystemCall:
    """A call that the broker has allowed, and that may not have run yet."""

    __slots__ = ("_number", "_thread", "_user_time")

    def __init__(self, thread: int, number: int) -> None:
        self._thread, self._number = thread, number
        self._user_time: bytes | None = None

    def has_returned(self) -> bool:
        """Return whether the thread has left this call, judged by its files in `/proc`."""
        try:
            current_call = _read_process_file(self._thread, "syscall").split()[0]
            if current_call != b"running":
                return int(current_call) != self._number
            user_time = _read_process_file(self._thread, "stat").rpartition(b")")[2].split()[11]
        except (OSError, IndexError):  # The thread has exited.
            return True
        # A runnable thread is past the call once it has spent time in user mode.
        self._user_time = self._user_time or user_time
        return user_time != self._user_time


def has_writer(descriptor: int) -> bool | None:
    """Return whether any process has the file open or mapped for writing.

    Returns None if the file system does not support leases.
    """
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def list_written_inodes() -> set[int]:
    """Return the inodes that this process's descendants have open or mapped for writing."""
    inodes = set()
    for pid in process_tree.list_descendants():
        try:
            names = os.listdir(f"/proc/{pid}/fd")
            mappings = _read_process_file(pid, "maps").splitlines()
        except OSError:
            continue
        inodes |= {int(line.split()[4]) for line in mappings if line.split()[1][1::2] == b"ws"}
        for link in (f"/proc/{pid}/fd/{name}" for name in names):
            try:
                if os.lstat(link).st_mode & 0o200:  # The link's mode is the descriptor's access.
                    inodes.add(os.stat(link).st_ino)
            except OSError:
                continue
    return inodes


class CloseWatcher:
    """Reports when any process closes a watched file that it had open for writing."""

    def __init__(self) -> None:
        self.descriptor = call_libc("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)

    def add_watch(self, descriptor: int) -> int:
        path = b"/proc/self/fd/%d" % descriptor
        return call_libc("inotify_add_watch", self.descriptor, path, _IN_CLOSE_WRITE)

    def remove_watch(self, watch: int) -> None:
        try:
            call_libc("inotify_rm_watch", self.descriptor, watch)
        except OSError:
            return  # The kernel removes the watch of a deleted file.

    def read_closed_watches(self) -> set[int]:
        try:
            events = os.read(self.descriptor, 1 << 16)
        except BlockingIOError:
            return set()
        return {watch for watch, *_ in _INOTIFY_EVENT.iter_unpack(events)}


def _read_process_file(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.readall()

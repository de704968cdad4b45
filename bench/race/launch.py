"""One launch of a runner against the model, with the terminal that it runs in.

The race is the first process of its own PID namespace, so all else there but the model belongs to
the runner, however it forks.
"""

import fcntl
import json
import os
import re
import resource
import select
import shlex
import shutil
import signal
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path
from time import monotonic

from peers import ENVS, HOME, PEERS, PORT

ROWS, COLUMNS = 40, 120
TIMEOUT_SECONDS = 60
PROBE = "ж"  # A key that no runner's own screen shows.
# An xterm's replies to terminal queries. The first matching pattern wins.
_TERMINAL_REPLIES = [
    (rb"\[6n", rb"[1;1R"),
    (rb"\[5n", rb"[0n"),
    (rb"\[0?c", rb"[?62;22c"),
    (rb"\[>0?c", rb"[>41;390;0c"),
    (rb"\[\?2026\$p", rb"[?2026;2$y"),
    (rb"\[\?(\d+)\$p", rb"[?\1;0$y"),
    (rb"\](10|12|4;\d+);\?", b"]\\1;rgb:cccc/cccc/cccc\a"),
    (rb"\]11;\?", b"]11;rgb:0000/0000/0000\a"),
]
_TERMINAL_QUERY = re.compile(b"\x1b(?:%s)" % b"|".join(pattern for pattern, _ in _TERMINAL_REPLIES))


def create_home(name, file_count):
    """Creates a temporary HOME with a committed repository of `file_count` files."""
    home = HOME / "scratch" / name
    shutil.rmtree(home, ignore_errors=True)
    tree = {f"work/pkg{n // 100}/file{n}.py": f"VALUE = {n}\n" for n in range(file_count - 1)}
    for path, text in (tree | {"work/README.md": "# Demo\n"} | PEERS[name].files).items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text.replace("$WORK", str(home / "work")))
    (home / "tmp").mkdir()
    identity = ["-c", "user.name=Race", "-c", "user.email=race@example.invalid", "-c", "gc.auto=0"]
    for step in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run(["git", *identity, *step], cwd=home / "work", check=True)


def _get_exited_children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


class Launch:
    """Runs the peer `name` and a model that plays `scenario`, and kills both on exit."""

    def __init__(self, name, scenario, *, headless=False):
        peer, home = PEERS[name], HOME / "scratch" / name
        self._log = home / "requests.jsonl"
        model = [sys.executable, Path(__file__).with_name("model.py"), scenario, str(PORT)]
        self._model = subprocess.Popen(
            [*model, self._log], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert self._model.stdout.readline(), "the model did not start"
        env = {"HOME": str(home), "TMPDIR": str(home / "tmp"), "OPENAI_API_KEY": "none"}
        env |= {"PATH": f"{ENVS}/node/bin:/usr/bin:/bin", "SHELL": "/bin/bash", "LANG": "C.UTF-8"}
        env |= {"TERM": "xterm-256color", "COLORTERM": "truecolor", "DO_NOT_TRACK": "1"}
        argv = shlex.split(f"{ENVS / peer.directory}/{peer.command}")
        self._terminal, child_terminal = os.pipe() if headless else os.openpty()
        if headless:
            argv += [*peer.headless.split(), "hello"]
        else:
            fcntl.ioctl(child_terminal, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
            argv = ["setsid", "--ctty", *argv]
        # Each arrival is the output's length and a time.
        self.output, self.arrivals = bytearray(), []
        self._cpu_before, self.start_time = _get_exited_children_cpu(), monotonic()
        self.process = subprocess.Popen(
            argv,
            cwd=home / "work",
            env=env | peer.env,
            stdin=subprocess.DEVNULL if headless else child_terminal,
            stdout=child_terminal,
            stderr=child_terminal,
            start_new_session=headless,
        )
        os.close(child_terminal)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._model.kill()
        self._model.wait()
        self.process.kill()
        self.process.wait()
        while pids := self._list_pids():
            for pid in pids:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
        os.close(self._terminal)

    def _list_pids(self):
        numbers = (int(name) for name in os.listdir("/proc") if name.isdigit())
        return [pid for pid in numbers if pid not in (1, self._model.pid)]

    def _read_stats(self):
        for pid in self._list_pids():
            with suppress(OSError):
                yield Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()

    def get_memory(self):
        """Returns the resident MiB. A child between fork and exec shares its parent's count."""
        pages = {stat[25]: int(stat[21]) for stat in self._read_stats()}
        return sum(pages.values()) * resource.getpagesize() / 2**20

    def get_cpu_seconds(self):
        ticks = sum(int(field) for stat in self._read_stats() for field in stat[11:15])
        return ticks / os.sysconf("SC_CLK_TCK") + _get_exited_children_cpu() - self._cpu_before

    def read_requests(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]

    def wait_for_exit(self):
        """Waits for a headless run, and returns its seconds and its peak memory."""
        peak, exited = 0, os.pidfd_open(self.process.pid)
        while not select.select([exited], [], [], 0.02)[0]:
            peak = max(peak, self.get_memory())
            self.read_output(0)
            self.check_timeout()
        seconds = monotonic() - self.start_time
        os.close(exited)
        self.read_output(0)
        assert self.process.wait() == 0, self.output[-300:].decode(errors="replace")
        return seconds, peak

    def check_timeout(self):
        assert monotonic() - self.start_time < TIMEOUT_SECONDS, f"over {TIMEOUT_SECONDS} s"

    def press(self, keys):
        os.write(self._terminal, keys.encode())

    def read_output(self, seconds, until=""):
        """Acts as the terminal for `seconds`. Returns True as soon as `until` is drawn."""
        deadline = monotonic() + seconds
        while select.select([self._terminal], [], [], max(deadline - monotonic(), 0))[0]:
            before = len(self.output)
            self.output += os.read(self._terminal, 1 << 16)
            self.arrivals.append((len(self.output), monotonic()))
            for query in _TERMINAL_QUERY.finditer(self.output, max(before - 16, 0)):
                if query.end() > before:
                    matches = (
                        (re.fullmatch(pattern, query[0][1:]), template)
                        for pattern, template in _TERMINAL_REPLIES
                    )
                    reply = next(match.expand(template) for match, template in matches if match)
                    os.write(self._terminal, b"\x1b" + reply)
            if until and self.output.find(until.encode(), max(before - 3, 0)) >= 0:
                return True
            if len(self.output) == before or monotonic() > deadline:
                break
        return False

    def measure_first_echo(self):
        """Returns the seconds until a key is drawn. It types once the kernel's echo is off."""
        while True:
            is_echo_off = not termios.tcgetattr(self._terminal)[3] & termios.ECHO
            self.press(PROBE * is_echo_off)
            if self.read_output(0.02 if is_echo_off else 0.002, PROBE):
                return monotonic() - self.start_time
            self.check_timeout()

    def wait_until_idle(self):
        """Waits until a second passes with under 10% CPU use."""
        for _ in range(8):
            before = self.get_cpu_seconds()
            self.read_output(1)
            if self.get_cpu_seconds() - before < 0.1:
                return

    def send_prompt(self):
        """Sends a prompt once the runner is idle, and returns when the model received it."""
        self.measure_first_echo()
        self.wait_until_idle()
        self.press("\r")
        while not self.read_requests():
            self.read_output(0.02)
            self.check_timeout()
        return self.read_requests()[0]["at"]

"""The `processes()` source."""

from __future__ import annotations

import time

import msgspec
import psutil

_ATTRIBUTES = ["pid", "username", "cpu_times", "create_time", "memory_info", "cmdline", "name"]
_MAX_COMMAND_CHARS = 2000


class ProcessTable:
    """Lists this machine's processes with their CPU and memory use."""

    def __init__(self) -> None:
        self._previous_readings: dict[tuple[int, float], tuple[float, float]] = {}

    def read(self) -> bytes:
        """Returns the rows as JSON.

        `cpu` covers the time since the last call, or since the start of a new process.
        """
        rows, readings = [], {}
        for process in psutil.process_iter(_ATTRIBUTES):
            attributes, now = process.info, time.time()
            times, memory = attributes["cpu_times"], attributes["memory_info"]
            cpu_seconds, create_time = (
                times.user + times.system if times else 0,
                attributes["create_time"] or 0,
            )
            previous_cpu, previous_time = self._previous_readings.get(
                (process.pid, create_time), (0, create_time)
            )
            readings[process.pid, create_time] = (cpu_seconds, now)
            command = " ".join(attributes["cmdline"] or ()) or attributes["name"] or ""
            rows.append(
                {
                    "pid": process.pid,
                    "user": attributes["username"] or "",
                    "cpu": round(
                        100 * max(cpu_seconds - previous_cpu, 0) / max(now - previous_time, 0.25), 1
                    ),
                    "mem": memory.rss if memory else 0,
                    "command": command[:_MAX_COMMAND_CHARS].encode(errors="replace").decode(),
                }
            )
        self._previous_readings = readings
        return msgspec.json.encode(rows)

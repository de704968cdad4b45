"""Timing and reporting for all benchmarks."""

import statistics
import sys
import time
from contextlib import contextmanager


class Samples(list):
    """Durations in milliseconds, one for each `with samples.time_block():` block."""

    @contextmanager
    def time_block(self):
        start_time = time.perf_counter()
        yield
        self.append(1000 * (time.perf_counter() - start_time))

    @property
    def median(self):
        return statistics.median(self)

    @property
    def p95(self):
        return sorted(self)[round(0.95 * (len(self) - 1))]


def print_result(label, value, unit="ms", target=None):
    """Prints one result row. `target` is the largest acceptable `value`."""
    outcome = (
        "" if target is None else f"target {target:,g}: {'met' if value <= target else 'MISSED'}"
    )
    print(f"{label:<62}{value:>10,.1f} {unit:<6}{outcome}", file=sys.__stdout__, flush=True)

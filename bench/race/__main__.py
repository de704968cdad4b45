"""Races Pliant against its peers on an instant model: `python bench/race`.

It needs Linux, uv and micromamba. It installs the runners under RACE_HOME, then continues in
network and PID namespaces of its own, where each gets a cleared environment and a scratch HOME.
"""

import argparse
import os
import socket
import subprocess
import sys
from collections import defaultdict
from statistics import median

from launch import create_home
from measures import MEASURES
from peers import HOME, PEERS, install


def run_race(options):
    for name in options.peers:
        create_home(name, options.files)
        # Not counted: it fills caches and does first-run work.
        MEASURES["oneshot" if PEERS[name].headless else "ready"](name)
    print(f"| Measure | {' | '.join(options.peers)} | to the best peer |")
    print("|---" * (len(options.peers) + 2) + "|")
    for measure in options.measures:
        samples, failed = defaultdict(lambda: defaultdict(list)), set()
        runners = [
            name
            for name in options.peers
            if measure in (PEERS[name].supported_measures or MEASURES)
        ]
        for _ in range(options.runs):  # Interleaved, so that noise affects all runners equally.
            for name in [name for name in runners if name not in failed]:
                try:
                    for metric, value in MEASURES[measure](name).items():
                        samples[metric][name].append(value)
                except (AssertionError, OSError) as error:
                    failed.add(name)
                    print(f"{name} failed {measure}: {error}", file=sys.stderr)
        for metric, by_name in samples.items():
            medians = {name: median(values) for name, values in by_name.items()}
            print(format_row(metric, medians, options.peers, failed), flush=True)


def format_row(metric, medians, names, failed):
    pliant_values = [value for name, value in medians.items() if name.startswith("pliant")]
    best = min(
        (value for name, value in medians.items() if not name.startswith("pliant")), default=0
    )
    ratios = ", ".join(f"{value / best:.2f}x" for value in pliant_values) if best else ""
    formatted = {
        name: f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for name, value in medians.items()
    }
    cells = ("failed" if name in failed else formatted.get(name, "") for name in names)
    return f"| {metric} | {' | '.join(cells)} | {ratios} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--runs", type=int, default=5, help="the median of this many")
    parser.add_argument("--files", type=int, default=1, help="in the repository")
    options = parser.parse_args()
    if os.getpid() != 1:
        install(options.peers)
        isolate = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        isolate += ["--map-root-user"] * (os.geteuid() != 0)
        env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "RACE_HOME": str(HOME)}
        os.execvpe("unshare", [*isolate, sys.executable, "-B", *sys.argv], env)
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("The race runs only in a network that has nothing but loopback.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    run_race(options)


main()

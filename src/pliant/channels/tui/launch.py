"""The TUI's entry point: displays a prompt first, and imports the slow modules afterwards."""

from __future__ import annotations

import signal
import sys

from pliant.channels.tui.tty.startup_prompt import StartupPrompt
from pliant.channels.tui.tty.terminal import Terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from pliant.channels.main_loop import ConnectionFactory

_THREAD_SWITCH_SECONDS = 0.001  # How long a CPU-bound thread can delay key echo.


def launch_tui(options: Namespace, connect: ConnectionFactory) -> int:
    """Run the TUI and return its exit status. The terminal is restored on every exit path."""
    startup_prompt = StartupPrompt(Terminal(), options.prompt)
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    # Exit through `SystemExit`, so that `finally` runs.
    for signal_number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(signal_number, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        startup_prompt.start()
        from pliant.channels.tui.startup import run_tui

        return run_tui(startup_prompt, options, connect)
    finally:
        startup_prompt.stop()
        startup_prompt.terminal.leave_full_screen()

"""Non-interactive subcommands. Each module defines `add_arguments`, and most define `run`."""

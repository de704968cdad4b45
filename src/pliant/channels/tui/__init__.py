"""The full-screen terminal interface (TUI).

Only `launch` and `tty` may be imported before the first key is echoed.
"""

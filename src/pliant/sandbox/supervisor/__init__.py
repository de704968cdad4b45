"""The processes that run inside a sandbox. They import only light parts of the standard library.

    supervisor      decides intercepted system calls, and outlives the others
      fork server   restricts itself; one for commands with network access, one for those without
        worker      runs one command at a time, and adopts that command's orphans

Each has a socket to Pliant. When that closes, for any reason, it terminates its descendants.
"""

TYPE_CHECKING = False  # `typing` and `enum` each take longer to import than the whole supervisor.
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

__all__ = ["signal"]

"""Signals and process groups. Killing an executor's group also kills what its jobs started. Windows has no groups."""

import os
import signal
from contextlib import suppress

_WNOTHREAD = 0x20000000  # Linux: wait only for children of the calling thread.


def ignore_stop_signals() -> None:
    """Leave SIGTERM and SIGINT to the supervisor, since a process manager may signal every process at once.

    This sets a handler and not SIG_IGN, which the programs that a job starts would inherit.
    """
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)


def reap_orphans() -> None:
    """As process 1 of a container, collect the exited processes that the kernel has given to the main thread.

    A child that a signal receiver or a log handler starts belongs to another thread, which can still wait for it.
    """
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG | _WNOTHREAD)[0]:
            pass


def leave_group() -> None:
    if hasattr(os, "setsid"):
        os.setsid()


def kill_group(leader: int) -> None:
    with suppress(OSError):
        if hasattr(os, "killpg"):
            os.killpg(leader, signal.SIGKILL)
        else:
            os.kill(leader, signal.SIGTERM)


def describe_exit(code: int | None) -> str:
    if code is None:
        return "cause unknown"
    if code >= 0:
        return f"exit status {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"killed by {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")

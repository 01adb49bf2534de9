"""Tells from a thread's stack why its job is not making progress."""

import linecache
import re
import sys
import threading
import traceback

from django_jobs.private_apis import current_frames

_DEBUGGERS = frozenset(("bdb", "pdb", "pydevd"))  # ipdb and pudb are built on bdb. PyCharm and VS Code use pydevd.
# `with lock:` or `lock.acquire()`. The threading module waits for events and futures with `waiter.acquire()`.
_TAKES_LOCK = re.compile(r"^\s*with [^(:]+:|(?<!waiter)\.acquire\(")


def is_debugger_in_use() -> bool:
    """Return whether any thread is stopped in a debugger. An async job stops on the event loop's thread."""
    if not any(name in sys.modules for name in _DEBUGGERS):
        return False
    frames = (frame for top in current_frames().values() for frame, _ in traceback.walk_stack(top))
    return any(frame.f_globals.get("__name__") in _DEBUGGERS for frame in frames)


def is_waiting_for_lock(thread_id: int) -> bool:
    """Python's locks do not say who waits for them, so this reads the line that the thread has stopped on."""
    if not (frame := current_frames().get(thread_id)):
        return False
    if frame.f_back and frame.f_back.f_code is threading.Semaphore.acquire.__code__:
        return True
    return bool(_TAKES_LOCK.search(linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)))

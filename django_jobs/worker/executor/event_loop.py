"""One event loop for all of an executor's async jobs, so that they run concurrently and can share clients."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from asgiref.sync import SyncToAsync, async_to_sync

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def shared_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_keep_running, args=(_loop,), name="jobs-loop", daemon=True).start()
        return _loop


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # sys.exit() in a job's own task ends the loop's run, and later jobs would all time out.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def run_on_shared_loop(function: Callable[[], Awaitable[Any]]) -> Any:
    """Wait for the function, and run its sync_to_async calls, so the async ORM uses this thread's connections."""
    # asgiref sets these in an ASGI server's sync threads. Without them, each call would start a new loop.
    SyncToAsync.threadlocal.main_event_loop = shared_loop()
    SyncToAsync.threadlocal.main_event_loop_pid = os.getpid()
    return async_to_sync(function)()

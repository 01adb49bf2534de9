import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from time import sleep


class Background:
    """Makes calls in order on a thread of its own, so that the caller never waits for one.

    While the waiting calls weigh `capacity` or more, new calls are dropped. Once the thread has caught up, it calls
    `report_dropped` with their total weight. The thread then rests for `gather` seconds, so that a stream of calls
    does not have to wake it for each one.
    """

    def __init__(
        self, name: str, capacity: int, report_dropped: Callable[[int], object] = int, gather: float = 0
    ) -> None:
        self.thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._capacity = capacity
        self._report_dropped = report_dropped
        self._gather = gather
        self._calls: SimpleQueue[tuple[Callable[[], object], int] | None] = SimpleQueue()
        self._lock = threading.RLock()  # A signal handler or a finalizer may log while this thread holds it.
        self._waiting = self._dropped = 0

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    def submit(self, call: Callable[[], object], weight: int = 1) -> None:
        with self._lock:
            if self._waiting >= self._capacity and threading.current_thread() is not self.thread:
                self._dropped += weight
                return
            self._waiting += weight
            self._calls.put((call, weight))
            if self.thread.ident is None:
                self.thread.start()

    def close(self) -> None:
        """End the thread after its waiting calls. Wait for the thread only if it has none."""
        self._calls.put(None)
        if self.is_idle and self.thread.is_alive():
            self.thread.join()

    def _serve(self) -> None:
        for call, weight in iter(self._calls.get, None):
            try:
                call()
                if self._dropped and self._calls.empty():
                    with self._lock:
                        dropped, self._dropped = self._dropped, 0
                    self._report_dropped(dropped)
            except BaseException:
                with suppress(OSError, ValueError):
                    traceback.print_exc()  # Not logged, because the call may be a log handler that always fails.
            with self._lock:
                self._waiting -= weight
            if self._gather and self.is_idle:
                sleep(self._gather)

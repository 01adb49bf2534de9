import threading
from collections.abc import Callable, Sequence
from time import sleep

from django_jobs.db.sessions import SupervisorSession
from django_jobs.drivers.base import Driver
from django_jobs.worker.outage import Outage


class NotificationListener:
    """A thread that waits until the store says that there may be work, and then calls `on_wake_up`."""

    def __init__(
        self,
        driver: Driver,
        queues: Sequence[str],
        on_wake_up: Callable[[SupervisorSession], None],
        *,
        may_change: bool,
    ) -> None:
        # With `may_change`, another thread may replace the queues, and the next wait uses the new ones.
        self.queues = queues
        self._driver, self._on_wake_up, self._may_change = driver, on_wake_up, may_change
        self._join_on_close = self._is_closing = False
        self._thread = threading.Thread(target=self._serve, name="jobs-listener", daemon=True)

    def start(self, *, join_on_close: bool) -> None:
        """Set `join_on_close` if the process outlives the worker, or a later fork could inherit a locked lock."""
        self._join_on_close = join_on_close
        self._thread.start()

    def close(self, timeout: float) -> None:
        self._is_closing = True
        if self._join_on_close:
            self._thread.join(timeout)

    def _serve(self) -> None:
        session, outage = SupervisorSession(), Outage("listen for new jobs")
        listen_for = 0.1 if self._join_on_close else 1.0 if self._may_change else 5.0  # A wait cannot be interrupted.
        while not self._is_closing:
            if not (queues := self.queues):
                sleep(0.1)
                continue
            try:
                with session.round_trip(listen_for):
                    was_woken = self._driver.wait(queues, listen_for)
                if was_woken:
                    self._on_wake_up(session)
            except Exception as error:
                if not self._is_closing:
                    outage.failed(error)
                sleep(1)  # The fetcher keeps polling meanwhile.
            else:
                outage.ended()
        session.close()

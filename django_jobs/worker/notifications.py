import threading
from collections.abc import Callable, Sequence
from time import sleep

from django_jobs.db.sessions import SupervisorSession
from django_jobs.drivers.base import Driver


class NotificationListener:
    """A thread that waits for the store to say that there may be work."""

    def __init__(self, driver: Driver, queues: Sequence[str], answer: Callable[[SupervisorSession], None]) -> None:
        self._driver, self._queues, self._answer = driver, queues, answer
        self._must_end = self._is_closing = False
        self._thread = threading.Thread(target=self._serve, name="jobs-listener", daemon=True)

    def start(self, *, must_end: bool) -> None:
        """It must end if its process goes on, since a fork would inherit any lock that it had just then."""
        self._must_end = must_end
        self._thread.start()

    def close(self, patience: float) -> None:
        self._is_closing = True
        if self._must_end:
            self._thread.join(patience)

    def _serve(self) -> None:
        session, listen_for = SupervisorSession(), 0.1 if self._must_end else 5.0  # A wait cannot be called off.
        while not self._is_closing:
            try:
                with session.round_trip(listen_for):
                    was_woken = self._driver.wait(self._queues, listen_for)
                if was_woken:
                    self._answer(session)
            except Exception:
                sleep(1)  # Polling carries on, and reports the outage.
        session.close()

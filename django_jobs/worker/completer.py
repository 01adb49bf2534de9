"""Records the successes of jobs that have features, many in one transaction, and then has them acknowledged."""

import logging
import threading
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic, sleep

from django_jobs.core.envelope import identify
from django_jobs.db.access import transact
from django_jobs.db.sessions import SupervisorSession
from django_jobs.dispatching import starts
from django_jobs.dispatching.features import End, State
from django_jobs.dispatching.records import conclude
from django_jobs.drivers.base import Message
from django_jobs.exceptions import StoreUnavailable
from django_jobs.models.paging import PAGE
from django_jobs.worker.fetcher import Fetcher
from django_jobs.worker.outage import Outage

logger = logging.getLogger("django_jobs.worker")

_REFUSED_RETRY_DELAY = 5
_KEEP_ORDER_FOR = 5  # Past that the database is down, which need not hold up a broker's plain jobs.
# In a stream of successes, a pause lets more of them share a transaction. A lone chain link never waits.
_STREAM, _GATHER_FOR = 8, 0.02
# Starting a large batch from a chain can take a while.
_LONGEST_TRANSACTION = 600


class Completer:
    """Its thread and connection exist only once a job has needed them."""

    def __init__(self, fetcher: Fetcher, wake: Callable[[], None]) -> None:
        self._fetcher = fetcher
        self._wake_supervisor = wake
        self._changed = threading.Condition()
        self._backlog: list[Message] = []
        self._refused: list[Message] = []  # Their leases are kept, so they do not run again.
        self._results: dict[Message, str] = {}
        self._unstarted: list[tuple[list[str], str, Callable[[], None]]] = []
        self._retry_at = self._keep_order_until = 0.0
        self._is_closing = False
        self._thread = threading.Thread(target=self._serve, name="jobs-completer", daemon=True)

    @property
    def is_behind(self) -> bool:
        """More jobs should not start: a crash would repeat too many, or they would overtake those being unmarked."""
        return len(self._backlog) > PAGE or (bool(self._unstarted) and monotonic() < self._keep_order_until)

    @property
    def refused(self) -> int:
        """Successes that this worker cannot record, and that waiting will not help."""
        return len(self._refused)

    def add(self, messages: Sequence[Message], result: str = "") -> None:
        with self._changed:
            if result:
                self._results.update(dict.fromkeys(messages, result))
            self._backlog += messages
            self._wake()

    def unmark(self, ids: list[str], worker: str, then: Callable[[], None]) -> None:
        """That executor may have marked these jobs as running ahead of time, and did not get to them."""
        with self._changed:
            if not self._unstarted:
                self._keep_order_until = monotonic() + _KEEP_ORDER_FOR
            self._unstarted.append((ids, worker, then))
            self._wake()

    def _wake(self) -> None:
        self._changed.notify()
        if self._thread.ident is None:
            self._thread.start()

    def close(self, patience: float) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        if self._thread.ident is not None:
            self._thread.join(patience)

    def _serve(self) -> None:
        session, outage = SupervisorSession(), Outage("record finished jobs")
        while (messages := self._await_work()) or self._unstarted:
            while self._unstarted:
                self._unmark(*self._unstarted[0], session, outage)
                del self._unstarted[0]
                self._wake_supervisor()
            if messages:
                self._record(messages, session, outage)
            was_behind = self.is_behind
            with self._changed:
                del self._backlog[: len(messages)]
            if was_behind:
                self._wake_supervisor()
            elif len(messages) >= _STREAM:
                sleep(_GATHER_FOR)
        session.close()

    def _unmark(
        self, ids: list[str], worker: str, then: Callable[[], None], session: SupervisorSession, outage: Outage
    ) -> None:
        try:
            with session.round_trip():
                transact(partial(starts.unmark, ids, worker))
        except Exception as error:
            outage.failed(error)  # They show as running until they do, which is better than holding them up.
        else:
            outage.ended()
        then()

    def _record(self, messages: list[Message], session: SupervisorSession, outage: Outage) -> None:
        ends = [End(identify(message.body)[0], State.SUCCEEDED, self._results.get(message, "")) for message in messages]
        while True:
            try:
                # Patient only after a short try has failed, since that also delays noticing a dead connection.
                with session.round_trip(min(_LONGEST_TRANSACTION, outage.length)):
                    transact(partial(conclude, ends))
            except StoreUnavailable as error:
                sleep(outage.failed(error))
                continue
            except Exception:
                # One job's trouble, such as a next link on a connection that is not set up, must not hold up the rest.
                if half := len(messages) // 2:
                    self._record(messages[:half], session, outage)
                    self._record(messages[half:], session, outage)
                else:
                    logger.exception("Could not record the success of job %s. Trying again shortly.", ends[0].id)
                    self._refused += messages
                    self._retry_at = self._retry_at or monotonic() + _REFUSED_RETRY_DELAY
                return
            outage.ended()
            for message in messages if self._results else ():
                self._results.pop(message, None)
            self._fetcher.finish(messages, at_once=True, may_have_sequels=True)
            return

    def _await_work(self) -> list[Message]:
        with self._changed:
            while True:
                if self._refused and monotonic() >= self._retry_at:
                    self._backlog += self._refused
                    self._refused, self._retry_at = [], 0.0
                if self._backlog or self._unstarted or self._is_closing:
                    return self._backlog[:PAGE]
                self._changed.wait(self._retry_at - monotonic() if self._refused else None)

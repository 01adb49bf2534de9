"""Finishes the records of jobs that have ended, many in one transaction, and then has their messages acknowledged."""

import logging
import threading
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from time import monotonic, sleep
from typing import NamedTuple

from django_jobs.db.access import transact
from django_jobs.db.sessions import SupervisorSession
from django_jobs.drivers.base import CLAIM_BYTES, Message
from django_jobs.exceptions import StoreUnavailable
from django_jobs.lifecycle.announcing import run_receivers
from django_jobs.lifecycle.keeping import finish_all
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.starting import undo_start
from django_jobs.models.paging import PAGE
from django_jobs.worker.fetcher import Fetcher
from django_jobs.worker.outage import Outage

logger = logging.getLogger("django_jobs.worker")

_REFUSED_RETRY_DELAY = 5
# After this many seconds the database is taken to be down, and a broker's plain jobs stop waiting for an undo.
_KEEP_ORDER_FOR = 5
# After a transaction of this many jobs, a pause lets more jobs share the next one. A lone chain link never waits.
_STREAM, _GATHER_FOR = 8, 0.02
# A link can be followed by a large batch, which takes a while to queue.
_LONGEST_TRANSACTION = 600


class Ended(NamedTuple):
    message: Message
    end: End


class _Undo(NamedTuple):
    ids: list[str]
    worker: str
    then: Callable[[], None]


class Completer:
    """Its thread and database connection exist only once a job has needed them."""

    def __init__(
        self, fetcher: Fetcher, wake_supervisor: Callable[[], None], call_later: Callable[[Callable[[], None]], object]
    ) -> None:
        self._fetcher = fetcher
        self._wake_supervisor = wake_supervisor
        self._call_later = call_later
        self._changed = threading.Condition()
        self._backlog: list[Ended] = []
        self._refused: list[Ended] = []  # These keep their leases, so they do not run again.
        self._undos: list[_Undo] = []
        self._retry_at = self._keep_order_until = 0.0
        self._is_closing = False
        self._outage = Outage("record finished jobs")
        self._thread = threading.Thread(target=self._serve, name="jobs-completer", daemon=True)

    @property
    def is_behind(self) -> bool:
        """Whether no more jobs should start: a crash would repeat too many, or they would overtake earlier ones."""
        return len(self._backlog) > PAGE or (bool(self._undos) and monotonic() < self._keep_order_until)

    @property
    def refused(self) -> int:
        """How many ends this worker cannot record, for a reason that waiting will not cure."""
        return len(self._refused)

    def add(self, ended: Iterable[Ended]) -> None:
        with self._changed:
            self._backlog += ended
            self._wake()

    def undo_start(self, ids: list[str], worker: str, then: Callable[[], None]) -> None:
        """That executor may have started these jobs ahead of time, and did not get to run them."""
        with self._changed:
            if not self._undos:
                self._keep_order_until = monotonic() + _KEEP_ORDER_FOR
            self._undos.append(_Undo(ids, worker, then))
            self._wake()

    def _wake(self) -> None:
        self._changed.notify()
        if self._thread.ident is None:
            self._thread.start()

    def close(self, timeout: float) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        if self._thread.ident is not None:
            self._thread.join(timeout)

    def _serve(self) -> None:
        session = SupervisorSession()
        run_receivers.set(self._call_later)
        while (ended := self._await_work()) or self._undos:
            while self._undos:
                self._undo(self._undos[0], session)
                del self._undos[0]
                self._wake_supervisor()
            if ended:
                self._record(ended, session)
            was_behind = self.is_behind
            with self._changed:
                del self._backlog[: len(ended)]
            if was_behind:
                self._wake_supervisor()
            elif len(ended) >= _STREAM:
                sleep(_GATHER_FOR)
        session.close()

    def _undo(self, undo: _Undo, session: SupervisorSession) -> None:
        try:
            with session.round_trip():
                transact(partial(undo_start, undo.ids, undo.worker))
        except Exception as error:
            self._outage.failed(error)  # The jobs show as running too early, which is better than delaying them.
        else:
            self._outage.ended()
        undo.then()

    def _record(self, ended: list[Ended], session: SupervisorSession) -> None:
        while True:
            try:
                # A long deadline also delays noticing a dead connection, so it is used only after a short one failed.
                with session.round_trip(min(_LONGEST_TRANSACTION, self._outage.length)):
                    transact(partial(finish_all, [each.end for each in ended]))
            except StoreUnavailable as error:
                sleep(self._outage.failed(error))
                continue
            except Exception:
                # One job's trouble, such as a next link on an unknown connection, must not hold up the others.
                if half := len(ended) // 2:
                    self._record(ended[:half], session)
                    self._record(ended[half:], session)
                else:
                    logger.exception("Could not record the end of job %s. Trying again shortly.", ended[0].end.id)
                    self._refused += ended
                    self._retry_at = self._retry_at or monotonic() + _REFUSED_RETRY_DELAY
                return
            self._outage.ended()
            self._fetcher.finish([each.message for each in ended], at_once=True, claim_now=True)
            return

    def _await_work(self) -> list[Ended]:
        with self._changed:
            while True:
                if self._refused and monotonic() >= self._retry_at:
                    self._backlog += self._refused
                    self._refused, self._retry_at = [], 0.0
                if self._backlog or self._undos or self._is_closing:
                    page = self._backlog[:PAGE]
                    sizes_before = accumulate((len(each.end.text) for each in page), initial=0)
                    return [each for each, size in zip(page, sizes_before, strict=False) if size < CLAIM_BYTES]
                self._changed.wait(self._retry_at - monotonic() if self._refused else None)

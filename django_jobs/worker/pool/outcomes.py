from collections.abc import Sequence
from functools import partial
from typing import Protocol

from django_jobs.core.attempt import worker_name
from django_jobs.dispatching.starts import markable
from django_jobs.drivers.base import Message, Return
from django_jobs.execution.outcome import Ending, Outcome
from django_jobs.worker.completer import Completer
from django_jobs.worker.fetcher import Fetcher
from django_jobs.worker.ipc.status_table import TO_BE_RECORDED
from django_jobs.worker.pool.prefetch import PrefetchSize
from django_jobs.worker.pool.threads import ThreadRecord


class Observer(Protocol):
    def succeeded(self, messages: Sequence[Message], seconds: Sequence[float]) -> None: ...
    def ended(self, message: Message, outcome: Outcome, seconds: float) -> None: ...


class OutcomeRouter:
    """Every job that leaves an executor passes through here, to the store and to those who watch."""

    def __init__(self, fetcher: Fetcher, completer: Completer, observers: Sequence[Observer]) -> None:
        self.fetcher = fetcher
        self.completer = completer
        self.prefetch = PrefetchSize()
        self.runs = 0
        self._observers = observers

    def collect(self, thread: ThreadRecord) -> None:
        messages, seconds = thread.take_successes()
        if not messages:
            return
        finished = messages
        if max(seconds) >= TO_BE_RECORDED:
            pairs = list(zip(messages, seconds, strict=True))
            self.completer.add([message for message, cell in pairs if cell >= TO_BE_RECORDED])
            finished = [message for message, cell in pairs if cell < TO_BE_RECORDED]
            seconds = [cell % TO_BE_RECORDED or 1e-9 for cell in seconds]
        self.runs += len(messages)
        self.prefetch.record(len(messages), sum(seconds))
        if finished:
            self.fetcher.finish(finished, at_once=thread.is_isolated)
        for observer in self._observers:
            observer.succeeded(messages, seconds)

    def settle(self, message: Message, outcome: Outcome, seconds: float) -> None:
        self.prefetch.record(1, seconds)
        if outcome.result:
            self.completer.add([message], outcome.result)
            self.runs += 1
            for observer in self._observers:
                observer.succeeded([message], [seconds])
            return
        if outcome.is_final:
            self.fetcher.finish([message], at_once=True)
        else:
            self.fetcher.put_back(Return(message, outcome.body, outcome.delay))
        self._count(message, outcome, seconds)

    def interrupted(self, back: Return) -> None:
        self.fetcher.put_back(back)
        self._count(back.message, Outcome(Ending.INTERRUPTED), 0)

    def unstarted(self, messages: list[Message], handed_at: float, pid: int | None) -> None:
        if pid and (marked := markable(message.body for message in messages)):
            self.completer.unmark(marked, worker_name(pid), partial(self.fetcher.untake, messages, handed_at))
        elif messages:
            self.fetcher.untake(messages, handed_at)

    def _count(self, message: Message, outcome: Outcome, seconds: float) -> None:
        self.runs += 1
        for observer in self._observers:
            observer.ended(message, outcome, seconds)

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from django_jobs.core.attempt import worker_name
from django_jobs.core.envelope import identify
from django_jobs.drivers.base import Message, Return
from django_jobs.lifecycle.outcome import SUCCESS, End, Ending, Outcome
from django_jobs.lifecycle.states import SUCCEEDED
from django_jobs.worker.completer import Completer, Ended
from django_jobs.worker.fetcher import Fetcher
from django_jobs.worker.ipc.status_table import STARTED_AHEAD, TO_BE_RECORDED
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
            recorded = (message for message, cell in pairs if cell >= TO_BE_RECORDED)
            self.completer.add([Ended(message, End(identify(message.body)[0], SUCCEEDED)) for message in recorded])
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
        if outcome.end:
            self.completer.add([Ended(message, outcome.end)])
        elif outcome.is_final:
            self.fetcher.finish([message], at_once=True)
        else:
            self.fetcher.put_back(Return(message, outcome.body, outcome.delay))
        self._count(message, outcome, seconds)

    def lend(self, message: Message, kept: str, seconds: float) -> None:
        """The job has succeeded, and the job that the executor has kept takes over its message."""
        self.prefetch.record(1, seconds)
        self._count(replace(message), SUCCESS, seconds)
        self.fetcher.replace_body(message, kept)

    def interrupted(self, back: Return) -> None:
        self.fetcher.put_back(back)
        self._count(back.message, Outcome(Ending.INTERRUPTED), 0)

    def unstarted(self, messages: list[Message], thread: ThreadRecord, pid: int | None) -> None:
        """Take back jobs that the thread will not run. They are handed out again once their starts are undone."""
        hand_out_again = partial(self.fetcher.take_back, messages, thread.handed_at)
        if messages and pid and thread.header[STARTED_AHEAD]:
            self.completer.undo_start([identify(each.body)[0] for each in messages], worker_name(pid), hand_out_again)
        elif messages:
            hand_out_again()

    def _count(self, message: Message, outcome: Outcome, seconds: float) -> None:
        self.runs += 1
        for observer in self._observers:
            if outcome.ending is Ending.SUCCEEDED:
                observer.succeeded([message], [seconds])
            else:
                observer.ended(message, outcome, seconds)

"""Keeps the right number of executors alive, and assigns jobs to them."""

import logging
from collections import deque
from collections.abc import Iterator

from django_jobs.core.envelope import ISOLATED_HEAD, identify
from django_jobs.drivers.base import Message, Return
from django_jobs.execution.history import History
from django_jobs.worker.ipc.protocol import Reason
from django_jobs.worker.ipc.status_table import LARGEST_ASSIGNMENT, LEASED_UNTIL, STOPPING
from django_jobs.worker.launching.launcher import Launcher
from django_jobs.worker.pool.executors import CrashedJob, ExecutorRecord
from django_jobs.worker.pool.outcomes import OutcomeRouter
from django_jobs.worker.pool.selector import Selector
from django_jobs.worker.pool.threads import ThreadRecord

logger = logging.getLogger("django_jobs.worker")

_MOST_FAILED_BOOTS = 5
_GROW_AFTER = 0.1
_SLOW_AFTER = 0.05  # A thread that has had its assignment for longer is on a slow job. Nothing is prefetched for it.


def _is_isolated(message: Message) -> bool:
    return message.starts is not None or message.body.startswith(ISOLATED_HEAD)


def _assignment_size(most: int, waiting: list[Message]) -> int:
    """Return how many of the waiting jobs to assign together. An isolated job is assigned by itself."""
    for index, message in enumerate(waiting[:most]):
        if _is_isolated(message):
            return index or 1
    return min(most, len(waiting))


class Pool:
    def __init__(self, launcher: Launcher, selector: Selector, outcomes: OutcomeRouter) -> None:
        self.config = launcher.config
        self.executors: dict[int, ExecutorRecord] = {}
        self._launcher = launcher
        self._selector = selector
        self._outcomes = outcomes
        self._fetcher = outcomes.fetcher
        self._size = self.config.min_processes
        self._crashed_jobs: deque[CrashedJob] = deque()
        self.has_booted = False
        self._failed_boots = 0
        self._leased_until = 0.0
        self._had_capacity_at = 0.0
        self._is_stopping = False

    @property
    def is_broken(self) -> bool:
        return self._failed_boots >= _MOST_FAILED_BOOTS

    @property
    def job_count(self) -> int:
        """The number of jobs that have been taken from the fetcher and have no outcome yet."""
        reserved = sum(executor.reserved_for is not None for executor in self.executors.values())
        return sum(thread.pending for thread in self.busy_threads()) + reserved + len(self._crashed_jobs)

    def busy_threads(self) -> Iterator[ThreadRecord]:
        return (thread for executor in self.executors.values() for thread in executor.busy)

    def monitor(self, now: float) -> None:
        for executor in self.executors.values():
            executor.watch(now)
            self.has_booted |= executor.has_booted
        self._reap_dead_executors(now)
        self._keep_size(now)

    def _reap_dead_executors(self, now: float) -> None:
        exits = self._launcher.take_exits()
        for index, executor in list(self.executors.items()):
            codes = [each.code for each in exits if each.process_index == index and executor.pid in (each.pid, None)]
            if codes or executor.is_overdue_to_exit(now):
                self._crashed_jobs += self.executors.pop(index).reap(codes[-1] if codes else None)
                has_failed = not executor.is_retiring or executor.is_overdue_to_boot(now)
                self._failed_boots = 0 if executor.has_booted else self._failed_boots + has_failed

    def _keep_size(self, now: float) -> None:
        for executor in self.executors.values():
            # An interruption can leave a process in any state. It is kept only while no replacement can start.
            if executor.had_interruption and (not executor.busy or len(self.executors) < self.config.max_executors):
                executor.is_retiring = True
        active = [executor for executor in self.executors.values() if not executor.is_retiring]
        if self._is_stopping:
            self._size = min(1, len(self._crashed_jobs))
        for executor in reversed(active):
            is_spare = len(active) > self.config.min_processes and now > executor.last_used + self._fetcher.driver.lease
            if not executor.busy and (is_spare or (self._is_stopping and not self._crashed_jobs)):
                executor.is_retiring = True
                active.remove(executor)
                self._size = min(self._size, len(active))
        # While stopping, a busy executor does not count, because it cannot handle a crashed job's error.
        missing = self._size - sum(not (self._is_stopping and executor.busy) for executor in active)
        if missing > 0 and not self.is_broken:
            for index in sorted(set(range(self.config.max_executors)) - self.executors.keys())[:missing]:
                self._start_executor(index)

    def _start_executor(self, index: int) -> None:
        try:
            self.executors[index] = ExecutorRecord(index, self._launcher, self._selector, self._outcomes)
        except OSError as error:
            logger.error("Cannot start an executor: %s. Raise the limit, or lower --processes or --threads.", error)
            self._failed_boots += 1

    def assign_jobs(self, now: float, budget: int) -> None:
        """Give idle worker threads at most `budget` jobs, and tell the fetcher how many to have ready."""
        started = self._take_updates(now)
        for executor in self.executors.values():
            while executor.idle and executor.accepts_jobs:
                if self._crashed_jobs:
                    message, history = self._crashed_jobs.popleft()
                    executor.assign([message], history, self._leased_until)
                elif budget > 0 and (count := self._assign_some(executor, budget)):
                    budget -= count
                else:
                    break
            self._start_isolated_job(executor, started)
        self._fetcher.set_demand(min(budget, self._demand(now)))

    def _take_updates(self, now: float) -> list[Message]:
        started, lost, leased_until = self._fetcher.take_updates()
        if lost:
            logger.warning("The leases of %d jobs passed to another worker. Any that run here are stopped.", len(lost))
            self._abandon(set(lost), now)
        if leased_until != self._leased_until:
            self._leased_until = leased_until
            for thread in self.busy_threads():
                thread.header[LEASED_UNTIL] = 0 if thread.stop_reason is Reason.LEASE_LOST else leased_until
        return started

    def _abandon(self, lost: set[Message], now: float) -> None:
        self._crashed_jobs = deque(crashed_job for crashed_job in self._crashed_jobs if crashed_job[0] not in lost)
        for executor in self.executors.values():
            if executor.reserved_for in lost:
                executor.reserved_for = None
            for thread in executor.busy:
                if not lost.isdisjoint(thread.messages[thread.cursor :]):
                    thread.start_no_more(now)
                    thread.stop_reason = Reason.LEASE_LOST
                    thread.header[LEASED_UNTIL] = 0

    def _assign_some(self, executor: ExecutorRecord, budget: int) -> int:
        idle = sum(len(each.idle) for each in self.executors.values())
        most = min(self._outcomes.prefetch.size, budget)
        # Divide the jobs among the idle threads, so that a few jobs of unknown length run at the same time.
        messages = self._fetcher.take(lambda waiting: _assignment_size(min(most, -(-len(waiting) // idle)), waiting))
        if not messages:
            return 0
        if _is_isolated(messages[0]):
            executor.reserved_for, executor.is_start_requested = messages[0], False
        else:
            # A kept job skips the queue and the budget, so the queue must be empty and --max-jobs far off.
            is_alone = len(messages) == 1 and self._fetcher.is_drained and not self._fetcher.has_waiting
            may_keep = is_alone and budget > LARGEST_ASSIGNMENT * self.config.max_processes * self.config.threads
            executor.assign(messages, None, self._fetcher.leased_until, may_keep=may_keep)
        return len(messages)

    def _start_isolated_job(self, executor: ExecutorRecord, started: list[Message]) -> None:
        message = executor.reserved_for
        if message is None:
            return
        if executor.busy:
            empty = [each for each in self.executors.values() if each.accepts_jobs and each.idle and not each.busy]
            if not empty:
                return
            executor.reserved_for = None
            executor = empty[0]
            executor.reserved_for, executor.is_start_requested = message, False
        if message in started:
            executor.reserved_for = None
            history = None if message.starts is None else History(message.starts)
            executor.assign([message], history, self._leased_until, isolated=True)
        elif not executor.is_start_requested:
            executor.is_start_requested = True
            self._fetcher.record_start(message)

    def _demand(self, now: float) -> int:
        """Return how many jobs the fetcher should have ready: for idle threads, and for those that will be soon."""
        prefetch = self._outcomes.prefetch
        usable = [executor for executor in self.executors.values() if executor.accepts_jobs]
        idle = sum(len(executor.idle) for executor in usable)
        quick = (
            sum(now < thread.handed_at + _SLOW_AFTER for each in usable for thread in each.busy)
            if prefetch.ahead
            else 0
        )
        soon = prefetch.soon_free(now - thread.handed_at for each in usable for thread in each.busy)
        return idle * prefetch.size + (idle + quick) * prefetch.ahead + soon + self._grow(now, idle)

    def _grow(self, now: float, idle: int) -> int:
        """Add an executor if jobs are waiting. Return how many extra jobs to claim, to see whether any are."""
        if self._size >= self.config.max_processes or self._is_stopping:
            return 0
        if (idle and self._fetcher.is_drained) or not all(each.has_booted for each in self.executors.values()):
            self._had_capacity_at = now
        elif self._fetcher.has_waiting and now > self._had_capacity_at + _GROW_AFTER:
            self._size += 1
        return 1

    def stop(self, now: float) -> None:
        """Start nothing more, and let running jobs finish."""
        self._is_stopping = True
        for executor in self.executors.values():
            if executor.reserved_for:
                self._fetcher.put_back(Return(executor.reserved_for))
                executor.reserved_for = None
            for thread in executor.threads:
                thread.start_no_more(now)
                thread.header[STOPPING] = 1

    def interrupt(self) -> None:
        for thread in self.busy_threads():
            thread.stop_reason = thread.stop_reason or Reason.SHUTDOWN

    def cancel(self, job_ids: frozenset[str]) -> None:
        for thread in self.busy_threads() if job_ids else ():
            if (message := thread.running) and identify(message.body)[0] in job_ids:
                thread.cancelled = message

    @property
    def is_finished(self) -> bool:
        return not self.executors and (self.is_broken or not self._crashed_jobs)

    def next_check_in(self) -> float:
        """Return the seconds until the status table and the processes must be checked again."""
        if any(thread.pending > 1 for thread in self.busy_threads()):
            return 0.02
        is_quiet = all(
            each.has_booted and not (each.busy or each.is_retiring or each.control.is_closed)
            for each in self.executors.values()
        )
        return 1.0 if is_quiet and len(self.executors) >= self._size and not self._is_stopping else 0.05

"""Keeps the right number of executors alive, and hands them work."""

import logging
from collections import deque
from collections.abc import Iterator

from django_jobs.core.envelope import ISOLATED_HEAD, identify
from django_jobs.drivers.base import Message, Return
from django_jobs.execution.history import History
from django_jobs.worker.ipc.protocol import Reason
from django_jobs.worker.ipc.status_table import LEASED_UNTIL, STOPPING
from django_jobs.worker.launching.launcher import Launcher
from django_jobs.worker.pool.executors import CrashedJob, ExecutorRecord
from django_jobs.worker.pool.outcomes import OutcomeRouter
from django_jobs.worker.pool.selector import Selector
from django_jobs.worker.pool.threads import ThreadRecord

logger = logging.getLogger("django_jobs.worker")

_FAILED_BOOTS = 5
_GROW_AFTER = 0.1
_BRISK = (
    0.05  # A worker thread that has had its batch for longer is on a slow job, and nothing is claimed ahead for it.
)


def _is_isolated(message: Message) -> bool:
    return message.starts is not None or message.body.startswith(ISOLATED_HEAD)


def _batch_length(most: int, waiting: list[Message]) -> int:
    """An isolated job makes a batch by itself."""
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
        self._had_slack_at = 0.0
        self._is_stopping = False
        launcher.report_to(selector.listen)

    @property
    def is_broken(self) -> bool:
        return self._failed_boots >= _FAILED_BOOTS

    @property
    def in_hand(self) -> int:
        """Jobs that have been taken from the fetcher and have no outcome yet."""
        reserved = sum(executor.reserved_for is not None for executor in self.executors.values())
        return sum(thread.pending for thread in self.busy_threads()) + reserved + len(self._crashed_jobs)

    def busy_threads(self) -> Iterator[ThreadRecord]:
        return (thread for executor in self.executors.values() for thread in executor.busy)

    def tend(self, now: float) -> None:
        for executor in self.executors.values():
            executor.watch(now)
            self.has_booted |= executor.has_booted
        self._reap_dead_executors(now)
        self._keep_size(now)

    def _reap_dead_executors(self, now: float) -> None:
        codes = {
            process_index: code
            for process_index, pid, code in self._launcher.take_exits()
            if process_index in self.executors and self.executors[process_index].pid in (pid, None)
        }
        for process_index, executor in list(self.executors.items()):
            if process_index in codes or executor.is_overdue_to_exit(now):
                self._crashed_jobs += self.executors.pop(process_index).reap(codes.get(process_index))
                has_failed = not executor.is_retiring or executor.is_overdue_to_boot(now)
                self._failed_boots = 0 if executor.has_booted else self._failed_boots + has_failed

    def _keep_size(self, now: float) -> None:
        for executor in self.executors.values():
            # An interruption can leave a process in any state. But work must go on if no successor can be started.
            if executor.is_tainted and (not executor.busy or len(self.executors) < self.config.max_executors):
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
        # While stopping, a busy executor is no use to a job that is waiting to be judged.
        lacking = self._size - sum(not (self._is_stopping and executor.busy) for executor in active)
        if lacking > 0 and not self.is_broken:
            for process_index in [
                process_index
                for process_index in range(self.config.max_executors)
                if process_index not in self.executors
            ][:lacking]:
                self._start_executor(process_index)

    def _start_executor(self, process_index: int) -> None:
        try:
            self.executors[process_index] = ExecutorRecord(
                process_index, self._launcher, self._selector, self._outcomes
            )
        except OSError as error:
            logger.error("Cannot start an executor: %s. Raise the limit, or lower --processes or --threads.", error)
            self._failed_boots += 1

    def hand_out(self, now: float, budget: int) -> None:
        """Give idle worker threads at most `budget` jobs, and tell the fetcher how many to have ready."""
        started = self._take_news(now)
        for executor in self.executors.values():
            while executor.idle and executor.is_open:
                if self._crashed_jobs:
                    message, history = self._crashed_jobs.popleft()
                    executor.hand([message], history, self._leased_until)
                elif budget > 0 and (count := self._hand_batch(executor, budget)):
                    budget -= count
                else:
                    break
            self._start_isolated_job(executor, started)
        self._fetcher.want(min(budget, self._demand(now)))

    def _take_news(self, now: float) -> list[Message]:
        started, lost, leased_until = self._fetcher.news()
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
                if not lost.isdisjoint(thread.batch[thread.cursor :]):
                    thread.start_no_more(now)
                    thread.stop_reason = Reason.LEASE_LOST
                    thread.header[LEASED_UNTIL] = 0

    def _hand_batch(self, executor: ExecutorRecord, budget: int) -> int:
        idle = sum(len(each.idle) for each in self.executors.values())
        most = min(self._outcomes.prefetch.batch_size, budget)
        # Shared out, so that a few jobs of unknown length run side by side.
        batch = self._fetcher.take(lambda waiting: _batch_length(min(most, -(-len(waiting) // idle)), waiting))
        if not batch:
            return 0
        if _is_isolated(batch[0]):
            executor.reserved_for, executor.is_start_requested = batch[0], False
        else:
            executor.hand(batch, None, self._fetcher.leased_until)
        return len(batch)

    def _start_isolated_job(self, executor: ExecutorRecord, started: list[Message]) -> None:
        message = executor.reserved_for
        if message is None:
            return
        if executor.busy:
            empty = [each for each in self.executors.values() if each.is_open and each.idle and not each.busy]
            if not empty:
                return
            executor.reserved_for = None
            executor = empty[0]
            executor.reserved_for, executor.is_start_requested = message, False
        if message in started:
            executor.reserved_for = None
            history = None if message.starts is None else History(message.starts)
            executor.hand([message], history, self._leased_until, isolated=True)
        elif not executor.is_start_requested:
            executor.is_start_requested = True
            self._fetcher.record_start(message)

    def _demand(self, now: float) -> int:
        prefetch = self._outcomes.prefetch
        usable = [executor for executor in self.executors.values() if executor.is_open]
        idle = sum(len(executor.idle) for executor in usable)
        brisk = sum(now < thread.handed_at + _BRISK for each in usable for thread in each.busy) if prefetch.ahead else 0
        soon = prefetch.soon_free(now - thread.handed_at for each in usable for thread in each.busy)
        return idle * prefetch.batch_size + (idle + brisk) * prefetch.ahead + soon + self._grow(now, idle)

    def _grow(self, now: float, idle: int) -> int:
        """Add an executor if work has been waiting. Below the maximum, one more job is claimed to find out."""
        if self._size >= self.config.max_processes or self._is_stopping:
            return 0
        if not all(executor.has_booted for executor in self.executors.values()) or (
            idle and self._fetcher.came_up_short
        ):
            self._had_slack_at = now
        elif self._fetcher.has_waiting and now > self._had_slack_at + _GROW_AFTER:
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

    def next_look(self) -> float:
        """Seconds until the status table or the processes need another look."""
        if any(thread.pending > 1 for thread in self.busy_threads()):
            return 0.02
        is_still = all(
            each.has_booted and not (each.busy or each.is_retiring or each.control.is_closed)
            for each in self.executors.values()
        )
        return 1.0 if is_still and len(self.executors) >= self._size and not self._is_stopping else 0.05

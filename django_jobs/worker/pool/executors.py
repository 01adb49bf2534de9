"""The supervisor's record of one executor process."""

import logging
import math
import socket
from collections import deque
from functools import partial
from time import monotonic

from django_jobs.drivers.base import Message, Return
from django_jobs.execution.history import History
from django_jobs.worker.groups import describe_exit, kill_group
from django_jobs.worker.ipc.channel import Channel
from django_jobs.worker.ipc.protocol import Finishing, Idle, Report
from django_jobs.worker.launching.launcher import Launcher
from django_jobs.worker.pool.blame import Requeue, blame
from django_jobs.worker.pool.outcomes import OutcomeRouter
from django_jobs.worker.pool.selector import Selector
from django_jobs.worker.pool.threads import ThreadRecord

logger = logging.getLogger("django_jobs.worker")

SIBLING_GRACE = 10.0  # How long other threads' jobs may delay the kill of a stuck one.
_EXIT_WITHIN = 5.0
_ANSWER_WITHIN = 30.0  # How long a busy thread may spend outside any job's code.
_BOOT_WITHIN = 600.0  # A receiver of executor_started may be loading a large model.
_EXIT_REPORT_WITHIN = 2.0

CrashedJob = tuple[Message, History]


class ExecutorRecord:
    def __init__(self, process_index: int, launcher: Launcher, selector: Selector, outcomes: OutcomeRouter) -> None:
        self.process_index = process_index
        self.pid: int | None = None
        self.has_booted = False
        self.is_retiring = False  # It gets no more jobs, and exits when its current ones have ended.
        self.reserved_for: Message | None = None  # An isolated job, which runs with no other beside it.
        self.is_start_requested = False
        self.idle: deque[ThreadRecord] = deque()
        self.last_used = monotonic()
        self._selector = selector
        self._outcomes = outcomes
        self.had_interruption = self._was_killed = False
        self._told_to_exit_at = self._disconnected_at = math.inf
        self._launcher = launcher
        ours, theirs = zip(*(socket.socketpair() for _ in range(1 + launcher.config.threads)), strict=True)
        try:
            launcher.start(process_index, theirs)
        finally:
            for sock in theirs:
                sock.close()
        self.control = Channel(ours[0], blocking=False)
        self.threads = [
            ThreadRecord(n, sock, *launcher.status_table.thread(process_index, n)) for n, sock in enumerate(ours[1:])
        ]
        self.busy: set[ThreadRecord] = set()
        selector.listen(self.control, partial(setattr, self, "pid"))
        for thread in self.threads:
            selector.listen(thread.channel, partial(self._on_message, thread))

    @property
    def accepts_jobs(self) -> bool:
        if self.is_retiring or self.reserved_for or self.control.is_closed:
            return False
        return not any(thread.is_isolated for thread in self.busy)

    def assign(
        self,
        messages: list[Message],
        history: History | None,
        leased_until: float,
        *,
        isolated: bool = False,
        may_keep: bool = False,
    ) -> None:
        thread = self.idle.pop()  # Take the most recently used, so that the others close their connections.
        self.last_used = monotonic()
        thread.is_isolated = isolated
        self.busy.add(thread)
        self._selector.send(thread.channel, thread.assign(messages, history, self.last_used, leased_until, may_keep))

    def _on_message(self, thread: ThreadRecord, message: Report | Finishing | Idle) -> None:
        if isinstance(message, Finishing):
            thread.finishing = message.report
            return
        self._outcomes.collect(thread)
        if isinstance(message, Report):
            thread.cursor += 1
            thread.finishing = None
            ended, seconds = (
                thread.messages[message.position],
                (thread.history and thread.history.ran_for) or message.seconds,
            )
            if message.kept:
                self._outcomes.lend(ended, message.kept, seconds)
                thread.messages.append(ended)
                thread.cancelled = None
            else:
                self._outcomes.settle(ended, message.outcome, seconds)
            return
        self._outcomes.unstarted(thread.take_rest(), thread, self.pid)
        self.busy.discard(thread)
        self.idle.append(thread)
        self.has_booted, self.last_used = True, monotonic()
        self.is_retiring |= message.must_be_replaced
        self.had_interruption |= message.had_interruption

    def watch(self, now: float) -> None:
        """Collect successes, take back the jobs that wait behind a slow one, and enforce deadlines."""
        for thread in self.busy:
            self._outcomes.collect(thread)
            self._outcomes.unstarted(thread.take_unstartable(now), thread, self.pid)
            thread.stalled_at = math.inf if thread.is_timed else min(thread.stalled_at, now)
            if order := thread.order_due(now):
                self._selector.send(self.control, order)
        if self._must_be_killed(now):
            self.kill()
        elif self.is_retiring and not self.busy and not self.reserved_for and self._told_to_exit_at == math.inf:
            self._told_to_exit_at = now
            for thread in self.threads:
                self._selector.send(thread.channel, None)
        if self.control.is_closed:
            self._disconnected_at = min(self._disconnected_at, now)

    def _must_be_killed(self, now: float) -> bool:
        if self.is_overdue_to_boot(now) and not self._was_killed:
            logger.error("An executor has not started within %d seconds, and is replaced.", _BOOT_WITHIN)
            return True
        if not self.busy:
            return now > self._told_to_exit_at + _EXIT_WITHIN
        stuck_since = min(thread.kill_at for thread in self.busy)
        if now < stuck_since:
            # A thread can also get stuck before or after a job, where no job's deadline applies.
            stalled = [now > thread.stalled_at + _ANSWER_WITHIN for thread in self.busy]
            self.is_retiring |= any(stalled)
            if all(stalled) and not self._was_killed:
                logger.warning("Executor %s is stuck outside any job's code, and is replaced.", self.pid)
            return all(stalled)
        self.is_retiring = True
        for thread in self.busy:
            thread.start_no_more(now)
        return now > stuck_since + SIBLING_GRACE or all(now > thread.kill_at for thread in self.busy)

    def kill(self) -> None:
        self._was_killed = self.is_retiring = True
        if self.pid:
            kill_group(self.pid)
        elif not self.control.is_closed:
            self._launcher.abort_start(self.process_index)

    def is_overdue_to_boot(self, now: float) -> bool:
        return not self.has_booted and now > self.last_used + _BOOT_WITHIN

    def is_overdue_to_exit(self, now: float) -> bool:
        """Return whether the executor closed its socket a while ago, and no exit code has been reported."""
        return now > self._disconnected_at + _EXIT_REPORT_WITHIN

    def reap(self, exit_code: int | None) -> list[CrashedJob]:
        """Take back the dead executor's jobs. Return those that are to blame, for another executor to handle."""
        was_told_to_exit = self._told_to_exit_at < math.inf
        if self.pid and (self.had_interruption or not was_told_to_exit):
            kill_group(self.pid)  # Processes that its jobs started must not run during their next try.
        for thread in self.threads:
            for message in thread.channel.receive_the_rest():
                self._on_message(thread, message)
            if thread.finishing:
                self._on_message(thread, thread.finishing)
            self._outcomes.collect(thread)
        for channel in (self.control, *(thread.channel for thread in self.threads)):
            self._selector.drop(channel)
            channel.socket.close()
        if not (was_told_to_exit or self._was_killed):
            logger.warning("Executor %s died (%s).", self.pid or "process", describe_exit(exit_code))
        if self.reserved_for:
            self._outcomes.fetcher.put_back(Return(self.reserved_for))
        was_alone = sum(thread.running is not None for thread in self.busy) == 1
        death = None if self._was_killed else describe_exit(exit_code)
        return [crashed_job for thread in self.busy if (crashed_job := self._take_back(thread, was_alone, death))]

    def _take_back(self, thread: ThreadRecord, was_alone: bool, death: str | None) -> CrashedJob | None:
        """Requeue a dead thread's jobs. Return the one that is to blame, if there is one."""
        running, evidence = thread.running, thread.evidence(monotonic(), death, was_alone=was_alone)
        rest = thread.take_rest()
        if running is None:
            if rest and evidence.history.was_witnessed:
                return rest[0], evidence.history  # Its error handling had not begun.
            if rest and thread.is_isolated:
                self._outcomes.fetcher.put_back(Return(rest[0]))  # This also undoes its recorded start.
            else:
                self._outcomes.unstarted(rest, thread, self.pid)
            return None
        self._outcomes.unstarted(rest[1:], thread, self.pid)
        decision = blame(evidence)
        if isinstance(decision, History):
            return running, decision
        self._outcomes.interrupted(Return(running, isolated=decision is Requeue.ISOLATED))
        return None

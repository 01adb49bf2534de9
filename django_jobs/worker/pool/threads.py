"""The supervisor's record of one worker thread: its assigned jobs, and how far it has got with them."""

import math
import socket
from typing import Any, NamedTuple

from django_jobs.core.options import DEFAULT_GRACE
from django_jobs.drivers.base import Message
from django_jobs.execution.history import History
from django_jobs.worker.ipc.channel import Channel
from django_jobs.worker.ipc.protocol import Assignment, Interrupt, Reason, Report
from django_jobs.worker.ipc.status_table import (
    AT_LOCK,
    LEASED_UNTIL,
    MAY_KEEP,
    PREPARING,
    RESPONDED,
    START_BY,
    STARTED_AHEAD,
    STOPPING,
    TIMEOUT_GRACE,
    UNSTARTED,
)
from django_jobs.worker.pool.blame import Evidence

START_WITHIN = 0.1  # An assigned job that has not started by then is behind a slow job, and is taken back.
_MEMORY_SETTLES_IN = 0.005  # The supervisor waits this long for writes, since Python has no memory fence.


class PendingKill(NamedTuple):
    order: Interrupt
    cell: float  # The job's cell in the status table. It changes when the job's code ends.
    kill_at: float


class ThreadRecord:
    def __init__(self, thread_index: int, sock: socket.socket, header: Any, cells: Any) -> None:
        self.thread_index = thread_index
        self.channel = Channel(sock, blocking=False)
        self.header = header
        self.cells = cells
        self.messages: list[Message] = []
        self.history: History | None = None
        self.is_isolated = False
        self.cursor = 0  # The position of the first job whose outcome is not known.
        self.handed_at = 0.0
        self.stalled_at = math.inf  # Since this time, the thread has been busy outside any job's code.
        self.stop_reason: Reason | None = None  # This applies to all of the assigned jobs.
        self.cancelled: Message | None = None
        self.pending_kill: PendingKill | None = None
        self.finishing: Report | None = None  # The executor is writing this outcome to the job's record.
        self._number = 0
        header[STOPPING] = 0

    def assign(
        self, messages: list[Message], history: History | None, now: float, leased_until: float, may_keep: bool
    ) -> Assignment:
        self.cells[: len(messages)] = memoryview(bytes(8 * len(messages))).cast("d")
        self.header[START_BY] = now + START_WITHIN
        self.header[LEASED_UNTIL] = leased_until
        self.header[STARTED_AHEAD] = 0
        self.header[MAY_KEEP] = may_keep
        self.messages, self.history, self.cursor, self.handed_at = messages, history, 0, now
        self.stop_reason, self.pending_kill, self.stalled_at = None, None, math.inf
        self._number += 1
        return self._number, [each.queue for each in messages], [each.body for each in messages], history

    @property
    def pending(self) -> int:
        return len(self.messages) - self.cursor

    @property
    def running(self) -> Message | None:
        return self.messages[self.cursor] if self.pending and self.cells[self.cursor] < 0 else None

    @property
    def is_timed(self) -> bool:
        """Whether the thread is in a job's code, where the job's own timeout applies."""
        return self.running is not None and self.cells[self.cursor] != PREPARING

    def take_successes(self) -> tuple[list[Message], list[float]]:
        """Return the jobs that have succeeded since the last call, and the seconds that each took."""
        if not self.pending or self.cells[self.cursor] <= 0:
            return [], []
        seconds = self.cells[self.cursor : len(self.messages)].tolist()
        if min(seconds) <= 0:
            del seconds[next(index for index, cell in enumerate(seconds) if cell <= 0) :]
        self.cursor += len(seconds)
        return self.messages[self.cursor - len(seconds) : self.cursor], seconds

    def take_rest(self) -> list[Message]:
        rest, self.messages, self.cursor, self.pending_kill = self.messages[self.cursor :], [], 0, None
        return rest

    def take_unstartable(self, now: float) -> list[Message]:
        if self.pending < 2 or now < self.header[START_BY] + _MEMORY_SETTLES_IN:
            return []
        end = len(self.messages)
        while end > max(1, self.cursor) and self.cells[end - 1] == UNSTARTED:
            end -= 1
        rest = self.messages[end:]
        del self.messages[end:]
        return rest

    def start_no_more(self, now: float) -> None:
        self.header[START_BY] = min(self.header[START_BY], now)

    def order_due(self, now: float) -> Interrupt | None:
        """Return an order to send, if the running job must stop and has not been told to yet."""
        cell = self.cells[self.cursor] if self.pending else UNSTARTED
        reason = self._reason_to_stop(now > -cell) if cell < 0 else None
        if reason is None:
            self.pending_kill = None
        elif not (kill := self.pending_kill) or (kill.order.position, kill.cell) != (self.cursor, cell):
            self.header[RESPONDED] = self.header[AT_LOCK] = 0
            order = Interrupt(self.thread_index, self._number, self.cursor, reason)
            grace = self.header[TIMEOUT_GRACE] if reason is Reason.TIMEOUT else DEFAULT_GRACE
            self.pending_kill = PendingKill(order, cell, now + grace)
            return order
        elif reason is not Reason.TIMEOUT or self.header[AT_LOCK]:
            # A long timeout_grace must not delay a shutdown, nor the kill of a job that was not interrupted.
            self.pending_kill = kill._replace(kill_at=min(kill.kill_at, now + DEFAULT_GRACE))
        return None

    def _reason_to_stop(self, is_overdue: bool) -> Reason | None:
        if self.messages[self.cursor] is self.cancelled:
            return Reason.CANCELLED
        return self.stop_reason or (Reason.TIMEOUT if is_overdue else None)

    @property
    def kill_at(self) -> float:
        return self.pending_kill.kill_at if self.pending_kill else math.inf

    def evidence(self, now: float, death: str | None, *, was_alone: bool) -> Evidence:
        return Evidence(
            history=self.history or History(),
            ran_for=now - self.handed_at,
            death=death,
            stop_reason=self.pending_kill.order.reason if self.pending_kill else None,
            was_alone=was_alone,
            was_responsive=bool(self.header[RESPONDED]),
            may_have_met_leaked_lock=bool(self.header[AT_LOCK]) and not self.is_isolated,
        )

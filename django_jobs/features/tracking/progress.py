"""Stores what report_progress() reports, outside the job's transaction, so that others see it at once."""

import logging
import math
from asyncio import _get_running_loop
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from numbers import Integral, Real
from time import monotonic
from typing import Any, NamedTuple

from django.db import DatabaseError, connections

from django_jobs.conf import get_settings
from django_jobs.core.attempt import Attempt, RunHook
from django_jobs.db.transactions import open_transactions
from django_jobs.exceptions import InvalidJob, JobsError
from django_jobs.features.tracking.notes import write_note

logger = logging.getLogger("django_jobs.job")

# Reports are rate limited, so that a tight loop stays fast. A report that changes the percentage is always written.
_BURST = 20
_PER_SECOND = 10
_MESSAGE_LENGTH = 1000


class Progress(NamedTuple):
    done: float
    total: float | None
    message: str

    @property
    def percent(self) -> int | None:
        return max(0, min(100, int(100 * self.done / self.total))) if self.total else None


def report(attempt: Attempt, done: float, total: float | None, message: str) -> None:
    progress = Progress(_number(done), None if total is None else _number(total), str(message)[:_MESSAGE_LENGTH])
    if attempt.header("track"):
        attempt.hook(Reporter).report(progress)


def _number(value: Any) -> float:
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real | Decimal) and math.isfinite(value):
        return float(value)
    raise InvalidJob("report_progress() takes how much is done and the total as finite numbers.")


class Reporter(RunHook):
    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self._latest = self._shown = Progress(0, None, "")
        self._committed: Progress | None = None
        self._allowance, self._counted_at = float(_BURST), monotonic()
        self._writer: ThreadPoolExecutor | None = None

    def report(self, progress: Progress) -> None:
        self._latest, now = progress, monotonic()
        self._allowance = min(_BURST, self._allowance + (now - self._counted_at) * _PER_SECOND)
        self._counted_at = now
        if self._allowance >= 1:
            self._allowance -= 1
        elif progress.percent == self._shown.percent:
            return
        self._shown = progress
        self._publish()

    def close(self) -> None:
        if self._writer:
            self._writer.submit(connections.close_all)
            self._writer.shutdown()
        if self._latest != self._committed:
            self._write()

    def _publish(self) -> None:
        own = connections[get_settings().database]
        # Without row locks, a second connection would wait for the job's transaction.
        has_row_locks, is_async = own.features.has_select_for_update, _get_running_loop()
        is_in_transaction = self.attempt.header("atomic") if is_async else own in open_transactions()
        if is_in_transaction and not has_row_locks:
            return
        if is_in_transaction or is_async:
            # Write from another thread, which is outside both the job's transaction and its event loop.
            self._writer = self._writer or ThreadPoolExecutor(1, "jobs-progress")
            self._writer.submit(self._write).result()
        else:
            self._write()

    def _write(self) -> None:
        progress = self._latest
        try:
            write_note(self.attempt, "progress", list(progress), get_settings().retention)
        except (JobsError, DatabaseError) as error:
            logger.warning("Could not store the progress of job %s. %s", self.attempt.id, error)
        else:
            self._committed = progress

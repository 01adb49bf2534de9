"""Chooses the runs that the recent history keeps. A run that is left out costs almost nothing."""

import threading
from collections import Counter
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

from django_jobs.core.envelope import timestamp
from django_jobs.drivers.base import Message
from django_jobs.lifecycle.outcome import ALREADY_ENDED, STALE, Ending, Outcome
from django_jobs.lifecycle.states import CANCELLED
from django_jobs.metrics.header_scan import group_by_name, name_of

RATE = 200  # Runs a second, shared by all workers.
BURST = 1000  # The runs that one worker can keep at once, after a quiet time.
# Beyond the rate, each sample keeps a few runs of each job type and outcome, so that a flood cannot hide a rare job.
OF_EACH_KIND = 5
_MOST_BEYOND_THE_RATE = 200
_MOST_BYTES = 4 * 1024 * 1024  # The envelopes in one sample.
_OUTCOMES = {
    Ending.RETRYING: "retrying",
    Ending.RELEASED: "released",
    Ending.FAILED: "failed",
    Ending.DISCARDED: "skipped",
    Ending.EXPIRED: "skipped",
    Ending.INTERRUPTED: "interrupted",
}


class Run(NamedTuple):
    queue: str
    body: str
    outcome: str
    detail: str
    finished_at: int
    seconds: float


class Sampler:
    """The supervisor's loop reports runs, and another thread calls take()."""

    def __init__(self) -> None:
        self.workers = 1  # How many workers share the rate.
        self._lock = threading.Lock()
        self._runs: list[Run] = []
        self._kinds = Counter[tuple[str, str]]()
        self._left_out = self._bytes = 0
        self._allowed, self._taken_at = float(BURST), monotonic()

    def succeeded(self, messages: Sequence[Message], seconds: Sequence[float]) -> None:
        by_name = group_by_name([message.body for message in messages], range(len(messages)))
        with self._lock:
            for name, places in by_name.items():
                for kept, place in enumerate(places):
                    if not self._keep(name, messages[place], "succeeded", "", seconds[place]):
                        self._left_out += len(places) - kept
                        break

    def ended(self, message: Message, outcome: Outcome, seconds: float) -> None:
        if outcome.ending in _OUTCOMES and outcome.detail not in (ALREADY_ENDED.detail, STALE.detail):
            label = "cancelled" if outcome.end and outcome.end.state == CANCELLED else _OUTCOMES[outcome.ending]
            with self._lock:
                self._left_out += not self._keep(name_of(message.body), message, label, outcome.detail, seconds)

    def _keep(self, name: str, message: Message, outcome: str, detail: str, seconds: float) -> bool:
        beyond = len(self._runs) - self._allowed
        is_rare = self._kinds[name, outcome] < OF_EACH_KIND and beyond < _MOST_BEYOND_THE_RATE
        if not (is_rare or beyond < 0) or self._bytes >= _MOST_BYTES * (2 if is_rare else 1):
            return False
        self._kinds[name, outcome] += 1
        self._bytes += len(message.body)
        self._runs.append(Run(message.queue, message.body, outcome, detail, timestamp(), seconds))
        return True

    def take(self) -> tuple[list[Run], int]:
        """Return the runs that were kept since the last call, and how many were left out."""
        with self._lock:
            runs, left_out, now = self._runs, self._left_out, monotonic()
            earned = (now - self._taken_at) * RATE / self.workers
            self._allowed, self._taken_at = min(BURST, max(0, self._allowed - len(runs)) + earned), now
            self._runs, self._left_out, self._bytes = [], 0, 0
            self._kinds.clear()
        return runs, left_out

    def lose(self, count: int) -> None:
        """Count runs that were taken but could not be stored."""
        with self._lock:
            self._left_out += count

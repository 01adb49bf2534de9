"""Claims, acknowledges and requeues a worker's messages, and renews their leases.

The fetcher has its own thread, so a slow store never delays a timeout, and jobs run while the next ones are claimed.
"""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from time import monotonic, sleep
from weakref import WeakSet

from django_jobs.core.envelope import isolated
from django_jobs.db.sessions import SupervisorSession
from django_jobs.drivers.base import Claim, Driver, Message, Return
from django_jobs.drivers.environments import OwnJobs
from django_jobs.worker.claim_order import ClaimOrder
from django_jobs.worker.notifications import NotificationListener
from django_jobs.worker.outage import Outage

ACK_WITHIN = 0.025  # An acknowledgement waits this long for a claim to share its round trip.
REQUEUE_AFTER = 0.2  # A prefetched job that has not started by then is requeued, for another worker to run.
LARGEST_CLAIM = 2000


class Fetcher:
    def __init__(
        self,
        driver: Driver,
        queues: Sequence[str],
        poll: float,
        wake: Callable[[], None],
        weights: Mapping[str, int] | None = None,
    ) -> None:
        self.driver = driver
        self._own_jobs = OwnJobs(driver)
        self.outage = Outage("reach the queue")
        self.is_drained = False  # The last claim returned fewer messages than it asked for.
        self._queues = tuple(queue for queue in queues if "*" not in queue)
        has_patterns = len(self._queues) < len(queues)
        self._order = ClaimOrder(queues, weights or {}) if weights or has_patterns else None
        if self._order:
            self._order.serve(self._queues)
        self._poll_every = poll
        self._wake_supervisor = wake
        self._round_trip_lock = threading.Lock()
        self._changed = threading.Condition(threading.Lock())
        self._leased: set[Message] = set()  # This changes only during a round trip.
        self._rewritten: WeakSet[Message] = WeakSet()
        self._confirmed_at = monotonic()
        self._waiting: list[Message] = []
        self._claimed_at: list[tuple[int, float]] = []  # For each group of waiting messages: its size and claim time.
        self._demand = 0
        self._poll_at = 0.0
        self._finished: list[Message] = []
        self._ack_at = self._wakes_at = math.inf
        self._returns: list[Return] = []
        self._starting: list[Message] = []
        self._started: list[Message] = []
        self._lost: list[Message] = []
        self._is_closing = self._is_claiming = self._has_requeued = False
        self._thread = threading.Thread(target=self._serve, name="jobs-fetcher", daemon=True)
        self.listener = NotificationListener(driver, self._queues, self._on_wake_up, may_change=has_patterns)

    def start(self, *, join_on_close: bool) -> None:
        self._thread.start()
        self.listener.start(join_on_close=join_on_close)

    def close(self, timeout: float) -> int:
        """Acknowledge or requeue every message. Return how many are still leased after the timeout."""
        with self._changed:
            self._is_closing, self._demand = True, 0
            self._changed.notify()
        self._thread.join(timeout)
        self.listener.close(timeout)
        return len(self._leased)

    def serve_only(self, queues: Sequence[str]) -> None:
        with self._changed:
            if self._queues != tuple(queues):
                if not set(queues).issuperset(self._queues):
                    self._requeue_waiting()
                self._queues, self._poll_at = tuple(queues), 0.0
                if self._order:
                    self._order.serve(queues)
                self._changed.notify()

    def poll_now(self) -> None:
        with self._changed:
            self._poll_at = 0.0
            if self._needs_more():
                self._changed.notify()

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def leased_count(self) -> int:
        return len(self._leased)

    def claimed(self) -> set[Message]:
        """Return the messages that this worker has claimed, and not yet acknowledged or requeued."""
        with self._changed:
            return set(self._leased)

    @property
    def has_no_jobs(self) -> bool:
        """Whether this worker certainly has no job. A claim that is in progress may already have taken one."""
        with self._changed:
            return not (self._leased or self._is_claiming)

    @property
    def leased_until(self) -> float:
        return self._confirmed_at + self.driver.lease

    def take_updates(self) -> tuple[list[Message], list[Message], float]:
        """Return the messages whose start is now recorded, those whose lease was lost, and when the leases end."""
        with self._changed:
            started, lost, self._started, self._lost = self._started, self._lost, [], []
            return started, lost, self.leased_until

    def take(self, count_among: Callable[[list[Message]], int]) -> list[Message]:
        """Remove and return the first waiting messages. `count_among` gets all of them, and says how many."""
        with self._changed:
            if not self._waiting or self._stale_at() < monotonic():
                return []
            count = count_among(self._waiting)
            taken = self._waiting[:count]
            del self._waiting[:count]
            self._demand = max(0, self._demand - count)
            while count:
                length, claimed_at = self._claimed_at.pop(0)
                if length > count:
                    self._claimed_at.insert(0, (length - count, claimed_at))
                count -= min(count, length)
            return taken

    def set_demand(self, count: int) -> None:
        """Set how many unstarted messages to keep ready."""
        if count != self._demand:
            with self._changed:
                self._demand = count
                self._wake_if_needed()

    def take_back(self, messages: list[Message], taken_at: float) -> None:
        """Put messages that were assigned and never started at the front of the waiting list."""
        with self._changed:
            if ours := [message for message in messages if message in self._leased]:
                self._waiting[:0] = ours
                self._claimed_at.insert(0, (len(ours), taken_at))
                self._changed.notify()

    def finish(self, messages: Sequence[Message], *, at_once: bool, claim_now: bool = False) -> None:
        with self._changed:
            if claim_now:
                self._poll_at = 0.0  # Claim a chain's next link in the same round trip, without waiting for a wake-up.
            self._finished += messages
            deadline = 0.0 if at_once else monotonic() + ACK_WITHIN
            if deadline < self._ack_at:
                self._ack_at = deadline
                self._changed.notify()

    def put_back(self, back: Return) -> None:
        with self._changed:
            self._returns.append(back)
            self._changed.notify()

    def replace_body(self, message: Message, body: str) -> None:
        """Give a message another envelope. The store gets the envelope only if the message is put back."""
        with self._changed:
            message.body = body
            self._rewritten.add(message)

    def record_start(self, message: Message) -> None:
        with self._changed:
            self._starting.append(message)
            self._changed.notify()

    def _needs_more(self) -> bool:
        return bool(self._queues) and len(self._waiting) <= self._demand // 4 and self._demand > 0

    def _stale_at(self) -> float:
        return self._claimed_at[0][1] + REQUEUE_AFTER if self._waiting else math.inf

    def _renew_at(self) -> float:
        return self._confirmed_at + self.driver.renew_every if self._leased else math.inf

    def _claim_at(self) -> float:
        return self._poll_at if self._needs_more() else math.inf

    def _requeue_waiting(self) -> None:
        # The messages of a claim that is in progress are requeued too, or they would overtake these.
        self._has_requeued = True
        if self._order:
            self._order.refund(self._waiting)
        self._returns += map(Return, self._waiting)
        self._waiting, self._claimed_at = [], []

    def _serve(self) -> None:
        session = SupervisorSession()
        while self._await_work():
            try:
                with self._round_trip_lock:
                    self._make_round_trip(session)
            except Exception as error:
                pause = self.outage.failed(error)
                self._wake_supervisor()
                sleep(min(pause, self.driver.lease / 8))  # Retry soon enough to renew the leases in time.
            else:
                self.outage.ended()
        self.driver.close()
        session.close()

    def _make_round_trip(self, session: SupervisorSession) -> None:
        with session.round_trip():
            self._renew()
            self._record_starts()
            self._put_back()
            self._exchange()

    def _await_work(self) -> bool:
        with self._changed:
            while True:
                now = monotonic()
                if self._is_closing or now >= self._stale_at():
                    self._requeue_waiting()
                if self._returns or self._starting or now >= self._due_at() or (self._is_closing and self._finished):
                    return True
                if self._is_closing and not self._is_claiming:
                    return False
                self._wakes_at = min(self._due_at(), self._stale_at(), now + 60)
                self._changed.wait(self._wakes_at - now)

    def _due_at(self) -> float:
        return min(self._renew_at(), self._claim_at(), self._ack_at)

    def _wake_if_needed(self) -> None:
        """Waking the fetcher's thread is costly, so let it sleep if it will wake in time by itself."""
        if self._returns or self._is_closing or min(self._due_at(), self._stale_at()) < self._wakes_at:
            self._changed.notify()

    def _renew(self) -> None:
        began = monotonic()
        if began >= self._renew_at():
            lost = self.driver.renew(list(self._leased))
            with self._changed:
                self._confirmed_at = began
                self._note_lost(lost)
            self._wake_supervisor()

    def _record_starts(self) -> None:
        if messages := self._starting[:]:
            lost = self.driver.renew(messages, starting=True)
            with self._changed:
                del self._starting[: len(messages)]
                self._started += [message for message in messages if message not in lost]
                self._note_lost(lost)
            self._wake_supervisor()

    def _note_lost(self, lost: list[Message]) -> None:
        if lost:
            self._leased.difference_update(lost)
            self._lost += lost
            self._requeue_waiting()

    def _put_back(self) -> None:
        if returns := [self._with_present_body(back) for back in self._returns[:]]:
            self.driver.put_back(returns)
            with self._changed:
                del self._returns[: len(returns)]
                self._leased.difference_update([back.message for back in returns])
                self._poll_at = 0.0
            self._wake_supervisor()

    def _with_present_body(self, back: Return) -> Return:
        if back.body is None and back.message in self._rewritten:
            return back._replace(body=isolated(back.message.body) if back.isolated else back.message.body)
        return back

    def _exchange(self) -> None:
        with self._changed:
            began = monotonic()
            # Do not claim while messages wait to be requeued, or later jobs would overtake them.
            may_claim = began >= self._claim_at() and not self._returns
            limit = min(self._demand - len(self._waiting), LARGEST_CLAIM) if may_claim else 0
            if not limit and began < self._ack_at and not self._is_closing:
                return
            finished, queues = self._finished[:], self._queues
            if limit and self._order:
                queues, limit = self._order.next_claim(limit)
            self._is_claiming, self._has_requeued = bool(limit), False
            if limit:
                self._poll_at = math.inf  # A wake-up during the round trip resets this.
        try:
            claimed, next_due = self._own_jobs.exchange(finished, queues, limit) if finished or limit else ([], None)
        except Exception:
            self._poll_at, self._is_claiming = 0.0, False
            raise
        with self._changed:
            now = monotonic()
            self._is_claiming = False
            del self._finished[: len(finished)]
            self._ack_at = min(now, began + ACK_WITHIN) if self._finished else math.inf
            self._leased.difference_update(finished)
            if not self._leased:
                self._confirmed_at = began
            was_empty = not self._waiting  # If messages were waiting, no worker thread is idle.
            if limit and self._order:
                self._order.charge(queues, limit, Claim(claimed, next_due))
            if claimed:
                self._leased.update(claimed)
                self._waiting += claimed
                self._claimed_at.append((len(claimed), now))
                if self._has_requeued:
                    self._requeue_waiting()
            if limit:
                self.is_drained = len(claimed) < limit and next_due != 0
                pause = min(self._poll_every, math.inf if next_due is None else next_due) if self.is_drained else 0
                # Always pause after an empty claim, because another worker may have locked the rows that are due.
                self._poll_at = min(self._poll_at, now + (pause if claimed else max(pause, 0.002)))
        if was_empty and claimed:
            self._wake_supervisor()

    def _on_wake_up(self, session: SupervisorSession) -> None:
        """Claim on the listener's own thread if the worker is idle, since waking the fetcher's thread takes longer."""
        is_idle = self.is_drained and self.outage.since is None
        if not is_idle or not self._round_trip_lock.acquire(blocking=False):
            self.poll_now()
            return
        try:
            self._poll_at = 0.0
            self._make_round_trip(session)
        finally:
            self._round_trip_lock.release()
            with self._changed:
                self._wake_if_needed()

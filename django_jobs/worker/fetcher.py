"""The supervisor's traffic with the store: claims, acknowledgements and leases.

It has a thread of its own, so a slow store never delays a timeout, and jobs run while the next are claimed.
"""

import math
import threading
from collections.abc import Callable, Sequence
from time import monotonic, sleep

from django_jobs.db.sessions import SupervisorSession
from django_jobs.drivers.base import Driver, Message, Return
from django_jobs.drivers.environments import OwnJobs
from django_jobs.worker.notifications import NotificationListener
from django_jobs.worker.outage import Outage

ACK_WITHIN = 0.025  # An acknowledgement waits this long for a claim to share its round trip.
GIVE_BACK_AFTER = 0.2
LARGEST_CLAIM = 2000


class Fetcher:
    def __init__(self, driver: Driver, queues: Sequence[str], poll: float, wake: Callable[[], None]) -> None:
        self.driver = driver
        self._own_jobs = OwnJobs(driver)
        self.outage = Outage("reach the queue")
        self.came_up_short = False  # The last claim found less than it asked for.
        self._queues = tuple(queues)
        self._poll = poll
        self._wake_supervisor = wake
        self.deliver = wake  # Called when worker threads may be waiting for what has just been claimed.
        self._round_trip_lock = threading.Lock()
        self._changed = threading.Condition(threading.Lock())
        self._held: set[Message] = set()  # Changed only on a round trip.
        self._confirmed_at = monotonic()
        self._waiting: list[Message] = []
        self._claimed_at: list[tuple[int, float]] = []  # For each run of waiting messages: its length and time.
        self._wanted = 0
        self._look_at = 0.0
        self._finished: list[Message] = []
        self._ack_at = math.inf
        self._returns: list[Return] = []
        self._starting: list[Message] = []
        self._started: list[Message] = []
        self._lost: list[Message] = []
        self._is_closing = self._is_claiming = self._has_given_back = False
        self._thread = threading.Thread(target=self._serve, name="jobs-fetcher", daemon=True)
        self._listener = NotificationListener(driver, self._queues, self._answer_wake_up)

    def start(self, *, must_leave_no_thread: bool) -> None:
        self._thread.start()
        self._listener.start(must_end=must_leave_no_thread)

    def close(self, patience: float) -> int:
        """Settle everything that is held. Gives how many messages could not be."""
        with self._changed:
            self._is_closing, self._wanted = True, 0
            self._changed.notify()
        self._thread.join(patience)
        self._listener.close(patience)
        return len(self._held)

    def serve_only(self, queues: Sequence[str]) -> None:
        with self._changed:
            if self._queues != tuple(queues):
                self._queues, self._look_at = tuple(queues), 0.0
                self._give_back_waiting()
                self._changed.notify()

    def look_now(self) -> None:
        with self._changed:
            self._look_at = 0.0
            if self._is_hungry():
                self._changed.notify()

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def unsettled(self) -> int:
        return len(self._held)

    def claimed(self) -> set[Message]:
        """Return the messages that this worker has claimed and not settled yet."""
        with self._changed:
            return set(self._held)

    @property
    def is_empty_handed(self) -> bool:
        """A claim that is under way may have taken a job that no one here has seen yet."""
        with self._changed:
            return not (self._held or self._is_claiming)

    @property
    def leased_until(self) -> float:
        return self._confirmed_at + self.driver.lease

    def news(self) -> tuple[list[Message], list[Message], float]:
        """Messages whose start is now recorded, messages that were lost, and until when the rest are ours."""
        with self._changed:
            started, lost, self._started, self._lost = self._started, self._lost, [], []
            return started, lost, self.leased_until

    def take(self, count_among: Callable[[list[Message]], int]) -> list[Message]:
        """The first of the waiting messages, as many as `count_among` says."""
        with self._changed:
            if not self._waiting or self._stale_at() < monotonic():
                return []
            count = count_among(self._waiting)
            taken = self._waiting[:count]
            del self._waiting[:count]
            self._wanted = max(0, self._wanted - count)
            while count:
                length, claimed_at = self._claimed_at.pop(0)
                if length > count:
                    self._claimed_at.insert(0, (length - count, claimed_at))
                count -= min(count, length)
            return taken

    def want(self, count: int) -> None:
        """How many unstarted messages to have at hand."""
        if count != self._wanted:
            with self._changed:
                self._wanted = count
                if self._is_hungry():
                    self._changed.notify()

    def untake(self, messages: list[Message], taken_at: float) -> None:
        """These were handed out and never started, so they are next."""
        with self._changed:
            if ours := [message for message in messages if message in self._held]:
                self._waiting[:0] = ours
                self._claimed_at.insert(0, (len(ours), taken_at))
                self._changed.notify()

    def finish(self, messages: Sequence[Message], *, at_once: bool, may_have_sequels: bool = False) -> None:
        with self._changed:
            if (
                may_have_sequels
            ):  # The next link of a chain then comes on the same round trip, with no wait for a wake-up.
                self._look_at = 0.0
            self._finished += messages
            deadline = 0.0 if at_once else monotonic() + ACK_WITHIN
            if deadline < self._ack_at:
                self._ack_at = deadline
                self._changed.notify()

    def put_back(self, back: Return) -> None:
        with self._changed:
            self._returns.append(back)
            self._changed.notify()

    def record_start(self, message: Message) -> None:
        with self._changed:
            self._starting.append(message)
            self._changed.notify()

    def _is_hungry(self) -> bool:
        return bool(self._queues) and len(self._waiting) <= self._wanted // 4 and self._wanted > 0

    def _stale_at(self) -> float:
        return self._claimed_at[0][1] + GIVE_BACK_AFTER if self._waiting else math.inf

    def _renew_at(self) -> float:
        return self._confirmed_at + self.driver.renew_every if self._held else math.inf

    def _claim_at(self) -> float:
        return self._look_at if self._is_hungry() else math.inf

    def _give_back_waiting(self) -> None:
        # All of them, and those of a claim that is under way, so that later ones do not overtake.
        self._has_given_back = True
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
                sleep(min(pause, self.driver.lease / 8))  # Once the store is back, a lease has half its length left.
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
                    self._give_back_waiting()
                due = min(self._renew_at(), self._claim_at(), self._ack_at)
                if self._returns or self._starting or now >= due or (self._is_closing and self._finished):
                    return True
                if self._is_closing and not self._is_claiming:
                    return False
                self._changed.wait(min(due, self._stale_at(), now + 60) - now)

    def _renew(self) -> None:
        began = monotonic()
        if began >= self._renew_at():
            lost = self.driver.renew(list(self._held))
            with self._changed:
                self._confirmed_at = began
                self._lose(lost)
            self._wake_supervisor()

    def _record_starts(self) -> None:
        if messages := self._starting[:]:
            lost = self.driver.renew(messages, starting=True)
            with self._changed:
                del self._starting[: len(messages)]
                self._started += [message for message in messages if message not in lost]
                self._lose(lost)
            self._wake_supervisor()

    def _lose(self, lost: list[Message]) -> None:
        if lost:
            self._held.difference_update(lost)
            self._lost += lost
            self._give_back_waiting()

    def _put_back(self) -> None:
        if returns := self._returns[:]:
            self.driver.put_back(returns)
            with self._changed:
                del self._returns[: len(returns)]
                self._held.difference_update([back.message for back in returns])
                self._look_at = 0.0
            self._wake_supervisor()

    def _exchange(self) -> None:
        with self._changed:
            began = monotonic()
            # Not ahead of messages that are on their way back to the front of the queue.
            may_claim = began >= self._claim_at() and not self._returns
            limit = min(self._wanted - len(self._waiting), LARGEST_CLAIM) if may_claim else 0
            if not limit and began < self._ack_at and not self._is_closing:
                return
            finished, queues = self._finished[:], self._queues
            self._is_claiming, self._has_given_back = bool(limit), False
            if limit:
                self._look_at = math.inf  # A wake-up during the round trip lowers it again.
        try:
            claimed, next_due = self._own_jobs.exchange(finished, queues, limit) if finished or limit else ([], None)
        except Exception:
            self._look_at, self._is_claiming = 0.0, False
            raise
        with self._changed:
            now = monotonic()
            self._is_claiming = False
            del self._finished[: len(finished)]
            self._ack_at = min(now, began + ACK_WITHIN) if self._finished else math.inf
            self._held.difference_update(finished)
            if not self._held:
                self._confirmed_at = began
            was_dry = not self._waiting  # Otherwise no worker thread is waiting for these.
            if claimed:
                self._held.update(claimed)
                self._waiting += claimed
                self._claimed_at.append((len(claimed), now))
                if self._has_given_back:
                    self._give_back_waiting()
            if limit:
                self.came_up_short = len(claimed) < limit and next_due != 0
                pause = min(self._poll, math.inf if next_due is None else next_due) if self.came_up_short else 0
                # Due rows that another worker has locked must not make this one spin.
                self._look_at = min(self._look_at, now + (pause if claimed else max(pause, 0.002)))
        if was_dry and claimed:
            self.deliver()

    def _answer_wake_up(self, session: SupervisorSession) -> None:
        """Claim on the listener's own thread if the worker is idle, since waking the fetcher's thread takes longer."""
        is_idle = self.came_up_short and self.outage.since is None
        if not is_idle or not self._round_trip_lock.acquire(blocking=False):
            self.look_now()
            return
        try:
            self._look_at = 0.0
            self._make_round_trip(session)
        finally:
            self._round_trip_lock.release()
            with self._changed:
                self._changed.notify()

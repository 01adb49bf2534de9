"""The maintenance that every worker shares. There is no leader: two workers can safely do a task at once."""

import logging
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic

from django_jobs.db.sessions import SupervisorSession
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.drivers.base import Driver
from django_jobs.drivers.environments import record_database_name
from django_jobs.lifecycle.announcing import run_receivers
from django_jobs.lifecycle.features import sweep_features
from django_jobs.lifecycle.pruning import prune_some
from django_jobs.worker.config import WorkerConfig
from django_jobs.worker.controls import Orders, read_orders
from django_jobs.worker.fetcher import Fetcher
from django_jobs.worker.maintenance.clock import ClockWatch
from django_jobs.worker.maintenance.discovery import REMEMBER_FOR, ServedQueues
from django_jobs.worker.maintenance.heartbeat import REFRESH_EVERY, Heartbeat
from django_jobs.worker.maintenance.lost_messages import LostMessages
from django_jobs.worker.outage import Outage
from django_jobs.worker.reloading.restarting import RestartWatch
from django_jobs.worker.stopping import StopControl, StopReason

logger = logging.getLogger("django_jobs.worker")

_RELAY_FOR = 1.0  # After this many seconds of relaying the outbox, the other tasks get a turn.
_WAIT_FOR_USER_CODE = 2.0

CallLater = Callable[[Callable[[], None]], object]


@dataclass
class MaintenanceTask:
    activity: str  # Completes "Cannot ..." in the log.
    every: float
    work: Callable[[], object]  # Returns True if it has more to do at once.
    at_exit: Callable[[], object] | None = None
    runs_user_code: bool = False  # Such a task gets its own thread, since that code may take any time.

    def __post_init__(self) -> None:
        self.outage = Outage(self.activity)
        self.due_at = 0.0  # Stays 0 while the task runs, and while it has more to do.

    def run(self, session: SupervisorSession) -> None:
        self.due_at, has_more = 0.0, False
        try:
            with session.round_trip():
                has_more = self.work() is True
        except Exception as error:
            self.outage.failed(error)
        else:
            self.outage.ended()
        self.due_at = 0.0 if has_more else monotonic() + self.every

    def finish(self, session: SupervisorSession) -> None:
        try:
            if self.at_exit:
                with session.round_trip():
                    self.at_exit()
        except Exception as error:
            logger.warning("Could not %s before stopping. %s", self.activity, error)


class Maintenance:
    def __init__(
        self,
        config: WorkerConfig,
        fetcher: Fetcher,
        stop_control: StopControl,
        heartbeat: Heartbeat,
        restarts: RestartWatch,
        wake: Callable[[], None],
        extra_tasks: list[MaintenanceTask],
    ) -> None:
        self.config = config
        self.is_worker_idle = False
        self.cancelled: frozenset[str] = frozenset()
        self._fetcher = fetcher
        driver = fetcher.driver
        self._stop_control = stop_control
        self._heartbeat = heartbeat
        self._wake_supervisor = wake
        self._restarts = restarts
        self._queues = ServedQueues(driver, config.queues)
        self._active = self._queues.names
        self._paused: frozenset[tuple[str, str]] = frozenset()
        self._closing = threading.Event()
        self._threads: list[threading.Thread] = []
        self._stores: list[Driver] = [driver]
        self._tasks = [
            MaintenanceTask("rescue jobs", driver.lease / 20, self._rescue),
            MaintenanceTask("read pauses and restarts", 1, lambda: self.apply_orders(read_orders())),
            MaintenanceTask("report this worker's state", driver.lease / 3, heartbeat.beat, heartbeat.remove),
            MaintenanceTask("report what this worker is doing", REFRESH_EVERY, heartbeat.refresh),
            MaintenanceTask("watch the database's clock", 2, ClockWatch().check),
            MaintenanceTask("check limits and unique jobs", 1, sweep_features),
            MaintenanceTask("prune the driver's unused data", 3600, lambda: driver.prune(self._queues.names) > 0),
            MaintenanceTask("prune finished jobs' records", 60, lambda: prune_some() > 0),
        ]
        if not driver.joins_transactions:
            self._stores.insert(0, get_outbox(config.connection).rows)
            self._tasks.insert(0, MaintenanceTask("relay the outbox", min(1, config.sleep), self._relay))
            lost = LostMessages(fetcher, self._queues)
            self._tasks.append(MaintenanceTask("report this worker's jobs", driver.lease / 4, lost.report_claimed))
            self._tasks.append(MaintenanceTask("look for lost messages", driver.lease / 3, lost.check))
            self._tasks.append(MaintenanceTask("record the database's name", 600, record_database_name))
        if self._queues.has_patterns:
            self._tasks += self._discovery_tasks(driver)
        if config.stop_when_empty or config.once:
            self._tasks.append(MaintenanceTask("see whether the queues are empty", 0.05, self._stop_if_empty))
        self._tasks += extra_tasks

    def _discovery_tasks(self, driver: Driver) -> list[MaintenanceTask]:
        """Each place has its own task, so that a store that is down hides no queue of another."""
        queues, every = self._queues, min(1, self.config.sleep)
        places = [("the store", max(every, driver.list_every), queues.look_in_store)]
        if not driver.joins_transactions:
            places.append(("the outbox", every, queues.look_in_outbox))
            places.append(("jobs' records", REMEMBER_FOR / 2, queues.look_in_records))
        return [
            MaintenanceTask(f"look for queues in {place}", seconds, partial(self._look_for_queues, look))
            for place, seconds, look in places
        ]

    def start(self, call_later: CallLater) -> None:
        shared = [task for task in self._tasks if not task.runs_user_code]
        for tasks in (shared, *([task] for task in self._tasks if task.runs_user_code)):
            serve = partial(self._serve, tasks, call_later)
            self._threads.append(threading.Thread(target=serve, name="jobs-maintenance", daemon=True))
            self._threads[-1].start()

    def stop(self) -> None:
        self._closing.set()

    def wait(self, timeout: float) -> None:
        shared, *others = self._threads
        shared.join(timeout)
        for thread in others:
            thread.join(_WAIT_FOR_USER_CODE)

    def _serve(self, tasks: list[MaintenanceTask], call_later: CallLater) -> None:
        run_receivers.set(call_later)  # A task may cancel a job, and a slow job_discarded receiver must not delay it.
        session = SupervisorSession()
        while not self._closing.wait(min(task.due_at for task in tasks) - monotonic()):
            for task in tasks:
                if task.due_at <= monotonic():
                    task.run(session)
        for task in tasks:
            task.finish(session)
        session.close()

    def apply_orders(self, orders: Orders) -> None:
        self._paused = orders.paused
        self._serve_unpaused_queues()
        self.cancelled = orders.cancelled
        if self._restarts.is_new(orders.restart) or self._heartbeat.id in orders.restarting:
            self._stop_worker(StopReason.RESTART)

    def find_queues(self) -> None:
        if self._queues.has_patterns:
            self._look_for_queues(self._queues.look_in_outbox)  # First, since jobs move from there to the store.
            self._look_for_queues(self._queues.look_in_store)

    def _look_for_queues(self, look: Callable[[], None]) -> None:
        look()
        self._serve_unpaused_queues()

    def _serve_unpaused_queues(self) -> None:
        names = self._fetcher.listener.queues = self._queues.names
        self._active = tuple(queue for queue in names if (self.config.connection, queue) not in self._paused)
        self._fetcher.serve_only(self._active)

    def _rescue(self) -> None:
        if self._fetcher.outage.since is not None:
            return  # The expired leases may be this worker's own.
        for store in reversed(self._stores):
            if rescued := store.rescue(self._queues.names):
                logger.warning("Rescued %d jobs from a process that stopped renewing their leases.", rescued)
                self._fetcher.poll_now()

    def _relay(self) -> bool:
        outbox, queues = get_outbox(self.config.connection), self._queues.names
        outbox.sweep(queues)
        return bool(queues) and outbox.relay(queues, sys.maxsize, within=_RELAY_FOR) > 0

    def _stop_if_empty(self) -> None:
        if any(task.runs_user_code and not task.due_at for task in self._tasks):
            return  # The scheduler may be about to dispatch a job.
        # Count twice, since a job that ends elsewhere may dispatch to a queue that was just counted.
        if self.is_worker_idle and self._is_empty() and self._is_empty() and self._fetcher.has_no_jobs:
            self._stop_worker(StopReason.EMPTY)

    def _is_empty(self) -> bool:
        self.find_queues()
        if sweep_features() or get_outbox(self.config.connection).sweep(self._active):
            return False
        counts = (stats for store in self._stores for stats in store.stats_many(self._active).values())
        # --once does not wait for other workers' jobs.
        return not any(count.ready or (count.reserved and not self.config.once) for count in counts)

    def _stop_worker(self, reason: StopReason) -> None:
        self._stop_control.stop(reason)
        self._wake_supervisor()

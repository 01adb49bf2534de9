"""queue_work: wires a pool, a fetcher and a lifecycle together. It runs no job code."""

import logging
import os
import threading
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial
from time import monotonic
from typing import NamedTuple

from django.apps import apps

from django_jobs import signals
from django_jobs.db.access import get_dialect
from django_jobs.db.availability import DatabaseHealth
from django_jobs.db.sessions import SupervisorSession, cut_overdue_round_trips, database_health
from django_jobs.drivers import get_driver
from django_jobs.exceptions import JobsError, StoreUnavailable
from django_jobs.worker.completer import Completer
from django_jobs.worker.config import WorkerConfig
from django_jobs.worker.controls import read_orders
from django_jobs.worker.fetcher import Fetcher
from django_jobs.worker.ipc.status_table import StatusTable
from django_jobs.worker.launching.launcher import Launcher
from django_jobs.worker.launching.preloading import preload
from django_jobs.worker.maintenance.activity import Activity
from django_jobs.worker.maintenance.capacity import connection_warnings
from django_jobs.worker.maintenance.heartbeat import Heartbeat, unserved_queues
from django_jobs.worker.maintenance.tasks import Maintenance, MaintenanceTask
from django_jobs.worker.pool.outcomes import Observer, OutcomeRouter
from django_jobs.worker.pool.pool import Pool
from django_jobs.worker.pool.selector import Selector
from django_jobs.worker.reloading.restarting import Invocation, RestartWatch
from django_jobs.worker.reporting.health import HealthFile
from django_jobs.worker.reporting.output import Output
from django_jobs.worker.stopping import StopControl, StopReason

logger = logging.getLogger("django_jobs.worker")

_LAST_WAIT = 10


class Watchers(NamedTuple):
    """What the layers beside this one add to a worker."""

    observers: list[Observer]
    maintenance: list[MaintenanceTask]


def work(config: WorkerConfig, output: Output, watchers: Watchers, *, owns_process: bool) -> None:
    """On queue_restart, a worker that does not own its process just returns."""
    invocation = Invocation(apps.get_app_config("django_jobs").code_loaded_at) if owns_process else None  # type: ignore[attr-defined]
    for doubt in invocation.doubts if invocation else ():
        logger.warning("%s", doubt)
    restarts = invocation.watch if invocation else RestartWatch(monotonic())
    reason = Supervisor(config, output, restarts).run(watchers, owns_process=owns_process)
    if reason is StopReason.BROKEN:
        raise JobsError("Executor processes cannot start. Their errors are above.")
    if reason is StopReason.RESTART and invocation:
        invocation.repeat()


class Supervisor:
    def __init__(self, config: WorkerConfig, output: Output, restarts: RestartWatch) -> None:
        self.restarts = restarts
        self.config = config
        self.output = output
        self.driver = get_driver(config.connection)
        for queue in config.queues:
            self.driver.check_job(queue, timeout=config.job_options.get("timeout"))
        self.stop_control = StopControl(config)
        self.health = HealthFile(config.health_file) if config.health_file is not None else None
        self.heartbeat = Heartbeat(config)
        self.status_table = StatusTable(config)
        self._database_health = self._best_database_health = DatabaseHealth.FINE

    def run(self, watchers: Watchers, *, owns_process: bool) -> StopReason:
        with ExitStack() as stack:
            stack.callback(self._remove_health_file)
            if get_dialect().is_private:
                raise JobsError(
                    "A worker's processes cannot see a database in memory or an open transaction. "
                    "In a test, run jobs with django_jobs.testing.fake() and its drain()."
                )
            preload(self.config.connection)
            # The fork server is forked first, so that it holds nothing of the supervisor's.
            launcher = stack.enter_context(closing(Launcher(self.config, self.status_table)))
            selector = stack.enter_context(closing(Selector()))
            stack.enter_context(self.stop_control.handling_signals(selector.wake_writer.fileno()))
            fetcher = Fetcher(self.driver, self.config.queues, self.config.sleep, selector.wake)
            maintenance = Maintenance(
                self.config, fetcher, self.stop_control, self.heartbeat, self.restarts, selector.wake
            )
            for task in watchers.maintenance:
                maintenance.add(task)
            outcomes = OutcomeRouter(fetcher, Completer(fetcher, selector.wake), [self.output, *watchers.observers])
            pool = Pool(launcher, selector, outcomes)
            fetcher.deliver = partial(selector.stand_in, partial(self._hand_out, pool, outcomes))
            self._introduce(maintenance, selector)
            fetcher.start(must_leave_no_thread=not owns_process)
            maintenance.start()
            stack.callback(maintenance.wind_up)
            reason = self._loop(selector, pool, outcomes, maintenance)
            self._settle(outcomes, maintenance)
        reason = self.stop_control.reason or reason  # A signal may have come since.
        self._say("stopped", f"Stopped ({reason}).", reason=reason)
        signals.worker_stopped.send_robust(None, reason=reason)
        return reason

    def _settle(self, outcomes: OutcomeRouter, maintenance: Maintenance) -> None:
        """They share one wait. The fetcher has a moment more, since its store may not be the one that is down."""
        began, patience = monotonic(), min(self.driver.lease, _LAST_WAIT)
        maintenance.wind_up()
        outcomes.completer.close(patience)
        if unsettled := outcomes.fetcher.close(max(began + patience - monotonic(), 1)):
            logger.error("Stopping with %d jobs unsettled. They run again when their leases expire.", unsettled)
        maintenance.wait(began + _LAST_WAIT - monotonic())

    def _remove_health_file(self) -> None:
        if self.health and self.stop_control.reason is not StopReason.RESTART:
            self.health.remove()

    def _inspect_stores(self, maintenance: Maintenance, findings: Future[list[str]]) -> None:
        """On a thread of its own, so that a silent store holds up neither signals nor the health file."""
        warnings: list[str] = []
        try:
            with closing(SupervisorSession()) as session, session.round_trip():
                maintenance.obey(read_orders())  # Fails here, and clearly, if the tables are missing.
                self.heartbeat.announce()
                if warnings := connection_warnings(self.config):
                    self._best_database_health = DatabaseHealth.IN_DOUBT
                warnings += self.driver.risks()
                for connection in dict.fromkeys((self.config.connection, "database")):
                    warnings += (
                        f"No worker serves the queue {queue!r} on {connection!r}, which holds {count} job(s). "
                        f"Run: manage.py queue_work {connection} --queue {queue}"
                        for queue, count in unserved_queues(connection)
                    )
        except StoreUnavailable as error:
            warnings.append(f"{str(error).removesuffix('.')}. The worker will wait for it.")
        except Exception as error:
            findings.set_exception(error)
            return
        findings.set_result(warnings)

    def _introduce(self, maintenance: Maintenance, selector: Selector) -> None:
        config = self.config
        findings: Future[list[str]] = Future()
        findings.add_done_callback(lambda _: selector.wake())
        inspection = threading.Thread(
            target=self._inspect_stores, args=(maintenance, findings), name="jobs-inspection", daemon=True
        )
        inspection.start()
        while not findings.done() and self.stop_control.reason is not StopReason.SIGNAL:
            self._keep_watch(monotonic(), is_ready=False)
            selector.wait(1)
        warnings = []
        if findings.done():
            inspection.join()
            warnings = findings.result()
        text = f"Working on {', '.join(config.queues)} ({config.connection}) as process {os.getpid()}."
        self._say("started", text, connection=config.connection, queues=config.queues, pid=os.getpid())
        for warning in warnings:
            self._say("notice", warning)
        signals.worker_started.send_robust(None, connection=config.connection, queues=config.queues)

    def _loop(self, selector: Selector, pool: Pool, outcomes: OutcomeRouter, maintenance: Maintenance) -> StopReason:
        stop_control, fetcher = self.stop_control, outcomes.fetcher
        is_stopping = False
        describe_at = 0.0
        while True:
            now = monotonic()
            pool.tend(now)
            stop_control.check(now, outcomes.runs)
            if pool.is_broken:
                stop_control.stop(StopReason.BROKEN)
            if stop_control.reason and not is_stopping:
                is_stopping = True
                pool.stop(now)
                self._announce_stop(stop_control.reason, pool.in_hand)
                continue
            # With no kill to fear, it waits out an outage, or the jobs that it has finished would run again.
            is_settled = fetcher.unsettled <= outcomes.completer.refused
            may_leave = is_settled or stop_control.reason is StopReason.SIGNAL or pool.is_broken
            if stop_control.reason and pool.is_finished and may_leave:
                return stop_control.reason
            if now >= stop_control.interrupt_at:
                pool.interrupt()
            pool.cancel(maintenance.cancelled)
            self._hand_out(pool, outcomes)
            if now >= describe_at:
                self.heartbeat.activity, describe_at = Activity.of(pool, is_stopping=is_stopping), now + 0.5
            maintenance.is_worker_idle = not (fetcher.has_waiting or pool.in_hand)
            self._keep_watch(now, is_ready=fetcher.outage.since is None and pool.has_booted and not is_stopping)
            selector.wait(min(pool.next_look(), stop_control.next_look(now)))

    def _hand_out(self, pool: Pool, outcomes: OutcomeRouter) -> None:
        budget = 0 if outcomes.completer.is_behind else self.stop_control.budget(outcomes.runs + pool.in_hand)
        pool.hand_out(monotonic(), budget)

    def _keep_watch(self, now: float, *, is_ready: bool) -> None:
        cut_overdue_round_trips()
        if (health := max(database_health(), self._best_database_health)) != self._database_health:
            self._database_health = health
            self.status_table.set_database_health(health)
        if self.health:
            self.health.refresh(now, is_ready)

    def _announce_stop(self, reason: StopReason, running: int) -> None:
        if running:
            self._say("stopping", f"Stopping ({reason}) once the running jobs have finished.", reason=reason)
        signals.worker_stopping.send_robust(None, reason=reason)

    def _say(self, event: str, text: str, **details: object) -> None:
        logger.info("%s", text)
        self.output.say(event, text, **details)

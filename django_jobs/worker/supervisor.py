"""queue_work: connects the pool, the fetcher and maintenance. Its main thread runs no user code."""

import gc
import logging
import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from time import monotonic, sleep

from django.apps import apps

from django_jobs import signals
from django_jobs.core.risks import unaccepted
from django_jobs.db.access import get_dialect
from django_jobs.db.availability import DatabaseHealth
from django_jobs.db.sessions import SupervisorSession, cut_overdue_round_trips, database_health
from django_jobs.drivers import get_driver
from django_jobs.exceptions import JobsError, StoreUnavailable
from django_jobs.worker.completer import Completer
from django_jobs.worker.config import WorkerConfig
from django_jobs.worker.controls import read_orders
from django_jobs.worker.exiting import clean_up_for_exit, clean_up_with_deadline
from django_jobs.worker.fetcher import Fetcher
from django_jobs.worker.groups import reap_orphans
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
from django_jobs.worker.reporting.output import Output
from django_jobs.worker.reporting.reporter import Reporter
from django_jobs.worker.stopping import StopControl, StopReason

logger = logging.getLogger("django_jobs.worker")

# How many seconds a stopping worker waits for:
_STORE_WAIT = 10  # Its stores.
_RECEIVER_WAIT = 10  # Signal receivers, after a stop signal. Without a signal there is no limit.
_OUTPUT_WAIT, _OUTPUT_WAIT_AFTER_SIGNAL = 10, 3


def work(
    config: WorkerConfig, output: Output, observers: list[Observer], tasks: list[MaintenanceTask], *, owns_process: bool
) -> None:
    """Run a worker. Under call_command() it does not own its process, so on queue_restart it returns."""
    invocation = Invocation(apps.get_app_config("django_jobs").code_loaded_at) if owns_process else None  # type: ignore[attr-defined]
    for warning in invocation.warnings if invocation else ():
        logger.warning("%s", warning)
    restarts = invocation.watch if invocation else RestartWatch(monotonic())
    supervisor = Supervisor(config, output, restarts, owns_process=owns_process)
    reason = supervisor.run(observers, tasks)
    if invocation and not supervisor.reporter.has_written_everything:
        # Python's own exit would wait for ever to flush the stream or the log handler that is stuck.
        clean_up_with_deadline(1)
        if reason is StopReason.RESTART:
            invocation.restart()
        os._exit(int(reason is StopReason.BROKEN))
    if reason is StopReason.BROKEN:
        raise JobsError("Executor processes cannot start. Their errors are above.")
    if reason is StopReason.RESTART and invocation:
        clean_up_for_exit()
        invocation.restart()


class Supervisor:
    def __init__(self, config: WorkerConfig, output: Output, restarts: RestartWatch, *, owns_process: bool) -> None:
        self.owns_process = owns_process
        self.restarts = restarts
        self.config = config
        self.driver = get_driver(config.connection)
        for queue in config.queues:
            self.driver.check_job(queue.replace("*", "x"), timeout=config.job_options.get("timeout"))
        self.stop_control = StopControl(config)
        self.reporter = Reporter(output, config.health_file)
        self.heartbeat = Heartbeat(config)
        self._is_pid_one = os.getpid() == 1
        self.status_table = StatusTable(config)
        self._database_health = self._best_database_health = DatabaseHealth.FINE

    def run(self, observers: list[Observer], tasks: list[MaintenanceTask]) -> StopReason:
        with closing(Selector()) as selector, self.stop_control.handling_signals(selector.wake_writer.fileno()):
            try:
                reason = self._serve(selector, observers, tasks)
                reason = self.stop_control.reason or reason  # A signal may have come since the loop ended.
                self.reporter.say("stopped", f"Stopped ({reason}).", reason=reason)
                self.reporter.send(signals.worker_stopped, reason=reason)
            finally:
                self._finish_reporting()
        return self.stop_control.reason or reason

    def _serve(self, selector: Selector, observers: list[Observer], tasks: list[MaintenanceTask]) -> StopReason:
        with ExitStack() as stack:
            stack.callback(self.status_table.close)
            if get_dialect().is_private:
                raise JobsError(
                    "A worker's processes cannot see a database in memory or an open transaction. "
                    "In a test, run jobs with django_jobs.testing.fake() and its drain()."
                )
            launcher = Launcher(self.config, self.status_table, selector.listen, owns_process=self.owns_process)
            stack.callback(launcher.close)
            preload()  # Meanwhile, a clean fork server imports its libraries.
            self.driver.preload()
            if self.owns_process:
                gc.freeze()  # Claims cause full garbage collections, and each would scan the whole project.
            self.reporter.logging.attach_to_new_handlers()
            fetcher = Fetcher(self.driver, self.config.queues, self.config.sleep, selector.wake, self.config.weights)
            maintenance = Maintenance(
                self.config, fetcher, self.stop_control, self.heartbeat, self.restarts, selector.wake, tasks
            )
            completer = Completer(fetcher, selector.wake, self.reporter.call_later)
            outcomes = OutcomeRouter(fetcher, completer, [self.reporter.output, *observers])
            pool = Pool(launcher, selector, outcomes)
            pool.monitor(monotonic())  # Executors load the project while the stores are inspected.
            self._report_start(maintenance, selector)
            fetcher.start(join_on_close=not self.owns_process)
            maintenance.start(self.reporter.call_later)
            stack.callback(maintenance.stop)
            reason = self._loop(selector, pool, outcomes, maintenance)
            self._store_last_outcomes(outcomes, maintenance)
        return reason

    def _store_last_outcomes(self, outcomes: OutcomeRouter, maintenance: Maintenance) -> None:
        """Store the last outcomes. The fetcher gets at least a second, since a broker may be up during an outage."""
        began, timeout = monotonic(), min(self.driver.lease, _STORE_WAIT)
        maintenance.stop()
        outcomes.completer.close(timeout)
        if leased := outcomes.fetcher.close(max(began + timeout - monotonic(), 1)):
            logger.error("Could not acknowledge or requeue %d jobs. They run again when their leases expire.", leased)
        maintenance.wait(began + _STORE_WAIT - monotonic())

    def _finish_reporting(self) -> None:
        reporter, stop_control = self.reporter, self.stop_control
        if reporter.health and stop_control.reason is not StopReason.RESTART:
            reporter.health.remove()
        grace_left = max(1, stop_control.interrupt_at - monotonic())
        self._wait_until(lambda: reporter.receivers.is_idle, math.inf, after_signal=min(_RECEIVER_WAIT, grace_left))
        self._wait_until(lambda: reporter.has_written_everything, _OUTPUT_WAIT, after_signal=_OUTPUT_WAIT_AFTER_SIGNAL)
        reporter.close()

    def _wait_until(self, is_done: Callable[[], bool], seconds: float, *, after_signal: float) -> None:
        deadline = monotonic() + seconds
        while not is_done() and (now := monotonic()) < deadline:
            if self.stop_control.reason is StopReason.SIGNAL:
                deadline = min(deadline, now + after_signal)
            sleep(0.005)

    def _inspect_stores(self, maintenance: Maintenance, result: Future[list[str]]) -> None:
        """This runs on its own thread, so that a silent store delays neither signals nor the health file."""
        warnings: list[str] = []
        try:
            with closing(SupervisorSession()) as session, session.round_trip():
                maintenance.apply_orders(read_orders())  # This gives a clear error if the tables are missing.
                self.heartbeat.beat()
                maintenance.find_queues()
                if warnings := connection_warnings(self.config):
                    self._best_database_health = DatabaseHealth.IN_DOUBT
                warnings += unaccepted(self.driver.risks())
                for connection in dict.fromkeys((self.config.connection, "database")):
                    warnings += (
                        f"No worker serves the queue {queue!r} on {connection!r}, which holds {count} job(s). "
                        f"Run: manage.py queue_work {connection} --queue {queue}"
                        for queue, count in unserved_queues(connection)
                    )
        except StoreUnavailable as error:
            warnings.append(f"{str(error).removesuffix('.')}. The worker will wait for it.")
        except Exception as error:
            result.set_exception(error)
            return
        result.set_result(warnings)

    def _report_start(self, maintenance: Maintenance, selector: Selector) -> None:
        config = self.config
        result: Future[list[str]] = Future()
        inspection = threading.Thread(
            target=self._inspect_stores, args=(maintenance, result), name="jobs-inspection", daemon=True
        )
        inspection.start()
        self._wait_at_start(result.done, selector)
        warnings = []
        if result.done():
            inspection.join()
            warnings = result.result()
        shown = (f"{each}={config.weights.get(each, 1)}" if config.weights else each for each in config.queues)
        text = f"Working on {', '.join(shown)} ({config.connection}) as process {os.getpid()}."
        self.reporter.say("started", text, connection=config.connection, queues=config.queues, pid=os.getpid())
        for warning in warnings:
            self.reporter.say("notice", warning)
        self.reporter.send(signals.worker_started, connection=config.connection, queues=config.queues)
        self._wait_at_start(lambda: self.reporter.receivers.is_idle, selector)  # Claim no job before they have run.

    def _wait_at_start(self, is_done: Callable[[], bool], selector: Selector) -> None:
        while not is_done() and self.stop_control.reason is not StopReason.SIGNAL:
            self._check_health(monotonic(), is_ready=False)
            selector.wait(0.01)

    def _loop(self, selector: Selector, pool: Pool, outcomes: OutcomeRouter, maintenance: Maintenance) -> StopReason:
        stop_control, fetcher = self.stop_control, outcomes.fetcher
        is_stopping = False
        snapshot_at = 0.0
        while True:
            now = monotonic()
            pool.monitor(now)
            stop_control.check(now, outcomes.runs)
            if pool.is_broken:
                stop_control.stop(StopReason.BROKEN)
            if stop_control.reason and not is_stopping:
                is_stopping = True
                pool.stop(now)
                self._report_stop(stop_control.reason, pool.job_count)
                continue
            # Wait for an outage to end, or finished jobs would run again. After a signal, a kill may come first.
            is_all_stored = fetcher.leased_count <= outcomes.completer.refused
            may_exit = is_all_stored or stop_control.reason is StopReason.SIGNAL or pool.is_broken
            if stop_control.reason and pool.is_finished and may_exit:
                return stop_control.reason
            if now >= stop_control.interrupt_at:
                pool.interrupt()
            pool.cancel(maintenance.cancelled)
            self._assign_jobs(pool, outcomes)
            if now >= snapshot_at:
                self.heartbeat.activity, snapshot_at = Activity.of(pool, is_stopping=is_stopping), now + 0.5
            maintenance.is_worker_idle = not (fetcher.has_waiting or pool.job_count)
            self._check_health(now, is_ready=fetcher.outage.since is None and pool.has_booted and not is_stopping)
            if selector.wait(min(pool.next_check_in(), stop_control.next_check_in(now))) and fetcher.has_waiting:
                self._assign_jobs(pool, outcomes)  # A job has just been claimed. Start it before the rest of the loop.

    def _assign_jobs(self, pool: Pool, outcomes: OutcomeRouter) -> None:
        budget = 0 if outcomes.completer.is_behind else self.stop_control.budget(outcomes.runs + pool.job_count)
        pool.assign_jobs(monotonic(), budget)

    def _check_health(self, now: float, *, is_ready: bool) -> None:
        cut_overdue_round_trips()
        if (health := max(database_health(), self._best_database_health)) != self._database_health:
            self._database_health = health
            self.status_table.set_database_health(health)
        if self.reporter.health:
            self.reporter.health.refresh(now, is_ready)
        if self._is_pid_one:
            reap_orphans()

    def _report_stop(self, reason: StopReason, running: int) -> None:
        if running:
            self.reporter.say("stopping", f"Stopping ({reason}) once the running jobs have finished.", reason=reason)
        self.reporter.send(signals.worker_stopping, reason=reason)

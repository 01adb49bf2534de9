"""Starts a worker, with its scheduler, metrics, history and queue checks."""

from functools import partial

from django_jobs.conf import get_settings
from django_jobs.features.schedules.scheduler import scheduler_tick
from django_jobs.metrics.recorder import FLUSH_EVERY, Recorder
from django_jobs.operations import recent
from django_jobs.operations.long_waits import UnservedWatch, WaitWatch
from django_jobs.worker.config import WorkerConfig
from django_jobs.worker.maintenance.tasks import MaintenanceTask
from django_jobs.worker.pool.outcomes import Observer
from django_jobs.worker.reporting.output import Output
from django_jobs.worker.supervisor import work


def run_worker(config: WorkerConfig, output: Output, *, owns_process: bool) -> None:
    observers: list[Observer] = []
    tasks = [MaintenanceTask("prune the recent history", 60, recent.prune)]
    if tick := scheduler_tick():
        tasks.append(MaintenanceTask("dispatch scheduled jobs", 0.5, tick, runs_user_code=True))
    if get_settings().metrics:
        recorder = Recorder(config.connection)
        last_flush = partial(recorder.flush, is_last=True)
        observers.append(recorder)
        tasks.append(MaintenanceTask("store metrics", FLUSH_EVERY, recorder.flush, at_exit=last_flush))
    if get_settings().history:
        writer = recent.HistoryWriter(config.connection)
        observers.append(writer.sampler)
        tasks.append(MaintenanceTask("store the recent history", recent.WRITE_EVERY, writer.write, writer.write))
    if any(get_settings().long_wait.values()):
        for watch in (WaitWatch(), UnservedWatch()):
            tasks.append(MaintenanceTask(watch.activity, watch.every, watch.start_check, watch.finish))
    work(config, output, observers, tasks, owns_process=owns_process)

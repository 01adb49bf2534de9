"""Starts a worker, together with what watches it."""

from functools import partial

from django_jobs.conf import get_settings
from django_jobs.features.schedules.declaring import declared
from django_jobs.features.schedules.scheduler import Scheduler
from django_jobs.metrics.recorder import FLUSH_EVERY, Recorder
from django_jobs.operations.long_waits import UnservedWatch, WaitWatch
from django_jobs.worker.config import WorkerConfig
from django_jobs.worker.maintenance.tasks import MaintenanceTask
from django_jobs.worker.reporting.output import Output
from django_jobs.worker.supervisor import Watchers, work


def run_worker(config: WorkerConfig, output: Output, *, owns_process: bool) -> None:
    watchers = Watchers([], [])
    if declared:
        watchers.maintenance.append(
            MaintenanceTask("dispatch scheduled jobs", 0.5, Scheduler().tick, runs_user_code=True)
        )
    if get_settings().metrics:
        recorder = Recorder(config.connection)
        last_flush = partial(recorder.flush, is_last=True)
        watchers.observers.append(recorder)
        watchers.maintenance.append(MaintenanceTask("store metrics", FLUSH_EVERY, recorder.flush, at_exit=last_flush))
    if any(get_settings().long_wait.values()):
        for watch in (WaitWatch(), UnservedWatch()):
            watchers.maintenance.append(MaintenanceTask(watch.activity, watch.every, watch.start_check, watch.finish))
    work(config, output, watchers, owns_process=owns_process)

"""What the dashboard's counters and the recent history cost."""

import random
import time

from benchmarks import contenders
from benchmarks.work import work
from benchmarks.work.draining import drain, fill


@work("Drain no-op jobs with metrics, against without", "% of the rate lost")
def metrics(trial):
    return rate_lost(trial, "METRICS")


@work("Drain no-op jobs with the recent history, against without", "% of the rate lost")
def history(trial):
    return rate_lost(trial, "HISTORY")


def rate_lost(trial, setting):
    rates = {True: 0, False: 0}
    for is_on in (True, False, False, True):  # So that a drift in the machine's speed favours neither.
        trial.addresses["turned_off"] = None if is_on else setting
        rates[is_on] += drain(trial, trial.job_count("drain"), fill, "noop")
        trial.stop_workers()
    return 100 * (1 - rates[True] / rates[False])


@work("Count no-op jobs in the supervisor, 500 at a time", "µs of CPU a job")
def metrics_time(trial):
    return trial.call(count, trial.scaled(1000, least=1))


def count(batches):
    """By default, about the jobs of one flush, which is included."""
    from django_jobs.drivers import get_driver
    from django_jobs.metrics.recorder import Recorder

    contenders.current().dispatch_many(contenders.job("noop"), range(500))
    messages = get_driver("redis").exchange([], ["default"], 500).messages
    seconds = [[random.lognormvariate(-11.5, 0.3) for _ in messages] for _ in range(batches)]
    recorder = Recorder("redis")
    began = time.process_time()
    for times in seconds:
        recorder.succeeded(messages, times)
    recorder.flush()
    return (time.process_time() - began) / (batches * len(messages)) * 1e6


@work("Sample no-op jobs for the recent history, 500 at a time", "µs of CPU a job")
def history_time(trial):
    return trial.call(sample, trial.scaled(200, least=1))


def sample(batches):
    """By default, about the jobs of one write. The write is included, and is a full burst."""
    from django_jobs.drivers import get_driver
    from django_jobs.operations.recent import HistoryWriter

    contenders.current().dispatch_many(contenders.job("noop"), range(500))
    messages = get_driver("redis").exchange([], ["default"], 500).messages
    seconds, writer = [1e-5] * len(messages), HistoryWriter("redis")
    began = time.process_time()
    for _ in range(batches):
        writer.sampler.succeeded(messages, seconds)
    writer.write()
    return (time.process_time() - began) / (batches * len(messages)) * 1e6

"""What the dashboard's counters cost."""

import random
import time

from benchmarks import contenders
from benchmarks.work import work
from benchmarks.work.draining import drain, fill


@work("Drain no-op jobs with metrics, against without", "% of the rate lost")
def metrics(trial):
    rates = {True: 0, False: 0}
    for is_on in (True, False, False, True):  # So that a drift in the machine's speed favours neither.
        trial.addresses["metrics"] = is_on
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

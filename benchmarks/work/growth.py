"""What must not grow with the backlog."""

import statistics
import time

from benchmarks.backlog import fill_failed
from benchmarks.probes import peak_megabytes, private_megabytes, processor_seconds
from benchmarks.work import work
from benchmarks.work.draining import drain, fill

MILLION = 1_000_000
CLAIMS = 200
IDLE_SECONDS = 5


@work("Claim beside a million jobs of another queue", "times the cost", name="claim_other")
@work("Growth in peak memory while dispatching a million jobs", "MB", name="bulk_growth")
@work("Growth in a worker's memory over a million jobs", "MB", name="worker_growth")
def long_queue(trial):
    count = trial.scaled(MILLION, least=1000)
    trial.expect(count)
    cost, growth = trial.call(claim_beside, count, "probe", {})
    trial.start_workers()
    trial.wait_for_jobs(first=count // 10)
    pids = trial.worker_pids()
    early = private_megabytes(pids)
    trial.wait_for_jobs()
    return {"claim_other": cost, "bulk_growth": growth, "worker_growth": private_megabytes(pids) - early}


@work("Claim beside a million delayed jobs", "times the cost")
def claim_delayed(trial):
    return trial.call(claim_beside, trial.scaled(MILLION), "default", {"delay": 86400})[0]


def claim_beside(count, queue, options):
    """What `count` jobs on the default queue do to a claim from `queue`, and to their producer's memory."""
    alone, before = claim_seconds(queue), peak_megabytes()
    fill(count, "noop", options)
    growth = peak_megabytes() - before
    return claim_seconds(queue) / alone, growth


@work("Claim beside a million failed jobs", "times the cost", name="claim_failed")
@work("Retry a million failed jobs", name="retry_all")
@work("Growth in peak memory while retrying them", "MB", name="retry_growth")
def failures(trial):
    return trial.call(fail_and_retry, trial.scaled(MILLION))


def fail_and_retry(count):
    from django.core.management import call_command

    from django_jobs.models import QueuedJob

    alone = claim_seconds("default")
    fill(1, "noop", {"queue": "retried"})
    fill_failed(count, QueuedJob.objects.get().envelope, ["retried"])
    cost = claim_seconds("default") / alone
    before, began = peak_megabytes(), time.perf_counter()
    call_command("queue_retry", "all")
    rate = count / (time.perf_counter() - began)
    return {"claim_failed": cost, "retry_all": rate, "retry_growth": peak_megabytes() - before}


def claim_seconds(queue):
    """The median time to acknowledge one job and claim the next."""
    from django_jobs.conf import get_settings
    from django_jobs.drivers import get_driver

    fill(CLAIMS, "noop", {"queue": queue})
    driver, held, seconds = get_driver(get_settings().default), [], []
    for _ in range(CLAIMS):
        began = time.perf_counter()
        [_] = held = driver.exchange(held, [queue], 1).messages
        seconds.append(time.perf_counter() - began)
    driver.exchange(held, [], 0)
    return statistics.median(seconds)


@work("An idle worker, over all its processes", "% of a core")
def idle(trial):
    drain(trial, 20, fill, "noop")
    time.sleep(1)
    pids = trial.worker_pids()
    before = processor_seconds(pids)
    time.sleep(IDLE_SECONDS)
    return 100 * (processor_seconds(pids) - before) / IDLE_SECONDS

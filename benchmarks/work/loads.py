"""Loads and deployments that are less kind than no-op jobs on one queue."""

import math
import random
import statistics
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import psycopg

from benchmarks import contenders
from benchmarks.contenders import QUEUES
from benchmarks.work import work
from benchmarks.work.dispatching import produce
from benchmarks.work.draining import drain, fill, steady_rate
from tests.support.proxy import Proxy


@work("Drain jobs with a model argument")
def model_argument(trial):
    return drain(trial, trial.job_count("query"), fill_with_model)


def fill_with_model(count):
    from benchmarks.project.tasks import Customer, read

    contenders.current().dispatch_many(read, range(count), contenders.as_argument(Customer.objects.get()))


@work("Drain jobs with 100 KB of arguments")
def large_arguments(trial):
    return drain(trial, trial.job_count(), fill_with_text)


def fill_with_text(count):
    contenders.current().dispatch_many(contenders.job("carry"), range(count), random.Random(0).randbytes(50_000).hex())


@work("Drain jobs that fail once and retry")
def retries(trial):
    return drain(trial, 2 * trial.job_count(), fill_failing) / 2


def fill_failing(tries):
    contenders.current().dispatch_many(contenders.job("fail_once"), range(0, tries, 2))


@work("Drain delayed jobs that come due together")
def due_together(trial):
    count = trial.job_count()
    trial.expect(count)
    trial.start_workers()
    due = trial.call(fill_delayed, count)
    trial.wait_for_jobs()
    return count / (max(trial.tally.times[:count]) - due) * 1e9


def fill_delayed(count):
    fill(1, "idle")  # Connects, and loads whatever is lazy.
    began = time.perf_counter()
    fill(count // 10, "idle", {"delay": datetime.now(UTC) + timedelta(days=1)})  # Shows how long the rest will take.
    seconds = 1 + 15 * (time.perf_counter() - began)
    due, moment = time.monotonic_ns() + seconds * 1e9, datetime.now(UTC) + timedelta(seconds=seconds)
    fill(count, "noop", {"delay": moment})
    if time.monotonic_ns() > due:
        raise TimeoutError("The jobs came due before all were dispatched.")
    return due


@work("99th-percentile wait of 1 ms jobs among 2 s ones, with a process to spare", "ms")
def mixed(trial):
    count = trial.scaled(400, least=200)
    trial.expect(count)
    # Two slow jobs run at a time in four processes, so a short one waits only if the worker puts it behind one.
    trial.start_workers()
    sent = trial.call(send_mixed, count)
    trial.wait_for_jobs()
    waits = sorted(trial.tally.times[number] - sent[number] for number in range(50, count))
    return waits[math.ceil(0.99 * len(waits)) - 1] / 1e6


def send_mixed(count):
    """Ten at a time, 100 a second. A slow one leads every tenth burst."""
    from benchmarks.project.tasks import mixed, tally
    from tests.support.servers import wait_until

    sent = []
    for start in range(0, count, 10):
        numbers = range(start, min(count, start + 10))
        sent += [time.monotonic_ns()] * len(numbers)
        contenders.current().dispatch_many(mixed, numbers)
        wait_until(lambda: tally.runs[0], timeout=30)
        time.sleep(0.1)
    return sent


@work("Drain no-op jobs from 50 queues")
def many_queues(trial):
    return drain(trial, trial.job_count(), fill_queues)


def fill_queues(count):
    adapter, noop = contenders.current(), contenders.job("noop")
    for start, queue in enumerate(QUEUES):
        adapter.dispatch_many(adapter.with_options(noop, queue=queue), range(start, count, len(QUEUES)))


@work("Drain no-op jobs with 8 worker processes on one queue")
def many_workers(trial):
    # The queue is long, so that the first workers do not drain it while the rest start.
    return drain(trial, 5 * trial.job_count(), fill, "noop", workers=trial.adapter.WORKERS * 4)


@work("Drain no-op jobs from a store 1 ms away", name="distant_drain")
@work("Dispatch one at a time to a store 1 ms away", name="distant_single")
def distant(trial):
    url = trial.addresses.get("redis_url")
    port = urlsplit(url).port if url else trial.addresses["database"]["PORT"]
    with Proxy(port, delay=0.0005) as proxy:
        if url:
            trial.addresses["redis_url"] = url.replace(f":{port}", f":{proxy.port}")
        else:
            trial.addresses["database"]["PORT"] = proxy.port
            trial.addresses["postgres_url"] = trial.addresses["postgres_url"].replace(f":{port}", f":{proxy.port}")
        drained = drain(trial, trial.job_count(), fill, "noop", seconds=2)
        trial.stop_workers()
        return {"distant_drain": drained, "distant_single": trial.call(produce, "dispatch_each", trial.scaled(200))}


@work("Drain no-op jobs while an old transaction stays open")
def old_transaction(trial):
    with psycopg.connect(trial.addresses["postgres_url"]) as old:
        old.execute("SELECT pg_current_xact_id()")
        return drain(trial, trial.job_count("drain"), fill, "noop")


@work("Drain no-op jobs, with the default line for each going to a file", name="output")
@work("Drain no-op jobs with --verbosity 0", name="no_output")
def printing(trial):
    count = trial.job_count("drain")
    silent = drain(trial, count, fill, "noop", workers=_with_flags(trial, "--verbosity 0"))
    trial.stop_workers()
    trial.expect(count)
    trial.call(fill, count, "noop")
    with (trial.directory / "output").open("w") as output:
        trial.start_workers(output=output)
    trial.wait_for_jobs()
    return {"output": steady_rate(trial), "no_output": silent}


@work("From starting a worker to its first job", "ms")
def start_up(trial):
    trial.call(fill, 1, "noop")
    began = time.monotonic_ns()
    trial.start_workers()
    trial.wait_for_jobs()
    return (trial.tally.times[0] - began) / 1e6


@work("What the app adds to django.setup()", "ms")
def setup(trial):
    return trial.call(time_setup, trial.scaled(3, least=1))


def time_setup(repeats):
    import subprocess
    import sys

    # The ORM and the database's driver are in the baseline, as any app with a model would load them.
    script = """if True:
        import sys, time, django, django.db.models
        from django.conf import settings
        from benchmarks.project.settings import DATABASES
        apps = ["django.contrib.contenttypes", "django.contrib.auth", *sys.argv[1:]]
        settings.configure(DATABASES=DATABASES, INSTALLED_APPS=apps)
        began = time.perf_counter()
        django.setup()
        print(time.perf_counter() - began)"""

    def seconds(*apps):
        return float(subprocess.check_output([sys.executable, "-c", script, *apps]))

    return 1000 * statistics.median(seconds("django_jobs") - seconds() for _ in range(repeats))


def _with_flags(trial, flags):
    return [f"{command} {flags}" for command in trial.adapter.WORKERS]

"""Batches and chains."""

import statistics
import time

from django.apps import apps
from django.db import connection

from benchmarks import contenders
from benchmarks.trial import SECONDS, TIMEOUT
from benchmarks.work import work
from benchmarks.work.draining import drain, rate, steady_rate
from tests.support.servers import wait_until

LONG, SHORT = 150, 5


@work("Drain a batch or chord of no-op jobs, up to its callback")
@work("Dispatch a batch or chord", name="fill")
def batch(trial):
    count = trial.job_count()
    trial.expect(count + 1)
    filled = trial.call(send_batch, count)
    trial.start_workers()
    trial.wait_for_jobs()
    return {"fill": filled, "batch": steady_rate(trial)}


def send_batch(count):
    adapter, noop = contenders.current(), contenders.job("noop")
    start = time.perf_counter()
    adapter.dispatch_batch(noop, range(count), count)
    return count / (time.perf_counter() - start)


@work(f"Run one chain of {LONG} links", "links/s", short_title="a chain")
def chain(trial):
    trial.expect(SHORT + 100 * LONG)
    trial.start_workers()
    spans = trial.call(run_chains_in_turn, trial.jobs, SECONDS * trial.scale)
    trial.jobs = spans[-1][1]
    trial.wait_for_jobs()
    return statistics.median(rate(trial.tally.times[start:stop]) for start, stop in spans)


def run_chains_in_turn(most, seconds):
    """Run one chain after another for about `seconds`, and return the range of numbers of each."""
    from benchmarks.project.tasks import noop, tally

    def run(start, stop):
        contenders.current().dispatch_chain(noop, range(start, stop))
        wait_until(lambda: tally.runs[stop - 1], TIMEOUT, "The chain did not finish")
        return start, stop

    run(0, SHORT)  # This one waits for the workers to start.
    spans, deadline = [], time.monotonic() + seconds
    for start in range(SHORT, most, LONG):
        spans.append(run(start, start + LONG))
        if time.monotonic() > deadline:
            break
    return spans


@work(f"Run 600 chains of {SHORT} links", "links/s")
def chains(trial):
    return drain(trial, SHORT * trial.scaled(600), fill_chains)


def fill_chains(links):
    for start in range(0, links, SHORT):
        contenders.current().dispatch_chain(contenders.job("noop"), range(start, start + SHORT))


@work("Run a chain of 1,000 links, against one of 100", "times as long")
def chain_time(trial):
    short = trial.scaled(100, least=5)
    trial.expect(12 * short)
    trial.call(send_chains, short)
    trial.start_workers()
    trial.wait_for_jobs()
    began, middle, end = (trial.tally.times[links * short - 1] for links in (1, 2, 12))
    return (end - middle) / (middle - began)


def send_chains(short):
    """One to warm up, the short one and the long one, in turn."""
    from django_jobs import chain, dispatch

    noop = contenders.job("noop")
    spans = range(short), range(short, 2 * short), range(2 * short, 12 * short)
    dispatch(chain(chain(map(noop.job, span)) for span in spans))


@work("Store a chain of 1,000 links, against one of 100", "times the bytes")
def chain_bytes(trial):
    return trial.call(growth, 1000) / trial.call(growth, 100)


def growth(links):
    from django_jobs import chain, dispatch

    before = stored_bytes()
    dispatch(chain(map(contenders.job("noop").job, range(links))))
    return stored_bytes() - before


def stored_bytes():
    total = 0
    with connection.cursor() as cursor:
        for model in apps.get_app_config("django_jobs").get_models():
            cursor.execute(f"SELECT COALESCE(SUM(pg_column_size(stored.*)), 0) FROM {model._meta.db_table} stored")
            total += cursor.fetchone()[0]
    return total

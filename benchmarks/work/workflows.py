"""Durable workflows. Each step stores its result."""

import random
import statistics
import time

from benchmarks import contenders
from benchmarks.trial import TIMEOUT
from benchmarks.work import work
from benchmarks.work.draining import drain, fill, rate
from tests.support.servers import wait_until

SHORT = 5
WARM_UP = 10
SLEEPERS = 100_000


@work("Run the steps of one workflow", "steps/s")
def workflow_steps(trial):
    count = trial.job_count()
    drain(trial, count, fill_workflows, count)
    return rate(trial.tally.times[WARM_UP:count])


@work(f"Run 600 workflows of {SHORT} steps", "steps/s")
def workflows(trial):
    return drain(trial, SHORT * trial.scaled(600), fill_workflows, SHORT)


def fill_workflows(steps, each):
    for start in range(0, steps, each):
        contenders.current().dispatch_workflow(contenders.job("steps"), start, start + each)


@work("Event sent to workflow resumed", "ms")
def workflow_event(trial):
    count = WARM_UP + trial.scaled(40, least=5)
    trial.expect(2 * count)
    trial.start_workers()
    sent = trial.call(send_events, count)
    trial.wait_for_jobs()
    return statistics.median(trial.tally.times[2 * number + 1] - sent[number] for number in range(WARM_UP, count)) / 1e6


def send_events(count):
    """Return the time at which each send began. Each workflow has been waiting for a moment by then."""
    from benchmarks.project.tasks import listen, tally

    adapter, gaps, sent = contenders.current(), random.Random(0), []
    for number in range(0, 2 * count, 2):
        workflow_id = adapter.dispatch_workflow(listen, number)
        wait_until(lambda number=number: tally.runs[number], TIMEOUT, "The workflow did not start")
        time.sleep(gaps.uniform(0.025, 0.045))
        sent.append(time.monotonic_ns())
        adapter.send_event(workflow_id)
        wait_until(lambda number=number: tally.runs[number + 1], TIMEOUT, "The workflow did not resume")
    return sent


@work("Drain no-op jobs beside 100,000 sleeping workflows", "% of the usual rate", more_is_better=True)
def workflow_sleepers(trial):
    trial.call(start_sleeper)
    count = trial.job_count("drain")
    usual = drain(trial, count, fill, "noop")
    trial.stop_workers()
    trial.call(copy_sleeper, trial.scaled(SLEEPERS))
    return 100 * drain(trial, count, fill, "noop") / usual


def start_sleeper():
    contenders.job("hibernate").dispatch()


def copy_sleeper(count):
    """Copy the rows of the one sleeping workflow. Running that many would be slow."""
    from django.db import connection

    from django_jobs.models import JobRecord, WorkflowStep

    assert WorkflowStep.objects.get().wake_at
    with connection.cursor() as cursor:
        for model, ids in ((JobRecord, {"id"}), (WorkflowStep, {"workflow_id", "waiter_id"})):
            columns = [field.column for field in model._meta.fields if field is not model._meta.auto_field]
            values = ["md5(copy_number::text)" if column in ids else column for column in columns]
            table = model._meta.db_table
            cursor.execute(
                f"INSERT INTO {table} ({', '.join(columns)}) "
                f"SELECT {', '.join(values)} FROM {table}, generate_series(2, {count}) AS copy_number"
            )
        cursor.execute("CHECKPOINT")

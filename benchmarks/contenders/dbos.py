"""DBOS, launched in an AppConfig's ready(). A job is a workflow with no step, and a chain is one with a step a link."""

import functools
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from django.conf import settings as project_settings

QUEUE = "jobs"
VERSION = "1"
WORKERS = [f"-m benchmarks.project.call {__name__}.work []"] * 2
RATES = {"postgres": {"drain": 600, "one_key": 300}, "sqlite": {"drain": 500, "one_key": 300}}
# It only polls, by default once a second. Under a limit of one, each job waits for a poll.
QUEUE_OPTIONS = {
    "one_key": {"global_concurrency": 1, "polling_interval_sec": 0.001},
    "many_keys": {"partition_concurrency": 1, "worker_concurrency": 100, "polling_interval_sec": 0.01},
    **{
        work: {"partition_concurrency": 100, "worker_concurrency": 50, "polling_interval_sec": 0.01}
        for work in ("fair_one_key", "fair_many_keys", "fair_wait")
    },
}
USUAL_QUEUE_OPTIONS = {"worker_concurrency": 50, "polling_interval_sec": 0.01}


class Job(NamedTuple):
    name: str
    options: Callable  # Returns the enqueue options for one job, given its number.


def settings(trial):
    if trial["store"] == "sqlite":
        return {"DBOS_URL": f"sqlite:///{Path(trial['database']['NAME']).with_name('dbos.sqlite3')}"}
    return {"DBOS_URL": trial["postgres_url"].replace("postgresql:", "postgresql+psycopg:")}


def ready():
    from dbos import DBOS

    if f"{__name__}.work" not in sys.argv:
        return  # Producers use its client, or they would run jobs too.
    config = {"name": "bench", "application_version": VERSION, "system_database_url": project_settings.DBOS_URL}
    # Processes that share an id recover each other's running workflows.
    DBOS(config=config | {"executor_id": str(os.getpid()), "log_level": "WARNING"})
    DBOS.launch()
    DBOS.register_queue(QUEUE, **QUEUE_OPTIONS.get(project_settings.TRIAL["work"], USUAL_QUEUE_OPTIONS))


def install():
    from dbos import DBOS

    DBOS.migrate(project_settings.DBOS_URL)


def work():
    signal.pause()


def declare(uses_orm, key=None, unique=False, tracked=False, fair_by=None):
    from dbos import DBOS

    def options(number):
        if fair_by:
            return {"queue_partition_key": fair_by(number)}
        if unique:
            return {"deduplication_id": str(number)}
        return {"queue_partition_key": key(number)} if project_settings.TRIAL["work"] == "many_keys" else {}

    def register(function):
        name = function.__name__
        step = DBOS.step(name=f"{name}_step")(lambda number: function(number))

        @DBOS.workflow(name=name)
        def job(number):
            function(number)

        @DBOS.workflow(name=f"{name}_chain")
        def chain(numbers):
            for number in numbers:
                step(number)

        return Job(name, options)

    return register


@functools.cache
def engine():
    import sqlalchemy

    return sqlalchemy.create_engine(project_settings.DBOS_URL)


@functools.cache
def client():
    from dbos import DBOSClient

    return DBOSClient(system_database_url=project_settings.DBOS_URL, application_name="bench")


def _options(name):
    return {"queue_name": QUEUE, "workflow_name": name, "app_version": VERSION}


def dispatch_each(job, numbers):
    for number in numbers:
        client().enqueue(_options(job.name) | job.options(number), number)


def dispatch_many(job, numbers):
    # It has no bulk call, but one transaction saves the commits.
    enqueue = client().enqueue_in_transaction
    with engine().begin() as connection:
        for number in numbers:
            enqueue(connection, _options(job.name) | job.options(number), number)


def dispatch_chain(job, numbers):
    client().enqueue(_options(f"{job.name}_chain"), list(numbers))


@functools.cache
def _flow():
    from dbos import DBOS

    step = DBOS.step(name="step")(lambda function: function())
    return SimpleNamespace(step=lambda name, function: step(function), wait_for=DBOS.recv)


def declare_workflow(function):
    from dbos import DBOS

    flow = _flow()
    DBOS.workflow(name=function.__name__)(lambda *arguments: function(flow, *arguments))
    return function.__name__


def dispatch_workflow(name, *arguments):
    return client().enqueue(_options(name), *arguments).get_workflow_id()


def send_event(workflow_id):
    client().send(workflow_id, 1, "event")

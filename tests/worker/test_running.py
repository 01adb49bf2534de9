import json
import re

import pytest
from django.core.management import CommandError, call_command
from django.db import transaction

from django_jobs import dispatch_many
from django_jobs.models import FailedJob
from tests.sample.jobs.basic import explode, mark
from tests.sample.jobs.outcomes import Scripted


@pytest.mark.needs("keeps_order")
def test_a_worker_runs_jobs_in_the_order_of_their_dispatch(project, journal):
    mark.dispatch(0)
    with transaction.atomic():
        mark.dispatch(1)
        dispatch_many(mark.job(number) for number in range(2, 3000))

    project.drain()

    assert journal.labels() == list(range(3000))
    assert project.stats() == (0, 0, 0)


def test_a_job_that_keeps_raising_becomes_a_failed_job(project, journal):
    ticket = explode.dispatch("boom")

    project.drain()

    assert [entry["attempt"] for entry in journal.entries("ran")] == [1, 2, 3]
    failed = FailedJob.objects.get()
    assert failed.job_id == ticket.id
    assert failed.exception == "ValueError: boom"
    assert [error["attempt"] for error in failed.errors] == [1, 2, 3]


@pytest.mark.needs("priorities")
def test_queues_go_in_order_and_priority_within_each(project, journal):
    for queue, priority in [("low", 5), ("high", 0), ("high", 5), ("mail", 0)]:
        mark.options(queue=queue, priority=priority).dispatch(f"{queue} {priority}")

    worker = project.drain("--queue", "high, low")

    assert journal.labels() == ["high 5", "high 0", "low 5"]
    assert re.findall(r"No worker serves the queue '(\w+)'", worker.stdout) == ["mail"]


@pytest.mark.stores("sqlite", "sqs")
def test_a_running_worker_warns_once_of_a_queue_that_no_worker_serves(project, journal):
    project.configure(LONG_WAIT={"*": 1, "nightly": None})
    worker = project.worker()
    mark.dispatch()
    journal.wait_for("ran")

    mark.options(queue="nightly").dispatch()
    mark.options(queue="later", delay=600).dispatch()
    mark.options(queue="mail").dispatch()
    worker.wait_for_output("--queue mail")
    mark.options(queue="reports").dispatch()
    worker.wait_for_output("--queue reports")

    assert re.findall(r"No worker serves the queue '(\w+)'", worker.stdout + worker.stderr) == ["mail", "reports"]


def test_an_idle_worker_is_woken_long_before_its_next_poll(project, journal):
    project.worker("--sleep", 3600)

    for count in (1, 2, 3):
        mark.dispatch()
        journal.wait_for("ran", count)
    with transaction.atomic():
        mark.dispatch()
    journal.wait_for("ran", 4)
    mark.options(delay=0.5).dispatch()

    assert len(journal.wait_for("ran", 5)) == 5


def test_releases_spend_no_try(project, journal):
    Scripted.options(tries=1).dispatch(["release"] * 30 + ["ok"])

    project.drain()

    assert [entry["attempt"] for entry in journal.entries("ran")] == [1] * 31
    assert FailedJob.objects.count() == 0


@pytest.mark.stores("sqlite")
def test_each_job_gets_one_line_without_its_arguments(project):
    done, failed = mark.dispatch("a secret"), Scripted.dispatch(["fail", "a secret"])
    worker = project.drain()

    assert re.search(rf"done +{done.id} tests.sample.jobs.basic.mark \d+\.\d ms\n", worker.stdout)
    assert re.search(rf"failed +{failed.id} \S+Scripted \d+\.\d ms \(Fail\)\n", worker.stdout)
    assert "a secret" not in worker.stdout + worker.stderr

    mark.dispatch()
    quiet = project.drain("-v", 0)
    assert quiet.stdout + quiet.stderr == ""

    ticket = mark.dispatch()
    lines = [json.loads(line) for line in project.drain("--json").stdout.splitlines()]
    assert [(line["event"], line.get("id")) for line in lines] == [
        ("started", None),
        ("job", ticket.id),
        ("stopped", None),
    ]


@pytest.mark.stores("sqlite")
def test_signals_mark_each_step_and_a_receiver_that_raises_changes_nothing(project, journal):
    Scripted.dispatch(["fail"])
    Scripted.dispatch(["raise", "release", "ok"])

    project.drain(env={"RECORD_SIGNALS": "1"})

    labels = journal.labels("signal")
    steps = ["failed", "retrying", "released", "succeeded"]
    assert [name for name in labels if name.startswith("job")] == [
        f"job_{s}" for step in steps for s in ("started", step)
    ]
    assert [name for name in labels if name.startswith("worker")] == [
        "worker_started",
        "worker_stopping",
        "worker_stopped",
    ]
    assert [name for name in labels if name.startswith("executor")] == ["executor_started", "executor_stopping"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--processes", "two"], "--processes must be a number from 1 to 1000, or MIN:MAX, not 'two'"),
        (["--processes", "4:2"], "MIN:MAX"),
        (["--queue", "a/b"], "--queue must be a name"),
        (["--queue", " , "], "--queue must be a name"),
        (["--backoff", "1,soon"], "--backoff must be a duration"),
        (["--timeout=-1"], "--timeout must be a number of seconds"),
        (["databse"], "Did you mean 'database'"),
        (["sync"], "needs no worker"),
    ],
)
def test_a_bad_flag_names_its_cause(arguments, message):
    with pytest.raises(CommandError, match=re.escape(message)):
        call_command("queue_work", *arguments)


@pytest.mark.stores("sqlite")
def test_a_missing_table_says_to_migrate(project):
    project.use_database({"ENGINE": "django.db.backends.sqlite3", "NAME": str(project.folder / "new")}, migrate=False)

    worker = project.manage("queue_work")

    assert worker.wait() == 1
    assert "manage.py migrate" in worker.stderr
    assert "Traceback" not in worker.stderr

import json
import pickle
from datetime import UTC, datetime, timedelta
from importlib import import_module

import django
import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.utils import timezone

from django_jobs import Ticket
from django_jobs.contrib.tasks import JobsBackend
from django_jobs.contrib.tasks.api import TaskResultDoesNotExist, base
from django_jobs.exceptions import JobCancelled, JobCrashed
from django_jobs.models import FailedJob, JobNote, QueuedJob
from django_jobs.operations.arguments import readable
from django_jobs.testing import fake
from tests.sample.jobs.basic import nap
from tests.support.servers import wait_until

on_sqlite = pytest.mark.stores("sqlite")
BACKENDS = {
    "default": {"BACKEND": "django_jobs.contrib.tasks.JobsBackend", "QUEUES": [], "OPTIONS": {"backoff": 0}},
    "immediate": {"BACKEND": f"{base.__package__}.backends.immediate.ImmediateBackend"},
}


@pytest.fixture
def tasks(project):
    project.override(TASKS=BACKENDS)
    module = import_module("tests.sample.tasks")
    signals = (module.signals.task_enqueued, module.signals.task_started, module.signals.task_finished)
    for signal in signals:
        signal.connect(module.note)
    yield module
    for signal in signals:
        signal.disconnect(module.note)


def refreshed(result):
    result.refresh()
    return result


@on_sqlite
def test_a_task_that_logs_nothing_stores_no_lines(tasks, caplog):
    caplog.set_level("INFO", logger=base.__package__)
    with fake() as queue:
        result = tasks.add.enqueue(1, second=2)
        queue.drain()

        assert refreshed(result).return_value == 3
    assert "state=SUCCESSFUL" in caplog.text
    assert not JobNote.objects.exists()


def test_a_worker_that_never_imported_them_runs_tasks_and_keeps_their_results(project, tasks, journal):
    moved = tasks.elsewhere.using(backend="default", priority=9).enqueue()
    total = tasks.add.enqueue(1, second=2)
    described = async_to_sync(tasks.describe.using(priority=5).aenqueue)()
    retried, failed = tasks.stumbles.enqueue(2), tasks.stumbles.enqueue(3)
    waiting = tasks.add.get_result(total.id)
    assert (waiting.status, waiting.args, waiting.kwargs, waiting.attempts) == ("READY", [1], {"second": 2}, 0)

    output = project.drain().stdout

    assert [refreshed(each).return_value for each in (moved, total, retried)] == ["moved", 3, 2]
    assert refreshed(described).return_value == [described.id, 1, 5]
    assert total.enqueued_at - timedelta(seconds=1) < total.started_at == total.last_attempted_at <= total.finished_at
    assert (total.attempts, retried.attempts, len(retried.errors)) == (1, 3, 2)
    assert (refreshed(failed).status, failed.attempts) == ("FAILED", 3)
    assert [error.exception_class for error in failed.errors] == [ValueError] * 3
    assert "attempt 3" in failed.errors[-1].traceback
    assert FailedJob.objects.get().name == "tests.sample.tasks.stumbles"
    assert "tests.sample.tasks.stumbles" in output

    def heard(result):
        return [(each["status"], each["error"]) for each in journal.entries("signal", task=result.id)]

    assert heard(total) == [("READY", None), ("RUNNING", None), ("SUCCESSFUL", None)]
    assert heard(failed) == [("READY", None), *[("RUNNING", None)] * 3, ("FAILED", "ValueError")]
    assert {each["sender"] for each in journal.entries("signal")} == {"JobsBackend"}


@on_sqlite
def test_order_delay_crashes_cancelling_and_retrying(project, tasks, journal):
    for priority in (-5, 0, 5):
        tasks.add.using(priority=priority).enqueue(priority)
    later = tasks.add.using(run_after=timezone.now() + timedelta(hours=1)).enqueue(60)
    other = tasks.add.using(queue_name="other").enqueue(70)
    cancelled, crashed, unfit = tasks.add.enqueue(80), tasks.crashes_once.enqueue(), tasks.returns_a_set.enqueue()
    failed = tasks.stumbles.enqueue(3)
    Ticket(cancelled.id).cancel()
    project.drain()
    assert journal.labels() == [5, 0, -5]
    assert tasks.add.get_result(later.id).task == later.task
    assert (refreshed(other).status, project.stats("other").ready) == ("READY", 1)
    assert (refreshed(cancelled).status, cancelled.errors[0].exception_class) == ("FAILED", JobCancelled)
    assert (refreshed(crashed).status, crashed.errors[0].exception_class) == ("SUCCESSFUL", JobCrashed)
    assert (refreshed(unfit).status, unfit.attempts) == ("FAILED", 1)
    FailedJob.objects.get(job_id=failed.id).retry()
    project.drain()
    assert (refreshed(failed).return_value, failed.attempts) == (3, 4)


@on_sqlite
def test_only_a_signed_reference_is_imported(project, tasks, journal):
    project.configure(UNKNOWN_JOB_WAIT=0)
    (project.folder / "bystander.py").write_text("from tests.support import journal\njournal.record('imported')\n")
    result = tasks.add.enqueue(1)
    stored = json.loads(QueuedJob.objects.get().envelope) | {"job": "bystander.add"}
    QueuedJob.objects.update(envelope=json.dumps(stored))
    project.drain()
    assert "was not signed" in FailedJob.objects.get().exception
    with pytest.raises(TaskResultDoesNotExist):
        result.refresh()
    assert journal.entries("imported") == []


@on_sqlite
def test_a_task_belongs_to_its_transaction_and_takes_only_json(project, tasks):
    with transaction.atomic():
        result = tasks.add.enqueue(1)
        transaction.set_rollback(True)
    with pytest.raises(TypeError):
        tasks.add.enqueue(datetime.now(UTC))
    assert QueuedJob.objects.count() == 0
    for unknown in (result.id, "", "no such\0id", 123):
        with pytest.raises(TaskResultDoesNotExist):
            tasks.add.get_result(unknown)


@on_sqlite
def test_the_sync_connection_runs_a_task_at_once_with_naive_times_if_the_project_has_them(project, tasks):
    project.configure(DEFAULT="sync")
    project.override(USE_TZ=False, TIME_ZONE="Asia/Shanghai")
    result = refreshed(tasks.add.enqueue([1], (2,)))
    assert result.return_value == [1, 2]
    assert abs(result.finished_at - timezone.now()) < timedelta(minutes=5)


def fails():
    raise ValueError


@on_sqlite
@pytest.mark.skipif(django.VERSION[:2] == (6, 0), reason="Django 6.0's @task takes no further options.")
def test_the_decorator_takes_job_options(project, tasks):
    project.configure(DEFAULT="sync")
    assert refreshed(base.task(tries=2)(fails).enqueue()).attempts == 2
    if django.VERSION >= (6, 1):
        assert pickle.loads(pickle.dumps(tasks.add)) == tasks.add


@pytest.mark.parametrize(("options", "cause"), [({"trys": 1}, "Did you mean 'tries'"), ({"unique": True}, "Remove")])
def test_bad_options_are_a_check_error(options, cause):
    [error] = JobsBackend("default", {"OPTIONS": options}).check()
    assert cause in error.msg


SLOW_TO_UNDO = """
import time
from django_jobs.worker import completer
undo_start = completer.undo_start
completer.undo_start = lambda *arguments: (time.sleep(0.1), undo_start(*arguments))
"""


@pytest.mark.stores("postgresql")
def test_tasks_that_a_slow_one_held_up_are_not_overtaken(project, tasks, journal):
    with transaction.atomic():
        for number in range(400):
            tasks.add.enqueue(number)
            if number % 100 == 99:
                nap.dispatch(0.12)

    project.drain(settings=project.with_module(SLOW_TO_UNDO))

    assert journal.labels() == list(range(400))


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_tasks_behind_a_slow_one_show_as_waiting_and_can_be_cancelled(project, tasks, journal):
    with transaction.atomic():
        quick = [tasks.add.enqueue(number) for number in range(100)]
        slow = tasks.blocks.enqueue()
        behind = [tasks.add.enqueue(number) for number in range(100, 120)]
    project.worker()
    journal.wait_for("started")
    assert refreshed(slow).status == "RUNNING"
    wait_until(lambda: all(refreshed(each).status == "READY" for each in behind), timeout=30)
    assert Ticket(behind[0].id).cancel()
    journal.open_gate()
    project.wait_until_empty()
    ran = [*range(100), *range(101, 120)]
    assert sorted(journal.labels()) == ran
    assert [(refreshed(each).return_value, each.attempts) for each in quick + behind[1:]] == [(n, 1) for n in ran]


@on_sqlite
def test_a_secret_that_is_given_by_position_is_masked(project, tasks):
    result = tasks.log_in.enqueue("ada", "hunter2", "hunter3", "hunter4")

    shown = str(readable(json.loads(QueuedJob.objects.get().envelope)["args"]))
    project.drain()

    assert "ada" in shown
    assert "hunter" not in shown
    assert refreshed(result).args == ["ada", "hunter2", "hunter3", "hunter4"]
    assert result.return_value == ["ada", "hunter2", ["hunter3", "hunter4"]]


@on_sqlite
def test_the_fake_queue_knows_a_task(tasks):
    with fake() as queue:
        tasks.add.enqueue(1)

        assert len(queue.assert_dispatched(tasks.add)) == len(queue.assert_dispatched(tasks.add.func)) == 1
        queue.assert_not_dispatched(tasks.blocks)


@on_sqlite
def test_queue_check_loads_a_task_as_a_worker_would_and_sees_a_changed_signature(project, tasks):
    tasks.log_in.enqueue("ada", "hunter2")
    assert project.manage("queue_check").wait() == 0

    tasks.add.enqueue(1, retired=2)
    check = project.manage("queue_check")

    assert (check.wait(), "unexpected keyword argument 'retired'" in check.stdout) == (3, True)

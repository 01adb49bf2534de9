"""Tasks on real workers. Several tasks share one worker, because starting it is what takes the time."""

from datetime import UTC, datetime, timedelta

import pytest
from celery import chain, chord, group
from celery.exceptions import ChordError, SoftTimeLimitExceeded, TimeLimitExceeded, WorkerLostError
from django.db import transaction
from django.utils import translation

from django_jobs.models import FailedJob
from tests.support.failures import run
from tests.support.servers import wait_until

pytestmark = pytest.mark.stores("postgresql")


def failures():
    return sorted((failed.name, failed.exception_type.rpartition(".")[2]) for failed in FailedJob.objects.all())


def test_a_task_gets_its_request(project, app, tasks, journal):
    with translation.override("de"):
        described = tasks.describe.apply_async(task_id="order/7 é", headers={"tenant": "acme"})
    by_name = app.send_task("shop.add", (1, 2))
    audited = tasks.audited.delay()
    tasks.calls_a_job.delay()

    project.drain()

    assert described.get()["id"] == "order/7 é"
    assert described.get()["headers"]["tenant"] == "acme"
    assert described.get()["language"] == "en-us"
    assert by_name.get() == 3
    assert audited.get() == {"audited": audited.id}
    assert journal.labels() == ["from a job"]
    assert [each["name"] for each in journal.entries("signal", task_id=by_name.id)] == [
        "task_received",
        "task_prerun",
        "task_postrun",
    ]
    assert len(journal.entries("worker_process_init")) == 1
    assert len(journal.entries("worker_process_shutdown")) == 1


def test_a_worker_obeys_priorities_queues_and_expiry(project, tasks, journal):
    tasks.note.delay("plain")
    tasks.note.apply_async(["urgent"], priority=9)
    tasks.note.apply_async(["other queue"], queue="mail")
    expired = tasks.add.apply_async((1, 2), expires=datetime.now(UTC) - timedelta(seconds=1))

    project.drain()

    assert journal.labels() == ["urgent", "plain"]
    assert expired.state == "REVOKED"
    assert failures() == []


def test_a_database_error_fails_its_task_and_spares_the_process(project, tasks):
    result = tasks.bad_query.delay()

    project.drain()

    assert result.state == "FAILURE"
    assert failures() == [("shop.bad_query", "ProgrammingError")]


def test_celery_decides_about_retries_and_errors(project, tasks, journal):
    counted = tasks.count_down.delay(3)
    flaky = tasks.flaky.delay()
    expected = tasks.expected.delay()
    ignored = tasks.ignored.delay()
    requeued = tasks.rejected.delay(requeue=True)
    tasks.rejected.delay(requeue=False)
    waiting = tasks.waits_for_another.delay()

    worker = project.worker()
    project.wait_until_empty()
    worker.stop()

    assert counted.get() == 3
    assert journal.labels() == ["flaky"] * 3
    assert isinstance(flaky.result, ConnectionError)
    assert worker.stderr.count("The partner is slow.") == 3
    assert "raised unexpected" not in worker.stderr
    assert isinstance(expected.result, KeyError)
    assert "no such order" not in worker.stderr
    assert ignored.state == "PENDING"
    assert requeued.get() == "redelivered"
    assert "Never call result.get() within a task" in str(waiting.result)
    assert failures() == [
        ("shop.expected", "KeyError"),
        ("shop.flaky", "ConnectionError"),
        ("shop.rejected", "Reject"),
        ("shop.waits_for_another", "RuntimeError"),
    ]


@pytest.mark.stores("sqlite", "postgresql", "mariadb", "redis")
def test_chains_groups_chords_and_links(project, tasks, journal):
    add, total = tasks.add, tasks.total
    chained = chain(add.s(1, 1), add.s(10), add.s(100)).delay()
    grouped = group(add.s(n, n) for n in range(3)).delay()
    with transaction.atomic():
        summed = chord([add.s(n, n) for n in range(20)], total.s()).delay()
    nested = (add.s(1, 1) | group(add.s(1), add.s(2) | add.s(3)) | total.s()).delay()
    broken = chord([add.s(1, 1), add.s(1, "one")], total.s()).delay()
    add.apply_async((20, 22), link=tasks.note.s())
    failing = add.apply_async((1, None), link_error=tasks.errback.s())

    project.worker("--processes", "2")

    assert chained.get(timeout=60) == 112
    assert grouped.get(timeout=60) == [0, 2, 4]
    assert summed.get(timeout=60) == 380
    assert nested.get(timeout=60) == 10
    assert isinstance(broken.get(timeout=60, propagate=False), ChordError)
    project.wait_until_empty()
    assert journal.labels() == [42]
    assert len(journal.entries("total")) == 2
    assert len(journal.entries("errback", error="TypeError", task_id=failing.id)) == 1


@pytest.mark.stores("redis")
def test_the_projects_own_result_backend_keeps_working(project, app, servers):
    settings = {"CELERY_RESULT_BACKEND": servers.shared("redis").url}
    project.worker(settings=settings)

    client = project.python("-m", "tests.celery_bridge.client", settings=settings)

    assert client.wait() == 0
    assert client.stdout.split() == ["RedisBackend", "12"]


def test_a_failed_task_is_kept_with_masked_arguments_and_can_be_retried(project, tasks, journal):
    result = tasks.log_in.apply_async(("ada", "hunter2"), {"api_key": "k3y"}, link=tasks.echo.si(token="t0ken"))
    worker = project.worker()
    failed = wait_until(FailedJob.objects.first, timeout=60)
    project.wait_until_empty()

    assert journal.labels() == ["ada"]
    assert failed.name == "shop.log_in"
    assert "in log_in" in failed.errors[-1]["traceback"]
    shown = run("queue_show", failed.job_id).out + worker.stdout + worker.stderr
    assert "'ada'" in shown
    assert [secret for secret in ("hunter2", "k3y", "t0ken") if secret in shown] == []
    assert result.state == "FAILURE"

    tasks.record("repaired")
    failed.retry()
    project.wait_until_empty()

    assert tasks.log_in.AsyncResult(result.id).get() == "hunter2"
    assert failures() == []


def test_a_task_that_no_worker_knows_is_kept(project, app):
    project.configure(UNKNOWN_JOB_WAIT=0)
    app.send_task("shop.renamed", (1, 2))

    project.drain()

    assert "no task named 'shop.renamed'" in FailedJob.objects.get(name="shop.renamed").exception


@pytest.mark.stores("postgresql", "redis")
def test_only_acks_late_runs_a_task_again_after_a_crash(project, tasks, journal):
    early = tasks.crashes.apply_async(link_error=tasks.errback.s())
    late = tasks.crashes_late.delay()

    project.worker()
    project.wait_until_empty()

    assert sorted(journal.labels()) == ["early", "late", "late"]
    assert late.get() == "survived"
    assert isinstance(early.result, WorkerLostError)
    assert len(journal.entries("on_failure", error="WorkerLostError", task_id=early.id)) == 1
    assert len(journal.entries("errback", error="WorkerLostError")) == 1
    assert failures() == [("shop.crashes", "JobCrashed")]


def test_a_task_that_the_end_of_grace_interrupts_is_put_back(project, tasks, journal):
    result = tasks.stuck.delay()
    worker = project.worker("--grace", "0")
    journal.wait_for("stuck")

    worker.stop()

    assert project.stats().ready == 1
    assert result.state == "PENDING"


@pytest.mark.parametrize("threads", ["1", "3"])
def test_time_limits(project, tasks, journal, threads):
    tidy = tasks.cleans_up.delay()
    soft = tasks.gives_up.apply_async(soft_time_limit=1)
    hard = tasks.stuck.apply_async(time_limit=1)

    worker = project.drain("--threads", threads)

    assert ("runs alone in its process" in worker.stderr) is (threads != "1")
    assert tidy.get() == "cleaned up"
    assert isinstance(soft.result, SoftTimeLimitExceeded)
    assert isinstance(hard.result, TimeLimitExceeded)
    assert failures() == [("shop.gives_up", "SoftTimeLimitExceeded"), ("shop.stuck", "JobTimeout")]


def test_a_task_can_use_the_database_after_its_soft_limit_cut_a_query_short(project, tasks):
    result = tasks.slow_query.delay()

    project.drain()

    assert result.result == "cleaned up"


def test_the_last_retry_shows_no_arguments(project, tasks):
    tasks.count_down.delay(100)

    worker = project.drain()

    failed = FailedJob.objects.get()
    assert "Can't retry shop.count_down" in failed.exception
    assert worker.stderr.count("will run again, as a new job") == 5
    shown = [line for line in run("queue_show", failed.job_id).out.splitlines() if "Can't retry" in line]
    assert "args:" not in worker.stderr + "".join(shown)


def test_revoking(project, tasks, journal):
    waiting = tasks.note.delay("revoked")
    waiting.revoke()
    running = tasks.stuck.delay()
    project.worker()
    journal.wait_for("stuck")

    running.revoke(terminate=True)
    project.wait_until_empty()

    assert journal.labels() == []
    assert running.state == "REVOKED"
    assert len(journal.entries("signal", name="task_revoked")) == 2
    assert failures() == []


def test_celery_worker_refuses_to_start(project, app):
    worker = project.python("-m", "celery", "--app", "tests.celery_bridge.shop", "worker")

    assert worker.wait() != 0
    assert "Run `manage.py queue_work` instead" in worker.stderr


def test_celerys_commands_send_a_task_and_read_its_result(project, app):
    def celery(*arguments):
        # The import is that of the package's entry point, which exists only if the package is installed.
        program = "import django_jobs.contrib.celery.aliases, celery.__main__; celery.__main__.main()"
        process = project.python("-c", program, "--app", "tests.celery_bridge.shop", *arguments)
        assert process.wait() == 0
        return process.stdout.strip()

    task_id = celery("call", "shop.add", "--args", "[1, 2]")
    project.drain()

    assert celery("result", task_id) == "3"

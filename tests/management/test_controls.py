from datetime import timedelta

import pytest
from django.utils import timezone

from django_jobs.db.access import store_now
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.drivers.base import Outgoing
from django_jobs.models import FailedJob, QueuedJob, Worker
from tests.sample.jobs.basic import held, mark
from tests.support.failures import make_failed, run, sealed


@pytest.mark.stores("sqlite")
def test_restart_lets_the_running_job_finish_and_stops_the_worker_for_that_reason(project, journal):
    held.dispatch()
    worker = project.worker()
    journal.wait_for("started")

    assert run("queue_restart") == (0, "Asked 1 worker to restart.\n", "")

    worker.wait_for_output("restart")
    journal.open_gate()
    journal.wait_for("finished")
    project.wait_until_empty()
    assert len(journal.entries("started")) == 1


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("command", ["queue_work", "queue_pause", "queue_clear", "queue_status", "queue_check"])
def test_a_queue_given_as_the_connection_points_to_the_flag(project, command):
    result = run(command, "mail")
    assert result.code == 1
    assert "write --queue mail" in result.err


def test_a_paused_queue_keeps_its_jobs_until_it_is_resumed(project, journal):
    assert "/mail is now paused" in run("queue_pause", "--queue", "mail,sms").out
    assert "already paused" in run("queue_pause", "--queue", "mail").out
    mark.options(queue="mail").dispatch("mail")
    mark.dispatch("default")
    project.worker("--queue", "mail,default")
    journal.wait_for("ran")
    assert (journal.labels(), project.stats("mail").ready) == (["default"], 1)

    resumed = run("queue_resume", project.driver.name, "--queue", "mail")

    journal.wait_for("ran", label="mail")
    assert f"Still paused: {project.driver.name}/sms" in resumed.out


def test_clear_deletes_what_waits_and_leaves_running_jobs_and_other_queues(project, journal):
    held.dispatch()
    worker = project.worker("--once")
    journal.wait_for("started")
    mark.dispatch()
    mark.options(delay=3600).dispatch()
    mark.options(queue="mail").dispatch()

    assert "Deleted 2 jobs" in run("queue_clear", "--force").out

    assert (project.stats(), project.stats("mail")) == ((0, 0, 1), (1, 0, 0))
    journal.open_gate()
    assert worker.wait() == 0
    assert journal.labels("finished") == ["gate"]


@pytest.mark.stores("redis")
def test_clear_empties_that_queues_outbox_unless_the_broker_is_down(project):
    server = project.own_server()
    get_outbox("redis").add([Outgoing(queue, sealed(mark.job())[1]) for queue in ("default", "mail")])

    assert "Deleted 1 job " in run("queue_clear", "--no-input").out
    server.stop()
    assert run("queue_clear", "--queue", "mail", "--no-input").code == 4
    assert QueuedJob.objects.get().queue == "mail"


@pytest.mark.stores("sqlite")
def test_clear_asks_first(project):
    mark.dispatch()

    unanswered = project.manage("queue_clear")
    assert (unanswered.wait(), project.stats().ready) == (1, 1)
    assert "--no-input" in unanswered.stderr

    agreed = project.manage("queue_clear", stdin="y\n")
    assert (agreed.wait(), project.stats().ready) == (0, 0)
    assert "(1 now) in database/default?" in agreed.stdout


@pytest.mark.django_db
@pytest.mark.parametrize("command", ["queue_pause", "queue_resume", "queue_clear", "queue_status", "queue_check"])
def test_a_wrong_connection_or_queue_is_named(command):
    assert "Did you mean 'database'?" in run(command, "databse").err
    assert "has no queues" in run(command, "sync").err
    assert run(command, "--queue", "a/b").code == 2


@pytest.mark.stores("sqlite", "postgresql")
def test_prune_deletes_only_what_is_old(project):
    for days in (31, 8, 0):
        make_failed(failed_at=timezone.now() - timedelta(days=days))
    for name, seconds in {"dead": -7200, "late": -10, "alive": 30}.items():
        Worker.objects.create(id=name, pid=1, started_at=0, alive_until=store_now(seconds))

    assert "Would delete 1 failed job older than 30d" in run("queue_prune", "--dry-run").out
    assert run("queue_prune", "--failed", "7").code == 2
    assert run("queue_prune", "--failed", "never").out == "Deleted 1 dead worker older than 1h.\n"
    assert FailedJob.objects.count() == 3
    run("queue_prune")
    assert FailedJob.objects.count() == 2
    run("queue_prune", "--failed", "7 days")
    assert FailedJob.objects.count() == 1
    assert set(Worker.objects.values_list("id", flat=True)) == {"late", "alive"}


@pytest.mark.stores("sqlite")
def test_an_empty_connection_name_clears_nothing(project):
    mark.dispatch()
    assert (run("queue_clear", "", "--no-input").code, project.stats().ready) == (2, 1)

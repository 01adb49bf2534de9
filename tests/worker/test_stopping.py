import signal

import pytest

from django_jobs import dispatch_many
from django_jobs.models import FailedJob, Worker
from tests.sample.jobs.basic import held, mark, nothing
from tests.sample.jobs.faults import occupy, wind_up_when_stopping


def test_sigterm_to_every_process_lets_the_running_job_finish_and_starts_no_more(project, journal):
    dispatch_many([held.job(), mark.job()])
    worker = project.worker()
    journal.wait_for("started")

    worker.signal(signal.SIGTERM, everyone=True)
    worker.wait_for_output("Stopping")
    journal.open_gate()

    assert worker.wait() == 0
    assert len(journal.entries("started")) == 1
    assert len(journal.entries("finished")) == 1
    assert project.stats() == (1, 0, 0)
    assert Worker.objects.count() == 0


def test_stopping_at_full_speed_repeats_no_job_and_leaves_none_leased(project, journal):
    dispatch_many(map(mark.job, range(20_000)))
    worker = project.worker("--processes", 2)
    journal.wait_for("ran", 500)

    assert worker.stop() == 0
    assert project.stats() == (20_000 - len(journal.labels()), 0, 0)

    project.drain()
    assert sorted(journal.labels()) == list(range(20_000))


def test_past_the_grace_jobs_are_released_with_their_tries_intact(project, journal):
    held.options(tries=1, max_crashes=0).dispatch()
    occupy.options(tries=1).dispatch("gil", 600)
    wind_up_when_stopping.dispatch()
    worker = project.worker("--processes", 3, "--grace", 4)
    journal.wait_for("started", 3)

    assert worker.stop() == 0
    assert project.stats() == (3, 0, 0)
    assert FailedJob.objects.count() == 0
    assert worker.stdout.count("interrupted") == 2
    assert worker.stdout.count("released") == 1

    journal.open_gate()
    project.worker("--processes", 3)
    journal.wait_for("finished", label="gate")
    assert [entry["attempt"] for entry in journal.entries("started", label="gate")] == [1, 1]


@pytest.mark.stores("sqlite")
def test_a_second_ctrl_c_interrupts_the_job(project, journal):
    held.dispatch()
    worker = project.worker()
    journal.wait_for("started")

    worker.signal(signal.SIGINT)
    worker.wait_for_output("Stopping")
    worker.signal(signal.SIGINT)

    assert worker.wait() == 0
    assert project.stats() == (1, 0, 0)


@pytest.mark.stores("sqlite", "redis")
def test_once_and_max_jobs_run_exactly_that_many(project):
    dispatch_many(nothing.job(number) for number in range(1000))

    assert project.manage("queue_work", "--once").wait() == 0
    assert project.stats() == (999, 0, 0)
    assert "Stopped (max-jobs)" in project.manage("queue_work", "--max-jobs", 700, "--processes", 2).stdout
    assert project.stats() == (299, 0, 0)


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(("flag", "reason"), [("--once", "empty"), ("--max-time=0.5", "max-time")])
def test_an_idle_worker_stops_when_asked_to(project, flag, reason):
    mark.options(delay=600).dispatch()

    worker = project.manage("queue_work", flag)

    assert worker.wait() == 0
    assert f"Stopped ({reason})" in worker.stdout

import signal

import pytest
from django.db import connection

from django_jobs import dispatch_many
from django_jobs.metrics.queries import series
from django_jobs.models import FailedJob
from tests.sample.jobs.basic import mark, nap
from tests.sample.jobs.faults import (
    HANGS,
    Hang,
    clean_up_slowly,
    hang_async,
    hang_behind_async_middleware,
    occupy,
    spin_and_profile_the_hook,
)
from tests.sample.jobs.workers import innocent
from tests.support.processes import is_alive
from tests.support.servers import wait_until


def test_every_kind_of_hang_ends_as_a_timeout_and_the_worker_goes_on(project, journal):
    dispatch_many([*map(Hang, HANGS), hang_async.job(), mark.job("after")])

    project.drain("--processes", 3)

    assert list(FailedJob.objects.values_list("exception_type", flat=True)) == ["JobTimeout"] * (len(HANGS) + 1)
    assert sorted((e["label"], e["error"]) for e in journal.entries("hook")) == [
        (h, "JobTimeout") for h in sorted(HANGS)
    ]
    assert sorted(journal.labels("started")) == sorted(HANGS)
    assert journal.labels() == ["after"]
    assert len(journal.entries("unwound")) == 1
    wait_until(lambda: not is_alive(journal.entries("child")[0]["child"]))


@pytest.mark.stores("postgresql")
def test_a_timed_out_query_stops_on_the_server_too(project):
    Hang.dispatch("query")

    project.drain()

    sleepers = "SELECT 1 FROM pg_stat_activity WHERE state = 'active' AND query = 'SELECT pg_sleep(600)'"
    with connection.cursor() as cursor:
        wait_until(lambda: not cursor.execute(sleepers).fetchall(), message="the query to stop")


@pytest.mark.stores("sqlite")
def test_a_timeout_spends_a_try_unless_it_is_to_fail_the_job(project, journal):
    Hang.options(tries=2).dispatch("native")
    Hang.options(tries=2).dispatch("sleep")
    Hang.options(tries=2, fail_on_timeout=True).dispatch("spin")
    nap.dispatch(600, "by the flag")

    project.drain("--processes", 3, "--timeout", "2.5", "--tries", 1)

    assert sorted(journal.labels("started")) == ["by the flag", "native", "native", "sleep", "sleep", "spin"]
    assert sorted(len(failed.errors) for failed in FailedJob.objects.all()) == [1, 1, 2, 2]


@pytest.mark.stores("sqlite")
def test_timeout_grace_lets_a_job_clean_up_for_longer_but_delays_no_shutdown(project, journal):
    patient = clean_up_slowly.options(timeout_grace=600)
    patient.dispatch("patient", "gate")
    patient.dispatch("stuck", "never")
    worker = project.worker("--processes", 3, "--grace", 0)
    journal.wait_for("cleaning", 2)

    clean_up_slowly.dispatch("usual", "never")
    wait_until(FailedJob.objects.exists)  # The default grace has now passed for the first two as well.
    journal.open_gate()
    journal.wait_for("cleaned", label="patient")
    worker.signal(signal.SIGTERM)

    assert worker.wait() == 0
    assert journal.labels("cleaned") == ["patient"]


@pytest.mark.stores("sqlite")
def test_a_worker_reports_an_expired_job(project, journal):
    plain = mark.options(expires=-1).dispatch("late")
    ticket = mark.options(expires=-1, track=True).dispatch("late")

    worker = project.drain()

    assert [line.split()[2] for line in worker.stdout.splitlines()].count("expired") == 2
    assert ticket.status == "skipped"
    assert journal.labels() == []
    assert sum(point.expired for point in series("hour")) == 2
    shown = project.manage("queue_show", plain.id).stdout
    assert "skipped" in shown
    assert "expired" in shown


@pytest.mark.stores("redis")
def test_a_timeout_is_enforced_while_the_store_is_down(project, journal):
    server = project.own_server()
    Hang.dispatch("native")
    project.worker()
    [started] = journal.wait_for("started")

    server.kill()

    wait_until(lambda: not is_alive(started["pid"]), timeout=20)
    assert journal.wait_for("hook")[0]["error"] == "JobTimeout"


@pytest.mark.stores("redis")
def test_with_threads_siblings_finish_before_a_stuck_job_is_killed(project, journal):
    mark.dispatch()
    dispatch_many([Hang("catches everything"), Hang("sleep"), Hang("spin"), Hang("query"), hang_async.job()])
    occupy.options(tries=1).dispatch("sibling", 6)

    project.drain("--threads", 8)

    assert list(FailedJob.objects.values_list("exception_type", flat=True)) == ["JobTimeout"] * 5
    assert journal.labels("started").count("sibling") == 1
    assert journal.labels("finished") == ["sibling"]


@pytest.mark.stores("redis")
def test_with_threads_a_job_frozen_by_its_sibling_is_not_blamed(project, journal):
    innocent.dispatch()
    project.worker("--threads", 2)
    journal.wait_for("started")
    Hang.dispatch("native")

    project.wait_until_empty()

    assert journal.labels("finished") == ["innocent"]
    assert FailedJob.objects.get().name.endswith("Hang")


@pytest.mark.stores("sqlite")
def test_a_handler_behind_async_middleware_is_interrupted_and_cleans_up(project, journal):
    hang_behind_async_middleware.dispatch()
    project.drain()
    assert len(journal.entries("unwound")) == 1
    assert FailedJob.objects.get().exception_type == "JobTimeout"


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize("threads", [1, 2])
def test_after_a_timeout_traced_code_runs_and_the_next_job_has_a_fresh_process(project, journal, threads):
    spin_and_profile_the_hook.dispatch()
    worker = project.worker("--threads", threads)
    [hook] = journal.wait_for("hook")
    worker.wait_for_output(" failed ")

    wait_until(lambda: not is_alive(hook["pid"]))
    mark.dispatch()
    journal.wait_for("ran")

"""Schedulers on real databases, with the time given by the test."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection, connections
from django.test.utils import CaptureQueriesContext

from django_jobs import batch, chain, list_schedules, run_now, schedule
from django_jobs.core.environment import Environment
from django_jobs.drivers.base import Return
from django_jobs.exceptions import InvalidSchedule
from django_jobs.execution.runner import Runner
from django_jobs.features.schedules.declaring import declared
from django_jobs.features.schedules.scheduler import Scheduler
from django_jobs.features.schedules.timing import as_slot
from django_jobs.lifecycle.pruning import prune_some
from django_jobs.models import Batch, FailedJob, JobRecord, QueuedJob, ScheduleState
from django_jobs.signals import job_dispatched
from tests.sample.jobs.outcomes import TenantCarrier
from tests.sample.jobs.scheduled import fails, renamed, stumbles, tick

on_databases = pytest.mark.stores("sqlite", "postgresql", "mariadb")
on_sqlite = pytest.mark.stores("sqlite")
NOON = as_slot(datetime(2027, 1, 1, 12, tzinfo=UTC))
MINUTE, HOUR = 60_000, 3_600_000


def worker_with(work=tick, **when):
    """A function that looks at the schedule at each of the times that it is given."""
    plans, scheduler = [schedule(work, **{"overlap": True, **when}).plan()], Scheduler()
    declared.clear()

    def look(*times):
        for now in times:
            while scheduler.look(plans, now) <= now:
                pass

    return look


def queued_slots():
    bodies = QueuedJob.objects.values_list("envelope", flat=True)
    return sorted(json.loads(body)["features"]["schedule"]["for"] for body in bodies)


def run_due(project, most=99):
    runner = Runner("database", Environment())
    while most and (messages := project.driver.exchange([], ["default"], 1).messages):
        outcome, most = runner.run("default", messages[0].body), most - 1
        if outcome.is_final:
            project.driver.exchange(messages, ["default"], 0)
        else:
            project.driver.put_back([Return(messages[0], outcome.body, outcome.delay)])


@on_databases
def test_three_schedulers_dispatch_each_of_100_slots_once(project):
    slots = [NOON + number * MINUTE for number in range(1, 101)]
    workers = [worker_with(every=60) for _ in range(3)]
    workers[0](NOON)

    def race(look):
        with closing(connections["default"]):
            look(*slots)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(race, workers))
    assert queued_slots() == slots


@on_databases
@pytest.mark.parametrize(("zone", "hour"), [("Asia/Shanghai", 20), ("America/New_York", 7)])
def test_a_slot_missed_by_two_minutes_runs_once_under_its_own_time_without_use_tz(project, journal, zone, hour):
    project.override(USE_TZ=False, TIME_ZONE=zone)
    worker_with(cron=f"0 {hour} * * *")(NOON - MINUTE, NOON + 2 * MINUTE, NOON + 3 * MINUTE)
    run_due(project)
    assert [(run["slot"], run["zone"]) for run in journal.entries("ran")] == [(NOON / 1000, zone)]


@on_sqlite
@pytest.mark.parametrize(
    ("when", "back_at", "slots"),
    [
        ({"cron": "* * * * *"}, 24 * HOUR + 30_000, [24 * HOUR]),
        ({"cron": "0 12 * * *"}, 2 * HOUR, []),
        ({"cron": "0 12 * * *", "catch_up": None}, 100 * HOUR, [96 * HOUR]),
        ({"cron": "0 12 * * *", "catch_up": 0}, MINUTE, []),
        ({"cron": "0 12 * * *", "catch_up": 0}, 900, [0]),
        ({"every": 1}, 2000, [0, 1000, 2000]),
    ],
)
def test_after_downtime_only_the_latest_slot_in_the_window_runs(project, when, back_at, slots):
    worker_with(**when)(NOON - 1, NOON + back_at)
    assert queued_slots() == [NOON + slot for slot in slots]


@on_sqlite
def test_a_new_or_changed_schedule_does_not_backfill(project):
    worker_with(cron="0 12 * * *")(NOON + MINUTE)
    worker_with(cron="5 12 * * *")(NOON + 10 * MINUTE, NOON + 11 * MINUTE)
    assert queued_slots() == []


@on_sqlite
def test_a_slot_that_both_timings_have_survives_the_change(project):
    old = worker_with(cron="0 12 * * *")
    old(NOON - MINUTE)
    worker_with(cron="0 12,18 * * *")(NOON + 500)
    old(NOON + 600)
    assert queued_slots() == [NOON]


@on_databases
def test_in_a_rolling_deploy_the_newer_timing_holds_and_a_rollback_restores_the_older(project):
    old, new = worker_with(cron="*/2 * * * *"), worker_with(cron="1-59/2 * * * *")
    old(NOON - MINUTE, NOON)
    for now in range(NOON + 1000, NOON + 4 * MINUTE - 10_000, 10_000):
        new(now)
        old(now)
    old(*range(NOON + 4 * MINUTE, NOON + 7 * MINUTE, 10_000))
    assert queued_slots() == [NOON + minutes * MINUTE for minutes in (0, 1, 3, 4, 6)]


@on_sqlite
def test_a_renamed_job_shares_its_schedule_with_the_old_code(project):
    for look in (
        old := worker_with(every=60, name="tests.sample.jobs.scheduled.old_name"),
        worker_with(renamed, every=60),
    ):
        old(NOON - 1)
        look(NOON - 1, NOON)
    assert queued_slots() == [NOON]


@on_databases
def test_a_run_that_waits_for_its_retry_holds_back_the_next(project, caplog):
    look = worker_with(stumbles, every=60, overlap=False)
    look(NOON - 1, NOON)
    run_due(project)
    look(NOON + MINUTE)
    assert queued_slots() == [NOON]
    assert "its last run has not ended" in caplog.text


@on_sqlite
def test_a_failed_run_frees_the_schedule_and_its_retry_waits_for_the_present_run(project, journal):
    look = worker_with(fails, every=60, overlap=False)
    look(NOON - 1, NOON)
    run_due(project)
    first = FailedJob.objects.get()
    look(NOON + MINUTE)
    run_due(project)
    first.retry()
    look(NOON + 2 * MINUTE)
    run_due(project, most=1)
    assert (len(journal.entries("failing")), queued_slots()) == (2, [NOON, NOON + 2 * MINUTE])


@on_databases
def test_a_flow_repeats_and_lasts_until_its_callbacks_have_run(project, journal):
    flow = chain(tick.job("a"), batch(tick.job(label) for label in "bc"), then=tick.job("d"))
    look = worker_with(flow, every=60, overlap=False)
    look(NOON - 1)
    for minute in range(5):
        look(NOON + minute * MINUTE)
        run_due(project, most=1 if minute < 4 else 99)
    runs = [(run["label"], run["slot"] * 1000) for run in journal.entries("ran")]
    assert runs == [(label, slot) for slot in (NOON, NOON + 4 * MINUTE) for label in "abcd"]


@on_sqlite
def test_idle_schedules_cost_no_queries_between_looks(project):
    for number in range(20):
        schedule(tick, "0 0 29 2 *", name=str(number))
    Scheduler().tick()
    scheduler = Scheduler()
    with CaptureQueriesContext(connection) as queries:
        assert not any(scheduler.tick() for _ in range(50))
    assert len(queries) <= 2


@on_sqlite
def test_a_sync_job_is_never_run_by_a_scheduler_and_spares_the_others(project, caplog):
    schedule(tick, every=1, connection="sync", name="inline")
    schedule(tick, cron="nonsense", name="broken")
    schedule(tick, every=1, name="sound")
    scheduler = Scheduler()
    scheduler.tick()
    assert [plan.name for plan in scheduler._plans] == ["sound"]
    assert "'inline' does not run" in caplog.text


@on_sqlite
def test_run_now_shows_in_the_list(project):
    schedule(fails, "0 9 * * *", tz="Europe/Paris", name="morning")
    run_id = run_now("morning")
    assert run_now("morning") is None
    [summary] = list_schedules()
    assert (summary.last_id, summary.last_status, summary.next_run.hour) == (run_id, "unfinished", 9)
    run_due(project)
    call_command("schedule_list", stdout=(text := StringIO()))
    assert "morning   At 09:00 every day (Europe/Paris)" in text.getvalue()
    call_command("schedule_list", "--json", stdout=(text := StringIO()))
    assert json.loads(text.getvalue())[0]["last_status"] == "failed"
    with pytest.raises(InvalidSchedule, match="Did you mean 'morning'"):
        run_now("mourning")


@on_sqlite
def test_run_now_carries_nothing_of_its_callers_context(project):
    project.configure(CONTEXT=["tests.sample.jobs.outcomes.TenantCarrier"])
    schedule(fails, "0 9 * * *", name="morning")

    def audit(**details):
        job_dispatched.disconnect(audit)
        with TenantCarrier().restore("auditor"):
            fails.dispatch()

    job_dispatched.connect(audit)
    with TenantCarrier().restore("acme"):
        run_now("morning")
    scheduled, audited = (row.envelope for row in QueuedJob.objects.order_by("id"))
    assert ("acme" in scheduled, "auditor" in audited) == (False, True)


@on_sqlite
def test_a_command_runs_with_its_declared_arguments_and_a_payload_cannot_give_others(project, capsys):
    project.configure(UNKNOWN_JOB_WAIT=0)
    schedule("python manage.py check --tag 'models'", every=60)
    run_now("manage.py check")
    body = QueuedJob.objects.get().envelope
    assert "models" not in body
    run_due(project)
    assert "no issues" in capsys.readouterr().out
    forged = json.loads(body) | {"id": "forged", "job": "manage.py flush"}
    del forged["features"]
    Runner("database", Environment()).run("default", json.dumps(forged))
    assert FailedJob.objects.get().exception_type == "UnknownJob"


@on_sqlite
def test_a_run_that_was_cleared_or_whose_failure_was_deleted_does_not_show_as_finished(project):
    schedule(fails.job(), every=86400, name="daily", tries=1)
    run_now("daily")
    call_command("queue_clear", "--no-input", verbosity=0)
    assert list_schedules()[0].last_status == "cancelled"

    run_now("daily")
    project.drain()
    call_command("queue_flush", "--no-input", verbosity=0)
    assert list_schedules()[0].last_status == "failed"


@on_sqlite
def test_when_gets_the_local_time_of_the_slot_and_its_skips_are_logged(project, caplog):
    look = worker_with(cron="0 * * * *", tz="Asia/Tokyo", when=lambda at: at.hour == 22)
    look(NOON - 1, NOON, NOON + HOUR)
    assert queued_slots() == [NOON + HOUR]
    assert "2027-01-01 12:00:00 UTC, since its when= function returned false" in caplog.text


@on_sqlite
def test_a_slot_stays_due_while_when_raises(project, caplog):
    answers = []
    look = worker_with(cron="0 * * * *", when=lambda: answers[0])
    look(NOON - 1, NOON)
    assert "Could not dispatch the schedule" in caplog.text
    answers.append(True)
    look(NOON + MINUTE)
    assert queued_slots() == [NOON]


@pytest.mark.parametrize("when", [False, lambda one, two: True, asyncio.sleep])
def test_when_must_be_a_plain_function(when):
    with pytest.raises(InvalidSchedule, match="when must be a function"):
        schedule(tick, every=60, when=when).plan()


@on_databases
def test_a_paused_schedule_skips_its_slots_until_it_is_resumed(project, caplog, capsys):
    plans, scheduler = [schedule(tick, every=3600, name="hourly").plan()], Scheduler()
    call_command("schedule_pause", "hourly")
    call_command("schedule_list")
    assert capsys.readouterr().out.rstrip().endswith("paused")
    first = ScheduleState.objects.get().next_at
    scheduler.look(plans, first)
    assert "since it is paused" in caplog.text
    call_command("schedule_resume", "hourly")
    scheduler.look(plans, first + HOUR)
    assert queued_slots() == [first + HOUR]


@on_sqlite
@pytest.mark.parametrize(
    ("work", "status"),
    [
        (lambda: tick, "finished"),
        (lambda: fails, "failed"),
        (lambda: chain(tick.job(), tick.job()), "finished"),
        (lambda: chain(fails.job(), tick.job()), "failed"),
        (lambda: batch([tick.job()], then=fails.job()), "failed"),
    ],
)
def test_the_status_of_a_run_outlives_its_record(project, journal, work, status):
    schedule(work(), every=86400, name="daily")
    run_now("daily")
    run_due(project)
    assert list_schedules()[0].last_status == status
    call_command("queue_flush", "--no-input", verbosity=0)
    JobRecord.objects.filter(batch_id="").update(prune_at=0)
    Batch.objects.update(prune_at=0)
    while prune_some():
        pass
    assert not JobRecord.objects.exists()
    assert list_schedules()[0].last_status == status

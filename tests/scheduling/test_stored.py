"""Stored schedules on real databases. The test gives the time, except where real workers run."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import pytest
from django.core.exceptions import ValidationError
from django.core.management import call_command
from django.db import connection, connections
from django.test.utils import CaptureQueriesContext

from django_jobs import list_schedules, pause_schedule, resume_schedule, run_now, schedule
from django_jobs.core import provided
from django_jobs.exceptions import InvalidSchedule
from django_jobs.features.schedules.overview import overdue_schedules
from django_jobs.features.schedules.stored import plan_of
from django_jobs.features.schedules.stored_scheduler import StoredScheduler, clean_up, serve_page
from django_jobs.features.schedules.timing import as_slot
from django_jobs.models import QueuedJob, ScheduleState, StoredSchedule
from django_jobs.testing import fake
from tests.sample.factories import NoteFactory
from tests.sample.jobs.scheduled import tick
from tests.scheduling.reports import Refuses, report, sealed, single, summary

pytestmark = pytest.mark.usefixtures("reports")
on_databases = pytest.mark.stores("sqlite", "postgresql", "mariadb")
NOON = as_slot(datetime(2020, 1, 1, 12, tzinfo=UTC))
MINUTE, HOUR = 60_000, 3_600_000


@pytest.fixture
def look(monkeypatch):
    """A function that serves the schedules at each given time. A change is dated just after the last of them."""
    last = [NOON - MINUTE]
    monkeypatch.setattr(provided, "read_store_clock", lambda: last[0] + 1)

    def serve(*times):
        for now in times:
            last[0] = now
            while serve_page(now):
                pass

    return serve


def store(name="daily", **fields):
    return StoredSchedule.objects.create(**{"name": name, "job": report, "cron": "0 12 * * *", "tz": "UTC", **fields})


def store_many(count, **fields):
    rows = (StoredSchedule(name=f"n{n}", job=report, arguments={"label": f"n{n}"}, **fields) for n in range(count))
    StoredSchedule.objects.bulk_create(rows)


def queued():
    bodies = map(json.loads, QueuedJob.objects.values_list("envelope", flat=True))
    return sorted((body["args"].get("label", ""), body["features"]["schedule"]["for"]) for body in bodies)


@on_databases
def test_three_schedulers_dispatch_each_slot_once(project, look, monkeypatch, caplog):
    monkeypatch.setattr("django_jobs.features.schedules.stored_scheduler.PAGE", 7)
    store_many(60, every=60)

    def race(now):
        with closing(connections["default"]):
            look(now)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(race, [NOON] * 3))
    assert queued() == sorted((f"n{n}", NOON) for n in range(60))
    assert "skips" not in caplog.text


@pytest.mark.stores("postgresql")
def test_running_workers_follow_a_schedule_that_is_added_and_changed(project, journal):
    settings = {"JOBS": project.settings["JOBS"] | {"MODULES": ["tests.scheduling.reports"]}}
    for _ in range(2):
        project.worker(settings=settings)
    note = NoteFactory()
    row = store(cron="", every=1, tz="Asia/Tokyo", arguments={"note": note, "since": date(2020, 2, 3)})
    runs = journal.wait_for("ran", 2)
    assert runs[0]["values"] == ["datetime.date(2020, 2, 3)", note.pk]
    assert runs[0]["zone"] == "Asia/Tokyo"

    row.arguments = {"label": "changed"}
    row.save()
    while runs[-1]["label"] != "changed":
        runs = journal.wait_for("ran", len(runs) + 1)
    assert len({run["slot"] for run in runs}) == len(runs)


def test_an_idle_scheduler_reads_one_index_entry(db):
    store_many(30, cron="0 0 29 2 MON#5")
    scheduler = StoredScheduler()
    while scheduler.tick():
        pass
    scheduler._poll_at = 0
    with CaptureQueriesContext(connection) as queries:
        assert not scheduler.tick()
    [query] = queries
    with connection.cursor() as cursor:
        assert "look_at" in str(cursor.execute(f"EXPLAIN QUERY PLAN {query['sql']}").fetchall())


def test_the_objects_of_the_due_schedules_load_in_one_query(db, look):
    notes = NoteFactory.create_batch(3)
    for note in notes:
        store(f"for {note.pk}", arguments={"note": note})
    with CaptureQueriesContext(connection) as queries:
        look(NOON)
    assert sum("sample_note" in query["sql"] for query in queries) == 1
    assert len({json.dumps(json.loads(job.envelope)["args"]) for job in QueuedJob.objects.all()}) == 3


def test_a_list_of_schedules_loads_their_objects_in_one_query(db):
    for note in NoteFactory.create_batch(3):
        store(f"for {note.pk}", arguments={"note": note})
        store(f"all of {note.pk}", job=summary, arguments={"notes": [note, NoteFactory()]})
    with CaptureQueriesContext(connection) as queries:
        assert [each.problem for each in list_schedules()] == [None] * 6
    assert sum("sample_note" in query["sql"] for query in queries) == 1


def test_lists_and_durations_reach_the_job_as_they_were_given(db):
    given = {"notes": NoteFactory.create_batch(2), "span": timedelta(days=1, microseconds=5), "rows": [{"a": 1}]}
    store(job=summary, arguments=given)
    assert plan_of(StoredSchedule.objects.get()).work.arguments == given


def test_a_new_schedule_runs_no_earlier_slot(db, look):
    look(NOON + MINUTE)
    store()
    look(NOON + 2 * MINUTE)
    assert queued() == []


@pytest.mark.parametrize("write", ["save", "update", "bulk_update"])
def test_every_way_to_change_a_schedule_is_seen(db, look, write):
    row = store(cron="0 18 * * *")
    look(NOON - MINUTE)
    row.cron = "0 12 * * *"
    if write == "save":
        row.save(update_fields=["cron"])
    elif write == "update":
        StoredSchedule.objects.update(cron=row.cron)
    else:
        StoredSchedule.objects.bulk_update([row], ["cron"])
    look(NOON)
    assert queued() == [("", NOON)]


def test_a_query_takes_a_job_in_place_of_its_name_and_never_calls_it(db):
    schedules = StoredSchedule.objects
    schedules.get_or_create(name="a", job=report, every=timedelta(minutes=1))
    schedules.update_or_create(name="a", defaults={"job": Refuses})
    schedules.update_or_create(name="b", create_defaults={"job": report, "every": 60})
    assert schedules.filter(job=report).update(job=single) == 1
    names = [row.job.rpartition(".")[2] for row in schedules.order_by("name")]
    assert names == ["Refuses", "single"]


@on_databases
def test_a_query_takes_seconds_in_place_of_a_timedelta(project):
    schedules = StoredSchedule.objects
    assert [schedules.get_or_create(name="a", job=report, every=60)[1] for _ in range(2)] == [True, False]
    schedules.update(every=90)
    assert schedules.get().every == timedelta(seconds=90)


def test_saving_an_old_copy_under_a_new_name_repeats_no_slot(db, look, caplog):
    row = store()
    look(NOON)
    QueuedJob.objects.all().delete()
    row.name = "renamed"
    row.save()
    look(NOON + 1000)
    assert queued() == []
    assert "skips" not in caplog.text


def test_each_skipped_slot_is_logged(db, look, caplog):
    store(cron="0 * * * *")
    look(NOON + 2 * HOUR + MINUTE, NOON + 3 * HOUR)
    assert queued() == [("", NOON + 2 * HOUR)]
    assert "from 2020-01-01 12:00:00 to 2020-01-01 13:00:00 UTC, since no worker" in caplog.text
    assert "at 2020-01-01 15:00:00 UTC, since its last run has not ended" in caplog.text


@pytest.mark.parametrize("has_worker", [True, False])
def test_the_slots_of_a_pause_are_not_caught_up(db, look, monkeypatch, has_worker):
    store()
    look(NOON - MINUTE)
    assert pause_schedule("daily")
    assert not pause_schedule("daily")
    if has_worker:
        look(NOON)
    monkeypatch.setattr(provided, "read_store_clock", lambda: NOON + MINUTE)
    assert resume_schedule("daily")
    look(NOON + 2 * MINUTE)
    assert queued() == []
    look(NOON + 24 * HOUR)
    assert queued() == [("", NOON + 24 * HOUR)]


@pytest.mark.parametrize("write", ["save", "bulk_update", "bulk_create"])
@on_databases
def test_a_pause_that_no_worker_saw_is_logged_and_not_caught_up(project, look, monkeypatch, caplog, write):
    row = store(cron="0 * * * *")
    look(NOON - MINUTE)
    StoredSchedule.objects.update(enabled=False)
    monkeypatch.setattr(provided, "read_store_clock", lambda: NOON + HOUR + MINUTE)
    if write == "save":
        row.save()
    elif write == "bulk_update":
        StoredSchedule.objects.bulk_update([row], ["enabled"])
    else:
        unique = ["name"] * connection.features.supports_update_conflicts_with_target
        row.pk = None
        StoredSchedule.objects.bulk_create(
            [row], update_conflicts=True, update_fields=["enabled"], unique_fields=unique
        )
    look(NOON + HOUR + 2 * MINUTE)
    assert queued() == []
    assert "from 2020-01-01 12:00:00 to 2020-01-01 13:00:00 UTC, since it was paused" in caplog.text
    look(NOON + 2 * HOUR)
    assert queued() == [("", NOON + 2 * HOUR)]


def test_a_schedule_that_cannot_run_is_reported_spares_the_others_and_can_be_paused(db, look, caplog):
    note = NoteFactory()
    row = store("broken", arguments={"note": note})
    store("sound", arguments={"label": "sound"})
    note.delete()
    look(NOON)
    assert queued() == [("sound", NOON)]
    assert "'broken' cannot run. The Note in 'note' does not exist." in caplog.text
    assert "does not exist" in list_schedules()[0].problem
    row.enabled = False
    row.save(update_fields=["enabled"])
    assert list_schedules()[0].is_paused


@on_databases
def test_a_slot_whose_dispatch_raises_stays_due_and_spares_the_others(project, look, caplog):
    store_many(3, every=3600)
    failing = ScheduleState.objects.filter(name="n1")

    def refuse(**details):
        if any('"n1"' in body for body in QueuedJob.objects.values_list("envelope", flat=True)):
            raise RuntimeError("refused")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("django_jobs.features.schedules.runs.finish", lambda created: refuse())
        look(NOON)
    assert [label for label, _ in queued()] == ["n0", "n2"]
    assert "Could not dispatch the schedule 'n1'" in caplog.text
    look(NOON + 10 * MINUTE)
    assert failing.get().run_at == NOON


def test_a_deleted_schedule_stops_and_leaves_nothing(db, look):
    row = store()
    look(NOON - MINUTE)
    row.delete()
    look(NOON)
    clean_up()
    assert queued() == []
    assert not ScheduleState.objects.exists()


def test_a_schedule_that_no_worker_has_read_becomes_overdue(db, look):
    store()
    store("paused", enabled=False)
    assert overdue_schedules() == ["daily"]


def test_a_dump_loads_again_and_runs(db, look, tmp_path):
    store(arguments={"label": "loaded"})
    look(NOON - MINUTE)
    call_command("dumpdata", "django_jobs.StoredSchedule", output=tmp_path / "dump.json", verbosity=0)
    StoredSchedule.objects.all().delete()
    ScheduleState.objects.all().delete()
    call_command("loaddata", tmp_path / "dump.json", verbosity=0)
    look(NOON - 1000, NOON)
    assert queued() == [("loaded", NOON)]


@pytest.mark.parametrize(
    ("fields", "field", "message"),
    [
        ({"job": tick}, "job", "is not schedulable"),
        ({"job": "tests.scheduling.reports.reprot"}, "job", "Did you mean 'tests.scheduling.reports.report'"),
        ({"job": report.job()}, "job", "Give the job itself"),
        ({"cron": "at nine"}, "cron", "five fields"),
        ({"cron": ""}, "cron", "either cron or every"),
        ({"every": 60}, "cron", "either cron or every"),
        ({"cron": "", "every": timedelta(0)}, "every", "1 second or more"),
        ({"tz": "Paris"}, "tz", "not a time zone"),
        ({"name": "declared"}, "name", "has the same name"),
        ({"name": "a\nb"}, "name", "printable"),
        ({"arguments": [1]}, "arguments", "by name"),
        ({"arguments": {"lable": "x"}}, "arguments", "lable"),
        ({"arguments": {"label": 1}}, "arguments", "must be of type str"),
        ({"arguments": {"label": "\0"}}, "arguments", "cannot store"),
        ({"arguments": {"since": "soon"}}, "arguments", "must be of type date"),
        ({"arguments": {"note": 10**30}}, "arguments", "does not exist"),
        ({"arguments": {"password": {1, 2}}}, "arguments", "of type set"),
        ({"arguments": {"note": True}}, "arguments", "must be of type Note or None"),
        ({"job": sealed}, "arguments", "note"),
        ({"job": sealed, "arguments": {"note": None}}, "arguments", "must be of type Note,"),
        ({"job": summary, "arguments": {"notes": [0]}}, "arguments", "The Note in 'notes[0]' does not exist"),
    ],
)
def test_a_wrong_schedule_is_not_saved(db, fields, field, message):
    schedule(tick, every=60, name="declared")
    with pytest.raises(ValidationError) as caught:
        store(**fields)
    assert list(caught.value.message_dict) == [field]
    assert message in caught.value.messages[0]
    assert not StoredSchedule.objects.exists()


def test_an_encrypted_job_may_be_given_only_model_objects(db):
    note = NoteFactory()
    assert store(job=sealed, arguments={"note": note}).arguments == {"note": note.pk}
    with pytest.raises(ValidationError, match="as plain text"):
        store("other", job=sealed, arguments={"note": note, "token": "secret"})


def test_a_job_that_workers_do_not_import_is_refused(db, monkeypatch):
    monkeypatch.setattr(report._meta, "module", "shop.tasks")
    with pytest.raises(ValidationError, match=r"Workers do not import shop\.tasks"):
        store()


def test_a_wrong_name_does_not_present_the_declared_schedules_as_all(db):
    schedule(tick, every=60, name="declared")
    store()
    with pytest.raises(InvalidSchedule, match="schedule_list shows their names"):
        pause_schedule("nightly")


def test_a_run_by_hand_holds_back_the_next_slot(db, look):
    store()
    assert run_now("daily")
    look(NOON)
    assert len(queued()) == 1


def test_travel_dispatches_stored_schedules_unless_they_are_paused(db):
    with fake() as jobs:
        store(cron="", every=timedelta(days=1))
        store("paused", enabled=False)
        jobs.travel(days=3)
        assert len(jobs.dispatched) == 3

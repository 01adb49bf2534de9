from datetime import UTC, datetime, timedelta
from importlib import import_module
from zoneinfo import ZoneInfo

import pytest
from celery.schedules import crontab

from django_jobs.features.schedules import declaring

pytestmark = pytest.mark.stores("sqlite")


def entry(label, when, **more):
    return {"task": "shop.note", "schedule": when, "args": [label], **more}


@pytest.fixture
def declare(project, app, queue, monkeypatch):
    """Declare the schedules of these settings, as start-up does. Other tests' schedules are left out."""
    beat = import_module("django_jobs.contrib.celery.beat")
    monkeypatch.setattr(beat, "run_by_workers", {})
    monkeypatch.setattr(beat, "left_to_beat", [])
    declaring.declared.clear()

    def declare(**settings):
        project.override(**settings)
        beat.declare_schedules(app)
        return {each.name: each for each in declaring.declared}

    return declare


def test_an_entry_sends_its_task_with_its_options(declare, tasks, queue, journal):
    declare(CELERY_BEAT_SCHEDULE={"hourly": entry("tick", timedelta(hours=1), options={"queue": "mail"})})

    queue.travel(hours=3, drain=True)

    assert journal.labels() == ["tick"] * 3
    assert {each.queue for each in queue.dispatched} == {"mail"}


def test_a_crontab_keeps_its_times(declare):
    when = crontab(minute="*/30", hour=9, day_of_week="sun,mon")
    schedules = declare(CELERY_BEAT_SCHEDULE={"mornings": entry("tick", when)})

    slots = schedules["mornings"].slots_between(datetime(2030, 1, 1, tzinfo=UTC), datetime(2030, 1, 8, tzinfo=UTC))

    assert [f"{slot:%a %H:%M}" for slot in slots] == ["Sun 09:00", "Sun 09:30", "Mon 09:00", "Mon 09:30"]


def test_a_crontab_with_both_kinds_of_day_needs_both(declare, queue, journal):
    first_monday = crontab(minute=0, hour=0, day_of_week="mon", day_of_month="1-7")
    queue.travel(datetime(queue.now.year + 1, 1, 15, tzinfo=UTC), schedules=False)
    declare(CELERY_BEAT_SCHEDULE={"monthly": entry("tick", first_monday)})

    queue.travel(days=31, drain=True)

    assert journal.labels() == ["tick"]


def test_the_day_of_the_week_is_that_of_celerys_time_zone(declare, queue, journal):
    mondays = crontab(minute=0, hour=1, day_of_week="mon")
    mondays.tz = ZoneInfo("Asia/Tokyo")  # It is still Sunday in UTC.
    declare(CELERY_BEAT_SCHEDULE={"weekly": entry("tick", mondays)})

    queue.travel(days=7, drain=True)

    assert journal.labels() == ["tick"]


def test_another_scheduler_keeps_every_entry(declare):
    assert declare(CELERY_BEAT_SCHEDULE={"hourly": entry("tick", 3600)}, CELERY_BEAT_SCHEDULER="own:Scheduler") == {}


def test_old_results_are_deleted_daily(declare, app, tasks, queue, monkeypatch):
    declare(CELERY_RESULT_EXPIRES=3600)
    monkeypatch.setattr(app.backend, "expires", 3600)
    app.backend.mark_as_done("old", 1)
    results = import_module("django_jobs.contrib.celery.models").Result.objects
    results.update(written_at=datetime.now(UTC) - timedelta(hours=2))
    app.backend.mark_as_done("new", 2)

    queue.travel(days=1, drain=True)

    assert app.AsyncResult("old").state == "PENDING"
    assert app.AsyncResult("new").get() == 2


@pytest.mark.stores("postgresql")
def test_workers_and_celery_beat_never_send_the_same_entry(project, app, journal):
    project.override(CELERY_BEAT_SCHEDULE={"slow": entry("by workers", 1), "fast": entry("by beat", 0.5)})
    file = project.folder / "beat"
    beat = project.python("-m", "celery", "--app", "tests.celery_bridge.shop", "beat", "--schedule", file, "-l", "info")
    project.worker()

    journal.wait_for("ran", 2, label="by workers")
    journal.wait_for("ran", 4, label="by beat")

    assert "Sending due task fast" in beat.stdout + beat.stderr
    assert "Sending due task slow" not in beat.stdout + beat.stderr

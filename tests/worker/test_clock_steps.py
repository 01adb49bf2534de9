"""After the database's clock is set back, nothing waits for it to catch up, and nothing runs early."""

from pathlib import Path

import pytest
from django.db.models import F

from django_jobs import Release, dispatch_sync, job, schedule
from django_jobs.db.access import get_dialect, store_now
from django_jobs.features.schedules import declaring, scheduler
from django_jobs.middleware import CircuitBreaker
from django_jobs.models import Marker, QueuedJob, ScheduleState
from django_jobs.worker.controls import live_workers
from django_jobs.worker.maintenance.clock import ClockWatch
from tests.sample.jobs.basic import held, mark
from tests.sample.jobs.outages import stumble
from tests.support.servers import Postgres, ServerMissing, wait_until

HOUR = 3_600_000


class PostgresWithAClock(Postgres):
    def set_clock(self, seconds):
        (self.directory / "next clock").write_text(f"{seconds:+}\n")
        (self.directory / "next clock").replace(self.directory / "clock")

    def command(self):
        if not (libraries := list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))):
            raise ServerMissing("libfaketime was not found. Install it with: apt-get install libfaketime")
        self.set_clock(0)
        faking = ["FAKETIME_TIMESTAMP_FILE={}".format(self.directory / "clock"), "FAKETIME_NO_CACHE=1"]
        return ["env", f"LD_PRELOAD={libraries[0]}", *faking, "FAKETIME_DONT_FAKE_MONOTONIC=1", *super().command()]


@pytest.mark.stores("postgresql")
def test_schedules_retries_leases_and_heartbeats_go_on_under_a_running_worker(project, journal):
    server = project.own_server(PostgresWithAClock)
    project.configure(LEASE=2)
    held.options(queue="held").dispatch()
    doomed = project.worker("--queue", "held")
    journal.wait_for("started")
    settings = {"JOBS": project.settings["JOBS"] | {"MODULES": ["tests.scheduling.every_second"]}}
    worker = project.worker("--queue", "default,held", "--threads", 2, settings=settings)
    journal.wait_for("ran", label="tick")
    stumble.dispatch()
    wait_until(QueuedJob.objects.filter(state=QueuedJob.State.DELAYED).exists)

    doomed.kill()
    server.set_clock(-3600)

    worker.wait_for_output("clock was set back")
    journal.wait_for("recovered")
    journal.wait_for("started", 2)
    journal.open_gate()  # A rescued job runs alone in its executor.
    journal.wait_for("ran", len(journal.entries("ran")) + 2, label="tick")
    wait_until(lambda: len(live_workers()) == 1)


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_a_starting_worker_restarts_only_the_delays_from_before_the_step(project):
    mark.options(delay=60).dispatch("before")
    QueuedJob.objects.update(until=F("until") + HOUR, due_at=F("due_at") + HOUR)
    mark.options(delay=7200).dispatch("after")

    ClockWatch().check()

    before, after = QueuedJob.objects.order_by("id").values_list(F("until") - store_now(), flat=True)
    assert 50_000 < before <= 60_000
    assert 2 * HOUR - 10_000 < after <= 2 * HOUR


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(("every", "is_rewound"), [(60, True), (86400, False)])
def test_a_schedule_waits_out_a_step_that_is_shorter_than_its_period(project, monkeypatch, every, is_rewound):
    monkeypatch.setattr(declaring, "declared", declared := [])
    monkeypatch.setattr(scheduler, "declared", declared)
    plan = schedule(mark.job("tick"), every=every).plan()
    ahead = get_dialect().read_clock() + HOUR
    scheduler.Scheduler().look([plan], ahead)

    scheduler.Scheduler().tick()

    assert (ScheduleState.objects.get().done_until < ahead) is is_rewound


@pytest.mark.stores("sqlite")
def test_a_circuit_breaker_stays_open_for_no_longer_than_its_cool_off(project):
    @job(middleware=[CircuitBreaker(cool_off=10, name="shop")])
    def guarded():
        pass

    Marker.objects.create(kind=Marker.Kind.OPEN_UNTIL, key="shop", value=store_now(3600))

    with pytest.raises(Release) as release:
        dispatch_sync(guarded.job())

    assert release.value.delay <= 12
    assert Marker.objects.get().value <= get_dialect().read_clock() + 10_000

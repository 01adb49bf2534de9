import pytest

from django_jobs.models import JobRecord, ScheduleState, Worker
from django_jobs.worker.controls import request_restart
from tests.support.servers import wait_until

HEAD = "from django_jobs import schedule\nfrom tests.sample.jobs.scheduled import *\n"
DIES_BEFORE_THE_COMMIT = """
import os, signal
from django_jobs.signals import job_dispatched

if os.environ.get("DOOMED"):
    job_dispatched.connect(lambda **_: os.kill(os.getpid(), signal.SIGKILL), weak=False)
"""


def declare(project, source):
    (project.folder / "timetable.py").write_text(HEAD + source)
    return {"settings": {"JOBS": project.settings["JOBS"] | {"MODULES": ["timetable"]}}}


@pytest.mark.stores("postgresql", "redis")
def test_a_slot_outlives_a_worker_that_is_killed_between_claim_and_commit(project, journal):
    options = declare(project, "schedule(tick, every=1, overlap=True)" + DIES_BEFORE_THE_COMMIT)
    assert project.worker(env={"DOOMED": "1"}, **options).wait() == -9
    state = ScheduleState.objects.get()
    assert (state.run_id, JobRecord.objects.count()) == ("", 0)
    assert state.next_at - state.done_until <= 1000
    workers = {project.worker(**options).popen.pid for _ in range(2)}
    runs = journal.wait_for("ran", len(journal.entries("ran")) + 4)
    assert len({run["slot"] for run in runs}) == len(runs)
    assert workers.isdisjoint(run["pid"] for run in runs)


@pytest.mark.stores("sqlite")
def test_a_run_whose_worker_died_is_not_overlapped(project, journal):
    project.configure(LEASE=2)
    options = declare(project, "schedule(blocks, every=1)")
    first = project.worker(**options)
    journal.wait_for("started")
    first.kill()
    project.worker("--threads", "2", **options)
    original, rerun = journal.wait_for("started", 2)
    assert rerun["id"] == original["id"]
    wait_until(lambda: ScheduleState.objects.get().done_until > rerun["at"] * 1000 + 1000, timeout=30)
    assert JobRecord.objects.count() == 1
    journal.open_gate()
    assert journal.wait_for("started", 3)[2]["slot"] > rerun["at"]


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize("part", ["receiver", "key"])
def test_slow_user_code_in_a_schedule_holds_up_no_maintenance(project, journal, part):
    project.configure(LEASE=3)
    settings = {"JOBS": project.settings["JOBS"] | {"MODULES": ["tests.scheduling.slow_schedule"]}}
    worker = project.worker(settings=settings, env={"SLOW_PART": part})
    journal.wait_for("blocked")

    alive_until = Worker.objects.get().alive_until
    wait_until(lambda: Worker.objects.get().alive_until > alive_until)
    request_restart()
    worker.wait_for_output("Stopped (restart)")

    journal.open_gate("user code")
    journal.wait_for("scheduled")

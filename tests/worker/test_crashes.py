"""No job is lost, and one repeats only after a fault."""

import random
import signal
from collections import Counter

import pytest

from django_jobs import dispatch, dispatch_many
from django_jobs.drivers.base import Outgoing
from django_jobs.models import FailedJob, JobNote
from tests.sample.jobs.basic import held, mark, nap, nothing
from tests.sample.jobs.faults import DEATHS, Die, DieInHook, WaitInHook, call_exit, occupy
from tests.support.processes import is_alive
from tests.support.servers import wait_until


@pytest.mark.needs("keeps_order")
def test_a_job_that_kills_its_process_fails_after_max_crashes_and_blocks_nothing(project, journal):
    dispatch_many(nothing.job(number) for number in range(200))
    dispatch_many([*map(Die, DEATHS), DieInHook(), call_exit.job(), *map(mark.job, range(20))])

    project.drain()

    assert journal.labels() == list(range(20))
    assert Counter(journal.labels("started")) == {**dict.fromkeys(DEATHS, 4), "die in hook": 1}
    assert {entry["attempt"] for entry in journal.entries("started", label="kill")} == {1}
    exceptions = sorted(FailedJob.objects.values_list("exception", flat=True))
    assert [text.split(":")[0] for text in exceptions] == ["JobCrashed"] * 3 + ["SystemExit", "ValueError"]
    assert ["exit status 7" in exceptions[0], "SIGKILL" in exceptions[1], "SIGSEGV" in exceptions[2]] == [True] * 3
    assert Counter(journal.labels("hook")) == {**dict.fromkeys(DEATHS, 1), "die in hook": 2}
    assert not JobNote.objects.filter(key__endswith="failure hook").exists()


@pytest.mark.stores("postgresql", "redis")
def test_a_failure_hook_runs_again_if_its_worker_dies_before_it_finishes(project, journal):
    project.configure(LEASE=1)
    dispatch(WaitInHook())
    dispatch(WaitInHook(), track=True)
    worker = project.worker("--processes", 2)
    journal.wait_for("hook started", 2)

    worker.kill()
    journal.open_gate("hook")
    project.drain()

    assert [entry["error"] for entry in journal.entries("hook")] == ["RecordedError('ValueError: no stock')"] * 2
    assert len(journal.entries("started")) == 2
    assert FailedJob.objects.count() == 2


def test_workers_killed_at_random_lose_no_job(project, journal):
    project.configure(LEASE=1)
    chance = random.Random(1)
    dispatch_many(nap.job(0.01, number) for number in range(500))

    for done in (50, 150, 250):
        worker = project.worker("--processes", 2)
        journal.wait_for("finished", done + chance.randrange(50))
        worker.kill()
    project.drain("--processes", 2)

    assert set(journal.labels("finished")) == set(range(500))
    assert FailedJob.objects.count() == 0


@pytest.mark.every_driver
def test_only_recorded_starts_count_when_whole_workers_die(project, journal):
    project.configure(LEASE=1)
    held.options(max_crashes=0).dispatch("at most once")
    held.options(max_crashes=1).dispatch("at most thrice")

    for starts in (2, 3, 4):
        worker = project.worker("--processes", 2)
        journal.wait_for("started", starts)
        worker.kill()
    project.configure(LEASE=5)
    project.drain()

    assert Counter(journal.labels("started")) == {"at most once": 1, "at most thrice": 3}
    assert list(FailedJob.objects.values_list("exception_type", flat=True)) == ["JobCrashed"] * 2


@pytest.mark.stores("redis")
def test_with_threads_only_the_job_that_crashes_alone_is_blamed(project, journal):
    held.options(max_crashes=1).dispatch("innocent")
    Die.options(max_crashes=1).dispatch("segfault", after="die")
    project.worker("--threads", 2)
    journal.wait_for("started", 2)

    journal.open_gate("die")
    journal.wait_for("started", 2, label="innocent")
    journal.open_gate("innocent")
    project.wait_until_empty()

    assert Counter(journal.labels("started")) == {"innocent": 2, "segfault": 3}
    assert FailedJob.objects.get().name.endswith("Die")


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_executors_die_with_their_supervisor(project, journal, start_method):
    occupy.dispatch("gil", 600)
    worker = project.worker("--start-method", start_method)
    journal.wait_for("started")
    family = worker.descendants()

    worker.signal(signal.SIGKILL)

    assert wait_until(lambda: not any(is_alive(member.pid) for member in family))


@pytest.mark.stores("sqlite")
def test_a_worker_outlives_the_process_that_forks_its_executors(project, journal):
    mark.dispatch("before")
    worker = project.worker()
    journal.wait_for("ran")
    project.wait_until_empty()

    for member in worker.descendants():
        member.kill()
    wait_until(lambda: "died" in worker.stderr)
    mark.dispatch("after")

    assert journal.wait_for("ran", 2)[1]["label"] == "after"
    assert worker.stop() == 0


def test_unreadable_envelopes_become_failed_jobs_and_block_nothing(project, journal):
    broken = ["{not json", "[]", '{"v":99,"id":"abc","job":"future"}', "[" * 5000, '{"v":1,"id":7}', "\x1b[31m\n"]
    project.driver.push([Outgoing("default", body) for body in broken])
    mark.dispatch("good")

    worker = project.drain()

    assert journal.labels() == ["good"]
    assert sorted(FailedJob.objects.values_list("envelope", flat=True)) == sorted(broken)
    assert "Upgrade django_jobs" in FailedJob.objects.get(name="future").exception
    assert "\x1b" not in worker.stdout + worker.stderr


NEW_CODE = """
from django_jobs import job
from tests.support.journal import record

@job(name="{name}", aliases={aliases})
def fresh():
    record("ran", label="fresh")
"""


def test_a_job_that_this_worker_lacks_waits_for_newer_code_and_then_fails_retryably(project, journal):
    (project.folder / "new_code.py").write_text(NEW_CODE.format(name="fresh", aliases=[]))
    (project.folder / "renamed.py").write_text(NEW_CODE.format(name="renamed", aliases=["fresh"]))
    assert project.script("import new_code; new_code.fresh.dispatch()").wait() == 0
    (project.folder / "new_code.py").unlink()
    mark.dispatch("behind")
    project.configure(UNKNOWN_JOB_WAIT=1)

    old = project.worker()
    failed = wait_until(FailedJob.objects.first, timeout=30)
    old.stop()
    assert "postponed" in old.stdout
    assert failed.exception_type == "UnknownJob"
    assert journal.labels() == ["behind"]

    assert failed.retry()
    project.drain(settings={"JOBS": project.settings["JOBS"] | {"MODULES": ["renamed"]}})
    assert journal.labels() == ["behind", "fresh"]
    assert FailedJob.objects.count() == 0


@pytest.mark.stores("redis")
def test_with_threads_a_crash_still_counts_if_a_sibling_kills_the_process_that_handles_its_error(project, journal):
    dispatch_many(Die.options(max_crashes=1).job("segfault") for _ in range(8))

    project.drain("--threads", 4)

    # Each job may also have crashed once beside other jobs, and that crash is not counted.
    assert max(Counter(entry["id"] for entry in journal.entries("started")).values()) <= 3
    assert list(FailedJob.objects.values_list("exception_type", flat=True)) == ["JobCrashed"] * 8


@pytest.mark.stores("postgresql")
def test_with_threads_a_rescued_job_takes_an_empty_process_and_waits_for_no_long_job(project, journal):
    project.worker("--processes", 2, "--threads", 2)
    dispatch_many(map(held.job, "abcd"))
    journal.wait_for("started", 4)  # Now both processes are running.
    for gate in "abcd":
        journal.open_gate(gate)
    project.wait_until_empty()
    held.dispatch("long")
    journal.wait_for("started", label="long")

    mark.options(max_crashes=0).dispatch("careful")

    journal.wait_for("ran", label="careful")

"""A healthy job is never handed to a second worker, and a former owner writes nothing."""

import signal
import time
from pathlib import Path

import pytest

from django_jobs import dispatch_many
from django_jobs.models import FailedJob
from tests.sample.jobs.basic import held, mark, nothing
from tests.sample.jobs.faults import fail_at_gate, occupy
from tests.support.servers import wait_until
from tests.support.stores import unavailable


def test_jobs_that_outlast_many_leases_start_once(project, journal):
    project.configure(LEASE=4)
    # On SQLite the job's transaction delays every renewal, and must end within the lock's timeout.
    patient = project.with_database(OPTIONS={"timeout": 30}) if project.store == "sqlite" else {}
    workers = [project.worker("--processes", 2, settings=patient) for _ in range(2)]

    dispatch_many(occupy.job(how, 10) for how in ("sleep", "gil", "transaction"))
    journal.wait_for("finished", 3)
    project.wait_until_empty()

    assert sorted(journal.labels("started")) == ["gil", "sleep", "transaction"]
    assert not any("Rescued" in worker.stderr for worker in workers)


def test_a_delay_longer_than_the_lease_gives_one_run_and_not_early(project, journal):
    project.configure(LEASE=3)
    first, _ = project.worker(), project.worker()
    dispatched_at = time.time()
    mark.options(delay=7).dispatch()
    first.kill()
    project.worker()

    project.wait_until_empty()

    [run] = journal.entries("ran")
    assert run["at"] >= dispatched_at + 7


@pytest.mark.every_driver
@pytest.mark.needs("outwaits_silence")
def test_a_worker_frozen_past_its_lease_stores_no_outcome(project, journal):
    project.configure(LEASE=1)
    fail_at_gate.dispatch("gate", fail_in="frozen")
    frozen = project.worker(env={"WORKER_NAME": "frozen"})
    journal.wait_for("started")
    project.freeze(frozen)

    project.configure(LEASE=5)
    project.drain()
    journal.open_gate()
    frozen.signal(signal.SIGCONT, everyone=True)

    assert frozen.stop() == 0
    assert len(journal.entries("finished")) == 1
    assert FailedJob.objects.count() == 0
    assert project.stats() == (0, 0, 0)


@pytest.mark.stores("redis", "postgresql")
def test_a_worker_whose_renewal_is_refused_stops_the_job(project, journal):
    project.configure(LEASE=1)
    held.dispatch()
    frozen = project.worker()
    journal.wait_for("started")
    project.freeze(frozen)
    project.configure(LEASE=5)
    project.worker()
    second = journal.wait_for("started", 2)[1]

    frozen.signal(signal.SIGCONT, everyone=True)
    frozen.wait_for_output("interrupted")
    journal.open_gate()
    project.wait_until_empty()

    assert [entry["pid"] for entry in journal.entries("finished")] == [second["pid"]]


@pytest.mark.stores("redis", "postgresql")
def test_workers_with_wrong_clocks_steal_no_lease_and_run_nothing_early(project, journal):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"), None)
    if library is None:
        unavailable("libfaketime was not found. Install it with: apt-get install libfaketime")
    project.configure(LEASE=3)
    mark.options(delay=300).dispatch("early")
    occupy.dispatch("sleep", 8)

    for shift in ("-10m", "+10m"):
        project.worker(env={"LD_PRELOAD": str(library), "FAKETIME": shift})
        journal.wait_for("started")
    journal.wait_for("finished")

    assert len(journal.entries("started")) == 1
    assert journal.labels() == []


@pytest.mark.needs("keeps_order")
def test_prefetched_jobs_do_not_wait_behind_a_slow_one(project, journal):
    quick = [nothing.job(number) for number in range(3000)]
    dispatch_many([*quick, mark.job("warm"), held.job(), *map(mark.job, range(10))])
    project.worker()
    journal.wait_for("started")

    # The jobs before the slow one are acknowledged, and those behind it are requeued.
    wait_until(lambda: project.stats() == (10, 0, 1))
    project.worker()

    assert [entry["label"] for entry in journal.wait_for("ran", 11)] == ["warm", *range(10)]
    assert journal.entries("finished") == []

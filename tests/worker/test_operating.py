"""The worker's flags for memory, health, JSON, processes, threads and stopping."""

import json
import signal
import time
from itertools import pairwise

import psutil
import pytest
from django.core.management import CommandError, call_command

from django_jobs import dispatch_many
from django_jobs.models import FailedJob
from tests.sample.jobs.basic import explode, held, mark, nap, nothing
from tests.sample.jobs.faults import Die, grow
from tests.sample.jobs.workers import block_the_loop, exit_in_a_task, innocent_async, meet, meet_async, warn
from tests.support.processes import is_alive
from tests.support.servers import Redis, wait_until

pytestmark = pytest.mark.stores("sqlite")

FAILING_BOOT = """
import os
from django_jobs.signals import executor_started
executor_started.connect(lambda **_: os._exit(9), weak=False)
"""


def test_an_executor_that_outgrows_memory_is_replaced_between_jobs(project, journal):
    dispatch_many([mark.job(0), grow.job(1), grow.job(200), grow.job(201), mark.job(2)])

    worker = project.drain("--memory", 200)

    pids = [entry["pid"] for entry in journal.entries("ran")]
    assert journal.labels() == [0, 1, 200, 201, 2]
    assert worker.stderr == ""
    assert len(set(pids[:3])) == 1
    assert len(set(pids)) == 3


@pytest.mark.stores("redis")
def test_the_health_file_is_fresh_unless_the_supervisor_is_frozen(project, journal):
    server = project.own_server(lambda: Redis(appendonly="yes"))
    project.configure(LEASE=4)
    file = project.folder / "health"

    def wait_until_rewritten_as(text):
        wait_until(lambda: file.read_text() == text, timeout=30)
        written = file.stat().st_mtime_ns
        wait_until(lambda: file.stat().st_mtime_ns > written)

    held.dispatch()
    worker = project.worker("--health-file", file)
    journal.wait_for("started")
    wait_until_rewritten_as("ready\n")
    server.stop()
    wait_until_rewritten_as("waiting\n")
    server.start()
    wait_until_rewritten_as("ready\n")

    worker.signal(signal.SIGSTOP)
    wait_until(lambda: time.time() - file.stat().st_mtime > 2)
    worker.signal(signal.SIGCONT)
    journal.open_gate()
    assert worker.stop() == 0
    assert not file.exists()


@pytest.mark.parametrize("name", ["missing/health", "."])
def test_a_health_file_that_cannot_be_written_is_an_error_at_start(tmp_path, name):
    with pytest.raises(CommandError, match=r"--health-file .* cannot be written\. (No such file|It is a directory)"):
        call_command("queue_work", "--health-file", str(tmp_path / name))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_with_json_every_line_is_json(project, start_method):
    ticket = explode.options(tries=1).dispatch("two\nlines")
    warn.dispatch()
    Die.options(max_crashes=0).dispatch("exit")

    worker = project.drain("--json", "--start-method", start_method)

    assert {json.loads(line)["event"] for line in worker.stdout.splitlines()} == {"started", "job", "stopped"}
    logs = [json.loads(line) for line in worker.stderr.splitlines()]
    assert {log["logger"] for log in logs} == {"django_jobs.job", "django_jobs.worker", "py.warnings"}
    assert logs[0]["job_id"] == ticket.id
    assert logs[0]["traceback"].endswith("ValueError: two\nlines")


def test_json_leaves_a_projects_logging_alone_and_covers_a_fatal_error(project):
    explode.options(tries=1).dispatch()
    logging = {"version": 1, "handlers": {"own": {"class": "logging.StreamHandler"}}, "root": {"handlers": ["own"]}}

    worker = project.drain("--json", settings={"LOGGING": logging | {"disable_existing_loggers": False}})
    refused = project.manage("queue_work", "--json", "--threads", 0)

    assert worker.stderr.count("\nValueError: boom\n") == 1
    assert '"event"' not in worker.stderr
    assert refused.wait() == 2
    assert "--threads must be" in json.loads(refused.stderr)["message"]


@pytest.mark.stores("redis")
def test_a_range_of_processes_follows_the_backlog_and_kills_no_job(project, journal):
    project.configure(LEASE=4)
    project.worker("--processes", "1:3")
    dispatch_many(map(held.job, "abcd"))
    pids = {entry["label"]: entry["pid"] for entry in journal.wait_for("started", 3)}
    last = list(pids)[-1]

    for gate in set("abcd") - {last}:
        journal.open_gate(gate)
    journal.wait_for("finished", 3)
    wait_until(lambda: list(filter(is_alive, pids.values())) == [pids[last]], timeout=30)
    journal.open_gate(last)
    project.wait_until_empty()

    assert sorted(journal.labels("started")) == sorted(journal.labels("finished")) == list("abcd")
    assert {entry["pid"] for entry in journal.entries("started")} == set(pids.values())


def test_with_threads_sync_and_async_jobs_run_side_by_side(project, journal):
    exit_in_a_task.dispatch()
    dispatch_many([meet.job(12), meet_async.job(12)] * 6)

    project.drain("--threads", 12)

    arrivals = journal.entries("arrived")
    assert list(FailedJob.objects.values_list("exception_type", flat=True)) == ["SystemExit"]
    assert len(arrivals) == 12
    assert len({entry["pid"] for entry in arrivals}) == 1
    assert len({entry["loop"] for entry in arrivals if "loop" in entry}) == 1


def test_a_job_delayed_by_a_blocked_event_loop_is_not_blamed(project, journal):
    innocent_async.dispatch()
    project.worker("--threads", 2)
    journal.wait_for("started")
    block_the_loop.dispatch()

    project.wait_until_empty()

    assert journal.labels("finished") == ["innocent"]
    assert FailedJob.objects.get().name.endswith("block_the_loop")


@pytest.mark.parametrize("cause", ["crash", "descriptors"])
def test_executors_that_cannot_start_end_the_worker_and_cost_no_job(project, cause):
    mark.dispatch()

    if cause == "crash":
        worker = project.manage("queue_work", settings=project.with_module(FAILING_BOOT))
    else:
        worker = project.manage("queue_work", "--threads", 100, prefix=["sh", "-c", 'ulimit -n 64; exec "$@"', "sh"])

    assert worker.wait() == 1
    assert "cannot start" in worker.stderr
    assert "Traceback" not in worker.stderr
    assert ("exit status 9" if cause == "crash" else "Too many open files") in worker.stderr
    assert project.stats() == (1, 0, 0)
    assert FailedJob.objects.count() == 0


def test_grace_does_not_cut_a_job_short_at_max_time(project, journal):
    nap.dispatch(4)

    worker = project.manage("queue_work", "--max-time", 3, "--grace", 0)

    assert worker.wait() == 0
    assert "interrupted" not in worker.stdout
    assert len(journal.entries("started")) == len(journal.entries("finished"))


@pytest.mark.stores("redis")
def test_a_worker_that_is_due_to_stop_waits_to_acknowledge_its_job(project, journal):
    server = project.own_server(lambda: Redis(appendonly="yes"))
    project.configure(LEASE=1)
    held.dispatch()
    worker = project.worker("--once")
    journal.wait_for("started")

    server.stop()
    journal.open_gate()
    worker.wait_for_output("done")
    time.sleep(2)  # This is longer than the worker would wait after a signal.
    server.start()

    assert worker.wait() == 0
    assert project.stats() == (0, 0, 0)


@pytest.mark.stores("sqlite", "postgresql")
def test_the_supervisors_memory_is_flat_with_debug_on(project):
    worker = project.worker(settings={"DEBUG": True})

    def size_after(rounds):
        for _ in range(rounds):
            dispatch_many(map(nothing.job, range(5000)))
            project.wait_until_empty()
        return psutil.Process(worker.pid).memory_info().rss / 2**20

    steps = (after - before for before, after in pairwise(size_after(2) for _ in range(25)))

    # A leak would show in every step. A cache or a thread's heap fills once, at no set time.
    assert any(step < 1 for step in steps)

"""Real workers with weights and patterns in --queue."""

import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, transaction

from django_jobs import chain, dispatch, dispatch_many
from django_jobs.core.context import capture_locale
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.dispatching.route import new_id, route_for
from django_jobs.models import QueuedJob
from django_jobs.operations.status import read_status
from django_jobs.worker.controls import pause, resume
from django_jobs.worker.maintenance import discovery
from django_jobs.worker.maintenance.heartbeat import unserved_queues
from tests.sample.jobs.basic import mark
from tests.support.servers import wait_until


def marks(queue, count=1):
    return [mark.options(queue=queue).job(queue)] * count


@pytest.mark.stores("postgresql", "redis")
def test_weights_share_the_runs_of_quick_jobs(project, journal):
    dispatch_many(marks("high", 300) + marks("low", 300))

    worker = project.drain("--queue", "high=3,low")

    assert "Working on high=3, low=1" in worker.stdout
    assert len(journal.labels()) == 600
    assert 70 <= journal.labels()[:400].count("low") <= 130


@pytest.mark.stores("sqlite")
def test_a_chain_does_not_keep_the_worker_from_a_queue_with_a_larger_share(project, journal):
    dispatch(chain(*marks("low", 30)))
    dispatch_many(marks("high", 60))

    project.drain("--queue", "high=3,low=1")

    assert journal.labels()[:40].count("low") <= 13


@pytest.mark.every_driver
@pytest.mark.stores("sqlite", "postgresql", "redis")
def test_a_pattern_finds_new_queues_and_obeys_pauses(project, journal):
    name = project.driver.name
    pause(name, "reports-paused")
    dispatch_many(marks("reports-paused") + marks("other"))
    project.worker("--queue", "reports-*")

    with transaction.atomic():
        dispatch_many(marks("reports-new"))
    journal.wait_for("ran", label="reports-new")

    [status] = read_status(name)
    workers = {queue.name: queue.workers for queue in status.queues}
    assert workers["reports-paused"] == 1
    assert workers["other"] == 0
    assert "reports-*" not in workers
    assert list(unserved_queues(name)) == [("other", 1)]
    assert journal.labels() == ["reports-new"]
    resume(name, "reports-paused")
    journal.wait_for("ran", label="reports-paused")


@pytest.mark.stores("sqlite")
def test_queue_status_takes_a_pattern_and_queue_pause_refuses_one(project):
    dispatch_many(marks("reports-eu", 2) + marks("reports-us") + marks("other", 5))
    output = StringIO()

    call_command("queue_status", "--queue", "reports-*,mail", "--json", "--max-ready", "2", stdout=output)

    [connection_status] = json.loads(output.getvalue())["connections"]
    ready = {queue["name"]: queue["ready"] for queue in connection_status["queues"]}
    assert ready == {"mail": 0, "reports-eu": 2, "reports-us": 1}
    with pytest.raises(CommandError, match="must be full names"):
        call_command("queue_pause", "--queue", "reports-*")


@pytest.mark.stores("redis")
def test_stop_when_empty_waits_for_a_new_queue_and_for_the_outbox(project, journal):
    dispatch(chain(*marks("first"), *marks("second"), *marks("third")))
    get_outbox(project.driver.name).add(
        [route_for(job).serialize(job, new_id(), capture_locale()) for job in marks("unsent")]
    )

    project.drain("--queue", "*")

    assert sorted(journal.labels()) == ["first", "second", "third", "unsent"]


@pytest.mark.stores("sqlite")
def test_a_pattern_rescues_the_jobs_of_a_dead_worker(project, journal):
    project.configure(LEASE=2)
    dispatch_many(marks("abandoned"))
    assert project.driver.exchange([], ["abandoned"], 1).messages

    project.drain("--queue", "*")

    assert journal.labels() == ["abandoned"]


@pytest.mark.stores("redis")
def test_a_queue_that_the_broker_has_lost_is_found_by_its_records(project):
    mark.options(queue="lost", track=True).dispatch()
    queues = discovery.ServedQueues(project.driver, ["*"])

    wait_until(lambda: queues.look_in_records() or queues.names, message="the job's due time to pass")

    assert queues.names == ("lost",)


@pytest.mark.stores("sqlite")
def test_an_empty_queue_is_forgotten_after_a_while(project, monkeypatch):
    dispatch_many(marks("brief"))
    queues = discovery.ServedQueues(project.driver, ["named", "*"])
    queues.look_in_store()
    QueuedJob.objects.all().delete()

    queues.look_in_store()
    assert queues.names == ("named", "brief")

    monkeypatch.setattr(discovery, "REMEMBER_FOR", 0)
    queues.look_in_store()
    assert queues.names == ("named",)


@pytest.mark.stores("sqlite", "mariadb")
def test_the_queries_of_a_worker_do_not_grow_with_its_empty_queues(project):
    def queries(count):
        names = [f"tenant-{number}" for number in range(count)]
        dispatch_many(mark.options(queue=name, delay=3600).job() for name in names)
        dispatch_many(marks("busy"))
        captured = []
        with connection.execute_wrapper(lambda execute, *terms: captured.append(terms[0]) or execute(*terms)):
            project.driver.queues()
            project.driver.rescue(names)
            project.driver.exchange([], names, 10)
            claimed = project.driver.exchange([], [*names, "busy"], 10).messages
            project.driver.exchange(claimed, [*names, "busy"], 10)
        assert len(claimed) == 1
        return len(captured)

    few = queries(5)
    assert 0 < queries(100) <= few

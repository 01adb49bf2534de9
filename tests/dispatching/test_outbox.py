import secrets
import socket
import time

import pytest
from django.db import connection, transaction

from django_jobs import dispatch_many
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.drivers.base import CLAIM_BYTES
from django_jobs.exceptions import StoreUnavailable
from django_jobs.models import QueuedJob
from tests.sample.jobs.basic import mark
from tests.support.servers import wait_until


@pytest.mark.stores("redis")
def test_jobs_committed_while_redis_is_down_are_relayed_with_their_delay_and_priority(project, journal, caplog):
    server = project.own_server()
    server.stop()
    later_callbacks = []
    with transaction.atomic():
        mark.dispatch("low")
        mark.options(priority=5).dispatch("high")
        mark.options(delay=3600).dispatch("much later")
        due = time.time() + 2
        mark.options(delay=2).dispatch("soon")
        transaction.on_commit(lambda: later_callbacks.append("ran"))
    assert (QueuedJob.objects.count(), later_callbacks) == (4, ["ran"])
    assert "wait in the outbox" in caplog.text

    server.start()
    project.worker()
    journal.wait_for("ran", 3)

    assert [label for label in journal.labels() if label != "soon"] == ["high", "low"]
    assert journal.entries("ran", label="soon")[0]["at"] >= due
    wait_until(lambda: project.stats() == (0, 1, 0) and not QueuedJob.objects.exists())


@pytest.mark.stores("redis")
def test_a_job_sent_after_another_aliases_commit_falls_back_to_the_outbox(project):
    project.own_server().stop()
    with transaction.atomic("other"):
        ticket = mark.dispatch()

    assert QueuedJob.objects.get().job_id == ticket.id


@pytest.mark.stores("redis", "beanstalkd")
def test_a_dispatch_outside_a_transaction_falls_back_to_the_outbox(project, journal, caplog):
    server = project.own_server()
    server.stop()
    mark.dispatch("one")
    dispatch_many([mark.job("two"), mark.job("three")])
    assert "wait in the outbox" in caplog.text

    server.start()
    project.drain()

    assert journal.labels() == ["one", "two", "three"]


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(("listens", "reason"), [(False, "refused"), (True, "Timeout")])
def test_a_dispatch_raises_if_the_broker_and_the_database_are_both_down(project, listens, reason):
    unreachable = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(project.folder / "missing" / "db")}
    project.use_database(unreachable, migrate=False)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        broker = {"DRIVER": "redis", "URL": f"redis://127.0.0.1:{port.getsockname()[1]}", "TIMEOUT": 0.3}
        project.configure(DEFAULT="redis", CONNECTIONS={"redis": broker})

        with pytest.raises(StoreUnavailable, match=f"{reason}.*The outbox could not take the job either"):
            mark.dispatch()


@pytest.mark.stores("redis")
def test_the_commit_relays_more_bytes_than_one_claim_takes(project):
    size = 200_000
    count = 2 * CLAIM_BYTES // size + 1
    with transaction.atomic():
        for _ in range(count):
            mark.dispatch(secrets.token_hex(size // 2))

    assert project.stats() == (count, 0, 0)
    assert get_outbox("redis").rows.stats("default") == (0, 0, 0)


SLOW_BROKER = """
import time
from django_jobs.dispatching import outbox
from django_jobs.db import sessions
from django_jobs.drivers.redis.driver import RedisDriver
from django_jobs.worker.maintenance import tasks
outbox._CHUNK, sessions.DEADLINE, tasks._RELAY_FOR, push = 1, 3, 60, RedisDriver.push
RedisDriver.push = lambda *arguments: (push(*arguments), time.sleep(0.2))
"""


@pytest.mark.stores("redis")
def test_a_long_relay_is_not_taken_for_a_silent_database(project, journal):
    with transaction.atomic():
        dispatch_many(map(mark.job, range(30)))
        connection.run_on_commit.clear()  # As if this process had died at the commit.

    worker = project.drain(settings=project.with_module(SLOW_BROKER))

    assert (journal.labels(), worker.stderr) == (list(range(30)), "")

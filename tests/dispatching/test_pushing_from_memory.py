"""A commit pushes its jobs to Redis from memory, and leaves their rows for a sweep."""

import secrets
import time
from contextlib import contextmanager

import pytest
from django.db import connection, transaction

from django_jobs import dispatch_many
from django_jobs.core import envelope
from django_jobs.dispatching import after_commit
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.drivers.redis.push_log import RedisPushLog
from django_jobs.drivers.redis.scripts import keys_of
from django_jobs.exceptions import StoreUnavailable
from django_jobs.models import QueuedJob
from django_jobs.operations.queues import clear, count_waiting
from django_jobs.operations.status import read_status
from tests.sample.jobs.basic import mark
from tests.support.stores import broker_settings

pytestmark = pytest.mark.stores("redis")


@pytest.fixture(autouse=True)
def _no_counts_from_earlier_tests(project):
    connection._django_jobs_unsent = None


@contextmanager
def commit_and_stall():
    """Commit, and keep the callbacks for later, like a process that freezes or dies right after the commit."""
    callbacks = []
    with transaction.atomic():
        yield callbacks
        callbacks += [callback for _, callback, _ in connection.run_on_commit]
        connection.run_on_commit.clear()


def commit(label="job"):
    with transaction.atomic():
        mark.dispatch(label)


def sweep_and_relay():
    get_outbox("redis").sweep(["default"])
    get_outbox("redis").relay(["default"])


def queued_labels(project):
    return [envelope.loads(body)["args"]["label"] for body in project.driver.peek("default")]


def tokens(project, key):
    return project.driver.link.run((b"ZRANGE", getattr(keys_of(project.driver.prefix, "default"), key), b"0", b"-1"))


def age_tokens(project, key, seconds):
    for token in tokens(project, key):
        name = getattr(keys_of(project.driver.prefix, "default"), key)
        project.driver.link.run((b"ZINCRBY", name, b"%d" % (-seconds * 1000), token))


def test_a_dispatch_costs_one_statement_and_a_sweep_leaves_nothing(project):
    commit("first")
    statements = []
    with connection.execute_wrapper(lambda run, sql, *rest: (statements.append(sql), run(sql, *rest))[1]):
        commit("second")
    assert [sql.split()[0] for sql in statements if "django_jobs" in sql] == ["INSERT"]

    sweep_and_relay()

    assert queued_labels(project) == ["first", "second"]
    assert not QueuedJob.objects.exists()
    assert tokens(project, "pushed") == tokens(project, "revoked") == []


@pytest.mark.stores("sqlite", "mariadb")
def test_the_rows_are_swept_on_the_other_databases_too(project, servers):
    broker = broker_settings("redis", servers.shared("redis"), f"t{secrets.token_hex(4)}")
    project.configure(DEFAULT="redis", CONNECTIONS={"redis": broker})
    commit("pushed")
    with commit_and_stall() as callbacks:
        dispatch_many(map(mark.job, range(2)))

    sweep_and_relay()
    callbacks[0]()

    assert queued_labels(project) == ["pushed", 0, 1]
    assert not QueuedJob.objects.exists()


def test_a_process_that_exits_at_once_neither_loses_nor_repeats_a_job(project, journal):
    project.script("""
import os
from django.db import transaction
from tests.sample.jobs.basic import mark
with transaction.atomic():
    mark.dispatch("pushed")
    transaction.on_commit(lambda: os._exit(0))
    mark.dispatch("not pushed")
""").wait()
    assert queued_labels(project) == ["pushed"]

    project.drain()

    assert journal.labels() == ["pushed", "not pushed"]
    assert not QueuedJob.objects.exists()


def test_a_dispatcher_that_resumes_after_its_job_ran_does_not_repeat_it(project, journal):
    with commit_and_stall() as callbacks:
        mark.dispatch("once")
    project.drain()

    callbacks[0]()

    assert journal.labels() == ["once"]
    assert project.stats() == (0, 0, 0)


def test_a_dispatcher_that_resumes_after_its_revocation_is_forgotten_does_not_push(project, monkeypatch):
    with commit_and_stall() as callbacks:
        mark.dispatch("once")
    sweep_and_relay()
    age_tokens(project, "revoked", 8 * 86400)
    commit("later")
    sweep_and_relay()
    assert tokens(project, "revoked") == []

    next_week = time.time() + 8 * 86400
    monkeypatch.setattr(after_commit.time, "time", lambda: next_week)
    callbacks[0]()

    assert queued_labels(project) == ["once", "later"]


@pytest.mark.parametrize("step", ["pushed", "revoke"])
@pytest.mark.parametrize("is_before", [True, False])
@pytest.mark.parametrize("has_second_sweep", [True, False])
def test_a_push_at_any_step_of_a_sweep_queues_the_job_once(project, monkeypatch, step, is_before, has_second_sweep):
    with commit_and_stall() as callbacks:
        mark.dispatch("once")
    original = getattr(RedisPushLog, step)

    def interrupt():
        callbacks[0]()
        if has_second_sweep:
            sweep_and_relay()

    def interrupted(*arguments):
        monkeypatch.setattr(RedisPushLog, step, original)
        if is_before:
            interrupt()
        result = original(*arguments)
        if not is_before:
            interrupt()
        return result

    monkeypatch.setattr(RedisPushLog, step, interrupted)
    sweep_and_relay()
    sweep_and_relay()

    assert queued_labels(project) == ["once"]
    assert not QueuedJob.objects.exists()


def test_a_job_is_not_repeated_when_the_first_worker_starts_weeks_later(project):
    with commit_and_stall():
        mark.dispatch("not pushed")
    commit("pushed")
    age_tokens(project, "pushed", 30 * 86400)
    with transaction.atomic():  # As on an admin page under ATOMIC_REQUESTS.
        get_outbox("redis").sweep(["default"])
        transaction.set_rollback(True)

    sweep_and_relay()

    assert queued_labels(project) == ["pushed", "not pushed"]


def test_pushed_rows_do_not_pile_up_without_a_worker(project):
    for _ in range(11):
        with transaction.atomic():
            dispatch_many(map(mark.job, range(300)))
        age_tokens(project, "pushed", 3)
        assert QueuedJob.objects.count() < 1000

    assert project.stats() == (3300, 0, 0)


def test_savepoints_and_order_hold_past_what_a_transaction_keeps_in_memory(project):
    with transaction.atomic():
        mark.dispatch("rolled back")
        transaction.set_rollback(True)
    with transaction.atomic():
        for number in range(20):
            with transaction.atomic():
                mark.dispatch(number)
                transaction.set_rollback(number % 3 == 0)
    sweep_and_relay()

    assert queued_labels(project) == [number for number in range(20) if number % 3]


def test_a_large_transaction_keeps_few_messages_in_memory(project):
    with transaction.atomic():
        for _ in range(30):
            dispatch_many(map(mark.job, range(10)))
        assert QueuedJob.objects.filter(state=QueuedJob.State.SENDING).count() == 80

    assert project.stats() == (300, 0, 0)


def test_a_delay_counts_from_the_dispatch(project, monkeypatch):
    with commit_and_stall() as callbacks:
        mark.options(delay=100).dispatch()
    later = time.monotonic() + 60
    with monkeypatch.context() as patch:
        patch.setattr(after_commit.time, "monotonic", lambda: later)
        callbacks[0]()

    [waiting] = project.driver.waiting("default", delayed=True, skip=0, limit=5)
    assert 30 < waiting.due_in <= 40.01


def test_a_commit_waits_once_for_a_broker_that_is_down(project, monkeypatch):
    tries = []

    def fail(*arguments):
        tries.append(arguments)
        raise StoreUnavailable("Redis is down.")

    monkeypatch.setattr(project.driver.link, "run", fail)
    with transaction.atomic():
        for number in range(12):
            mark.dispatch(number)

    assert len(tries) == 1
    assert get_outbox("redis").rows.stats("default").ready == 12


@pytest.mark.parametrize("reader", ["status", "count", "clear"])
def test_operations_count_each_job_once_whether_it_was_pushed_or_not(project, reader):
    commit("pushed")
    with commit_and_stall() as callbacks:
        mark.dispatch("not pushed")

    if reader == "status":
        [queue] = read_status("redis")[0].queues
        assert (queue.ready, queue.outbox) == (1, 1)
    elif reader == "count":
        assert count_waiting("redis", "default") == 2
    else:
        assert clear("redis", "default") == 2
        callbacks[0]()
        assert project.stats() == (0, 0, 0)

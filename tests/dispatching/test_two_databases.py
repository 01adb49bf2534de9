"""A job that is dispatched while transactions are open on the queue's database and on another."""

import time

import pytest
from django.db import IntegrityError, connections, transaction

from django_jobs import batch, dispatch, dispatch_many
from django_jobs.models import QueuedJob
from tests.sample.jobs.basic import mark
from tests.support.servers import wait_until

ORDERS = [("other", "default"), ("default", "other")]


@pytest.fixture(autouse=True)
def other(project):
    in_file = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(project.folder / "other.sqlite3")}
    project.use_database(in_file, "other", migrate=False)


def dispatch_each_kind():
    mark.dispatch("plain")
    dispatch_many([mark.job("many"), mark.job("many")])
    mark.options(track=True, unique=True).dispatch("tracked")
    return ["many", "many", "plain", "tracked"]


def fail():
    raise ZeroDivisionError


def test_jobs_survive_a_process_that_dies_between_the_commits(project, journal):
    project.configure(LEASE=1)
    assert project.python("-m", "tests.dispatching.dying_request").wait() == 7

    project.drain()

    assert sorted(journal.labels()) == ["plain", "tracked"]
    assert project.stats().delayed + QueuedJob.objects.filter(connection="redis").count() == 1


@pytest.mark.stores("sqlite", "redis")
def test_jobs_survive_commit_callbacks_that_raise(project, journal):
    expected = []

    def request(outer, inner, failing, is_earlier):
        with transaction.atomic(outer), transaction.atomic(inner):
            if is_earlier:
                transaction.on_commit(fail, failing)
            expected.extend([label := f"{outer} {failing} {is_earlier}"] * 2)
            mark.dispatch(label)
            mark.options(track=True).dispatch(label)
            transaction.on_commit(fail, failing)

    for is_earlier in (True, False):
        for outer, inner, failing in [(*ORDERS[0], "default"), (*ORDERS[0], "other"), (*ORDERS[1], "default")]:
            with pytest.raises(ZeroDivisionError):
                request(outer, inner, failing, is_earlier)
    assert not QueuedJob.objects.filter(state=QueuedJob.State.RESERVED).exists()
    project.drain()

    assert sorted(journal.labels()) == sorted(expected)


@pytest.mark.stores("sqlite")
def test_a_job_survives_when_the_other_database_fails_to_commit(project):
    def request():
        with transaction.atomic("other"), transaction.atomic(), connections["other"].cursor() as cursor:
            cursor.execute("CREATE TABLE node (id INT PRIMARY KEY, up REFERENCES node DEFERRABLE INITIALLY DEFERRED)")
            cursor.execute("INSERT INTO node VALUES (1, 2)")
            mark.dispatch()

    with pytest.raises(IntegrityError):
        request()

    assert project.stats().ready == 1


@pytest.mark.stores("sqlite")
def test_an_earlier_callback_cannot_lose_a_job_that_only_waits_for_the_other_database(project, journal):
    @transaction.atomic("other")
    def request():
        transaction.on_commit(fail, "other")
        mark.dispatch(1)
        mark.options(track=True).dispatch(2)
        mark.dispatch(3)

    with pytest.raises(ZeroDivisionError):
        request()
    project.drain()

    assert journal.labels() == [1, 2, 3]


def test_jobs_do_not_start_before_a_slow_outer_transaction_commits(project, journal):
    project.configure(LEASE=3)
    project.worker()
    with transaction.atomic("other"):
        with transaction.atomic():
            expected = dispatch_each_kind()
            dispatch(batch([mark.job("member")]))
        time.sleep(3)  # Twice as long as a worker waits for a dispatcher that has died.
        assert journal.labels() == []

    journal.wait_for("ran", len(expected) + 1)
    wait_until(lambda: not QueuedJob.objects.exists())
    assert sorted(journal.labels()) == sorted([*expected, "member"])


def test_jobs_are_withdrawn_when_the_other_database_rolls_back(project, journal):
    for outer, inner in ORDERS:
        with transaction.atomic(outer):
            with transaction.atomic(inner):
                dispatch_each_kind()
                if inner == "other":
                    transaction.set_rollback(True, "other")
            if outer == "other":
                transaction.set_rollback(True, "other")
    with transaction.atomic("other"), transaction.atomic():
        mark.dispatch("before")
        with transaction.atomic("other"):
            dispatch_each_kind()
            transaction.set_rollback(True, "other")
        expected = dispatch_each_kind()  # The unique key is free again.

    project.drain()

    assert sorted(journal.labels()) == ["before", *expected]


@pytest.mark.stores("sqlite")
def test_a_batch_and_its_callbacks_are_withdrawn_too(project, journal):
    with transaction.atomic("other"):
        with transaction.atomic():
            dispatch(batch([mark.job("member")], finally_=mark.job("finally")))
        transaction.set_rollback(True, "other")

    project.drain()

    assert journal.labels() == []

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import connections, transaction

from django_jobs import dispatch_many
from django_jobs.core.envelope import MAX_BYTES
from django_jobs.db.access import get_dialect
from django_jobs.drivers.base import Outgoing, Return
from django_jobs.drivers.database.queue_table import TABLE
from django_jobs.exceptions import UnencodableArgument
from django_jobs.models import FailedJob
from django_jobs.worker.controls import pause, read_orders
from tests.sample.factories import NoteFactory
from tests.sample.jobs.basic import mark
from tests.sample.jobs.databases import measure_and_fail, query, sleep_in_mariadb
from tests.sample.models import Note
from tests.support.servers import wait_until
from tests.support.stores import MYSQL_SERVER

pytestmark = pytest.mark.stores("mariadb")
at_both_isolation_levels = pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])


def isolate(project, level):
    project.use_database(project.databases["default"] | {"OPTIONS": {"isolation_level": level}}, migrate=False)


@pytest.mark.stores("sqlite", "postgresql", "mariadb", "redis")
def test_names_that_differ_in_case_are_different_queues(project):
    driver = project.driver
    driver.push([Outgoing("Mail", "upper"), Outgoing("mail", "lower")])

    assert sorted(driver.queues()) == ["Mail", "mail"]
    assert [message.body for message in driver.exchange([], ["mail"], 5).messages] == ["lower"]
    assert (driver.clear("MAIL"), driver.stats("Mail")) == (0, (1, 0, 0))
    assert (pause("database", "Mail"), pause("database", "mail")) == (True, True)
    assert len(read_orders().paused) == 2


def test_the_largest_job_runs_retries_and_fails_although_escaping_would_double_it(project, journal):
    text = "'" * (MAX_BYTES - 1000)
    measure_and_fail.dispatch(text)

    project.drain()

    assert [(entry["label"], entry["characters"]) for entry in journal.entries("ran")] == [(len(text), ["'"])] * 2
    assert FailedJob.objects.get(exception__icontains="too large 🐘", name__icontains="MEASURE").retry()
    assert project.stats() == (1, 0, 0)


def test_a_job_past_a_lowered_packet_limit_is_refused_and_spares_the_transaction(project):
    project.own_server(lambda: MYSQL_SERVER(max_allowed_packet="1M", innodb_flush_log_at_trx_commit=2))

    with transaction.atomic():
        NoteFactory()
        with pytest.raises(UnencodableArgument, match="max_allowed_packet"):
            mark.dispatch("x" * 1024 * 1024)
        dispatch_many([mark.job("x" * 100_000)] * 20)

    assert (Note.objects.count(), project.stats()) == (1, (20, 0, 0))
    assert [risk.split()[0] for risk in project.driver.risks()] == [
        "innodb_flush_log_at_trx_commit",
        "max_allowed_packet",
    ]


@at_both_isolation_levels
def test_no_verb_waits_for_a_dispatch_that_has_not_committed(project, isolation):
    isolate(project, isolation)
    driver = project.driver
    driver.push([Outgoing("default", "committed")] * 1500)

    with closing(connections.create_connection("default")) as request, request.cursor() as cursor:
        request.set_autocommit(False)
        cursor.execute(
            f"INSERT INTO {TABLE} (connection, queue, state, until, `rank`, due_at, envelope) "
            "VALUES ('database', 'default', 0, 0, 0, 0, 'open')"
        )
        connections["default"].cursor().execute("SET innodb_lock_wait_timeout = 1")
        held = driver.exchange([], ["default"], 2000).messages
        assert driver.renew(held) == []
        driver.put_back([Return(message) for message in held])
        held = driver.exchange([], ["default"], 2000).messages
        assert driver.exchange(held, ["default"], 10).messages == []
        assert (len(held), driver.rescue(["default"]), driver.clear("default")) == (1500, 0, 0)


@at_both_isolation_levels
def test_workers_and_producers_neither_deadlock_nor_repeat(project, journal, isolation):
    isolate(project, isolation)
    workers = [project.worker("--processes", 2) for _ in range(3)]

    def produce(first):
        for start in range(first, first + 1500, 10):
            with transaction.atomic():
                dispatch_many(query.job(number) for number in range(start, start + 9))
                query.options(delay=0.01).dispatch(start + 9)
        connections.close_all()

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(produce, (0, 1500)))
    project.wait_until_empty(timeout=60)

    assert sorted(journal.labels()) == list(range(3000))
    assert [(worker.stop(), worker.stderr) for worker in workers] == [(0, "")] * 3


def test_a_timeout_ends_the_statement_on_the_server(project):
    sleep_in_mariadb.dispatch()

    project.drain()

    assert FailedJob.objects.get().exception == "JobTimeout: The job ran past 0.5 s."
    with connections["default"].cursor() as cursor:
        sleepers = "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'SELECT SLEEP%'"
        wait_until(lambda: not cursor.execute(sleepers), timeout=4)


@pytest.mark.stores("mariadb")
@pytest.mark.parametrize("zone", ["+11:00", "-11:00"])
def test_a_transactions_age_does_not_depend_on_the_time_zone(project, monkeypatch, zone):
    with closing(connections.create_connection("default")) as other, other.cursor() as theirs:
        theirs.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        with connections["default"].cursor() as ours:
            ours.execute("SET time_zone = %s", [zone])

        assert project.driver.risks() == []
        monkeypatch.setattr(get_dialect(), "old_transaction", 0)
        assert "for 0 minutes" in wait_until(project.driver.risks, interval=0.2)[0]

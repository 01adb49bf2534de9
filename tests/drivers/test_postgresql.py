"""The ways in which projects reach PostgreSQL, and the maintenance of the queue's table."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import pytest
from django.conf import settings
from django.db import connection, connections, transaction

from django_jobs import dispatch_many
from django_jobs.db.dialect import Dialect
from django_jobs.drivers.database.queue_table import TABLE
from django_jobs.exceptions import StoreUnavailable
from django_jobs.models import FailedJob
from tests.drivers.test_contract import DriverContract, lease_for
from tests.sample.factories import NoteFactory
from tests.sample.jobs.basic import explode, mark
from tests.sample.jobs.databases import hold_backend, query
from tests.sample.models import Note
from tests.support import stores
from tests.support.servers import PgBouncer, wait_until

pytestmark = pytest.mark.stores("postgresql")


def reconnect(project, **changes):
    project.use_database(project.databases["default"] | changes, migrate=False)


def use_pgbouncer(project):
    port = project.databases["default"]["PORT"]
    reconnect(project, PORT=stores.start(lambda: PgBouncer(port, default_pool_size=2), project.stack).port)


def ask(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return [row[0] for row in cursor]


class TestThroughPgBouncer(DriverContract):
    @pytest.fixture
    def driver(self, project, request):
        use_pgbouncer(project)
        project.configure(LEASE=lease_for(request.node))
        return project.driver


def test_workers_share_two_server_connections_and_leave_no_state_on_them(project, journal):
    use_pgbouncer(project)
    workers = [project.worker("--processes", 2, "--threads", 2, "--sleep", 60) for _ in range(2)]

    with transaction.atomic():
        dispatch_many(query.job(number) for number in range(300))
        explode.dispatch()
    project.wait_until_empty()

    assert sorted(label for label in journal.labels() if label != "boom") == list(range(300))
    assert FailedJob.objects.get().exception == "ValueError: boom"
    with closing(connections.create_connection("default")) as second, transaction.atomic():
        second.set_autocommit(False)
        for each in (connection, second):
            with each.cursor() as cursor:
                cursor.execute("SELECT current_setting('enable_sort'), ARRAY(SELECT pg_listening_channels())")
                assert cursor.fetchone() == ("on", [])
    assert [worker.stop() for worker in workers] == [0, 0]
    assert not any("Cannot" in worker.stderr for worker in workers)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_pool_that_was_opened_at_start_up_is_not_shared_and_starves_no_thread(project, journal, start_method):
    dispatch_many(hold_backend.job(0.005) for _ in range(200))
    pooled = project.databases["default"] | {"OPTIONS": {"pool": {"min_size": 1, "max_size": 1, "timeout": 10}}}
    changes = {"DATABASES": {"default": pooled}, "INSTALLED_APPS": [*settings.INSTALLED_APPS, "tests.drivers.eager"]}

    project.drain("--processes", 2, "--threads", 4, "--start-method", start_method, settings=changes)

    held = sorted(journal.entries("held"), key=lambda entry: (entry["backend"], entry["began"]))
    assert (len(held), FailedJob.objects.count()) == (200, 0)
    for first, second in pairwise(held):
        assert first["backend"] != second["backend"] or (first["pid"] == second["pid"] and first["at"] < second["at"])


@pytest.mark.stores("postgresql", "redis")
def test_server_side_binding_with_every_statement_prepared(project, journal):
    reconnect(project, OPTIONS={"server_side_binding": True, "prepare_threshold": 0})
    with transaction.atomic():
        dispatch_many(query.job(number) for number in range(3))
        explode.dispatch()
    assert project.stats() == (4, 0, 0)

    project.drain()
    assert FailedJob.objects.get().retry()

    assert journal.labels() == [0, 1, 2, "boom", "boom", "boom"]
    assert project.stats() == (1, 0, 0)


def test_psycopg2(project, journal):
    (project.folder / "psycopg.py").write_text("raise ImportError")
    worker = project.worker("--sleep", 60)
    mark.dispatch("idle")
    journal.wait_for("ran")
    project.wait_until_empty()

    producer = project.script(
        "from django.db import connection, transaction\n"
        "from django_jobs import dispatch_many\n"
        "from django_jobs.drivers import get_driver\n"
        "from tests.sample.jobs.basic import explode, mark\n"
        "with transaction.atomic():\n"
        "    dispatch_many(mark.job(label) for label in ['a\\\\b\\t%s', 'é'])\n"
        "    explode.dispatch()\n"
        "    print(connection.Database.__name__, get_driver('database').stats('default').ready)"
    )

    assert (producer.wait(), producer.stdout) == (0, "psycopg2 3\n")
    wait_until(FailedJob.objects.exists, timeout=30, message="the failure")
    assert journal.labels() == ["idle", "a\\b\t%s", "é", "boom", "boom", "boom"]
    assert (worker.stop(), project.stats()) == (0, (0, 0, 0))


def test_vacuum_goes_by_the_number_of_dead_rows(project):
    [options] = ask(f"SELECT reloptions FROM pg_class WHERE relname = '{TABLE}'")

    assert {"autovacuum_vacuum_scale_factor=0", "vacuum_truncate=off"} <= set(options)


@pytest.mark.stores("postgresql", "mariadb")
def test_an_old_transaction_is_a_risk_until_it_ends(project, monkeypatch):
    def reported():
        return [risk for risk in project.driver.risks() if "transaction has been open" in risk]

    mark.dispatch()
    with closing(connections.create_connection("default")) as other, other.cursor() as cursor:
        other.set_autocommit(False)
        cursor.execute(f"SELECT id FROM {TABLE} FOR UPDATE")
        assert reported() == []
        monkeypatch.setattr(Dialect, "old_transaction", 0)
        # InnoDB refreshes its list of transactions only after 0.1 s without a reader.
        assert "0 minutes" in wait_until(reported, interval=0.2)[0]

    wait_until(lambda: not reported(), interval=0.2)


def test_a_transaction_that_was_begun_in_sql_is_left_to_its_owner(project):
    with connection.cursor() as cursor:
        cursor.execute("BEGIN")
        NoteFactory()
        mark.options(queue="unannounced").dispatch()
        cursor.execute("ROLLBACK")

    assert (Note.objects.count(), project.stats("unannounced")) == (0, (0, 0, 0))


def test_a_wake_up_that_waits_for_its_lock_does_not_store_the_job_again(project):
    project.own_server()
    is_released = threading.Event()

    def aside(statement):
        with closing(connections.create_connection("default")) as other, other.cursor() as cursor:
            cursor.execute(statement)
            return cursor.description and cursor.fetchall()

    def release_once_waited_for():
        waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND waitstart < now() - interval '0.2 s'"
        try:
            wait_until(lambda: aside(waiting), timeout=20)
        finally:
            is_released.set()
            aside("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")

    for setting in ("synchronous_commit = local", "synchronous_standby_names = absent"):
        aside(f"ALTER SYSTEM SET {setting}")
    aside("SELECT pg_reload_conf()")
    # Once the setting has taken effect, this holds the lock of notifying commits while it waits for the standby.
    stuck = "SET synchronous_commit = on; SELECT lo_create(0); NOTIFY other"
    with ThreadPoolExecutor() as threads:
        threads.submit(lambda: [aside(stuck) for _ in iter(is_released.is_set, True)])
        wait_until(lambda: ask("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
        threads.submit(release_once_waited_for)
        ask("SELECT set_config('lock_timeout', '20ms', false)")
        mark.options(queue="announced_late").dispatch()

    assert project.stats("announced_late") == (1, 0, 0)


def test_a_read_only_server_is_an_outage(project):
    reconnect(project, OPTIONS={"options": "-c default_transaction_read_only=on"})

    with pytest.raises(StoreUnavailable, match="read-only"):
        mark.dispatch()


def test_a_worker_needs_no_default_database(project, journal):
    mark.dispatch("ran")

    project.drain(
        settings={"DATABASES": {"default": {}, "queue": project.databases["default"]}, "JOBS": {"DATABASE": "queue"}}
    )

    assert journal.labels() == ["ran"]

"""A database that is down, read-only or out of connections costs a job no try. A job's own errors still do."""

import sqlite3
from contextlib import closing

import pytest
from django.db import connection, transaction

from django_jobs import dispatch_many
from django_jobs.db.access import get_dialect
from django_jobs.execution.outages import MOST_FREE_RUNS
from django_jobs.models import FailedJob, QueuedJob
from tests.sample.factories import NoteFactory
from tests.sample.jobs.basic import mark, nothing
from tests.sample.jobs.databases import query
from tests.sample.jobs.outages import hold_connection, read_argument, run_sql, write, write_once
from tests.support import stores
from tests.support.servers import wait_until


def own_database(project, kind, alias="default"):
    server = stores.start(stores.SERVERS[kind], project.stack)
    project.use_database(server.create_database("project"), alias)
    return server


def execute(*statements):
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


def limited_user(project, connections_allowed):
    """Return the settings for a worker that connects as an ordinary user."""
    name = f"user_{project.folder.name[-20:]}"
    if project.store == "mariadb":
        execute(
            f"DROP USER IF EXISTS {name}",
            f"CREATE USER {name} WITH MAX_USER_CONNECTIONS {connections_allowed}",
            f"GRANT ALL ON project.* TO {name}",
        )
    else:
        execute(f"CREATE ROLE {name} LOGIN CONNECTION LIMIT {connections_allowed} IN ROLE pg_write_all_data")
        execute(f"GRANT pg_read_all_data TO {name}")
    return project.databases["default"] | {"USER": name}


def attempts(journal, event="ran"):
    return [entry["attempt"] for entry in journal.entries(event) if "attempt" in entry]


@pytest.mark.stores("redis")
def test_a_brokers_backlog_waits_for_the_database_and_other_jobs_go_on(project, journal):
    server = own_database(project, "postgresql")
    notes = [NoteFactory(text=f"note {number}") for number in range(3)]
    dispatch_many(
        [
            write_once.job("first in line"),
            *(write.job(f"write {number}") for number in range(3)),
            *map(read_argument.job, notes),
        ]
    )
    dispatch_many([write_once.job("once"), mark.job("no query")])
    server.stop()

    worker = project.worker()
    journal.wait_for("ran", label="no query")
    wait_until(lambda: worker.stdout.count("postponed") >= 24)
    assert len(journal.entries("started")) <= 1
    server.start()
    connection.close()

    journal.wait_for("ran", 9)
    assert attempts(journal) == [1] * 8
    assert not FailedJob.objects.exists()


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a_job_waits_for_any_alias_and_delays_no_other_job(project, journal, kind):
    server = own_database(project, kind, "other")
    server.stop()
    dispatch_many([write.job("other", "other"), write.job("default"), write_once.job("once")])

    worker = project.worker()
    journal.wait_for("ran", 2)
    wait_until(lambda: worker.stdout.count("postponed") >= 3)
    server.start()

    journal.wait_for("ran", label="other")
    assert attempts(journal) == [1, 1, 1]
    assert len(journal.entries("started", label="other")) == 2


@pytest.mark.stores("sqlite")
def test_the_wait_has_a_bound(project, journal, tmp_path):
    project.configure(DATABASE_WAIT=1)
    missing = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "unmounted" / "db.sqlite3")}
    project.use_database(missing, "other", migrate=False)
    run_sql.dispatch("SELECT 1", alias="other")

    project.worker()

    wait_until(FailedJob.objects.exists)
    assert attempts(journal, "started") == [1, 1, 2]


@pytest.mark.stores("sqlite")
def test_a_job_waits_for_a_locked_sqlite_file(project, journal, tmp_path):
    file = str(tmp_path / "other.sqlite3")
    project.use_database({"ENGINE": "django.db.backends.sqlite3", "NAME": file, "OPTIONS": {"timeout": 0.1}}, "other")
    write.dispatch("locked", "other")

    with closing(sqlite3.connect(file)) as backup:
        backup.execute("BEGIN EXCLUSIVE")
        project.worker().wait_for_output("waits for the database 'other'")

    journal.wait_for("ran")
    assert attempts(journal) == [1]


@pytest.mark.stores("postgresql")
def test_a_job_with_one_try_is_not_run_again_once_it_has_started(project, journal):
    server = project.own_server()
    write_once.dispatch("once", gate="gate")
    worker = project.worker()
    journal.wait_for("started")

    server.stop()
    journal.open_gate()
    worker.wait_for_output("could not be stored yet")
    server.start()
    connection.close()

    wait_until(FailedJob.objects.exists)
    assert len(journal.entries("started")) == 1


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize("changes", [{"CONN_MAX_AGE": None}, {"OPTIONS": {"pool": {"min_size": 2}}}], ids=str)
def test_a_worker_follows_a_failover_that_leaves_its_connections_read_only(project, journal, changes):
    project.own_server()
    project.worker("--processes", 2, settings=project.with_database(**changes))
    dispatch_many([write.job("before", gate="gate"), write.job("before", gate="gate")])
    journal.wait_for("started", 2)
    journal.open_gate()
    journal.wait_for("ran", 2)

    execute(
        "ALTER DATABASE project SET default_transaction_read_only = off",  # This affects only new sessions.
        "ALTER SYSTEM SET default_transaction_read_only = on",
        "SELECT pg_reload_conf()",
    )
    wait_until(lambda: not get_dialect().accepts_writes())  # The server signals its sessions a moment later.
    write_once.dispatch("one try")  # The worker's open connection is now read-only too.
    dispatch_many(
        [write.job("plain"), write.options(track=True).job("tracked"), write.options(atomic=True).job("atomic")]
    )

    journal.wait_for("ran", 6)
    assert attempts(journal) == [1] * 6


@pytest.mark.stores("mariadb")
def test_jobs_wait_while_mariadb_is_read_only(project, journal):
    project.own_server()
    worker = project.worker(settings={"DATABASES": {"default": limited_user(project, 50)}})
    write.dispatch("write", gate="gate")
    journal.wait_for("started")

    execute("SET GLOBAL read_only = ON")
    journal.open_gate()
    worker.wait_for_output("waits for the database 'default'")
    execute("SET GLOBAL read_only = OFF")

    journal.wait_for("ran")
    assert attempts(journal) == [1]


@pytest.mark.stores("postgresql", "mariadb")
def test_threads_beyond_the_connection_limit_cost_no_try(project, journal):
    dispatch_many(hold_connection.options(tries=1 + number % 2).job(number, 0.2) for number in range(40))

    settings = {"DATABASES": {"default": limited_user(project, 12)}}
    worker = project.worker("--processes", 2, "--threads", 8, settings=settings)

    worker.wait_for_output("could open 21 connections")
    journal.wait_for("ran", 40)
    assert attempts(journal) == [1] * 40


def sessions(condition="TRUE"):
    """Count the other sessions on the project's PostgreSQL database."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_stat_clear_snapshot()")
        cursor.execute(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
            f"AND backend_type = 'client backend' AND pid <> pg_backend_pid() AND {condition}"
        )
        return cursor.fetchone()[0]


@pytest.mark.stores("postgresql")
def test_a_thread_has_a_connection_only_while_its_jobs_use_one(project, journal):
    of_executors = "application_name = 'shop'"  # The supervisor's sessions add a suffix to the name.
    settings = project.with_database(CONN_MAX_AGE=None, OPTIONS={"application_name": "shop"})
    project.worker("--threads", 4, settings=settings)
    dispatch_many(nothing.options(tries=tries).job() for tries in (1, 3) * 10)
    project.wait_until_empty()
    assert sessions(of_executors) == 0

    query.dispatch()
    journal.wait_for("ran")
    assert sessions(of_executors) == 1
    wait_until(lambda: sessions(of_executors) == 0)


@pytest.mark.stores("postgresql")
def test_a_worker_leaves_no_session_waiting_behind_a_lock(project, journal):
    project.worker()
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(f"LOCK TABLE {QueuedJob._meta.db_table}")
        wait_until(lambda: sessions("wait_event_type = 'Lock'") == 2)
        cursor.execute("SELECT string_agg(pid::text, ',') FROM pg_locks WHERE NOT granted")
        [waiting] = cursor.fetchone()

        wait_until(lambda: sessions(f"pid IN ({waiting})") == 0, interval=0.2)

    mark.dispatch("unlocked")
    journal.wait_for("ran")


OWN_ERRORS = {
    "postgresql": [["SELEC 1"], ["SET statement_timeout = 1", "SELECT pg_sleep(5)"]],
    "mariadb": [["SELEC 1"], ["SET max_statement_time = 0.01", "SELECT SLEEP(5) FROM seq_1_to_2"]],
    "sqlite": [["SELEC 1"], ["SELECT * FROM no_such_table"]],
}


@pytest.mark.stores(*OWN_ERRORS)
def test_a_jobs_own_database_errors_spend_its_tries(project, journal):
    dispatch_many(run_sql.job(*statements) for statements in OWN_ERRORS[project.store])

    project.drain()

    assert FailedJob.objects.count() == 2
    assert sorted(attempts(journal, "started")) == [1, 1, 2, 2]


@pytest.mark.stores("postgresql")
def test_a_job_that_breaks_its_own_connection_on_every_run_ends(project, journal):
    run_sql.dispatch("SELECT pg_terminate_backend(pg_backend_pid())")

    project.worker()

    wait_until(FailedJob.objects.exists)
    assert attempts(journal, "started") == [1] * (MOST_FREE_RUNS + 1) + [2]

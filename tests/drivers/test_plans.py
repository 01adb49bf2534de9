"""A verb's work does not grow with the table, whatever the planner believes about it."""

from contextlib import closing, contextmanager
from itertools import islice
from types import SimpleNamespace

import pytest
from django.db import connection, connections, transaction

from django_jobs.drivers.base import Outgoing, Return
from django_jobs.drivers.database.postgresql import queue_table
from django_jobs.drivers.database.queue_table import TABLE

ROWS = 60_000


def sql(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


def postgresql_pages():
    relations = f"SELECT indexrelid FROM pg_index WHERE indrelid = '{TABLE}'::regclass UNION SELECT '{TABLE}'::regclass"
    return sql(f"SELECT sum(pg_stat_get_xact_blocks_fetched(indexrelid)) FROM ({relations}) AS r")[0][0]


def mariadb_rows():
    counters = sql("SHOW SESSION STATUS WHERE Variable_name RLIKE '^Handler_(read|icp_attempts)'")
    return sum(int(value) for _, value in counters)


@contextmanager
def meter(store):
    """A count of the work done so far, and how much of it a verb may add. A scan of the backlog takes more."""
    if store == "sqlite":
        steps = []
        connection.connection.set_progress_handler(lambda: steps.append(1), 10)
        yield steps.__len__, 3000
        connection.connection.set_progress_handler(None, 0)
    else:
        yield (postgresql_pages, 600) if store == "postgresql" else (mariadb_rows, 3000)


@pytest.fixture(autouse=True)
def _no_dead_rows(project):
    """PostgreSQL keeps the rows that earlier tests deleted until a vacuum, and the meter would count their pages."""
    if project.store == "postgresql":
        sql(f"TRUNCATE {TABLE}")


def fill(driver):
    """The queue's few first rows are followed by another queue's, by delayed ones, and by its own backlog."""
    driver.push([Outgoing("default", "first")] * 40)
    for queue, delay in [("other", 0), ("default", 600), ("default", 0)]:
        driver.push([Outgoing(queue, "x" * 100, delay=delay)] * (ROWS // 3))


def costly_verbs(project):
    driver, costs = project.driver, {}
    with meter(project.store) as (work, allowed):

        def measure(name, verb):
            with transaction.atomic():  # PostgreSQL's counters last for one transaction.
                before = work()
                result = verb()
                costs[name] = work() - before
            return result

        held = measure("claim", lambda: driver.exchange([], ["empty", "default"], 32).messages)
        held += measure("claim on", lambda: driver.exchange([], ["empty", "default"], 16).messages)
        assert len(held) == 48
        assert measure("renew", lambda: driver.renew(held[:16])) == []
        measure("start", lambda: driver.renew(held[:1], starting=True))
        measure("put back", lambda: driver.put_back([Return(held[0]), Return(held[1], "again")]))
        measure("acknowledge one", lambda: driver.exchange(held[2:3], ["default"], 0))
        measure("acknowledge", lambda: driver.exchange(held[3:], ["default"], 0))
        measure("idle", lambda: driver.exchange([], ["empty"], 1))
        measure("rescue", lambda: driver.rescue(["default", "other"]))
        assert measure("queues", driver.queues) == ["default", "other"]
        assert measure("stats", lambda: driver.stats("empty")) == (0, 0, 0)
        assert "first" in measure("oldest", lambda: driver.oldest(["default", "other"]))["default"]
        assert measure("capped", lambda: driver.stats_many(["default", "other"], 100))["other"] == (101, 0, 0)
        assert len(measure("peek", lambda: list(islice(driver.peek("default"), 250)))) == 250
        assert measure("clear", lambda: driver.clear("empty")) == 0
    assert driver.stats("default") == (ROWS // 3 - 6, ROWS // 3, 0)
    return {name: cost for name, cost in costs.items() if cost > allowed}


@pytest.mark.stores("sqlite", "mariadb")
def test_verbs_read_few_rows_of_a_large_table(project):
    fill(project.driver)

    assert costly_verbs(project) == {}


@pytest.mark.stores("postgresql")
@pytest.mark.parametrize("statistics", ["none", "of an empty table", "of one queue", "current"])
@pytest.mark.parametrize("prepared", [False, True])
def test_verbs_read_few_pages_of_a_large_table(project, servers, statistics, prepared, monkeypatch):
    monkeypatch.setattr("django_jobs.db.prepared.PREPARE_AFTER", 1)
    monkeypatch.setattr(queue_table, "FULL_SCAN_EVERY", 1)
    project.use_database(
        servers.shared("postgresql").create_database(f"plans_{statistics.replace(' ', '_')}_{prepared:d}")
    )
    sql(f"ALTER TABLE {TABLE} SET (autovacuum_enabled = off)")
    if statistics.startswith("of"):
        project.driver.push([Outgoing("default", "x" * 100)] * ROWS)
        sql(f"ANALYZE {TABLE}")
        sql(f"DELETE FROM {TABLE}")
        sql(f"VACUUM (TRUNCATE off{', ANALYZE' * ('empty' in statistics)}) {TABLE}")
    if prepared:  # A plan is kept from when the table was small.
        # The meter needs a transaction, in which nothing would be prepared.
        monkeypatch.setattr("django_jobs.db.prepared.is_outside_transaction", lambda cursor: True)
        project.driver.push([Outgoing("default", "early")] * 32)
        held = []
        for _ in range(3):
            held = project.driver.exchange(held, ["default"], 16).messages
    fill(project.driver)
    if statistics == "current":
        sql(f"ANALYZE {TABLE}")

    assert costly_verbs(project) == {}
    assert bool(sql("SELECT 1 FROM pg_prepared_statements WHERE name ~ 'claim'")) == prepared


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_a_fair_claim_reads_few_rows_whatever_the_number_of_keys(project):
    driver = project.driver

    def push(keys, delay=0):
        driver.push([Outgoing("default", f'{{"n":1,"fair":"{key:012x}"}}', delay=delay) for key in keys])

    push([1] * (ROWS // 6))
    push(range(2, ROWS // 6))
    push(range(ROWS, ROWS + ROWS // 6), delay=600)
    driver.push([Outgoing("default", "plain")] * (ROWS // 6))

    with meter(project.store) as (work, allowed), transaction.atomic():
        before = work()
        assert len(driver.exchange([], ["default"], 8).messages) == 8
        assert work() - before < allowed


@pytest.mark.stores("postgresql")
def test_looking_at_a_queue_leaves_the_callers_planner_alone(project):
    driver = project.driver
    driver.push([Outgoing("default", "a")])

    with transaction.atomic():
        seen = driver.queues(), driver.stats("default"), driver.oldest(["default"]), list(driver.peek("default"))
        driver.clear("empty")
        assert sql("SELECT name FROM pg_settings WHERE setting <> boot_val AND name ~ '^(enable_|jit)'") == []

    assert seen == (["default"], (1, 0, 0), {"default": ["a"]}, ["a"])


@pytest.mark.stores("postgresql")
def test_a_busy_workers_claims_skip_the_rows_that_an_old_snapshot_keeps(project, monkeypatch):
    monkeypatch.setattr(queue_table, "time", SimpleNamespace(monotonic=lambda: 0))  # No full scan falls due.
    driver = project.driver
    driver.push([Outgoing("default", "x" * 100)] * ROWS)
    with closing(connections.create_connection("default")) as report, report.cursor() as cursor:
        cursor.execute(f"BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM {TABLE}")
        held = []
        for _ in range(ROWS // 2000 - 1):
            held = driver.exchange(held, ["default"], 2000).messages

        with meter(project.store) as (work, allowed), transaction.atomic():
            before = work()
            assert len(driver.exchange([], ["default"], 16).messages) == 16
            assert work() - before < allowed


@pytest.mark.stores("postgresql")
def test_a_claim_that_resumes_does_not_pass_over_rows_that_were_given_back(project, monkeypatch):
    monkeypatch.setattr(queue_table, "FULL_SCAN_EVERY", 1)
    project.driver.push([Outgoing("default", str(number)) for number in range(100)])
    project.driver.put_back(list(map(Return, project.driver.exchange([], ["default"], 16).messages)))
    assert project.driver.exchange([], ["default"], 16).messages[0].body == "0"

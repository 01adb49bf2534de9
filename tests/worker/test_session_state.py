"""Which statements make an executor close its connection after the job."""

import pytest
from psycopg import sql

from django_jobs.worker.executor.cleanup import changes_session


@pytest.mark.parametrize(
    "statement",
    [
        "SET statement_timeout = 100",
        "\n    set search_path to acme",
        "-- Read only.\nSET ROLE reader",
        "SELECT 1; SET SESSION sql_mode = ''",
        "SELECT set_config('app.tenant', %s, false)",
        "CREATE TEMP TABLE scratch (n int)",
        "SELECT pg_try_advisory_lock(7)",
        "SELECT GET_LOCK('report', 1)",
        "LOCK TABLES shop_order WRITE",
        "PRAGMA foreign_keys = OFF",
        sql.SQL("SET search_path TO {}").format(sql.Identifier("acme")),
    ],
    ids=str,
)
def test_a_lasting_change_is_noticed(statement):
    assert changes_session(statement)


@pytest.mark.parametrize(
    "statement",
    [
        'SELECT COUNT(*) AS "__count" FROM "shop_order"',
        "update shop_order\n    set total = 1",
        "SET LOCAL statement_timeout = 100",
        "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE",
        "SET CONSTRAINTS ALL IMMEDIATE",
        "SELECT set_config('lock_timeout', %s, true)",
        "SELECT pg_advisory_xact_lock(7)",
        'SAVEPOINT "s1_x1"',
    ],
)
def test_other_statements_keep_the_connection(statement):
    assert not changes_session(statement)

"""This app's own transactions on PostgreSQL, whose writes wait for the next read or for the commit."""

import pytest
from django.db import IntegrityError, connection, transaction

from django_jobs.db import prepared
from django_jobs.db.access import transact
from django_jobs.db.sql import execute, query
from django_jobs.models import Marker

pytestmark = pytest.mark.stores("postgresql")


def add(key):
    execute(f"INSERT INTO {Marker._meta.db_table} (kind, key, value) VALUES ('test', %s, %s)", key, 0)


def keys():
    return sorted(Marker.objects.filter(kind="test").values_list("key", flat=True))


def test_the_orm_sees_earlier_writes_and_a_savepoint_undoes_only_its_own(project):
    def work():
        add("kept")
        with transaction.atomic():
            add("undone")
            transaction.set_rollback(True)
        add("later")
        return keys()

    assert transact(work) == ["kept", "later"]


def test_a_write_that_fails_with_the_commit_undoes_everything(project):
    called = []

    def work():
        transaction.on_commit(lambda: called.append(True))
        add("twice")
        keys()
        add("twice")

    with pytest.raises(IntegrityError):
        transact(work)

    assert keys() == []
    assert called == []
    assert connection.get_autocommit()


@pytest.mark.parametrize("text", ["it's", "back\\slash'; --", "%s {0} $1", "zażółć\n"])
def test_text_stays_text_with_and_without_preparing(project, text):
    for _ in range(prepared.PREPARE_AFTER + 2):
        assert query("SELECT %s AS text", text)[0].text == text


def test_a_transaction_runs_again_if_its_prepared_statements_were_dropped(project):
    for number in range(prepared.PREPARE_AFTER + 2):
        transact(lambda number=number: add(str(number)))
    with connection.cursor() as cursor:
        cursor.execute("DEALLOCATE ALL")

    transact(lambda: add("last"))

    assert "last" in keys()

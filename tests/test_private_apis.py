"""Each private API that the package uses still works as it expects."""

import asyncio
import logging
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from django.contrib.auth.models import User
from django.db import OperationalError, connection, connections, transaction
from django.test.utils import CaptureQueriesContext, setup_test_environment, teardown_test_environment
from psycopg_pool import ConnectionPool

from django_jobs import private_apis
from django_jobs.models import FailedJob, Marker


@pytest.mark.django_db(databases=["default", "other"])
def test_a_database_error_leads_to_its_connection():
    with pytest.raises(OperationalError) as raised, connections["other"].cursor() as cursor:
        cursor.execute("SELECT * FROM no_such_table")

    assert private_apis.connection_that_raised(raised.value) is connections["other"]
    assert private_apis.connection_that_raised(OperationalError("made by hand")) is None


def test_existing_connections_are_those_that_the_thread_has_used():
    def in_a_new_thread():
        before = private_apis.existing_connections()
        return before, connections["other"], private_apis.existing_connections()

    with ThreadPoolExecutor(1) as thread:
        before, used, after = thread.submit(in_a_new_thread).result()

    assert before == []
    assert after == [used]


def test_a_test_cases_transaction_and_savepoints_are_recognised(db):
    assert private_apis.is_in_test_case(connection)
    assert private_apis.own_savepoints(connection) == ()
    with transaction.atomic():
        assert len(private_apis.own_savepoints(connection)) == 1


def test_a_real_transaction_is_not_taken_for_a_test_cases(transactional_db):
    with transaction.atomic(), transaction.atomic():
        assert not private_apis.is_in_test_case(connection)
        assert len(private_apis.own_savepoints(connection)) == 1


def test_callbacks_can_be_put_first_and_keep_their_own_order(transactional_db):
    ran = []
    with transaction.atomic():
        transaction.on_commit(lambda: ran.append("project's"))
        private_apis.on_commit_first(connection, partial(ran.append, 1))
        private_apis.on_commit_first(connection, partial(ran.append, 2))

    assert ran == [1, 2, "project's"]


def test_waiting_callbacks_can_be_counted_and_taken(db):
    ours = partial(print)
    transaction.on_commit(print)
    transaction.on_commit(ours, robust=True)

    assert private_apis.take_commit_callbacks(connection, kind=partial) == [(ours, True)]
    assert private_apis.count_commit_callbacks(connection) == 1


@pytest.mark.parametrize("in_callback", [True, False])
def test_an_error_of_a_commit_is_told_from_an_error_of_the_block(transactional_db, in_callback):
    try:
        with transaction.atomic():
            transaction.on_commit(lambda: 1 / 0)
            1 / in_callback
    except ZeroDivisionError:
        is_commit_error = private_apis.is_handling_commit_error()

    assert is_commit_error is in_callback


def test_a_test_run_is_recognised():
    teardown_test_environment()
    try:
        assert not private_apis.is_test_run()
    finally:
        setup_test_environment(debug=False)
    assert private_apis.is_test_run()


def test_the_cursor_mixin_keeps_only_this_apps_values_out_of_the_query_log(db):
    with CaptureQueriesContext(connection) as queries:
        FailedJob.objects.filter(envelope="hidden").exists()
        User.objects.filter(username="shown").exists()

    ours, theirs = (query["sql"] for query in queries)
    assert '"envelope" = %s' in ours
    assert "shown" in theirs


def test_connection_pools_are_taken_from_the_backend(monkeypatch):
    from django.db.backends.postgresql.base import DatabaseWrapper

    monkeypatch.setitem(DatabaseWrapper._connection_pools, "pooled", "its pool")

    assert "its pool" in private_apis.take_connection_pools(DatabaseWrapper({}))
    assert DatabaseWrapper._connection_pools == {}


def test_a_forked_child_runs_only_its_own_exit_hooks_after_its_threads():
    program = subprocess.run([sys.executable, "-O", "-m", "tests.sample.exit_hooks"], capture_output=True, text=True)

    child, parent = program.stdout.split("child has exited")
    assert child.split() == ["-O", "thread", "child-finalizer", "child-hook"]
    assert sorted(parent.split()) == ["parent-finalizer", "parent-hook"]


def test_all_log_handlers_are_found(monkeypatch):
    handler = logging.NullHandler()
    monkeypatch.setattr(logging.getLogger("a.deep.logger"), "handlers", [handler])

    assert {handler, logging.lastResort} <= private_apis.all_log_handlers()


def test_a_signals_handler_is_found():
    assert private_apis.signal_handler(signal.SIGINT) == signal.getsignal(signal.SIGINT)


def test_a_threads_frame_is_found():
    assert private_apis.current_frames()[threading.get_ident()].f_code.co_name == "current_frames"


def test_a_running_event_loop_can_be_set_and_a_closed_one_forgotten():
    def in_a_new_thread():
        loop = asyncio.new_event_loop()
        private_apis.set_running_event_loop(loop)
        assert asyncio.get_running_loop() is private_apis.running_event_loop() is loop
        private_apis.set_running_event_loop(None)
        asyncio.set_event_loop(loop)
        loop.close()

        private_apis.forget_closed_event_loop()

        with pytest.raises(RuntimeError, match="no current event loop"):
            asyncio.get_event_loop()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(in_a_new_thread).result()


def test_a_pools_check_can_be_set():
    def refuse(connection):
        raise LookupError

    pool = ConnectionPool(open=False)
    private_apis.set_pool_check(pool, refuse)

    with pytest.raises(LookupError):
        pool._check_connection(None)


def test_rows_are_deleted_without_being_loaded(db, django_assert_num_queries):
    Marker.objects.create(kind="pause", key="mail")

    with django_assert_num_queries(1):
        assert private_apis.delete_without_signals(Marker.objects.all()) == 1

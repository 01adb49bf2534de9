"""A project's own tests, which dispatch with no fake(). test_real_brokers.py runs them with a real broker."""

from concurrent.futures import ThreadPoolExecutor

from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings

from django_jobs import job
from tests.sample.jobs.basic import mark


@job(track=True)
def dispatch_to_the_broker():
    mark.dispatch("from a worker")
    return "dispatched"


def with_connection(**keys):
    return override_settings(
        JOBS=settings.JOBS | {"CONNECTIONS": {"redis": settings.JOBS["CONNECTIONS"]["redis"] | keys}}
    )


class WithoutADatabase(SimpleTestCase):
    def test_dispatch(self):
        mark.dispatch("simple")

    def test_dispatch_from_a_thread_as_a_live_server_does(self):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(mark.dispatch, "thread").result()

    def test_changing_another_setting_does_not_ask_for_the_broker(self):
        with with_connection(TIMEOUT=9):
            mark.dispatch("overridden")

    def test_asking_for_the_broker(self):
        with with_connection(USE_IN_TESTS=True):
            mark.dispatch("asked")


class InATransaction(TestCase):
    def test_dispatch(self):
        mark.dispatch("direct")
        with transaction.atomic():
            mark.options(track=True).dispatch("tracked")

    def test_clear(self):
        call_command("queue_clear", "--no-input")


class WithCommits(TransactionTestCase):
    def test_dispatch(self):
        with transaction.atomic():
            mark.dispatch("committed")

    def test_dispatch_from_a_job_in_a_worker_that_the_test_starts(self):
        if connection.is_in_memory_db():
            self.skipTest("Unless it forks, the parallel runner copies SQLite into memory, which no worker can see.")
        connections = settings.JOBS["CONNECTIONS"] | {"local": {"DRIVER": "database"}}
        with override_settings(JOBS=settings.JOBS | {"CONNECTIONS": connections}):
            ticket = dispatch_to_the_broker.options(connection="local").dispatch()
            call_command("queue_work", "local", "--once")

            assert ticket.wait(timeout=1) == "dispatched"

    def test_a_worker_is_refused(self):
        with self.assertRaisesMessage(CommandError, "fake()"):
            call_command("queue_work", "--stop-when-empty")

import gc
import queue
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from django_jobs import dispatch_many
from django_jobs.db.access import get_dialect, transact
from django_jobs.exceptions import StoreUnavailable
from tests.sample.factories import NoteFactory
from tests.sample.jobs.basic import nothing
from tests.sample.jobs.outcomes import read_then_write
from tests.sample.models import Note

REQUESTS = """
from django.db import transaction
from tests.sample.jobs.basic import nothing
from tests.sample.models import Note

for _ in range(40):
    with transaction.atomic():
        nothing.options(queue="elsewhere").dispatch(Note.objects.count())
"""


@pytest.mark.stores("sqlite")
def test_on_default_settings_requests_that_read_and_then_write_get_their_turn_beside_busy_workers(project):
    note = NoteFactory()
    dispatch_many(job for _ in range(3000) for job in (read_then_write.job(note), nothing.job()))
    for _ in range(2):
        project.worker("-v", 1)

    requests = project.script(REQUESTS)

    assert (requests.wait(), requests.stderr) == (0, "")
    assert project.stats("elsewhere").ready == 40


@pytest.fixture
def no_collections():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("gave_up", [False, True])
def test_a_thread_that_collects_garbage_under_the_lock_does_not_wait_for_those_that_want_it(
    project, no_collections, gave_up
):
    statements = queue.SimpleQueue()

    def be_patient_for(milliseconds):
        connection.ensure_connection()
        connection.connection.execute(f"PRAGMA busy_timeout = {milliseconds}")
        connection.connection.set_trace_callback(statements.put)

    def await_statement(start):
        while not statements.get(timeout=30).startswith(start):
            pass

    with ThreadPoolExecutor(1) as other:
        other.submit(be_patient_for, 0 if gave_up else 30_000).result()
        with get_dialect().transaction():
            writing = other.submit(transact, lambda: None)
            await_statement("BEGIN")
            await_statement("BEGIN")
            if gave_up:
                assert isinstance(writing.exception(), StoreUnavailable)
        assert gave_up or writing.exception() is None
        del writing
        other.submit(be_patient_for, 10_000).result()
        other.submit(Note.objects.exists).result()  # Loads the schema, which would wait before any trace.

        with get_dialect().transaction():
            reading = other.submit(Note.objects.count)
            await_statement("SELECT COUNT")
            gc.collect()

        assert reading.result() == 0
        other.submit(lambda: connection.close()).result()

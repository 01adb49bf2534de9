import logging
from functools import partial

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_jobs import dispatch_sync
from django_jobs.execution.logs import MOST_CHARACTERS, log_lines
from django_jobs.models import FailedJob, JobNote
from django_jobs.testing import fake
from tests.sample.jobs.logged import logger, say, say_and_hang, say_async, say_in_a_transaction, say_in_threads


@pytest.fixture
def queue(db):
    with fake() as queue:
        yield queue


def messages(ticket):
    return [line.message for line in log_lines(ticket.id)]


@pytest.mark.parametrize(("style", "text"), [("%", "%(job_id)s %(job_name)s"), ("{", "{job_id} {job_name}")])
def test_a_format_can_name_the_job_inside_and_outside_one(queue, caplog, style, text):
    ticket = say.dispatch("inside")
    queue.drain()
    logger.warning("outside")

    shown = list(map(logging.Formatter(text, style=style).format, caplog.records))
    assert shown == [f"{ticket.id} tests.sample.jobs.logged.say", "- -"]


def test_a_projects_own_extra_wins(caplog):
    dispatch_sync(say.job("inside", extra={"job_id": 7}))
    logger.warning("outside", extra={"job_name": "Baker"})

    assert caplog.records[0].job_id == 7
    assert caplog.records[1].job_name == "Baker"


def test_a_projects_own_record_factory_keeps_working(caplog, request):
    request.addfinalizer(partial(logging.setLogRecordFactory, logging.getLogRecordFactory()))
    logging.setLogRecordFactory(type("OwnRecord", (logging.LogRecord,), {}))

    dispatch_sync(say.job("inside"))

    assert type(caplog.records[0]).__name__ == "OwnRecord"
    assert caplog.records[0].job_name == "tests.sample.jobs.logged.say"


def test_a_failed_job_keeps_its_lines_across_tries_and_retries(queue):
    ticket = say.options(tries=2).dispatch("hello", fails=True)
    queue.drain(raises=ValueError)
    FailedJob.objects.get().retry()
    queue.drain(raises=ValueError)

    lines = log_lines(ticket.id)
    assert [line.attempt for line in lines] == [1, 2, 3, 4]
    assert {(line.level, line.logger, line.message) for line in lines} == {("WARNING", "shop", "hello")}


def test_lines_outlive_an_atomic_jobs_rollback_and_name_a_logged_error(queue):
    ticket = say_in_a_transaction.dispatch()
    queue.drain(raises=KeyError)

    assert messages(ticket) == ["no colour\nKeyError: 'colour'"]


def test_only_the_last_lines_are_kept(queue):
    many = say.options(track=True).dispatch(*range(250))
    long = say.options(track=True).dispatch(*["x" * 5000] * 50, "last \0")
    queue.drain()

    assert messages(many) == [str(number) for number in range(150, 250)]
    assert sum(map(len, messages(long))) <= MOST_CHARACTERS
    assert messages(long)[0].endswith("x [...]")
    assert messages(long)[-1] == "last \ufffd"


def test_a_handlers_filter_redacts_the_kept_line_too(queue, caplog, monkeypatch):
    def redact(record):
        record.args = ("***",)
        return True

    monkeypatch.setattr(caplog.handler, "filters", [redact])
    ticket = say.options(track=True).dispatch("hunter2")
    queue.drain()

    assert messages(ticket) == ["***"]


def test_an_encrypted_job_keeps_no_line(queue):
    say.options(encrypt=True, track=True).dispatch("secret", fails=True)
    queue.drain(raises=ValueError)

    assert not JobNote.objects.exists()


def test_nothing_is_written_for_a_plain_success_or_for_a_job_that_logs_nothing(queue):
    say.dispatch("hello")
    say.options(track=True).dispatch(fails=True)
    with CaptureQueriesContext(connection) as queries:
        queue.drain(raises=ValueError)

    assert [query for query in queries if JobNote._meta.db_table in query["sql"]] == []


@pytest.mark.stores("postgresql", "sqlite")
def test_a_worker_keeps_the_lines_of_threads_async_jobs_and_timeouts(project):
    hanging = [say_and_hang.dispatch(ignores_timeout) for ignores_timeout in (False, True)]
    threaded = [say_in_threads.dispatch(), say_in_threads.dispatch()]
    awaited = say_async.dispatch()

    worker = project.drain("--threads", 3)

    for ticket in hanging:
        assert "about to hang" in messages(ticket)
    for ticket in threaded:
        assert messages(ticket) == ["in a thread", f"in a pool for {ticket.id}"]
    assert messages(awaited) == ["on the loop", "beside the loop"]
    assert "beside the loop" in worker.stderr  # Python still prints a warning that no handler takes.

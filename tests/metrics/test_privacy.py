"""Job arguments stay out of Sentry, traces, the query log and error mails, whatever those are set to record."""

import json
import logging
import signal
import time

import django
import pytest
from django.core import mail
from django.utils.log import AdminEmailHandler

from django_jobs.core.error_reports import protect_error_mails
from django_jobs.exceptions import UnencodableArgument
from django_jobs.models import FailedJob, Worker
from tests.sample.jobs.monitored import echo, leave_traces, refuse, refuse_async
from tests.support.servers import wait_until

SECRET = "s3cr3t"
MODULES = ["tests.metrics.recording_everything"]


def sentry_events(project):
    return [entry["report"] for entry in project.journal.entries("sentry", type="event")]


@pytest.mark.stores("sqlite", "postgresql", "mariadb", "redis", "sqs")
def test_arguments_and_results_are_recorded_nowhere(project):
    settings = {"DEBUG": True, "JOBS": project.settings["JOBS"] | {"MODULES": MODULES, "TRACING": True}}
    web = project.python("-m", "tests.metrics.web_process", settings=settings, env={"TEST_SECRET": SECRET})
    assert web.wait() == 0
    project.drain(settings=settings)

    recorded = (project.folder / "journal").read_text()
    assert FailedJob.objects.filter(envelope__contains=SECRET).count() == 2
    assert [line[:3000] for line in recorded.splitlines() if SECRET in line] == []
    unencodable, failed_write, own_query, *failures = sentry_events(project)
    assert unencodable["exception"]["values"][-1]["type"] == "UnencodableArgument"
    assert [event["tags"]["job_name"] for event in failures] == ["tests.sample.jobs.monitored.refuse"] * 2
    assert "the project's own value" in json.dumps(failed_write["breadcrumbs"])
    assert "table" in own_query["exception"]["values"][-1]["stacktrace"]["frames"][0]["vars"]
    assert "INSERT INTO" in json.dumps(project.journal.entries("queries"))


@pytest.mark.stores("sqlite")
def test_each_failure_is_reported_in_its_own_jobs_scope(project):
    for user in ("ada", "bob", ""):
        leave_traces.dispatch(user)
    project.drain("--processes", "1", settings={"JOBS": {"MODULES": MODULES}})

    events = sentry_events(project)
    assert [event.get("user") for event in events] == [{"id": "ada"}, {"id": "bob"}, None]
    crumbs = [[crumb["message"] for crumb in event["breadcrumbs"]["values"]] for event in events]
    assert crumbs == [["by ada"], ["by bob"], ["by "]]
    assert {event["tags"]["region"] for event in events} == {"eu"}
    assert len({event["contexts"]["trace"]["trace_id"] for event in events}) == 3


@pytest.mark.stores("sqlite", "postgresql", "mariadb", "redis")
def test_an_idle_worker_makes_no_spans(project):
    project.configure(LEASE=2)
    worker = project.worker(settings={"JOBS": project.settings["JOBS"] | {"MODULES": MODULES}})

    def wait_for_heartbeats(count):
        seen = set()
        wait_until(lambda: seen.update(Worker.objects.values_list("alive_until")) or len(seen) > count, timeout=60)

    wait_for_heartbeats(1)
    before, idle_from = len(project.journal.entries("span")), time.time()
    wait_for_heartbeats(3)

    assert project.journal.entries("span")[before:] == []
    idle_until = time.time()
    worker.signal(signal.SIGTERM)  # Sentry sends its spans in batches, and the last batch at exit.
    assert worker.wait() == 0
    batches = [entry["report"]["items"] for entry in project.journal.entries("sentry", type="span")]
    assert [span for batch in batches for span in batch if idle_from < span["start_timestamp"] < idle_until] == []


@pytest.fixture
def error_mails(settings, monkeypatch):
    """Returns the HTML of each error mail, which lists the local variables of each frame."""
    settings.ADMINS = ["admin@example.com" if django.VERSION >= (6, 0) else ("Admin", "admin@example.com")]
    monkeypatch.setattr(logging.root, "handlers", [AdminEmailHandler(include_html=True)])
    protect_error_mails()
    return lambda: [message.alternatives[0].content for message in mail.outbox]


@pytest.mark.parametrize("failing", [refuse, refuse_async])
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_the_error_mail_of_a_job_has_no_arguments(db, error_mails, failing):
    failing.options(connection="sync", tries=1).dispatch(SECRET)

    [html] = error_mails()
    assert "ValueError" in html
    assert SECRET not in html


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_an_error_mail_loses_its_variables_only_if_they_may_hold_arguments(db, error_mails):
    for action in (echo.dispatch, int):
        value = [SECRET, object()]
        try:
            action(value)
        except (UnencodableArgument, TypeError):
            logging.exception("It failed.")

    assert [SECRET in html for html in error_mails()] == [False, True]

"""Each job starts clean, with the context of its dispatch."""

import pytest
from django.urls import reverse
from django.utils import timezone, translation

from django_jobs import dispatch_many, dispatch_sync, job
from django_jobs.models import FailedJob
from tests.sample.factories import NoteFactory
from tests.sample.jobs import outcomes
from tests.sample.jobs.basic import nothing
from tests.sample.models import Note

CARRIER = "tests.sample.jobs.outcomes.TenantCarrier"


def test_nothing_is_left_from_the_last_job(project, journal):
    project.override(DEBUG=True)
    for mess in (outcomes.make_a_mess, outcomes.leave_transaction_open, outcomes.turn_autocommit_off):
        mess.dispatch()
        outcomes.inspect_state.dispatch()

    project.drain()

    states = journal.entries("state")
    assert [entry["state"] for entry in states] == [[None, 0, False, True]] * 3
    assert [(entry["context_seen"], entry["notes"]) for entry in states] == [(["en-us", "UTC", None], 0)] * 3
    assert {entry["cache"] for entry in states} == {journal.entries("messed")[0]["cache"]}
    assert FailedJob.objects.get().exception_type == "TransactionLeftOpen"


def test_language_time_zone_and_context_cover_the_job_and_its_hook(project, journal):
    project.configure(CONTEXT=[CARRIER])
    token = outcomes.tenant.set("acme")
    with translation.override("fr"), timezone.override("Europe/Paris"):
        outcomes.Scripted.dispatch(["raise", "fail"])
        outcomes.use_async_orm.dispatch("async")
    outcomes.tenant.reset(token)
    outcomes.inspect_state.dispatch()

    project.drain()

    seen = [entry["context_seen"] for entry in journal.entries("ran") + journal.entries("hook")]
    assert seen == [["fr", "Europe/Paris", "acme"]] * 4
    assert journal.entries("state")[0]["context_seen"] == ["en-us", "UTC", None]


@pytest.mark.stores("sqlite")
def test_a_job_does_not_run_without_the_context_that_it_carries(project, journal):
    project.configure(CONTEXT=[CARRIER])
    token = outcomes.tenant.set("acme")
    outcomes.inspect_state.dispatch()
    outcomes.tenant.reset(token)

    project.drain(settings={"JOBS": {"UNKNOWN_JOB_WAIT": 0}})

    assert journal.entries("state") == []
    assert "TenantCarrier" in FailedJob.objects.get().exception


def test_async_jobs_share_a_loop_and_their_timeout_errors_are_ordinary(project, journal):
    dispatch_many(
        [outcomes.use_async_orm.job("a"), outcomes.raise_timeout_error.job(), outcomes.use_async_orm.job("b")]
    )

    project.drain()

    assert sorted(Note.objects.values_list("text", flat=True)) == ["a", "b"]
    assert len({entry["loop"] for entry in journal.entries("ran")}) == 1
    assert FailedJob.objects.get().exception == "TimeoutError: upstream"


@pytest.mark.stores("sqlite")
def test_on_default_sqlite_the_workers_writes_do_not_fail_a_jobs_transaction(project):
    note = NoteFactory()
    dispatch_many(job for _ in range(150) for job in (outcomes.read_then_write.job(note), nothing.job()))

    project.drain("--processes", 2)

    note.refresh_from_db()
    assert note.count == 150
    assert FailedJob.objects.count() == 0


def test_links_that_a_job_builds_have_the_sites_prefix(settings):
    @job
    def link():
        return reverse("admin:index")

    settings.FORCE_SCRIPT_NAME = "/app"

    assert dispatch_sync(link.job()) == "/app/admin/"

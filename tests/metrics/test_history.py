import json

import pytest
from django.db import DatabaseError

from django_jobs import dispatch_many
from django_jobs.core.envelope import timestamp
from django_jobs.drivers.base import Message
from django_jobs.lifecycle.outcome import STALE, Ending, Outcome
from django_jobs.metrics import sampling
from django_jobs.models import FailedJob, JobRun
from django_jobs.operations import recent
from django_jobs.operations.finding import JobNotFound, find_job
from tests.admin.reading import statements
from tests.sample.factories import NoteFactory
from tests.sample.jobs.basic import mark, nothing
from tests.sample.jobs.found import bill
from tests.support.failures import run, sealed


def succeed(writer, job, count=1):
    job_id, body = sealed(job)
    writer.sampler.succeeded([Message("default", body, None)] * count, [0.25] * count)
    return job_id


@pytest.fixture
def writer(db):
    return recent.HistoryWriter("database")


@pytest.mark.stores("postgresql", "mariadb", "sqs")
def test_a_worker_leaves_the_history_of_untracked_jobs(project, journal):
    note = NoteFactory()
    parent = bill.dispatch(note, "marker-reference", api_token=NoteFactory())
    dispatch_many(nothing.job(number) for number in range(20))
    project.drain()
    child = FailedJob.objects.get()
    journal.open_gate("fix")
    child.retry()
    worker = project.drain()

    shown = json.loads(run("queue_show", child.job_id, "--json").out)

    assert shown["state"] == "succeeded"
    assert shown["parent_id"] == parent.id
    assert [(each["number"], each["outcome"]) for each in shown["attempts"]] == [
        (1, "failed"),
        (2, "failed"),
        (3, "succeeded"),
    ]
    assert shown["worker"].endswith(f":{worker.popen.pid}")
    assert shown["due_at"] <= shown["finished_at"]
    assert json.loads(run("queue_show", parent.id, "--json").out)["arguments"] == {"note": f"<sample.note {note.pk}>"}
    assert JobRun.objects.count() == 24
    assert "marker-reference" not in str(list(JobRun.objects.values()))
    assert "broken on attempt" not in str(list(JobRun.objects.values()))


@pytest.mark.stores("sqlite")
def test_the_history_can_be_turned_off_which_also_empties_it(project):
    writer = recent.HistoryWriter("database")
    succeed(writer, mark.job())
    writer.write()
    project.configure(HISTORY=None)
    mark.dispatch("it")

    project.drain()
    recent.prune()

    assert project.journal.labels() == ["it"]
    assert not JobRun.objects.exists()


def test_a_flood_is_sampled_and_hides_neither_a_rare_job_nor_a_failure(writer):
    succeed(writer, nothing.job(), 50_000)
    rare = succeed(writer, mark.job())
    writer.sampler.ended(Message("default", sealed(nothing.job())[1], None), Outcome(Ending.FAILED, "KeyError"), 1)

    writer.write()

    assert JobRun.objects.count() == sampling.BURST + 2
    assert find_job(rare).state == "succeeded"
    assert JobRun.objects.get(outcome="failed").detail == "KeyError"
    assert recent.sampling()[0] == 50_000 - sampling.BURST


def test_workers_share_the_rate(monkeypatch):
    now = 0
    monkeypatch.setattr(sampling, "monotonic", lambda: now)
    sampler = sampling.Sampler()
    sampler.workers = 4
    flood = [Message("default", sealed(nothing.job())[1], None)] * 5000

    for _ in range(2):
        now += 2
        sampler.succeeded(flood, [0] * len(flood))
        kept, left_out = sampler.take()

    assert len(kept) == 2 * sampling.RATE / 4
    assert left_out == len(flood) - len(kept)


def test_large_jobs_do_not_pile_up_in_memory(writer):
    succeed(writer, mark.job("x" * 1_000_000), 100)

    kept, left_out = writer.sampler.take()

    assert len(kept) == 5
    assert left_out == 95


def test_an_idle_worker_writes_nothing_and_a_stale_message_is_no_run(writer):
    writer.sampler.ended(Message("default", sealed(mark.job())[1], None), STALE, 0)

    with statements() as seen:
        writer.write()

    assert seen == []


def test_runs_that_could_not_be_stored_count_as_left_out(writer, monkeypatch):
    def refuse(work):
        raise DatabaseError

    succeed(writer, mark.job(), 3)
    with monkeypatch.context() as patch, pytest.raises(DatabaseError):  # noqa: PT012
        patch.setattr(recent, "transact", refuse)
        writer.write()
    succeed(writer, mark.job())
    writer.write()

    assert recent.sampling()[0] == 3


def test_the_history_is_bounded_by_age_and_by_rows(writer, monkeypatch):
    ids = [succeed(writer, mark.job()) for _ in range(6)]
    writer.write()
    JobRun.objects.filter(job_id=ids[3]).update(finished_at=timestamp(-86401))
    with pytest.raises(JobNotFound):
        find_job(ids[3])
    monkeypatch.setattr(recent, "MOST_ROWS", 4)

    recent.prune()

    assert set(JobRun.objects.values_list("job_id", flat=True)) == {ids[2], ids[4], ids[5]}


def test_a_job_whose_end_the_history_lacks_is_not_said_to_have_ended(writer):
    job_id, body = sealed(mark.job())
    writer.sampler.ended(Message("default", body, None), Outcome(Ending.RETRYING, "KeyError"), 1)
    writer.write()

    shown = json.loads(run("queue_show", job_id, "--json").out)

    assert shown["state"] == "unknown"
    assert shown["finished_at"] is None

"""Items succeed, fail and are retried one by one."""

import pytest

from django_jobs import Fail, dispatch_many
from django_jobs.exceptions import MissingModel, UnreadableEnvelope
from django_jobs.lifecycle.retrying import retry_failed
from django_jobs.models import FailedJob, JobRecord
from django_jobs.testing import fake
from tests.sample.factories import NoteFactory
from tests.sample.jobs import bulk
from tests.sample.jobs.bulk import by_fifty, by_four, read_notes, write_notes
from tests.sample.models import Note


@pytest.mark.parametrize("bad", range(4))
def test_one_bad_item_spends_its_tries_and_fails_alone(queue, journal, is_settled, bad):
    bulk.broken.add(bad)
    tickets = [by_four.dispatch(number) for number in range(4)]
    queue.drain(wait=True, raises=ValueError)
    assert sorted(journal.labels()) == [number for number in range(4) if number != bad]
    assert [entry["attempt"] for entry in journal.entries("call", items=[bad])] == [1, 2]
    assert FailedJob.objects.get().job_id == tickets[bad].id
    assert journal.labels("failed") == [[bad]]
    assert is_settled()


def test_a_bad_item_is_found_in_few_calls(queue, journal, calls):
    bulk.broken.add(17)
    dispatch_many(map(by_fifty.job, range(50)), tries=1)
    queue.drain(raises=ValueError)
    assert sorted(journal.labels()) == [number for number in range(50) if number != 17]
    assert [len(items) for items in calls() if 17 in items] == [50, 13, 4, 1]
    assert len(calls()) == 13


def test_if_every_item_fails_each_is_a_failed_job_and_a_retry_gathers_them_again(queue, calls, is_settled):
    bulk.broken.update(range(50))
    dispatch_many(map(by_fifty.job, range(50)), tries=1)
    queue.drain(raises=ValueError)
    assert FailedJob.objects.count() == 50
    assert len(calls()) < 75
    bulk.broken.clear()
    assert retry_failed(FailedJob.objects.all()).requeued == 50
    queue.drain()
    assert sorted(calls()[-1]) == list(range(50))
    assert is_settled()


def test_fail_and_skip_end_only_the_items_that_cause_them(queue, journal, is_settled):
    dispatch_many(map(by_four.job, ["Skip", "a", "b", "c", "d", "e", "Fail", "f"]))
    queue.drain(raises=Fail)
    assert sorted(journal.labels()) == list("abcdef")
    assert journal.labels("failed") == [["Fail"]]
    assert is_settled()


def test_a_release_postpones_the_whole_call(queue, calls):
    bulk.released.add(2)
    tickets = [by_four.options(track=True).dispatch(number) for number in range(4)]
    queue.drain()
    assert "running" not in {ticket.status for ticket in tickets}
    queue.travel(5, drain=True)
    assert calls() == [[0, 1, 2, 3]] * 2


@pytest.mark.parametrize("deleted", range(4))
@pytest.mark.parametrize("delete_when_missing", [False, True])
def test_a_deleted_model_affects_only_its_item(queue, calls, is_settled, deleted, delete_when_missing):
    notes = NoteFactory.create_batch(4)
    tickets = [read_notes.options(delete_when_missing=delete_when_missing).dispatch({"note": each}) for each in notes]
    notes.pop(deleted).delete()
    queue.drain(raises=() if delete_when_missing else MissingModel)
    assert calls() == [[note.text for note in notes]]
    assert [failed.job_id for failed in FailedJob.objects.all()] == [tickets[deleted].id][delete_when_missing:]
    assert is_settled()


def test_a_damaged_item_fails_alone(queue, calls, is_settled):
    tickets = [by_four.dispatch(number) for number in range(4)]
    JobRecord.objects.filter(id=tickets[1].id).update(envelope="{damaged")
    queue.drain()
    assert calls() == [[0, 2, 3]]
    assert FailedJob.objects.get(job_id=tickets[1].id).exception_type == UnreadableEnvelope.__name__
    assert is_settled()


def test_an_atomic_call_writes_each_good_item_exactly_once(db):
    with fake(twice=True) as queue:
        dispatch_many(map(write_notes.job, ["a", "b", "bad", "c", "d", "e", "f", "g"]))
        queue.drain(raises=ValueError)
    assert sorted(note.text for note in Note.objects.all()) == list("abcdefg")


def test_an_interrupted_call_runs_again_with_the_same_items(db, calls, is_settled):
    with fake(twice=True) as queue:
        dispatch_many(map(by_four.job, range(4)))
        queue.drain()
    assert calls() == [[0, 1, 2, 3]] * 2
    assert is_settled()

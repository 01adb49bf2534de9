import pytest
from django.db import transaction

from django_jobs import chain, dispatch
from django_jobs.core import envelope
from django_jobs.models import JobRecord
from django_jobs.operations.finding import JobNotFound, find_job
from tests.sample.jobs.basic import mark
from tests.support.failures import make_failed


def test_a_job_is_found_in_every_state_in_its_queue(project):
    reserved = mark.dispatch("reserved")
    project.driver.exchange([], ["default"], 1)
    mark.dispatch(f'"id":"{reserved.id}"')
    queued = mark.dispatch("x" * 300_000)
    delayed = dispatch(mark.job(), delay=600, queue="other")

    assert find_job(reserved.id).state == "reserved"
    assert find_job(queued.id).state == "queued"
    assert envelope.loads(find_job(queued.id).body)["args"] == {"label": "x" * 300_000}
    found = find_job(delayed.id)
    assert found.state == "delayed"
    assert found.store.take(found.queue, found.message.handle).body == found.body


@pytest.mark.stores("sqlite")
def test_a_job_outside_the_queues_is_found(project):
    failed = make_failed()
    tracked = dispatch(mark.job(), track=True)
    tracked.cancel()
    dispatch(chain(mark.job(1), mark.job(2)))
    pending = JobRecord.objects.get(state=JobRecord.State.PENDING)

    assert find_job(failed.job_id).body == failed.envelope
    assert find_job(tracked.id).state == "cancelled"
    assert find_job(pending.id).state == "pending"


@pytest.mark.stores("sqs")
def test_a_broker_that_cannot_list_its_jobs_is_named_and_its_outbox_is_searched(project):
    hidden = mark.dispatch()
    with transaction.atomic():
        in_outbox = dispatch(mark.job(), delay=86400)

    assert find_job(in_outbox.id).state == "delayed"
    with pytest.raises(JobNotFound, match="cannot list all the jobs"):
        find_job(hidden.id)


@pytest.mark.stores("sqlite", "redis")
def test_a_search_that_stops_early_says_so(project):
    *_, last = (mark.dispatch(number) for number in range(3))

    with pytest.raises(JobNotFound, match="Only the first 2 jobs in the queue 'default'"):
        find_job(last.id, depth=2)

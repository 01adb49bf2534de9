"""What cancelling and retrying do to jobs that share a unique or debounce key."""

import pytest
from django.core.management import CommandError, call_command

from django_jobs import Concurrency, Debounce, Fail, RateLimit, Release, Unique, batch, dispatch, job
from django_jobs.models import Duplicate, FailedJob, Hold

pytestmark = pytest.mark.django_db
saved = []


@pytest.fixture(autouse=True)
def _forget():
    saved.clear()


@job(track=True)
def save(document, text=""):
    if text == "bad" and not FailedJob.objects.exists() and "mended" not in saved:
        raise Fail("No.")
    saved.append(text)


@job(unique=Unique(until="finished", key=lambda left: "poll"))
def poll(left):
    saved.append(left)
    if left:
        poll.dispatch(left - 1)


@job(unique=Unique(until="finished", key=lambda label: "relay"), concurrency=Concurrency(1))
def relay(label):
    saved.append(label)
    if saved == ["first"]:
        relay.dispatch("successor")
        raise Release(1)


unique = save.options(unique=Unique(key="document"))
debounced = save.options(debounce=Debounce(5, key="document"))


def test_a_duplicate_runs_if_the_job_that_absorbed_it_is_cancelled(jobs):
    flow = dispatch(batch([unique.job(1, "member")]))
    assert unique.dispatch(1, "independent").duplicate

    flow.cancel()
    jobs.drain()

    assert saved == ["independent"]


def test_a_duplicate_of_the_cancelled_batch_itself_does_not_run(jobs):
    dispatch(batch([unique.job(1, "first"), unique.job(1, "second")])).cancel()
    jobs.drain()

    assert saved == []


def test_a_duplicate_is_forgotten_once_its_owner_has_run(jobs):
    for text in "abc":
        unique.dispatch(1, text)
    jobs.drain()

    assert saved == ["a"]
    assert not Duplicate.objects.exists()


def test_cancelling_the_last_dispatch_of_a_burst_lets_the_one_before_it_run(jobs):
    debounced.dispatch(1, "old")
    jobs.travel(seconds=3)
    last = debounced.dispatch(1, "new")
    jobs.travel(seconds=3, drain=True)
    assert saved == []

    last.cancel()
    jobs.drain(wait=True)

    assert saved == ["old"]


def test_a_failed_debounced_job_is_not_retried_over_newer_data(jobs):
    debounced.dispatch(1, "bad")
    jobs.drain(wait=True, raises=Fail)
    debounced.dispatch(1, "new")
    jobs.drain(wait=True)

    assert not FailedJob.objects.get().retry()
    jobs.drain(wait=True)
    assert saved == ["new"]


def test_a_failed_debounced_job_is_retried_if_nothing_came_after_it(jobs):
    debounced.dispatch(1, "bad")
    jobs.drain(wait=True, raises=Fail)
    saved.append("mended")

    assert FailedJob.objects.get().retry()
    jobs.drain(wait=True)

    assert saved == ["mended", "bad"]
    assert not Hold.objects.exists()


def test_the_hold_of_a_deleted_failed_job_is_swept(jobs):
    debounced.dispatch(1, "bad")
    jobs.drain(wait=True, raises=Fail)
    FailedJob.objects.all().delete()

    jobs.travel(days=2, schedules=False)
    jobs.drain()

    assert not Hold.objects.exists()


def test_a_failed_job_whose_unique_key_is_taken_stays_failed_and_says_why(jobs):
    unique.dispatch(1, "bad")
    jobs.drain(raises=Fail)
    unique.dispatch(1, "queued")

    with pytest.raises(CommandError, match="Another job has the same unique key"):
        call_command("queue_retry", "all")

    assert FailedJob.objects.count() == 1


def test_a_job_that_is_unique_until_finished_can_dispatch_its_successor(jobs):
    poll.dispatch(3)
    jobs.drain(wait=True)

    assert saved == [3, 2, 1, 0]


def test_a_successor_does_not_keep_the_slot_that_its_dispatcher_needs(jobs):
    relay.dispatch("first")

    for _ in range(3):
        jobs.travel(seconds=6, drain=True)

    assert saved == ["first", "first", "successor"]


def test_a_rate_limit_recovers_from_a_clock_that_was_set_back(jobs):
    limited = save.options(rate_limit=RateLimit(1, per=10))
    limited.dispatch(1, "before")
    jobs.drain()
    start = Hold.objects.get()
    Hold.objects.update(until=start.until + 86_400_000, look_at=start.look_at + 86_400_000)

    limited.dispatch(1, "after")
    jobs.travel(seconds=11, drain=True)

    assert saved == ["before", "after"]

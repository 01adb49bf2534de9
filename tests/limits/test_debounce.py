import time

import pytest

from django_jobs import Debounce, Fail, RateLimit, Unique, current_job, dispatch_many, job
from django_jobs.exceptions import InvalidOption
from django_jobs.models import FailedJob, Hold
from tests.limits.producers import LOCKING, other_transaction
from tests.sample.jobs.limited import work


def test_the_last_dispatch_of_each_key_wins(project, journal):
    debounced = work.options(debounce=Debounce(0.3, key="key"), track=True)
    first = debounced.dispatch("first", "x")
    debounced.dispatch("other", "y")
    began = time.time()
    debounced.dispatch("last", "x")
    project.worker("--processes", 2)
    project.wait_until_empty()

    assert sorted(journal.labels("started")) == ["last", "other"]
    assert journal.entries("started", label="last")[0]["at"] > began + 0.29
    assert (first.status, Hold.objects.count()) == ("skipped", 0)


@pytest.mark.stores("postgresql")
def test_max_wait_lets_a_job_through_a_steady_stream(project, journal):
    debounced = work.options(debounce=Debounce(60, key="key", max_wait=0.5))
    project.worker()
    number, deadline = dispatch_many(map(debounced.job, (1, 2))), time.monotonic() + 30
    while not journal.entries("started") and time.monotonic() < deadline:
        debounced.dispatch(number := number + 1)
        time.sleep(0.02)
    assert journal.entries("started")
    journal.wait_for("started", label=number)
    assert len(journal.entries("started")) < number


@pytest.mark.stores(*LOCKING)
def test_a_dispatch_that_rolls_back_supersedes_and_blocks_nothing(project, journal):
    debounced = work.options(debounce=Debounce(0.01, key="key"))
    with other_transaction(rolls_back=True) as inside:
        inside(debounced.dispatch, "before")
        for label in ("old", "older", "kept"):
            debounced.dispatch(label)
        inside(debounced.dispatch, "after")
        project.worker()
        project.wait_until_empty(timeout=15)
    assert journal.labels("started") == ["kept"]


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("labels", ["aaa", "aba"])
def test_with_unique_too_the_last_dispatch_runs_once(project, journal, labels):
    both = work.options(debounce=Debounce(0.01, key="key"), unique=True)
    for label in labels:
        both.dispatch(label)
    project.worker()
    project.wait_until_empty()

    assert (journal.labels("started"), Hold.objects.count()) == (["a"], 0)


def test_a_retry_does_not_overwrite_what_a_later_dispatch_did(db, jobs):
    saved = []

    @job(debounce=Debounce(1, key=lambda: "draft"), backoff=60)
    def save(text):
        if (text, current_job().attempt) == ("old", 1):
            raise ValueError
        saved.append(text)

    save.dispatch("old")
    jobs.travel(seconds=2)
    jobs.drain(raises=ValueError)
    save.dispatch("new")
    jobs.drain(wait=True)

    assert (saved, Hold.objects.count()) == (["new"], 0)


@pytest.mark.parametrize("history", ["an earlier burst", "a retry by hand", "a backoff"])
def test_with_unique_too_no_earlier_job_takes_the_place_of_the_last(db, jobs, history):
    saved = []

    @job(debounce=Debounce(1, key="doc", max_wait=1), unique=Unique(key="doc"), backoff=60)
    def save(doc, text):
        if text == "old" and history != "an earlier burst" and not jobs.errors:
            raise Fail("No.") if history == "a retry by hand" else ValueError
        saved.append(text)

    save.dispatch(1, "old")
    jobs.travel(seconds=2)
    if history != "an earlier burst":
        jobs.drain(raises=Exception)
    assert not save.dispatch(1, "new").duplicate
    for failed in FailedJob.objects.all():
        failed.retry()
    jobs.drain(wait=True)

    assert saved[-1] == "new"
    assert Hold.objects.count() == FailedJob.objects.count()


def test_it_is_refused_with_a_key_that_lasts_through_the_run(db):
    with pytest.raises(InvalidOption, match="use concurrency"):
        work.options(debounce=Debounce(1), unique=Unique(until="finished")).dispatch("never")


def test_max_wait_lets_jobs_through_a_limit_that_has_a_backlog(db, jobs):
    saved, shared = [], RateLimit(1, per=1, name="api")

    @job(debounce=Debounce(2, max_wait=5), rate_limit=shared)
    def save():
        saved.append(True)

    @job(rate_limit=shared)
    def other(): ...

    dispatch_many([other.job()] * 10)
    for _ in range(40):
        other.dispatch()
        save.dispatch()
        jobs.travel(seconds=1, drain=True)

    assert len(saved) >= 3

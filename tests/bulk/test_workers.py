"""Bulk jobs on real workers, and their races."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections, transaction

from django_jobs import dispatch_many
from django_jobs.models import FailedJob
from tests.sample.jobs.bulk import by_fifty, by_four, only_when_full
from tests.support.servers import wait_until


@pytest.mark.every_driver
def test_items_from_many_transactions_each_run_once(project, calls, is_settled):
    def produce(numbers):
        for number in numbers:
            with transaction.atomic():
                by_fifty.dispatch(number)
        connections.close_all()

    for letter in "abcd":
        only_when_full.dispatch(letter)
    dispatch_many(map(by_fifty.job, range(120)))
    project.worker("--processes=2")
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(produce, [range(start, start + 40) for start in (120, 160, 200)]))
    wait_until(is_settled, timeout=60)
    assert list("abcd") in calls()
    assert sorted(label for label in project.journal.labels() if isinstance(label, int)) == list(range(240))
    assert max(map(len, calls())) == 50


@pytest.mark.stores("postgresql")
def test_an_item_that_crashes_or_hangs_fails_alone(project, is_settled):
    dispatch_many(map(only_when_full.job, ["a", "b", "crash", "c"]), max_crashes=1)
    dispatch_many(map(only_when_full.job, ["d", "hang", "e", "f"]), timeout=1, tries=1)
    project.worker("--processes=1")
    wait_until(is_settled, timeout=60)
    failures = {failed.exception_type for failed in FailedJob.objects.all()}
    assert failures == {"JobCrashed", "JobTimeout"}
    assert sorted(label for label in project.journal.labels() if label in "abc") == list("abc")


@pytest.mark.stores("postgresql")
def test_an_item_that_commits_after_its_leader_has_run_gets_another(project, calls):
    early = by_fifty.options(track=True).dispatch("early")
    with transaction.atomic():
        late = by_fifty.options(track=True).dispatch("late")
        project.worker("--processes=1")
        project.journal.wait_for("ran", label="early")
    early.wait(60)
    late.wait(60)
    assert calls() == [["early"], ["late"]]


@pytest.mark.stores("redis")
def test_the_items_of_a_killed_worker_run_on_another(project, calls, is_settled):
    project.configure(LEASE=2)
    tickets = [by_four.options(track=True).dispatch(item) for item in ("a", "gate", "b", "c")]
    worker = project.worker("--processes=1")
    project.journal.wait_for("call")
    assert {ticket.status for ticket in tickets} == {"running"}
    worker.kill()
    tickets[2].cancel()
    project.journal.open_gate()
    project.worker("--processes=1")
    wait_until(is_settled, timeout=60)
    assert calls() == [["a", "gate", "b", "c"], ["a", "gate", "c"]]
    assert [ticket.status for ticket in tickets] == ["succeeded", "succeeded", "cancelled", "succeeded"]

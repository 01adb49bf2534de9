"""Items in flows and workflows, under limits, and in the operator's tools."""

import pytest

from django_jobs import Concurrency, RateLimit, batch, chain, dispatch, dispatch_many
from django_jobs.middleware import SkipIf
from django_jobs.models import Hold
from django_jobs.testing import fake
from tests.sample.jobs import bulk
from tests.sample.jobs.bulk import by_four, gather_children, only_when_full


def is_odd(items):
    return any(item % 2 for item in items)


def test_a_fake_gathers_only_its_own_items(db, calls):
    by_four.dispatch("real")
    with fake():
        by_four.dispatch("earlier")
    with fake() as queue:
        by_four.dispatch("own")
        queue.drain(wait=True)
    assert calls() == [["own"]]


def test_a_batch_counts_each_item(queue, calls):
    bulk.broken.add(5)
    flow = dispatch(batch(map(by_four.job, range(6)), finally_=by_four.job("end"), allow_failures=True))
    queue.drain(wait=True, raises=ValueError)
    flow.refresh_from_db()
    assert calls()[0] == [0, 1, 2, 3]
    assert calls()[-1] == ["end"]
    assert flow.succeeded == 5
    assert flow.failed == 1


def test_the_links_of_several_chains_share_calls(queue, calls):
    for number in range(4):
        dispatch(chain(by_four.job(f"a{number}"), by_four.job(f"b{number}")))
    queue.drain()
    assert [sorted(items) for items in calls()] == [["a0", "a1", "a2", "a3"], ["b0", "b1", "b2", "b3"]]


def test_the_items_of_a_cancelled_batch_leave_the_call(queue, calls, is_settled):
    flow = dispatch(batch(map(by_four.job, "ab")))
    dispatch_many(map(by_four.job, "cd"))
    flow.cancel()
    queue.drain(wait=True)
    assert calls() == [["c", "d"]]
    assert is_settled()


def test_the_children_of_a_workflow_share_a_call(queue, calls):
    ticket = gather_children.dispatch(4)
    queue.drain()
    assert calls() == [[0, 1, 2, 3]]
    assert ticket.result == [None] * 4


@pytest.mark.parametrize("cancelled", range(4))
def test_a_cancelled_item_leaves_the_others_waiting(queue, calls, is_settled, cancelled):
    tickets = [by_four.options(track=True).dispatch(number) for number in range(4)]
    assert tickets.pop(cancelled).cancel()
    queue.travel(10, drain=True)
    assert calls() == [[number for number in range(4) if number != cancelled]]
    assert {ticket.status for ticket in tickets} == {"succeeded"}
    assert is_settled()


def test_a_unique_item_is_dropped_only_while_its_twin_waits(queue, calls):
    for items in ("abab", "ab"):
        for item in items:
            by_four.options(unique=True).dispatch(item)
        queue.drain(wait=True)
    assert calls() == [["a", "b"], ["a", "b"]]
    assert not Hold.objects.exists()


def test_a_rate_limit_counts_calls_and_a_blocked_call_fills_up(queue, calls, is_settled):
    limited = by_four.options(rate_limit=RateLimit(1, per=100))
    for number in range(9):
        limited.dispatch(number)
        queue.travel(11, drain=True)
    assert calls() == [[0]]
    queue.drain(wait=True)
    assert [len(items) for items in calls()] == [1, 4, 4]
    assert is_settled()


def test_a_split_call_keeps_no_slot_from_its_parts(queue, journal, is_settled):
    bulk.broken.add(1)
    for number in range(12):
        by_four.options(concurrency=Concurrency(1)).dispatch(number)
    queue.drain(wait=True, raises=ValueError)
    assert sorted(journal.labels()) == [0, *range(2, 12)]
    assert is_settled()
    assert not Hold.objects.exists()


def test_each_item_expires_by_itself(queue, calls, is_settled):
    for number in range(8):
        by_four.options(expires=1000 if number in (2, 3, 7) else 20).dispatch(number)
    queue.travel(30)
    queue.drain(wait=True)
    assert sorted(item for items in calls() for item in items) == [2, 3, 7]
    assert is_settled()


def test_middleware_gets_the_list(queue, journal):
    dispatch_many(map(only_when_full.job, range(4)), middleware=[skip_odd])
    queue.drain()
    assert sorted(journal.labels()) == [0, 2]


def skip_odd(job, call_next):
    return SkipIf(is_odd)(job, call_next)

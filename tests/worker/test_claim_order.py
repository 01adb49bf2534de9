"""The shares of --queue, against a store in memory that claims in the order that it is given."""

from collections import Counter

import pytest
from django.core.management import CommandError
from hypothesis import given
from hypothesis import strategies as st

from django_jobs.drivers.base import Claim, Message
from django_jobs.management.queue_flag import served_queues
from django_jobs.worker.claim_order import ClaimOrder

PLENTY = 10**9


class Simulation:
    def __init__(self, flag, **backlog):
        self.backlog = backlog
        self.order = ClaimOrder(*served_queues(flag))
        self.order.serve(backlog)

    def claim(self, limit):
        queues, limit = self.order.next_claim(limit)
        messages = []
        for queue in queues:
            count = min(self.backlog[queue], limit - len(messages))
            self.backlog[queue] -= count
            messages += [Message(queue, "", None)] * count
        self.order.charge(queues, limit, Claim(messages))
        return messages

    def run(self, count, limit=1):
        ran = []
        while len(ran) < count:
            ran += self.claim(limit)
        return Counter(message.queue for message in ran[:count])


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 2000), st.integers(100, 3000))
def test_busy_queues_share_the_runs_by_weight_whatever_the_prefetch(a, b, limit, runs):
    ran = Simulation(f"a={a},b={b}", a=PLENTY, b=PLENTY).run(runs, limit)
    assert ran["a"] / runs == pytest.approx(a / (a + b), abs=0.11)


@pytest.mark.parametrize(("idle", "busy", "share"), [("high", "low", 30), ("low", "high", 10)])
def test_an_empty_queue_yields_its_share_and_saves_none(idle, busy, share):
    worker = Simulation("high=3,low=1", **{idle: 0, busy: PLENTY})
    assert worker.run(50_000, limit=1000) == {busy: 50_000}

    worker.backlog[idle] = PLENTY

    assert worker.run(40)[idle] == pytest.approx(share, abs=2)


def test_a_queue_that_never_fills_its_share_saves_none():
    worker = Simulation("high=3,low=1", high=0, low=PLENTY)
    for _ in range(1000):
        worker.backlog["high"] = 1
        worker.claim(10)

    worker.backlog["high"] = PLENTY

    assert worker.run(400)["low"] == pytest.approx(100, abs=20)


def test_prefetched_jobs_that_are_requeued_use_no_share():
    worker, ran = Simulation("slow=3,quick=1", slow=PLENTY, quick=PLENTY), Counter()
    for _ in range(2000):
        messages = worker.claim(20)
        if messages[0].queue == "slow":
            worker.order.refund(messages[1:])
            del messages[1:]
        ran.update(message.queue for message in messages)

    assert ran["slow"] / ran["quick"] == pytest.approx(3, rel=0.1)


def test_the_queues_of_a_pattern_take_turns_at_its_place():
    worker = Simulation("high,r*,low", high=5, r1=10, r2=10, low=PLENTY)

    assert worker.run(5) == {"high": 5}
    assert worker.run(10) == pytest.approx({"r1": 5, "r2": 5}, abs=1)
    assert worker.run(11)["low"] == 1


def test_the_queues_of_a_pattern_divide_its_weight():
    ran = Simulation("mail=3,r*", mail=PLENTY, r1=PLENTY, r2=PLENTY, r3=0).run(800)
    assert ran == pytest.approx({"mail": 600, "r1": 100, "r2": 100}, abs=2)


def test_a_named_queue_keeps_its_place_behind_a_pattern():
    assert Simulation("*,low", low=PLENTY, other=5).run(5) == {"other": 5}


@pytest.mark.parametrize(
    ("value", "entries", "weights"),
    [
        ("high = 3, low", ("high", "low"), {"high": 3}),
        (["a=2", "b-*=1", "a"], ("a", "b-*"), {"a": 2, "b-*": 1}),
        ("tenant:1,tenant:2", ("tenant:1", "tenant:2"), {}),
        ("1,2,3", ("1", "2", "3"), {}),
        ("tenant:7", ("tenant:7",), {}),
        ("a:1=3,b:2", ("a:1", "b:2"), {"a:1": 3}),
        (["high:3", "low:1"], ("high:3", "low:1"), {}),
    ],
)
def test_the_flag_takes_names_patterns_and_weights(value, entries, weights):
    assert served_queues(value) == (entries, weights)


@pytest.mark.parametrize("value", ["high:3,low:1", "high,3,low,1", "high:3 low:1"])
def test_another_notation_for_weights_gets_the_right_one(value):
    with pytest.raises(CommandError, match=r"write --queue high=3,low=1\. If the queues really"):
        served_queues(value)


@pytest.mark.parametrize("value", ["a=0", "a=", "a=0.5", "a=1001", "a=1,a=2", "=3", "a?"])
def test_a_wrong_entry_is_refused(value):
    with pytest.raises(ValueError, match=r"weight|a pattern such as"):
        served_queues(value)

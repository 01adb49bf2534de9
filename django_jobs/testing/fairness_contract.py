"""The part of DriverContract for a driver whose abilities include `fairness`."""

from collections import Counter
from collections.abc import Sequence

from django_jobs.drivers.base import CLAIM_BYTES, Driver, Message, Outgoing, Return
from django_jobs.testing.verbs import QUEUE, claim, eventually, outlive_lease, require


def keyed(name: str, padding: int = 0) -> str:
    """Return a body for a name such as "a1". A letter from a to f is a fairness key, and any other means no key."""
    key = f',"fair":"{name[0] * 12}"' if name[0] in "abcdef" else ""
    return f'{{"name":"{name}","padding":"{" " * padding}"{key}}}'


def push_keyed(driver: Driver, names: str, queue: str = QUEUE, priority: int = 0, delay: float = 0) -> None:
    driver.push([Outgoing(queue, keyed(name), priority, delay) for name in names.split()])


def names_of(messages: Sequence[Message]) -> list[str]:
    return [message.body.split('"')[3] for message in messages]


def assert_turns(messages: Sequence[Message], *rounds: str) -> None:
    """Any key may begin, so the names within one round may come in any order."""
    names = iter(names_of(messages))
    assert [{next(names, None) for _ in each.split()} for each in rounds] == [set(each.split()) for each in rounds]
    assert list(names) == []


def require_turns(driver: Driver) -> None:
    require(driver.abilities.fairness and driver.abilities.keeps_order, "exact turns for fairness keys")


class FairnessContract:
    def test_bodies_with_fairness_keys_come_back_unchanged(self, driver: Driver) -> None:
        push_keyed(driver, "a1 b1 x1")
        assert {message.body for message in claim(driver)} == {keyed("a1"), keyed("b1"), keyed("x1")}

    def test_keys_take_turns_and_messages_without_one_count_as_a_key(self, driver: Driver) -> None:
        require_turns(driver)
        push_keyed(driver, "x1 x2 x3 a1 a2 a3 a4 a5 b1 b2")
        assert_turns(claim(driver, 20), "x1 a1 b1", "x2 a2 b2", "x3 a3", "a4", "a5")

    def test_turns_go_on_from_one_claim_to_the_next(self, driver: Driver) -> None:
        require_turns(driver)
        push_keyed(driver, "a1 a2 a3 b1 b2 b3 x1 x2 x3")
        claimed = [message for limit in (1, 1, 2, 4, 1) for message in claim(driver, limit)]
        assert_turns(claimed, "a1 b1 x1", "a2 b2 x2", "a3 b3 x3")

    def test_a_lone_key_fills_a_claim_and_a_later_key_waits_one_round(self, driver: Driver) -> None:
        require_turns(driver)
        push_keyed(driver, "a1 a2 a3 a4 a5 a6")
        assert names_of(claim(driver, 3)) == ["a1", "a2", "a3"]
        push_keyed(driver, "b1")
        assert names_of(claim(driver, 1)) == ["b1"]

    def test_priority_and_the_order_of_queues_come_before_fairness(self, driver: Driver) -> None:
        require_turns(driver)
        require(driver.abilities.priorities, "priorities")
        for names, priority in [("c1", -100), ("x3", -1), ("b1 x2", 0), ("a1 a2", 5), ("x1", 100)]:
            push_keyed(driver, names, priority=priority)
        push_keyed(driver, "y1", queue="high")
        push_keyed(driver, "d1", queue="low", priority=100)
        claimed = claim(driver, 20, ["high", QUEUE, "empty", "low"])
        assert_turns(claimed, "y1", "x1", "a1", "a2", "b1 x2", "x3", "c1", "d1")
        assert [message.queue for message in claimed] == ["high", *[QUEUE] * 7, "low"]

    def test_delayed_messages_take_turns_once_they_are_due(self, driver: Driver) -> None:
        require_turns(driver)
        push_keyed(driver, "c1", delay=600)
        push_keyed(driver, "a1 a2 b1 b2", delay=0.01)
        eventually(lambda: driver.stats(QUEUE) == (4, 1, 0))
        assert_turns(claim(driver), "a1 b1", "a2 b2")

    def test_returned_and_rescued_messages_keep_their_keys(self, driver: Driver) -> None:
        require_turns(driver)
        push_keyed(driver, "a1 a2 b1 b2 x1 x2")
        driver.put_back([Return(message) for message in claim(driver)])
        assert_turns(claim(driver), "a1 b1 x1", "a2 b2 x2")
        assert_turns(outlive_lease(driver), "a1 b1 x1", "a2 b2 x2")

    def test_a_replaced_message_goes_to_the_back_of_its_new_key(self, driver: Driver) -> None:
        require_turns(driver)
        push_keyed(driver, "a0 b0 x0")
        replacements = {"a0": "a2", "b0": "x2", "x0": "b2"}
        reserved = claim(driver)
        push_keyed(driver, "a1 b1 x1")
        driver.put_back([Return(each, keyed(replacements[names_of([each])[0]])) for each in reserved])
        assert_turns(claim(driver), "a1 b1 x1", "a2 b2 x2")

    def test_keys_with_large_messages_share_claims_that_are_cut_short(self, driver: Driver) -> None:
        require_turns(driver)
        driver.push([Outgoing(QUEUE, keyed(f"{key}{n}", CLAIM_BYTES // 8)) for key in "ab" for n in range(8)])
        claimed, next_due = driver.exchange([], [QUEUE], 100)
        assert Counter(name[0] for name in names_of(claimed)) == {"a": 4, "b": 4}
        assert next_due == 0

    def test_messages_with_keys_can_be_counted_taken_and_cleared(self, driver: Driver) -> None:
        require_turns(driver)
        require(type(driver).largest_keys is not Driver.largest_keys, "counts of fairness keys")
        push_keyed(driver, "f1 a1 a2 b1 b2 b3 x1")
        push_keyed(driver, "a3 a4", priority=1)
        assert driver.stats(QUEUE) == (9, 0, 0)
        assert len(list(driver.peek(QUEUE))) == 9
        assert keyed("f1") in driver.oldest([QUEUE])[QUEUE]
        handles = {each.body: each.handle for each in driver.waiting(QUEUE, delayed=False, skip=0, limit=20)}
        assert driver.take(QUEUE, handles[keyed("b1")])
        assert driver.largest_keys(QUEUE, 2) == [(4, keyed("a1")), (2, keyed("b2"))]
        assert driver.clear(QUEUE) == 8
        assert driver.largest_keys(QUEUE, 2) == []
        assert claim(driver) == []

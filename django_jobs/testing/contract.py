"""What every driver must do. Subclass DriverContract in a pytest module, and give it a `driver` fixture."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from django.db import connections

from django_jobs.drivers.base import CLAIM_BYTES, Driver, Message, Return
from django_jobs.testing.fairness_contract import FairnessContract
from django_jobs.testing.verbs import QUEUE, assert_order, bodies, claim, eventually, outlive_lease, push, require


class DriverContract(FairnessContract):
    """The `driver` fixture must have empty queues, and JOBS["LEASE"] of about a second."""

    def test_bodies_come_back_unchanged_and_in_order(self, driver: Driver) -> None:
        sent = ["{}", '{"n":1.00000000000000001,"e":[],"s":"\\u0000\\\\ \\n %s %(a)s $1 \'"}', "a b\tc\nd", "é☃"]
        push(driver, *sent)
        push(driver, "one by one \\ %s")
        assert_order(driver, bodies(claim(driver)), [*sent, "one by one \\ %s"])

    def test_a_reserved_message_is_hidden_and_a_finished_one_is_gone(self, driver: Driver) -> None:
        push(driver, "a", "b", "c")
        first = claim(driver, 2)
        assert driver.stats(QUEUE) == (1, 0, 2)
        second = driver.exchange(first, [QUEUE], 2).messages
        assert_order(driver, bodies(first + second), ["a", "b", "c"])
        assert driver.exchange(second, [QUEUE], 0).messages == []
        assert driver.stats(QUEUE) == (0, 0, 0)

    def test_higher_priority_goes_first_and_equals_keep_their_order(self, driver: Driver) -> None:
        require(driver.abilities.priorities, "priorities")
        for body, priority in [("low", -100), ("a", 0), ("top", 100), ("high 1", 1), ("b", 0), ("high 2", 1)]:
            push(driver, body, priority=priority)
        assert bodies(claim(driver, 2) + claim(driver)) == ["top", "high 1", "high 2", "a", "b", "low"]

    def test_queues_are_served_in_the_order_given(self, driver: Driver) -> None:
        push(driver, "low 1", "low 2", queue="low")
        push(driver, "high", queue="high")
        push(driver, "other", queue="other")
        claimed = claim(driver, 2, ["high", "empty", "low"])
        assert [message.queue for message in claimed] == ["high", "low"]
        assert_order(driver, bodies(claimed + claim(driver, 1, ["low"])), ["high", "low 1", "low 2"])
        assert {"high", "low", "other"} <= set(driver.queues())

    def test_a_delayed_message_waits_unreserved_until_it_is_due(self, driver: Driver) -> None:
        began = time.monotonic()
        push(driver, "soon", delay=1)
        push(driver, "later", delay=600)
        assert bodies(eventually(lambda: claim(driver))) == ["soon"]
        assert time.monotonic() - began >= 1
        assert driver.stats(QUEUE) == (0, 1, 1)
        next_due = driver.exchange([], [QUEUE], 1).next_due
        assert next_due is None or 550 < next_due <= 601

    def test_a_message_given_back_keeps_its_place_and_is_no_redelivery(self, driver: Driver) -> None:
        push(driver, "a", "b")
        driver.put_back([Return(message) for message in claim(driver, 1)])
        assert_order(driver, [(message.body, message.starts) for message in claim(driver)], [("a", None), ("b", None)])

    def test_a_replaced_message_goes_to_the_back_of_its_priority(self, driver: Driver) -> None:
        push(driver, "a", "b", priority=5 * driver.abilities.priorities)
        push(driver, "c")
        driver.put_back([Return(claim(driver, 1)[0], "a again")])
        expected = ["b", "a again", "c"] if driver.abilities.priorities else ["b", "c", "a again"]
        assert_order(driver, bodies(claim(driver)), expected)

    def test_a_message_can_be_put_back_with_a_delay(self, driver: Driver) -> None:
        push(driver, "a", "b")
        first, second = claim(driver)
        driver.put_back([Return(first, "new", delay=600), Return(second, delay=600)])
        assert claim(driver) == []
        assert driver.stats(QUEUE) == (0, 2, 0)

    def test_an_isolated_return_is_a_redelivery_with_no_start(self, driver: Driver) -> None:
        push(driver, "a")
        driver.put_back([Return(claim(driver)[0], isolated=True)])
        assert [message.starts for message in claim(driver)] == [0]

    def test_only_recorded_starts_count_against_a_rescued_message(self, driver: Driver) -> None:
        push(driver, "a")
        claim(driver)
        [rescued] = outlive_lease(driver)
        assert (rescued.body, rescued.starts) == ("a", 0)
        assert driver.renew([rescued], starting=True) == []
        [rescued] = outlive_lease(driver)
        assert rescued.starts == 1
        assert driver.renew([rescued], starting=True) == []
        driver.put_back([Return(rescued)])  # This undoes the recorded start.
        [rescued] = claim(driver)
        assert rescued.starts == 1
        driver.put_back([Return(rescued, "b")])
        assert [(message.body, message.starts) for message in claim(driver)] == [("b", None)]

    def test_a_renewed_lease_is_never_rescued(self, driver: Driver) -> None:
        push(driver, "a")
        reserved = claim(driver)
        until = time.monotonic() + 2 * driver.lease
        while time.monotonic() < until:
            assert driver.renew(reserved) == []
            assert driver.rescue([QUEUE]) == 0
            assert driver.stats(QUEUE) == (0, 0, 1)
            time.sleep(driver.lease / 10)
        assert claim(driver) == []

    def test_an_expired_lease_gets_one_more_chance(self, driver: Driver) -> None:
        require(driver.abilities.rescues, "rescue of its own")
        push(driver, "a")
        reserved = claim(driver)
        time.sleep(2 * driver.lease)  # An outage, in which no one could renew or rescue.
        assert driver.rescue([QUEUE]) == 0
        assert driver.renew(reserved) == []

    def test_a_former_owner_can_change_nothing(self, driver: Driver) -> None:
        push(driver, "a")
        [stale] = claim(driver)
        [current] = outlive_lease(driver)
        assert driver.renew([stale]) == [stale]
        driver.put_back([Return(stale, "forged")])
        driver.exchange([stale], [QUEUE], 0)
        assert driver.stats(QUEUE) == (0, 0, 1)
        assert driver.renew([current]) == []

    def test_settling_twice_is_harmless(self, driver: Driver) -> None:
        push(driver, "a", "b")
        first, second = claim(driver)
        for _ in range(2):
            driver.exchange([first], [QUEUE], 0)
            driver.put_back([Return(second, "b again")])
        assert bodies(claim(driver)) == ["b again"]

    def test_concurrent_claims_never_share_a_message(self, driver: Driver) -> None:
        sent = [str(number) for number in range(min(600, 15 * driver.abilities.batch))]
        push(driver, *sent)

        def drain(_: int) -> list[str]:
            seen: list[str] = []
            reserved: list[Message] = []
            while reserved := driver.exchange(reserved, [QUEUE], 20).messages:
                seen += bodies(reserved)
            connections.close_all()
            return seen

        with ThreadPoolExecutor(4) as threads:
            seen = [body for share in threads.map(drain, range(4)) for body in share]
        assert sorted(seen + drain(0), key=int) == sent

    def test_a_claim_of_large_messages_is_cut_short(self, driver: Driver) -> None:
        push(driver, *(f"{number}".ljust(CLAIM_BYTES // 8) for number in range(20)))
        claimed, next_due = driver.exchange([], [QUEUE], 100)
        assert 1 <= len(claimed) <= 10
        assert next_due == 0

    def test_a_push_wakes_a_waiting_worker(self, driver: Driver) -> None:
        is_asleep = threading.Event()

        def sleeper() -> bool:
            while driver.wait([QUEUE], 0.2):
                pass
            while driver.exchange([], [QUEUE], 1).next_due is not None:  # As a worker looks before it sleeps.
                time.sleep(0.01)
            is_asleep.set()
            was_woken = driver.wait([QUEUE], 20)
            driver.close()
            connections.close_all()
            return was_woken

        with ThreadPoolExecutor(1) as threads:
            result = threads.submit(sleeper)
            assert is_asleep.wait(20)
            push(driver, "a")
            assert result.result()

    def test_one_waiting_message_can_be_taken_once(self, driver: Driver) -> None:
        require(type(driver).take is not Driver.take, "way to single a message out")
        push(driver, "a", "b")
        push(driver, "c", delay=300)
        push(driver, "d", delay=600, priority=3)
        [ready], [late] = (driver.waiting(QUEUE, delayed=delayed, skip=1, limit=5) for delayed in (False, True))
        assert (ready.body, ready.due_in, late.body) == ("b", 0, "d")
        assert 500 < late.due_in < 601
        taken = [message for each in (ready, late, ready, late) if (message := driver.take(QUEUE, each.handle))]
        assert (bodies(taken), driver.stats(QUEUE)) == (["b", "d"], (1, 1, 2))
        driver.put_back([Return(message) for message in taken])
        assert bodies(claim(driver)) == ["d", "a", "b"]

    def test_waiting_messages_can_be_seen_and_cleared(self, driver: Driver) -> None:
        push(driver, "reserved")
        reserved = claim(driver)
        abilities = driver.abilities
        count = min(250, 2 * abilities.batch)
        ready, delayed = [f"r{n}" for n in range(count)], [f"d{n}" for n in range(count * abilities.clears_delayed)]
        push(driver, *ready)
        push(driver, *delayed, delay=600)
        push(driver, "urgent", priority=9 * abilities.priorities)
        push(driver, "elsewhere", queue="other")
        waiting = [*ready, *delayed, "urgent"]
        assert set(driver.peek(QUEUE)) <= set(waiting)
        if abilities.shows_messages:
            assert sorted(driver.peek(QUEUE)) == sorted(waiting)
            assert "r0" in driver.oldest([QUEUE])[QUEUE]
        assert driver.renew(reserved) == []
        assert driver.stats_many([QUEUE, "other"]) == {QUEUE: driver.stats(QUEUE), "other": (1, 0, 0)}
        assert driver.clear(QUEUE) == len(waiting)
        assert (driver.stats(QUEUE), driver.stats("other")) == ((0, 0, 1), (1, 0, 0))
        assert driver.renew(reserved) == []

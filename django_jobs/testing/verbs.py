"""What the tests of DriverContract do to a driver."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar
from unittest import SkipTest

from django_jobs.drivers.base import Driver, Message, Outgoing

T = TypeVar("T")
QUEUE = "default"


def eventually(condition: Callable[[], T], timeout: float = 20) -> T:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never became true"
        time.sleep(0.01)
    return result


def push(driver: Driver, *bodies: str, queue: str = QUEUE, priority: int = 0, delay: float = 0) -> None:
    driver.push([Outgoing(queue, body, priority, delay) for body in bodies])


def claim(driver: Driver, limit: int = 10, queues: Sequence[str] = (QUEUE,)) -> list[Message]:
    return driver.exchange([], queues, limit).messages


def require(ability: object, what: str) -> None:
    if not ability:
        raise SkipTest(f"The driver declares that it has no {what}.")


def assert_order(driver: Driver, found: Sequence[object], expected: Sequence[object]) -> None:
    if not driver.abilities.keeps_order:
        found, expected = sorted(found, key=repr), sorted(expected, key=repr)
    assert found == expected


def bodies(messages: Sequence[Message]) -> list[str]:
    return [message.body for message in messages]


def outlive_lease(driver: Driver) -> list[Message]:
    """Wait for the current leases to expire, and claim the messages again, as after their worker has died."""

    def rescued() -> list[Message]:
        driver.rescue([QUEUE])
        return claim(driver)

    return eventually(rescued)

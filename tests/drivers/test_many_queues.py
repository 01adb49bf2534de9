"""The number of queries does not grow with the number of queues."""

import pytest
from django.db import connection

from django_jobs.drivers.base import Outgoing
from django_jobs.drivers.redis.node import Node
from django_jobs.operations.status import read_status
from django_jobs.worker.maintenance.heartbeat import unserved_queues
from tests.sample.jobs.basic import mark

pytestmark = pytest.mark.stores("postgresql", "sqlite", "mariadb", "redis")


@pytest.fixture
def count_round_trips(monkeypatch):
    monkeypatch.setattr("django_jobs.db.prepared.PREPARE_AFTER", -1)
    trips = []
    send = Node.send
    monkeypatch.setattr(Node, "send", lambda *arguments: trips.append(1) or send(*arguments))

    def count(action):
        action()  # The first call may connect, or load scripts.
        trips.clear()
        with connection.execute_wrapper(lambda execute, *arguments: trips.append(1) or execute(*arguments)):
            action()
        return len(trips)

    return count


def names(count):
    return [f"q{number}" for number in range(count)]


def test_an_idle_workers_queries(project, count_round_trips):
    def idle(queues):
        assert project.driver.exchange([], queues, 1).messages == []
        assert project.driver.rescue(queues) == 0

    assert count_round_trips(lambda: idle(names(200))) == count_round_trips(lambda: idle(names(1)))


@pytest.mark.parametrize("at_a_glance", [False, True])
def test_the_queries_of_a_status(project, count_round_trips, at_a_glance):
    mark.dispatch()
    [body] = project.driver.peek("default")

    def count_with(queues):
        project.driver.push([Outgoing(queue, body, priority) for queue in queues for priority in (0, 1)])
        return count_round_trips(
            lambda: (read_status(at_a_glance=at_a_glance), list(unserved_queues(project.driver.name)))
        )

    assert count_with(names(2)) == count_with(names(200))
    [status] = read_status(project.driver.name, at_a_glance=at_a_glance)
    assert len(status.queues) == 201
    assert all(queue.ready and queue.oldest_wait is not None for queue in status.queues)


def test_thousands_of_queues_are_listed_counted_and_served(project):
    driver, queues = project.driver, names(2100)
    driver.push([Outgoing(queue, queue, delay=600) for queue in queues])

    assert driver.queues() == sorted(queues)
    assert driver.stats_many(queues, 10) == dict.fromkeys(queues, (0, 1, 0))
    assert driver.exchange([], queues, 1).next_due > 500


def test_the_oldest_of_each_priority_is_found_in_every_queue(project):
    priorities = {"a": (5, 0), "b": (3, 0, -2), "c": (-2,)}
    for age in ("old", "new"):
        project.driver.push([Outgoing(q, f"{age} {each}", each) for q in priorities for each in priorities[q]])
    project.driver.push([Outgoing("c", "delayed", delay=600)])

    assert project.driver.oldest(["a", "b", "c", "empty"]) == {
        "a": ["old 5", "old 0"],
        "b": ["old 3", "old 0", "old -2"],
        "c": ["old -2"],
        "empty": [],
    }

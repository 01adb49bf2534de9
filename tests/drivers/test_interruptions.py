"""Wherever a move is cut short, the job is left in exactly one state."""

from contextlib import suppress
from itertools import count

import pytest
from django.db import connection

from django_jobs.drivers.base import Outgoing, Return
from django_jobs.models import FailedJob, QueuedJob
from tests.support.failures import make_failed

pytestmark = pytest.mark.stores("sqlite", "postgresql", "mariadb")


class Crash(BaseException):
    pass


def crashes(move, statement):
    """Whether the move got as far as that statement, after which its connection is lost."""
    numbers, crashed = count(1), []

    def crash(execute, sql, *arguments):
        result = execute(sql, *arguments)
        if connection.in_atomic_block and not sql.endswith("COMMIT") and next(numbers) == statement:
            crashed.append(True)
            connection.close()
            raise Crash
        return result

    with suppress(Crash), connection.execute_wrapper(crash):
        move()
    return bool(crashed)


@pytest.mark.parametrize("body", [None, "new"])
def test_putting_back(project, body):
    driver = project.driver
    driver.push([Outgoing("default", "old")])
    [held] = driver.exchange([], ["default"], 1).messages

    for statement in count(1):
        if not crashes(lambda: driver.put_back([Return(held, body, delay=600)]), statement):
            break
        assert (driver.stats("default"), driver.renew([held])) == ((0, 0, 1), [])

    assert statement > (1 if project.store == "postgresql" else 2)  # PostgreSQL sends the writes with COMMIT.
    assert (driver.stats("default"), list(driver.peek("default"))) == ((0, 1, 0), [body or "old"])


@pytest.mark.stores("sqlite", "mariadb")  # On PostgreSQL it is one statement.
def test_acknowledging_promoting_and_claiming(project):
    driver = project.driver
    driver.push([Outgoing("default", "done")])
    finished = driver.exchange([], ["default"], 1).messages
    driver.push([Outgoing("default", "due", delay=600)])
    QueuedJob.objects.filter(envelope="due").update(until=1)

    for statement in count(1):
        if not crashes(lambda: driver.exchange(finished, ["default"], 1), statement):
            break
        assert driver.stats("default") == (1, 0, 1)

    assert statement > 4
    assert list(QueuedJob.objects.values_list("envelope", "state")) == [("due", QueuedJob.State.RESERVED)]


def test_retrying_a_failed_job(project):
    failed = make_failed()

    for statement in count(1):
        if not crashes(failed.retry, statement):
            break
        assert (FailedJob.objects.count(), QueuedJob.objects.count()) == (1, 0)

    assert statement > 3
    assert (FailedJob.objects.count(), project.stats()) == (0, (1, 0, 0))

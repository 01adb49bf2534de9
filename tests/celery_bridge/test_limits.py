"""What holds a task back: Celery's rate_limit and revoke(), and the limits that routes give to it."""

from importlib import import_module

import pytest

from django_jobs import Concurrency
from django_jobs.lifecycle.states import BLOCKED
from django_jobs.models import JobRecord

pytestmark = pytest.mark.stores("sqlite")


def test_a_rate_limit_spreads_the_starts(tasks, queue, journal):
    for label in "abc":
        tasks.limited.delay(label)

    queue.drain()
    assert journal.labels() == ["a"]
    queue.travel(seconds=31, drain=True)
    assert journal.labels() == ["a", "b"]


def test_a_route_limits_a_task_by_one_of_its_arguments(project, tasks, queue, journal):
    project.configure(ROUTES={"shop.sync_*": {"concurrency": Concurrency(1, key="account")}})

    tasks.sync_account.delay(1)
    tasks.sync_account.delay(account=1, full=True)
    tasks.sync_account.delay(2)

    assert JobRecord.objects.filter(state=BLOCKED).count() == 1
    queue.drain()
    assert sorted(journal.labels()) == ["1", "1", "2"]


def test_a_route_makes_a_queue_fair(project, tasks, journal):
    project.configure(ROUTES={"shop.sync_account": {"fair_by": "account"}})
    for account in ["large"] * 10 + ["small"]:
        tasks.sync_account.delay(account)

    project.drain()

    assert "small" in journal.labels()[:2]


@pytest.mark.parametrize("others", [0, 1500])
def test_only_the_revoked_task_is_skipped(app, tasks, queue, journal, others):
    models = import_module("django_jobs.contrib.celery.models")
    models.Revocation.objects.bulk_create(models.Revocation(key=f"{number:064}") for number in range(others))
    results = [tasks.note.delay(label) for label in "abc"]

    results[1].revoke()
    queue.drain()

    assert journal.labels() == ["a", "c"]
    assert results[1].state == "REVOKED"

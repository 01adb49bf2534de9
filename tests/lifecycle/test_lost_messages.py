import pytest

from django_jobs import Concurrency, Unique, batch, chain, dispatch
from django_jobs.models import QueuedJob
from tests.sample.jobs.basic import held, mark
from tests.support.servers import wait_until

pytestmark = pytest.mark.stores("redis", "beanstalkd", "sqs")


@pytest.fixture(autouse=True)
def _short_lease(project):
    project.configure(LEASE=1)


def lose_every_message(project, count):
    """The broker forgets its messages, and nothing tells the database."""
    wait_until(lambda: not QueuedJob.objects.exclude(state=QueuedJob.State.SENDING).exists())
    lost = []
    wait_until(lambda: lost.extend(project.driver.exchange([], ["default"], 10).messages) or len(lost) == count)
    project.driver.exchange(lost, [], 0)


def test_jobs_with_records_are_sent_again_and_run_once(project, journal):
    limited = mark.options(concurrency=Concurrency(1))
    mark.options(unique=Unique(until="finished")).dispatch("unique")
    limited.dispatch("has the slot")
    limited.dispatch("blocked")
    dispatch(chain(mark.job("first"), mark.job("second")))
    dispatch(batch([mark.job("member")], then=mark.job("then")))
    lose_every_message(project, 4)

    worker = project.worker()

    journal.wait_for("ran", 7)
    assert sorted(journal.labels()) == ["blocked", "first", "has the slot", "member", "second", "then", "unique"]
    wait_until(lambda: "the broker has lost them" in worker.stderr)


@pytest.mark.stores("redis")
def test_a_slow_job_and_a_job_behind_it_are_not_taken_for_lost(project, journal):
    held.options(track=True).dispatch()
    busy = project.worker("--processes", 1, "--threads", 1)
    journal.wait_for("started")
    mark.options(track=True, queue="other").dispatch("lost")
    wait_until(lambda: project.stats("other").ready)
    project.driver.exchange(project.driver.exchange([], ["other"], 1).messages, [], 0)
    mark.options(track=True).dispatch("behind")

    project.worker("--queue", "other")
    journal.wait_for("ran", label="lost")  # By now the first worker has had as long to make a mistake.
    journal.open_gate()
    journal.wait_for("ran", label="behind")

    assert journal.labels("started") == ["gate"]
    assert "lost them" not in busy.stderr

import pytest

from django_jobs import Concurrency, batch, chain, dispatch, dispatch_many
from django_jobs.core import envelope
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.drivers.base import Outgoing
from django_jobs.models import Hold, QueuedJob
from django_jobs.operations import waiting
from django_jobs.worker.controls import pause
from tests.admin.reading import BASE, cancel, form_of, press, words
from tests.admin.test_pages import superuser
from tests.sample.jobs.basic import mark
from tests.sample.jobs.flows import step
from tests.sample.jobs.operated import takes
from tests.support.failures import sealed
from tests.support.servers import wait_until

WAITING = f"{BASE}queuedjob/"


def test_a_waiting_job_says_why_and_can_be_run_now_or_cancelled(project, journal, hand, broken):
    client = superuser()
    broken.add("flaky")
    step.options(tries=3, backoff=600).dispatch("flaky")
    hand.drain()
    sooner = mark.options(delay=900, priority=5).dispatch("sooner")
    flow = dispatch(batch([mark.options(delay=900, unique=True).job("never")], name="b", finally_=mark.job("tidy")))
    pause(project.driver.name, "default")

    page = client.get(WAITING)
    for reason in ("Backing off until", "1 failed attempt: ValueError", "Delayed until", "is paused", "No worker"):
        assert reason in words(page)
    run_again = form_of(page, "Run now", sooner.id)
    page = press(page, "Run now", sooner.id)
    assert project.stats() == (1, 2, 0)
    [message] = hand.claim()
    assert envelope.loads(message.body)["due"] <= envelope.timestamp()
    assert "no longer waits" in words(client.post(*run_again, follow=True))
    hand.finish(message)

    assert "Cancelled the job" in words(cancel(client.get(WAITING), "mark"))
    hand.drain()
    flow.refresh_from_db()
    assert (flow.finished, flow.skipped, Hold.objects.count()) == (True, 1, 0)
    assert (journal.labels(), project.stats()) == (["flaky", "sooner", "tidy"], (0, 1, 0))


def test_pages_cover_ready_jobs_and_those_that_fell_due_with_no_worker_looking(project):
    dispatch_many(mark.job(number) for number in range(60))
    dispatch_many((mark.job(number) for number in range(60, 110)), delay=0.05)
    mark.options(delay=900).dispatch()
    wait_until(lambda: project.stats().ready == 110)
    client = superuser()

    pages = [client.get(WAITING, {"p": number}).context for number in (1, 2, 3)]

    assert [(len(page["rows"]), bool(page["pager"]["next"])) for page in pages] == [(50, 1), (50, 1), (10, 0)]
    assert len({row["job"].id for page in pages for row in page["rows"]}) == 110
    cancel(client.get(WAITING, {"p": 3}))
    cancel(client.get(WAITING))
    assert project.stats() == (108, 1, 0)


def test_jobs_in_no_queue_name_their_limit_or_chain(db, hand, journal):
    client, limited = superuser(), mark.options(concurrency=Concurrency(1, name="<b>api</b>"))
    limited.dispatch("first")
    blocked = limited.dispatch("blocked")
    dispatch(chain(mark.job("link"), mark.job("later"), name="steps"))

    by_limit, in_turn = (client.get(WAITING, {"state": state}) for state in ("limited", "turn"))

    assert "concurrency limit “<b>api</b>”: 1 at a time" in words(by_limit)
    assert "Blocked by a limit 1" in words(client.get(WAITING))
    assert "Waiting for its turn in “steps”" in words(in_turn)
    cancel(by_limit, blocked.id)
    cancel(in_turn)
    hand.drain()
    assert "blocked" not in journal.labels()
    assert "later" not in journal.labels()


@pytest.mark.stores("sqlite", "redis")
def test_a_handle_that_now_means_another_job_changes_nothing(project):
    mark.options(delay=900).dispatch()
    [shown] = project.driver.waiting("default", delayed=True, skip=0, limit=1)

    assert not waiting.cancel(project.driver, "default", shown.handle, "another")
    assert not waiting.cancel(project.driver, "default", "'; nonsense", "another")
    assert project.stats() == (0, 1, 0)


@pytest.mark.stores("beanstalkd", "sqs")
def test_a_broker_that_cannot_list_jobs_says_so_and_its_outbox_still_works(project):
    mark.dispatch()
    job_id, body = sealed(mark.job())
    get_outbox(project.driver.name).add([Outgoing("default", body, delay=400 * 86400)])
    client = superuser()

    page = words(client.get(WAITING))

    assert "cannot list them all" in page
    assert "Cancel" not in page
    assert "has jobs and no worker" in words(client.get(f"{BASE}overview/"))
    press(client.get(WAITING, {"state": "outbox-delayed"}), "Run now", job_id)
    assert get_outbox(project.driver.name).relay(["default"]) == 1
    assert project.stats() == (2, 0, 0)


def test_odd_rows_are_listed_and_can_be_cancelled(db):
    client = superuser()
    ticket = takes.dispatch("x" * 1_000_000, password="marker-secret")
    renamed = envelope.loads(sealed(takes.job(password="marker-secret"))[1]) | {"job": "café <Ünï>"}
    for body in ("{broken", envelope.dumps(renamed)):
        QueuedJob.objects.create(connection="old", queue="default", envelope=body)

    own, old = client.get(WAITING), client.get(WAITING, {"connection": "old"})

    assert ticket.id in words(own)
    assert all(text in words(old) for text in ("(unreadable)", "café <Ünï>"))
    assert "marker-secret" not in own.text + old.text
    assert "“old”, which is not in the JOBS setting" in words(client.get(f"{BASE}overview/"))
    cancel(old, "(unreadable)")
    assert QueuedJob.objects.count() == 2

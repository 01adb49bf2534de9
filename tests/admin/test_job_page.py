"""One job's page and queue_show, in each state."""

import json
import re

import pytest

from django_jobs import Concurrency, Debounce, RateLimit, batch, chain, dispatch
from django_jobs.core import envelope
from django_jobs.db.access import transact
from django_jobs.lifecycle import starting
from django_jobs.lifecycle.states import State
from django_jobs.models import FailedJob, JobRecord
from django_jobs.worker.controls import pause
from tests.admin.reading import BASE, cancel, press, words
from tests.admin.test_pages import staff, superuser
from tests.sample.factories import NoteFactory, UserFactory
from tests.sample.jobs.basic import mark
from tests.sample.jobs.bulk import only_when_full
from tests.sample.jobs.found import bill, chatter
from tests.sample.jobs.limited import ends
from tests.sample.jobs.workflows import order
from tests.sample.models import Club, Team
from tests.support.failures import make_failed, run
from tests.support.workers import make_worker


def page_of(job_id):
    return superuser().get(f"{BASE}job/{job_id}/")


def shown(job_id):
    return json.loads(run("queue_show", job_id, "--json").out)


def linked_on_staff_site(path):
    return set(re.findall(r'href="/staff/django_jobs/job/(\w+)/"', superuser().get(f"/staff/{path}").text))


def buttons(page):
    return re.findall(r'<button class="jobs-button[^>]*>([^<]*)<', page.text)


@pytest.mark.stores("sqlite", "postgresql", "mariadb", "redis")
def test_a_waiting_job_says_why_and_has_the_buttons_that_apply(project, hand):
    worker = make_worker("default")
    rated, limited = mark.options(rate_limit=RateLimit(1, per=3600)), mark.options(concurrency=Concurrency(1))
    rated.dispatch()
    throttled, workflow = rated.dispatch(), order.dispatch(NoteFactory())
    hand.drain()
    ready, blocked = limited.dispatch(), limited.dispatch()
    superseded, debounced = (mark.options(debounce=Debounce(900)).dispatch() for _ in range(2))
    dispatch(chain(mark.job(), mark.job(), then=mark.job(), name="import"))
    link, callback = JobRecord.objects.filter(state=State.PENDING).exclude(connection="").order_by("role")
    expected = [
        (ready, "queued", "Waiting for a free worker", ["Cancel…"]),
        (mark.options(delay=900).dispatch(), "delayed", "Delayed until", ["Run now", "Cancel…"]),
        (debounced, "delayed", "Debounced until", ["Run now", "Cancel…"]),
        (superseded, "will not run", "Will not run: a later dispatch", []),
        (throttled, "blocked", "Blocked by the rate limit", ["Cancel…"]),
        (blocked, "blocked", "Blocked by the concurrency limit", ["Cancel…"]),
        (link, "waiting for its turn", "Waiting for its turn in “import”", ["Cancel…"]),
        (callback, "waiting for its turn", "It is a callback of “import”", ["Cancel…"]),
        (workflow, "waiting", "Waits for the event", []),
    ]

    for job, status, reason, offered in expected:
        page = page_of(job.id)
        assert f"{status.capitalize()} {reason}" in words(page)
        assert buttons(page) == offered
        assert shown(job.id)["reasons"][0].startswith(reason)
        assert status in words(page.client.get(f"{BASE}job/", {"q": job.id[:12]})).partition(job.id)[2]
    assert buttons(staff("view_queuedjob").get(f"{BASE}job/{debounced.id}/")) == []
    assert shown(workflow.id)["steps"][-1]["kind"] == "event"
    assert "\nSteps\n" in run("queue_show", workflow.id).out
    worker.delete()
    pause(project.driver.name, "default")
    assert "The queue is paused\nNo worker serves this queue" in run("queue_show", ready.id).out


@pytest.mark.stores("sqlite", "redis")
def test_a_job_is_run_now_and_cancelled_on_its_page(project):
    plain, tracked = (mark.options(delay=900, track=track).dispatch() for track in (False, True))

    assert "is now due" in words(page := press(page_of(plain.id), "Run now"))
    assert page.context["job"].state == "queued"
    assert f"Cancelled the job {plain.id}" in words(page := cancel(page))
    assert page.context["job"].state == "cancelled"
    assert page.context["job"].attempts == []
    assert cancel(page_of(tracked.id)).context["job"].state == "cancelled"
    assert project.stats() == (0, 0, 0)


def test_a_blocked_job_that_was_cancelled_is_still_found_by_its_object(db):
    note, limited = NoteFactory(), mark.options(concurrency=Concurrency(1))
    limited.dispatch()
    blocked = limited.dispatch(note)

    page = cancel(page_of(blocked.id))

    assert "Cancelled Job id" in words(page)
    assert f"{blocked.id} cancelled" in words(page.client.get(f"{BASE}job/", {"q": f"sample.note {note.pk}"}))


def test_a_job_whose_worker_was_lost_is_not_said_to_run(db, hand):
    flow = dispatch(batch([mark.options(concurrency=Concurrency(1)).job()]))
    [message] = hand.claim()
    stored = envelope.loads(message.body)
    transact(lambda: starting.start(stored, [], "web-1:77", bool))
    worker, client = make_worker("default", running=[stored["id"]]), superuser()
    paths = (f"job/{stored['id']}/", "job/?q=mark", f"batch/{flow.id}/change/", "hold/")

    def say_lost():
        return [bool(re.search("orker (was )?lost", words(client.get(BASE + path)))) for path in paths]

    assert not any(say_lost())
    worker.delete()
    assert all(say_lost())
    assert shown(stored["id"])["reasons"][0].startswith("Its worker was lost")


@pytest.mark.stores("sqs")
def test_a_job_that_its_broker_cannot_show_is_described_from_its_record(project):
    page = page_of(mark.options(delay=600, track=True).dispatch().id)

    assert "Delayed until" in words(page)
    assert buttons(page) == []


def test_an_item_that_is_gathered_for_a_bulk_job_is_listed(db):
    _leader, follower = (only_when_full.dispatch(number) for number in range(2))

    assert follower.id in words(superuser().get(f"{BASE}queuedjob/?state=gathered"))
    assert "Waiting to share a call" in words(page_of(follower.id))


def test_a_callback_that_was_passed_over_is_not_said_to_wait(db, hand):
    dispatch(batch([mark.job()], catch=mark.job()))
    hand.drain()

    page = page_of(JobRecord.objects.get(role=JobRecord.Role.CATCH).id)

    assert "Will not run: its batch or chain has ended" in words(page)
    assert buttons(page) == []


def test_a_running_job_names_its_worker(db, hand):
    ticket = mark.dispatch()
    hand.claim()
    make_worker("default")
    assert page_of(ticket.id).context["status"][1] == "taken by a worker"

    worker = make_worker("default", running=[ticket.id])

    page = page_of(ticket.id)
    assert page.context["status"][1] == "running"
    assert f"Worker{worker}" in words(page)
    assert buttons(page) == []


@pytest.mark.parametrize(("how", "state"), [("skip", "skipped"), ("fail", "failed"), ("return", "succeeded")])
def test_a_tracked_job_shows_how_it_ended(db, hand, how, state):
    ticket = ends.options(track=True, timeout=None).dispatch(how, None)
    hand.drain()

    assert page_of(ticket.id).context["status"][1] == shown(ticket.id)["state"] == state
    assert shown(ticket.id)["reasons"] == []


def test_log_lines_are_shown_masked_and_as_text(db, hand):
    ticket = chatter.options(timeout=None).dispatch()
    hand.drain()

    page, printed = page_of(ticket.id), run("queue_show", ticket.id).out

    assert "as <b>Ada</b>" in words(page)
    assert "<b>Ada" not in page.text
    assert "attempt 1  WARNING  Calling https://example.com/?token=***" in printed
    assert "\x1b" not in printed
    assert shown(ticket.id)["log"][0]["level"] == "WARNING"
    # A traceback quotes the job's source code, which has the secret.
    assert "marker-secret" not in str([page.context["job"].log, page.context["job"].error])


def test_a_job_links_to_its_object_and_to_the_job_that_dispatched_it(db, hand):
    user = UserFactory()
    parent = bill.options(track=True, timeout=None).dispatch(user)
    hand.finish(*hand.claim())

    [child] = superuser().get(f"{BASE}queuedjob/").context["rows"]
    page = page_of(child["job"].id)

    assert f'href="{BASE}job/{parent.id}/">{bill.job(user).name}<' in page.text
    assert f'href="/admin/auth/user/{user.pk}/change/"' in page.text


def test_an_unknown_id_is_said_to_be_unknown(db):
    assert page_of("f" * 32).status_code == 404
    assert "No job with the id" in run("queue_show", "f" * 32).err


def test_the_start_of_an_id_leads_to_the_search(db):
    start = make_failed().job_id[:8]

    assert "An id has 32 characters" in run("queue_show", start).err
    assert f'href="{BASE}job/?q={start}"' in page_of(start).text


def test_every_id_on_a_page_links_to_its_job(db, hand, settings):
    note, workflow = NoteFactory(), order.dispatch(NoteFactory())
    ends.options(timeout=None).dispatch("error", note)
    hand.drain()
    limited = mark.options(concurrency=Concurrency(1), track=True)
    holder, waiter = limited.dispatch(note), limited.dispatch(note)
    flow = dispatch(chain(mark.job(), mark.job()))
    first, second = JobRecord.objects.filter(batch_id=flow.id).order_by("position")
    make_worker("default", running=[first.id])
    failed, client = FailedJob.objects.get().job_id, superuser()
    pages = {
        "queuedjob/": [holder.id, first.id],
        "queuedjob/?state=limited": [waiter.id],
        "queuedjob/?state=turn": [second.id],
        "hold/": [holder.id],
        "worker/": [first.id],
        "failedjob/": [failed],
        "failedjob/groups/": [failed],
        "workflow/": [workflow.id],
        f"workflow/{workflow.id}/change/": [workflow.id],
        f"batch/{flow.id}/change/": [first.id, second.id],
    }

    for path, ids in pages.items():
        assert set(re.findall(rf'href="{BASE}job/(\w+)/"', client.get(BASE + path).text)) >= set(ids), path
    settings.ROOT_URLCONF = "tests.admin.urls"
    assert linked_on_staff_site(f"sample/note/{note.pk}/change/") == {failed, holder.id, waiter.id}


def test_rows_of_one_job_type_differ_by_their_arguments(db):
    for customer in ("acme", "globex"):
        mark.options(concurrency=Concurrency(1)).dispatch(customer)
    make_failed(mark.job("initech"))
    client = superuser()

    assert "label='acme'" in words(client.get(f"{BASE}queuedjob/"))
    assert "label='globex'" in words(client.get(f"{BASE}queuedjob/?state=limited"))
    assert "label='initech'" in words(client.get(f"{BASE}failedjob/"))


@pytest.mark.urls("tests.admin.urls")
def test_the_members_of_a_batch_and_the_jobs_of_an_object_differ_by_their_arguments(db, hand):
    note = NoteFactory()
    flow = dispatch(chain(ends.options(timeout=None).job("error", note), mark.job("waits")))
    hand.drain()
    tree, failed = f"/staff/django_jobs/batch/{flow.id}/change/", f"<sample.note {note.pk}>"

    assert failed in words(superuser().get(f"/staff/sample/note/{note.pk}/change/"))
    assert failed in words(superuser().get(tree))
    assert "label='waits'" in words(superuser().get(tree))
    assert "jobs-arguments" not in staff("view_batch").get(tree).text


@pytest.mark.urls("tests.admin.urls")
def test_an_object_has_the_jobs_of_its_multi_table_parent_and_child(db, hand):
    club = Club.objects.create(name="chess")
    ids = {ends.options(timeout=None).dispatch("error", each).id for each in (club, Team.objects.get())}
    hand.drain()

    for path in ("sample/team/chess/change/", "sample/club/chess/change/", "django_jobs/job/?q=sample.club+chess"):
        assert linked_on_staff_site(path) == ids

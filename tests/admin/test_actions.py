"""What the pages say of waiting jobs and flows, and what each action says before and after."""

import pytest

from django_jobs import Concurrency, Debounce, RateLimit, batch, chain, dispatch, dispatch_many
from django_jobs.models import Batch, FailedJob, JobRecord
from django_jobs.worker.controls import pause, read_orders
from tests.admin.reading import BASE, cancel, form_of, press, words
from tests.admin.test_pages import FAILED, act, confirm, superuser
from tests.sample.jobs.basic import mark
from tests.sample.jobs.flows import step
from tests.support.failures import make_failed, make_many_failed
from tests.support.workers import make_worker

WAITING, BATCHES, GROUPS, WORKERS = (f"{BASE}{page}/" for page in ("queuedjob", "batch", "failedjob/groups", "worker"))


def said(page):
    return [(message.level_tag, message.message) for message in page.context["messages"]]


def tree(flow):
    return superuser().get(f"{BATCHES}{flow.id}/change/")


@pytest.mark.stores("sqlite", "mariadb", "redis")
def test_waiting_tells_live_jobs_from_those_that_will_be_dropped(project, hand):
    make_worker("default")
    rated = mark.options(rate_limit=RateLimit(1, per=3600))
    rated.dispatch("first")
    later = mark.options(delay=900, track=True)
    throttled, cancelled = rated.dispatch("second"), later.dispatch("cancelled")
    hand.drain()
    superseded, latest = (mark.options(debounce=Debounce(900)).dispatch() for _ in range(2))
    flow = dispatch(batch([later.job("member")]))
    member = JobRecord.objects.get(batch_id=flow.id)
    client = superuser()
    stale_form = form_of(client.get(WAITING), "Run now", cancelled.id)
    cancelled.cancel()
    flow.cancel()

    rows = {row["job"].id: row for row in client.get(WAITING).context["rows"]}

    reasons = {job_id: row["reasons"][0].text for job_id, row in rows.items()}
    assert reasons[throttled.id].startswith("Blocked by the rate limit")
    assert reasons[cancelled.id].startswith("Will not run: it was cancelled")
    assert reasons[superseded.id].startswith("Will not run: a later dispatch")
    assert reasons[member.id].startswith("Will not run: its batch")
    assert [job_id for job_id, row in rows.items() if row["is_runnable"]] == [latest.id]
    assert "Nothing was changed. Will not run" in words(client.post(*stale_form, follow=True))
    assert "That one runs instead." in words(press(client.get(WAITING), "Cancel…", latest.id))


def test_cancelling_a_job_first_says_what_ends_with_it(db):
    outer = dispatch(chain(batch([mark.job(), step.job("a")], name="inner"), mark.job(), name="import"))
    client = superuser()

    question = press(client.get(WAITING), "Cancel…", "step")

    assert "The batch “inner” runs its other members" in words(question)
    assert "The whole chain “import” ends." in words(question)
    assert not JobRecord.objects.filter(state=JobRecord.State.CANCELLED).exists()
    inner = Batch.objects.exclude(id=outer.id).get()
    assert "The whole chain “import” ends." in words(press(tree(inner), "Cancel…"))


def test_an_action_warns_when_nothing_will_run(db):
    client = superuser()

    def retry():
        return said(client.post(f"{FAILED}{make_failed().pk}/retry/", follow=True))

    def run_now():
        ticket = mark.options(delay=900).dispatch()
        [(level, _text)] = said(press(client.get(WAITING, {"state": "delayed"}), "Run now", ticket.id))
        return level

    unserved = "Requeued 1 job. Nothing in “default” on database will run until a worker serves it."
    assert retry() == [("warning", unserved)]
    assert run_now() == "warning"
    make_worker("default")
    assert retry() == [("success", "Requeued 1 job.")]
    assert run_now() == "success"
    pause("database", "default")
    assert "until it is resumed" in retry()[0][1]


def test_a_retry_says_when_a_limit_blocks_the_job(db, hand, broken):
    broken.add("a")
    limited = step.options(concurrency=Concurrency(1), tries=1)
    limited.dispatch("a")
    hand.drain()
    limited.dispatch("b")

    page = superuser().post(f"{FAILED}{FailedJob.objects.get().pk}/retry/", follow=True)

    assert "1 is blocked by its limit." in words(page)


def test_a_restart_counts_only_the_workers_that_can_restart(db):
    lost, client = make_worker("default", alive_for=-1), superuser()

    assert "none will restart" in words(press(client.get(WORKERS), "Restart all…"))
    assert "nothing was changed" in words(client.post(f"{WORKERS}restart/", {"worker": lost.id}, follow=True))
    assert not any(read_orders())
    make_worker("default")
    assert "1 worker will restart" in words(press(press(client.get(WORKERS), "Restart all…"), "Restart all"))
    assert "already" in words(press(client.get(WORKERS), "Restart"))


def test_a_bulk_action_names_its_filter(db):
    failed, client = make_failed(queue="mail"), superuser()
    flow = dispatch(chain(mark.job(), name="import"))

    filtered = act(client, "delete_selected", [failed], f"{FAILED}?queue=mail&q=boom", across=True)
    unfiltered = act(client, "retry_selected", [failed], across=True)
    chains = act(client, "cancel_selected", [flow], f"{BATCHES}?sequential__exact=1", across=True)

    assert "the search “boom”; queue is “mail”." in words(filtered)
    assert "No filter is set" in words(unfiltered)
    assert "This cancels 1 batch or chain that has not ended." in words(chains)
    assert "Only those that match: chain is “yes”." in words(chains)
    assert "Cancelled 1 batch." in words(confirm(client, chains, BATCHES))


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_a_batch_shows_its_running_member_and_its_failed_callback(project, hand, broken):
    broken.add("then")
    flow = dispatch(batch([chain(mark.job(), then=step.options(tries=1).job("then"))]))
    make_worker("default", running=JobRecord.objects.filter(name__endswith="mark").values_list("id", flat=True))
    assert "running" in words(tree(flow))
    hand.finish(*hand.claim())
    assert "callbacks to finish" in words(tree(flow))

    hand.drain()

    assert tree(flow).context["root"]["status"] == ("bad", "a callback failed")
    assert "a callback failed" in words(superuser().get(BATCHES))
    assert "Requeued 1 job." in words(press(tree(flow), "Retry failed jobs"))


def test_a_stopped_chain_is_not_complete(db, hand, broken):
    broken.add("b")
    dispatch(chain(*(step.options(tries=1).job(label) for label in "abcd")))
    hand.drain()

    text = words(superuser().get(BATCHES))

    assert "failed 1 of 4 succeeded" in text
    assert "100%" not in text


def test_emptying_the_last_page_leads_to_the_one_before_and_keeps_the_filters(db):
    make_many_failed(101, queue="mail")
    for cause in range(20):
        make_failed(location=f"file{cause}.py:1")
    dispatch_many(mark.job(number) for number in range(51))
    client, url = superuser(), f"{FAILED}?queue=mail&p=3"

    failed = act(client, "retry_selected", client.get(url).context["cl"].result_list, url)
    causes = press(press(client.get(GROUPS, {"p": 2}), "Delete…"), "Delete")
    waiting = cancel(client.get(WAITING, {"p": 2}))

    assert failed.redirect_chain == [(url, 302)]
    assert (failed.context["cl"].page_num, len(failed.context["cl"].result_list)) == (2, 50)
    assert len(causes.context["rows"]) == FailedJob.objects.count() == 20
    assert len(waiting.context["rows"]) == 50


def test_an_action_returns_to_its_tab_although_the_tab_is_now_empty(db):
    mark.options(delay=900, queue="mail").dispatch()
    mark.dispatch()

    page = press(superuser().get(WAITING, {"queue": "mail"}), "Run now")
    assert page.context["tab"].query == {"connection": "database", "queue": "mail", "state": "delayed"}
    page = cancel(page.client.get(WAITING, {"queue": "mail"}))
    assert page.context["tab"].query == {"connection": "database", "queue": "mail", "state": "ready"}


def test_causes_can_be_sorted_by_count(db):
    for cause, count in enumerate((2, 3, 1)):
        make_many_failed(count, location=f"file{cause}.py:1")

    def counts(**query):
        return [row["count"] for row in superuser().get(GROUPS, query).context["rows"]]

    assert counts() == ["1", "3", "2"]
    assert counts(o="count") == ["3", "2", "1"]

import html
import re
from uuid import UUID

import pytest
from django.contrib import admin
from django.core.mail import EmailMessage

from django_jobs import chain, dispatch
from django_jobs.contrib.mail.delivery import job_for
from django_jobs.drivers.base import Message
from django_jobs.models import FailedJob, JobRecord
from django_jobs.operations import recent, searching
from tests.admin.reading import BASE, statements, words
from tests.admin.test_pages import staff, superuser
from tests.sample.factories import NoteFactory
from tests.sample.jobs.basic import mark
from tests.sample.jobs.limited import confidential, echo, ends
from tests.sample.jobs.operated import takes
from tests.sample.models import Club
from tests.support.failures import make_failed, make_many_failed, sealed

SEARCH = f"{BASE}job/"


def ids_on(page):
    assert page.status_code == 200
    return set(re.findall(rf'href="{SEARCH}(\w+)/"', page.text))


def found(client, text):
    return ids_on(client.get(SEARCH, {"q": text}))


def further(page):
    return page.client.get(SEARCH + html.unescape(re.search(r'"(\?[^"]*(before|deep)=[^"]*)"', page.text)[1]))


def in_history(job, count=1):
    job_id, body = sealed(job)
    writer = recent.HistoryWriter("database")
    writer.sampler.succeeded([Message("default", body, None)] * count, [0.1] * count)
    writer.write()
    return job_id


def test_jobs_are_found_wherever_they_are(project, hand):
    note, client = NoteFactory(pk=1042), superuser()
    failed = ends.options(timeout=None).dispatch("error", note).id
    tracked = echo.options(track="full").dispatch({"for": "Zoë O'Brien"}).id
    hand.drain()
    ended = in_history(takes.job([note]))
    delayed = takes.options(queue="billing", delay=600).dispatch({"to": "ZOË", "note": note}).id
    dispatch(chain(mark.job(10420), mark.job("zoë")))
    pending = JobRecord.objects.get(state=JobRecord.State.PENDING).id

    assert found(client, "zoë") == {tracked, delayed, pending}
    assert found(client, '"zoë o\'brien"') == {tracked}
    assert found(client, "TAKES billing") == {delayed}
    assert found(client, "valueerror") == {failed}
    for text in ("1042", "sample.note 1042", "<sample.Memo 1042>"):
        assert found(client, text) == {failed, ended, delayed}
    assert found(client, "sample.note 104") == set()
    for job_id in (failed, tracked, ended, delayed, pending):
        assert found(client, f" {job_id[:8]} ") == {job_id}
        assert client.get(SEARCH, {"q": f" {UUID(job_id)} "}).url == f"{SEARCH}{job_id}/"
    assert "value={'to': 'ZOË', 'note': <sample.note 1042>}" in words(client.get(SEARCH))


def test_a_short_number_is_no_id(db):
    client, failed = superuser(), make_failed(job_id="12345678" + "a" * 24)

    assert found(client, "1234567") == set()
    assert found(client, "12345678") == {failed.job_id}


def test_a_queued_mail_is_found_by_its_recipient_and_not_by_its_text(db):
    message = EmailMessage("Subject", "Your code is marker", to=["Ada@example.com"])
    message.attach("large.txt", "x" * 400_000)
    client, ticket = superuser(), dispatch(job_for(message, "default", {}))

    assert found(client, "ada@example.com") == {ticket.id}
    assert found(client, "marker") == set()


@pytest.mark.stores("sqlite")
def test_a_right_guess_at_a_secret_gets_the_same_page_and_statements_as_a_wrong_one(project, hand):
    secret = Club.objects.create(name="right")
    with_secrets = takes.job({"url": "https://example.com/?token=right", "api_key": secret}, password="right")
    ends.options(timeout=None).dispatch("error", {"api_key": secret})
    confidential.dispatch("right")
    hand.drain()
    make_failed(with_secrets, exception="OSError: https://user:right@example.com/")
    in_history(with_secrets)
    dispatch(with_secrets)
    confidential.dispatch("right")
    client = superuser()

    def answer(text):
        with statements() as seen:
            page = client.get(SEARCH, {"q": text})
        return words(page), len(seen)

    assert found(client, "right") == set()
    assert found(client, "sample.club right") == set()
    assert answer("right") == answer("wrong")
    assert answer("token=r") == answer("token=w")
    assert answer("sample.club right")[0] == answer("sample.club wrong")[0]
    assert client.get(f"{BASE}failedjob/", {"q": "user:right"}).context["cl"].result_count == 0
    assert client.get(f"{BASE}failedjob/", {"q": "example.com"}).context["cl"].result_count == 1


def test_each_kind_of_job_needs_its_own_permission(db):
    jobs = {
        "view_failedjob": make_failed().job_id,
        "view_queuedjob": mark.dispatch().id,
        "view_jobrecord": in_history(mark.job()),
    }

    for permission, job_id in jobs.items():
        client = staff(permission)
        assert ids_on(client.get(SEARCH, {"q": "mark", "in": "failed"})) == {job_id}
        assert [other for other in jobs.values() if client.get(f"{SEARCH}{other}/").status_code != 403] == [job_id]
    assert staff("view_worker").get(SEARCH).status_code == 403


def test_failed_jobs_that_a_subclass_hides_stay_hidden(db, monkeypatch):
    shown, hidden, client = make_failed(), make_failed(queue="private"), superuser()
    failures = admin.site.get_model_admin(FailedJob)
    monkeypatch.setattr(failures, "get_queryset", lambda request: FailedJob.objects.exclude(queue="private"))

    assert found(client, "mark") == {shown.job_id}
    assert found(client, hidden.job_id) == set()
    assert client.get(f"{SEARCH}{hidden.job_id}/").status_code == 403


def test_a_search_that_stops_early_says_so_and_can_go_on(db, monkeypatch):
    monkeypatch.setattr(searching, "DEPTH", 3)
    old = make_failed(mark.job("needle")).job_id
    make_many_failed(7)
    *_, last = (mark.dispatch(label).id for label in (1, 2, 3, "pin"))
    client = superuser()

    page = client.get(SEARCH, {"q": "needle", "in": "failed"})
    assert "None among the jobs that were searched. Only 3 failed jobs were searched." in words(page)
    assert ids_on(further(page)) == {old}
    page = client.get(SEARCH, {"q": "pin", "in": "waiting"})
    assert "Only the first 3 jobs in the queue 'default' were searched." in words(page)
    assert ids_on(further(page)) == {last}
    assert found(client, old[:12]) == {old}
    assert found(client, last[:12]) == {last}


def test_more_results_than_fit_are_paged_without_a_gap(db):
    make_many_failed(searching.MOST_RESULTS + 1)

    first = superuser().get(SEARCH, {"q": "mark"})

    assert len(ids_on(first)) == searching.MOST_RESULTS
    assert ids_on(first) | ids_on(further(first)) == set(FailedJob.objects.values_list("job_id", flat=True))


def test_the_page_says_when_the_history_is_sampled(db):
    client = superuser()
    assert "sampled" not in client.get(SEARCH).text

    in_history(mark.job(), 1200)

    assert "The history is sampled: it left out 200 runs" in words(client.get(SEARCH, {"q": "absent"}))


@pytest.mark.parametrize("text", ["%", "\\", '"', "(", "auth.user x", "auth.user " + "9" * 150, "no.model 1", "²", "٣"])
def test_any_text_can_be_searched_for(db, text):
    make_failed()
    in_history(mark.job())

    assert found(superuser(), text) == set()


def test_a_search_that_is_too_long_or_unstorable_is_refused(db):
    client = superuser()

    assert "Type at most 200 characters" in client.get(SEARCH, {"q": "x" * 201}).text
    assert client.get(SEARCH, {"q": "\0"}).status_code == 400

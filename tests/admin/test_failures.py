from datetime import timedelta

import pytest
from django.utils import timezone

from django_jobs.lifecycle.pruning import prune_some
from django_jobs.models import FailedJob, JobSubject, QueuedJob
from django_jobs.operations import bulk, groups
from tests.admin.reading import BASE, press, words
from tests.admin.test_pages import staff, superuser
from tests.sample.factories import NoteFactory
from tests.sample.jobs.basic import mark
from tests.sample.jobs.limited import echo, ends
from tests.sample.jobs.operated import takes
from tests.sample.models import Team
from tests.support.failures import make_failed, make_many_failed

GROUPS = f"{BASE}failedjob/groups/"


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_failures_are_grouped_by_cause_and_a_group_is_retried_or_deleted(project):
    make_failed(location="a.py:1", failed_at=timezone.now() - timedelta(days=3))
    make_failed(location="b.py:2")
    make_failed(location="a.py:1", exception_type="KeyError", exception="KeyError: <i>sku</i>")
    make_failed(location="a.py:1", name="other.Job")
    make_failed(location="a.py:1", exception="ValueError: the latest")
    client = superuser()

    page = client.get(GROUPS)

    assert [group["count"] for group in page.context["rows"]] == ["2", "1", "1", "1"]
    assert f"ValueError the latest {mark.job().name} · a.py:1 2 3 d ago" in words(page)
    assert "KeyError <i>sku</i>" in words(page)
    question = press(page, "Retry…", "the latest")
    assert "This takes 2 failed jobs." in words(question)
    page = press(question, "Retry")
    assert (page.request["PATH_INFO"], QueuedJob.objects.count()) == (GROUPS, 2)
    press(press(page, "Delete…", "b.py:2"), "Delete")
    assert sorted(FailedJob.objects.values_list("exception_type", "location")) == [
        ("KeyError", "a.py:1"),
        ("ValueError", "a.py:1"),
    ]
    assert "Retry" not in words(staff("view_failedjob").get(GROUPS))


def test_a_capped_count_is_marked_and_explained(db, monkeypatch):
    for module in ("operations", "admin"):
        monkeypatch.setattr(f"django_jobs.{module}.groups.GROUP_CAP", 5)
    make_many_failed(9)

    assert groups.describe(groups.latest_first())[0].jobs == 6
    assert all(text in words(superuser().get(GROUPS)) for text in ("5+", "Counts stop at 5."))


@pytest.mark.stores("sqlite")
def test_workers_do_a_large_retry_or_deletion(project, journal, monkeypatch):
    monkeypatch.setattr(bulk, "MOST_IN_A_REQUEST", 10)
    make_many_failed(25, location="retried.py:1")
    make_failed(location="retried.py:1", connection="old")
    make_many_failed(11, location="deleted.py:1")
    client = superuser()

    retried = words(press(press(client.get(GROUPS), "Retry…", "retried.py"), "Retry"))
    deleted = words(press(press(client.get(GROUPS), "Delete…", "deleted.py"), "Delete"))

    assert all(text in retried for text in ("Workers will requeue 25 jobs", "1 job stays failed"))
    assert "Workers will delete 11" in deleted
    assert (FailedJob.objects.count(), QueuedJob.objects.count()) == (37, 5)
    project.drain()
    assert (sorted(journal.labels()), FailedJob.objects.get().connection) == (list(range(25)), "old")


@pytest.mark.urls("tests.admin.urls")
def test_arguments_link_to_the_objects_that_are_neither_masked_nor_forbidden(db):
    shown, masked, team = NoteFactory(pk=55), NoteFactory(pk=5), Team.objects.create(name="a/b c")
    failed = make_failed(takes.job({"notes": [shown], "secret": masked, "team": team}))
    url = f"/staff/django_jobs/failedjob/{failed.pk}/change/"

    page = superuser().get(url).text

    assert "/staff/sample/note/55/change/" in page
    assert "/staff/sample/team/a_2Fb%20c/change/" in page
    assert "/note/5/" not in page
    assert "/note/55/" not in staff("view_failedjob").get(url).text


@pytest.mark.urls("tests.admin.urls")
def test_an_objects_page_lists_its_failed_and_tracked_jobs(project, hand):
    note, other = NoteFactory(), NoteFactory()
    ends.options(timeout=None).dispatch("error", note)
    tracked = echo.dispatch([{"deep": note}])
    mark.dispatch(other.pk)
    takes.options(queue="later").dispatch(other)
    assert JobSubject.objects.count() == 1
    hand.drain()
    client, url = superuser(), f"/staff/sample/note/{note.pk}/change/"

    page = client.get(url)

    assert "ends failed how='error'" in words(page)
    assert "ValueError" in words(page)
    assert f"echo succeeded {tracked.id}" in words(page)
    assert "No failed or tracked job" in words(client.get(f"/staff/sample/note/{other.pk}/change/"))
    assert "ValueError" not in staff("view_note").get(url).text
    assert client.get("/staff/sample/note/add/").status_code == 200
    page = press(page, "Retry")
    assert (page.request["PATH_INFO"], FailedJob.objects.count()) == (url, 0)
    hand.drain()
    assert "ValueError" in words(client.get(url))

    FailedJob.objects.all().delete()
    JobSubject.objects.update(prune_at=0)
    prune_some()
    assert JobSubject.objects.get().job_id == tracked.id


def test_a_search_says_when_it_stopped_short_and_can_go_on(db, monkeypatch):
    monkeypatch.setattr("django_jobs.admin.failed.SEARCH_DEPTH", 3)
    old = make_failed(exception="ValueError: needle")
    make_many_failed(3)
    client = superuser()

    def search(**query):
        page = client.get(f"{BASE}failedjob/", query)
        return page.context["cl"].result_count, "Only the newest 3 were searched" in page.text

    assert search(q="needle") == (0, True)
    assert search(q="needle", depth="all") == search(q=old.job_id) == (1, False)

import re
import sys

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from django_jobs.admin.pages import COUNT_CAP
from django_jobs.core import envelope
from django_jobs.core.codec.references import _sign
from django_jobs.lifecycle.retrying import Retried
from django_jobs.models import FailedJob, QueuedJob
from tests.sample.factories import NoteFactory, UserFactory
from tests.sample.jobs.basic import mark
from tests.sample.jobs.operated import Login, takes, until_fixed
from tests.support.failures import make_failed, make_many_failed, multiply_failed, sealed
from tests.support.servers import wait_until

FAILED = "/admin/django_jobs/failedjob/"
QUEUED = "/admin/django_jobs/queuedjob/"
PAGES = ("overview/", "queuedjob/", "failedjob/groups/", "worker/", "batch/", "schedule/", "hold/", "workflow/")
EVERYTHING = ("view_failedjob", "retry_failedjob", "delete_failedjob", "view_queuedjob")


def staff(*permissions, **options):
    user = UserFactory(is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    client = Client(**options)
    client.force_login(user)
    return client


def superuser():
    client = Client()
    client.force_login(UserFactory(is_staff=True, is_superuser=True))
    return client


@pytest.fixture
def operator(db):
    return staff(*EVERYTHING)


def act(client, action, rows, url=FAILED, across=False):
    fields = {"action": action, "index": 0, "select_across": int(across), "_selected_action": [row.pk for row in rows]}
    return client.post(url, fields, follow=True)


def confirm(client, page, url=FAILED):
    fields = {}
    for name, value in re.findall(r'<input type="hidden" name="(\w+)" value="(\w+)"', page.text):
        fields.setdefault(name, []).append(value)
    return client.post(url, fields, follow=True)


def listed(client, query=""):
    return list(client.get(f"{FAILED}?{query}").context["cl"].result_list)


@pytest.mark.every_driver
def test_a_failure_is_read_and_retried_in_the_admin_and_then_runs(project, journal):
    client = staff(*EVERYTHING)
    until_fixed.dispatch("<b>hello</b>", password="marker-secret")
    worker = project.worker()
    failed = wait_until(FailedJob.objects.first, timeout=30, message="the failure")

    page = client.get(f"{FAILED}{failed.pk}/change/").text

    assert page.count("Traceback (most recent call last)") == 2
    assert page.index("broken on attempt 2") < page.index("broken on attempt 1")
    assert "&lt;b&gt;hello" in page
    assert "marker-secret" not in page + worker.stdout + worker.stderr
    journal.open_gate("fix")
    assert "Requeued 1 job." in client.post(f"{FAILED}{failed.pk}/retry/", follow=True).text
    assert "Someone else" in client.post(f"{FAILED}{failed.pk}/retry/", follow=True).text
    journal.wait_for("ran", id=failed.job_id)
    assert LogEntry.objects.get().object_repr == str(failed)


def test_search_and_filters_narrow_the_list(operator):
    first = make_failed(queue="mail")
    second = make_failed(takes.job(), exception_type="KeyError", exception="KeyError: <i>sku</i>")

    assert listed(operator) == [second, first]
    for query in ("queue=mail", f"q={first.job_id}", f"q={first.job_id[:12]}", f"name={first.name}"):
        assert listed(operator, query) == [first]
    for query in ("exception_type=KeyError", "q=SKU", "q=takes"):
        assert listed(operator, query) == [second]
    assert "&lt;i&gt;sku" in operator.get(FAILED).text


def test_a_page_imports_no_job_code_and_reads_no_argument_row(operator):
    stored = envelope.loads(sealed(takes.job([NoteFactory(), Login("ann", "marker-secret")]))[1])
    stored["args"]["mode"] = {"$": ["enum", _sign("tabnanny:Mode"), "FAST"]}
    failed = make_failed(name="removed.Job", envelope=envelope.dumps(stored | {"job": "removed.Job"}))

    with CaptureQueriesContext(connection) as queries:
        page = operator.get(f"{FAILED}{failed.pk}/change/").text

    assert "Mode.FAST" in page
    assert "sample.note" in page
    assert "marker-secret" not in page
    assert "tabnanny" not in sys.modules
    assert not [query for query in queries if "sample_note" in query["sql"]]


def test_a_corrupt_job_of_a_removed_connection_can_be_read_and_deleted(operator):
    failed = make_failed(connection="old", envelope='{"password": "marker-secret', traceback="the traceback")

    page = operator.get(f"{FAILED}{failed.pk}/change/").text
    assert all(text in page for text in ("is damaged", "“old” is not in", "the traceback"))
    assert "marker-secret" not in page
    assert "1 job stays failed" in act(operator, "retry_selected", [failed]).text
    assert operator.get(f"{FAILED}{failed.pk}/delete/").status_code == 200
    assert FailedJob.objects.exists()
    assert "Deleted 1 failed job." in operator.post(f"{FAILED}{failed.pk}/delete/", follow=True).text
    assert not FailedJob.objects.exists()


@pytest.mark.parametrize("key", ["1", "abc", "9" * 30])
def test_a_link_to_a_job_that_is_gone_leads_to_the_list(operator, key):
    assert "No such failed job" in operator.get(f"{FAILED}{key}/change/", follow=True).text


def test_a_selection_is_retried_or_deleted(operator):
    retried, deleted, kept = make_failed(), make_failed(), make_failed()

    act(operator, "retry_selected", [retried])
    confirm(operator, act(operator, "delete_selected", [deleted]))

    assert listed(operator) == [kept]
    assert QueuedJob.objects.get().job_id == retried.job_id


@pytest.mark.parametrize(("action", "queued"), [("retry_selected", 1100), ("delete_selected", 0)])
def test_all_that_match_means_those_that_had_failed_when_it_asked(operator, action, queued):
    make_many_failed(1100, queue="mail")
    other = make_failed()
    url = f"{FAILED}?queue=mail"

    question = act(operator, action, listed(operator, "queue=mail"), url, across=True)
    late = make_failed(queue="mail")
    confirm(operator, question, url)

    assert "1100 failed jobs" in question.text
    assert listed(operator) == [late, other]
    assert (QueuedJob.objects.count(), LogEntry.objects.count()) == (queued, 1)
    assert operator.get("/admin/").status_code == 200


def test_changes_need_their_permission_a_post_and_a_csrf_token(operator):
    failed = make_failed()
    retry, delete = f"{FAILED}{failed.pk}/retry/", f"{FAILED}{failed.pk}/delete/"
    viewer, stranger = staff("view_failedjob"), staff()

    assert ">Retry<" in operator.get(f"{FAILED}{failed.pk}/change/").text
    assert ">Retry<" not in viewer.get(f"{FAILED}{failed.pk}/change/").text
    for client in (viewer, staff(*EVERYTHING, enforce_csrf_checks=True)):
        assert client.post(retry).status_code == client.post(delete).status_code == 403
    act(staff("view_failedjob", "delete_failedjob"), "retry_selected", [failed])
    confirm(viewer, act(operator, "delete_selected", [failed]))
    assert operator.get(retry).status_code == 405
    assert {stranger.get(url).status_code for url in (FAILED, QUEUED, f"{FAILED}{failed.pk}/change/")} == {403}
    assert "/login/" in Client().post(retry).url
    assert FailedJob.objects.get() == failed


@pytest.mark.stores("sqlite", "postgresql")
def test_a_large_list_is_capped_and_reads_no_large_column(project):
    client = staff(*EVERYTHING)
    make_failed()
    multiply_failed(14)

    with CaptureQueriesContext(connection) as queries:
        page = client.get(f"{FAILED}?_facets=1")

    statements = [query["sql"] for query in queries if "django_jobs_failedjob" in query["sql"]]
    assert page.context["cl"].result_count == COUNT_CAP
    assert "More than 10,000" in page.text
    *listing, arguments = statements
    assert len(listing) == 2
    assert not [sql for sql in listing if re.search('"envelope"|"traceback"|DISTINCT', sql)]
    assert re.search(r'(LEFT|SUBSTR)\(\S+"envelope", .* IN \(', arguments)
    assert all("LIMIT" in sql for sql in statements if "COUNT(" in sql)


@pytest.mark.stores("postgresql")
def test_atomic_requests_does_not_make_a_retry_one_transaction(project, monkeypatch):
    client = staff(*EVERYTHING)
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    seen = []

    def retry_failed(rows, progress):
        seen.append(connection.in_atomic_block)
        return Retried(1)

    monkeypatch.setattr("django_jobs.operations.failed.retry_failed", retry_failed)

    act(client, "retry_selected", [make_failed()])

    assert seen == [False]


@pytest.mark.urls("tests.admin.urls")
@pytest.mark.parametrize("use_tz", [True, False])
def test_pages_work_on_a_custom_site_with_no_inline_script_or_style(db, settings, use_tz):
    operator = superuser()
    settings.USE_TZ = use_tz
    settings.USE_THOUSAND_SEPARATOR = True
    failed = make_failed(pk=12345)
    mark.options(delay=60).dispatch()
    base = "/staff/django_jobs/failedjob/"

    for url in (
        base,
        f"{base}12345/change/",
        f"{base}12345/delete/",
        *(f"/staff/django_jobs/{page}" for page in PAGES),
    ):
        page = operator.get(url)
        assert page.status_code == 200
        assert not re.search(r"<style|\sstyle=|\son[a-z]+=|<script(?![^>]*\ssrc=)", page.text)
    kept_filter = operator.post(f"{base}{failed.pk}/retry/?_changelist_filters=queue%3Ddefault")
    assert kept_filter.url == f"{base}?queue=default"


class JobsToAnEmptyReplica:
    def db_for_read(self, model, **hints):
        return "other" if model._meta.app_label == "django_jobs" else None


def test_pages_ignore_a_router_that_sends_reads_to_a_replica(operator, settings):
    settings.DATABASE_ROUTERS = [JobsToAnEmptyReplica()]
    retried, deleted = make_failed(), make_failed()

    assert listed(operator) == [deleted, retried]
    operator.post(f"{FAILED}{retried.pk}/retry/")
    confirm(operator, act(operator, "delete_selected", [deleted]))

    assert listed(operator) == []
    assert retried.job_id in operator.get(QUEUED).text


@pytest.mark.parametrize(
    "query", ["failedjob/?envelope__contains=s", "failedjob/?envelope__gt=s", "batch/?options=s", "batch/?id__range=1"]
)
def test_no_filter_reaches_stored_arguments(db, query):
    assert superuser().get(f"/admin/django_jobs/{query}").status_code == 400

import pytest
from django.contrib.messages import WARNING

from django_jobs import chain, schedule
from django_jobs.models import QueuedJob, StoredSchedule
from tests.admin.reading import BASE, press, words
from tests.admin.test_pages import staff, superuser
from tests.sample.factories import NoteFactory
from tests.sample.jobs.basic import mark
from tests.scheduling.reports import report, single

pytestmark = pytest.mark.usefixtures("reports", "db")
PAGE, STORED = f"{BASE}schedule/", f"{BASE}storedschedule/"
FORM = {"name": "<b>acme</b>", "job": "tests.scheduling.reports.report", "cron": "0 9 * * *", "enabled": "on"}


def test_a_schedule_is_added_listed_paused_resumed_and_deleted():
    client, note = superuser(), NoteFactory()
    client.post(f"{STORED}add/", FORM | {"arguments": f'{{"note": {note.pk}}}', "tz": "Asia/Tokyo"})
    row = StoredSchedule.objects.get()
    assert words(client.get(f"{STORED}{row.pk}/change/")).count("09:00:00 JST") == 5

    page = client.get(PAGE)
    assert "<b>acme</b> At 09:00 every day (Asia/Tokyo)" in words(page)
    paused = press(page, "Pause")
    assert not StoredSchedule.objects.get().enabled
    assert "was paused already" in press(page, "Pause").text
    press(paused, "Resume")
    assert StoredSchedule.objects.get().enabled

    press(page, "Run now")
    client.post(f"{STORED}{row.pk}/delete/", {"post": "yes"})
    assert not StoredSchedule.objects.exists()


@pytest.mark.parametrize(
    ("fields", "field", "message"),
    [
        ({"cron": "9am"}, "cron", "five fields"),
        ({"cron": "", "every": "15 minutes"}, "every", "00:15:00"),
        ({"tz": "Paris"}, "tz", "Europe/Paris"),
        ({"job": "tests.sample.jobs.basic.mark"}, "job", "valid choice"),
        ({"arguments": "{'label': 'x'}"}, "arguments", "double quotes"),
        ({"arguments": "[" * 200_000}, "arguments", "JSON"),
        ({"arguments": '{"note": 404}'}, "arguments", "does not exist"),
        ({"arguments": '{"label": "\\ud800"}'}, "arguments", "cannot store"),
    ],
)
def test_the_form_names_what_is_wrong(fields, field, message):
    errors = superuser().post(f"{STORED}add/", FORM | fields).context["adminform"].form.errors
    assert list(errors) == [field]
    assert message in errors[field][0]


def test_the_preview_needs_a_permission_and_escapes_what_was_typed():
    assert staff("view_storedschedule").get(f"{STORED}preview/").status_code == 403
    client = staff("add_storedschedule")
    assert client.get(f"{STORED}preview/", {"every": "00:15:00"}).text.count("<time") == 5
    assert "&lt;b&gt;" in client.get(f"{STORED}preview/", {"cron": "<b>"}).text


def test_a_user_who_may_only_view_sees_masked_arguments():
    row = StoredSchedule.objects.create(name="a", job=report, every=60, arguments={"label": "x1", "password": "hunter"})
    client = staff("view_storedschedule")
    page = client.get(f"{STORED}{row.pk}/change/")
    assert "x1" in page.text
    assert "hunter" not in page.text
    assert client.get(STORED, {"arguments__password": "hunter"}).status_code == 400


def test_the_pages_hold_each_schedule_once_and_a_search_finds_both_kinds():
    schedule(mark.job(), every=60, name="declared 07")
    StoredSchedule.objects.bulk_create(StoredSchedule(name=f"s{n:02}", job=report, every=60) for n in range(52))
    client = superuser()

    def names(**query):
        return [row["schedule"].name for row in client.get(PAGE, query).context["rows"]]

    assert names() + names(p=2) == ["declared 07", *(f"s{n:02}" for n in range(52))]
    assert names(q="07") == ["declared 07", "s07"]


@pytest.mark.parametrize("is_chain", [False, True])
def test_run_now_warns_if_no_worker_serves_the_queue(is_chain):
    schedule(chain(mark.job(), mark.job()) if is_chain else mark.job(), every=60, queue="reports")
    [message] = press(superuser().get(PAGE), "Run now").context["messages"]
    assert message.level == WARNING
    assert "Nothing in “reports” on database will run until a worker serves it" in message.message


def test_run_now_says_so_if_the_job_is_a_duplicate():
    StoredSchedule.objects.create(name="single", job=single, every=60)
    single.dispatch()
    assert "was not dispatched" in press(superuser().get(PAGE), "Run now").text
    assert QueuedJob.objects.count() == 1

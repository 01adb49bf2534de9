import re
import threading

import pytest
from django.contrib.admin.models import LogEntry
from django.test import Client

from django_jobs import batch, chain, dispatch, dispatch_many, schedule
from django_jobs.admin import charts, formats, health
from django_jobs.drivers.redis.driver import RedisDriver
from django_jobs.metrics.queries import Point
from django_jobs.models import FailedJob, QueuedJob, Worker
from django_jobs.operations import status
from django_jobs.worker.controls import read_orders
from tests.admin.reading import BASE, cancel, press, statements, words
from tests.admin.test_pages import PAGES, staff, superuser
from tests.sample.jobs.basic import mark
from tests.sample.jobs.flows import step
from tests.support.failures import make_failed, make_many_failed
from tests.support.servers import free_port, wait_until

OVERVIEW = f"{BASE}overview/"


@pytest.mark.stores("postgresql")
def test_the_overview_follows_a_queue_from_unserved_to_healthy(project, journal):
    client = superuser()
    assert "No worker is running" in words(client.get(OVERVIEW))
    mark.dispatch("held")
    assert "“default” on database has jobs and no worker." in words(client.get(OVERVIEW))

    press(client.get(OVERVIEW), "Pause")
    project.worker()
    wait_until(Worker.objects.exists)
    assert "“default” on database is paused." in words(client.get(OVERVIEW))
    assert journal.labels() == []
    press(client.get(OVERVIEW), "Resume")

    wait_until(lambda: client.get(OVERVIEW).context["job_types"], timeout=30, interval=0.3)
    for span in ("hour", "day", "week"):
        page = words(client.get(OVERVIEW, {"span": span}))
        assert all(text in page for text in ("All queues are healthy.", "1 succeeded", mark.job().name))
    assert "0 succeeded" in words(client.get(OVERVIEW, {"queue": "other"}))
    worker = Worker.objects.get()
    page = client.get(f"{BASE}worker/")
    assert re.search(rf"{worker.pid} \w+ default database .*\d+ MiB", words(page))
    press(page, "Restart")
    wait_until(lambda: Worker.objects.exclude(id=worker.id).exists(), timeout=30)
    assert LogEntry.objects.count() == 3


def test_a_queue_is_behind_by_its_own_threshold_and_its_clearing_is_estimated(settings):
    settings.JOBS = {"LONG_WAIT": {"mail": 5, "bulk": None}}
    queues = [status.QueueStatus(name, ready=600, oldest_wait=30, workers=1) for name in ("mail", "bulk", "default")]

    found = health.findings([status.ConnectionStatus("database", queues=queues)], 0)

    assert [finding.text for finding in found] == ["A job in “mail” on database has waited 30 s."]
    assert [health.time_to_clear(queues[0], rate) for rate in (2, 0)] == ["5 min", "unknown"]


def test_brokers_that_are_down_show_as_down_and_are_asked_side_by_side(db, settings, monkeypatch):
    dead = {"DRIVER": "redis", "URL": f"redis://127.0.0.1:{free_port()}", "TIMEOUT": 0.1}
    settings.JOBS = {"DEFAULT": "a", "CONNECTIONS": {"a": dead, "b": dead, "c": dead}}
    all_at_once, queues = threading.Barrier(3, timeout=20), RedisDriver.queues
    monkeypatch.setattr(RedisDriver, "queues", lambda driver: [all_at_once.wait(), queues(driver)][1])
    client = superuser()

    assert words(client.get(OVERVIEW)).count("is down.") == 3
    assert "The connection “a” is down." in words(client.get(f"{BASE}queuedjob/"))
    fields = {"connection": "a", "queue": "default", "state": "ready", "handle": "1", "job": "x"}
    assert 'class="error"' in client.post(f"{BASE}queuedjob/cancel/", fields, follow=True).text


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_more_rows_mean_capped_figures_and_no_more_queries(project, monkeypatch):
    monkeypatch.setattr(status, "HIGH_CAP", 100)
    monkeypatch.setattr(status, "LOW_CAP", 10)
    monkeypatch.setattr("django_jobs.db.prepared.PREPARE_AFTER", -1)
    client = superuser()

    def queries_with(more):
        dispatch_many(mark.job(number) for number in range(more))
        for cause in range(min(more, 30)):
            make_many_failed(2, name=f"job{cause}", queue=f"queue{cause}", exception_type=f"Error{cause}")
        with statements() as seen:
            assert {client.get(BASE + page).status_code for page in (*PAGES, "failedjob/")} == {200}
        return len(seen)

    assert queries_with(11) == queries_with(200)
    assert all(text in words(client.get(OVERVIEW)) for text in ("100+", "is capped"))


def test_a_flow_is_a_tree_whose_failed_link_can_be_retried(db, hand, broken):
    broken.add("b")
    inner = chain(step.job("a"), step.job("b"), step.job("c"), name="<i>inner</i>")
    flow = dispatch(batch([inner, *map(mark.job, range(60))], name="outer", then=mark.job("then")))
    hand.drain()
    client, url = superuser(), f"{BASE}batch/{flow.id}/change/"

    page = client.get(url)

    assert re.search(
        r"Chain <i>inner</i> 1 / 3 failed \S+ succeeded \S+ label='b' failed \S+ label='c' not run", words(page)
    )
    assert all(text in words(page) for text in ("not called", "and 50 more"))
    assert f"/job/{FailedJob.objects.get().job_id}/" in page.text
    assert "Retry that to resume" in words(client.get(f"{BASE}queuedjob/?state=turn"))
    assert "Requeued 1 job." in words(press(page, "Retry failed jobs"))
    assert "Cancelled 1 batch." in words(cancel(client.get(url)))
    assert "No such batch" in words(client.get(f"{BASE}batch/gone/change/", follow=True))


def test_a_schedule_shows_its_times_and_runs_now(db):
    schedule(mark.job(), cron="0 9 * * *", name="<b>digest</b>")
    page = superuser().get(f"{BASE}schedule/")
    assert "<b>digest</b> At 09:00" in words(page)

    page = press(page, "Run now")

    assert "Unfinished" in words(page)
    assert "has not ended" in words(press(page, "Run now"))
    assert QueuedJob.objects.count() == 1


@pytest.mark.parametrize(
    ("path", "permission"),
    [
        ("overview/pause/", "pause_queue"),
        ("overview/resume/", "resume_queue"),
        ("queuedjob/run/", "run_queuedjob"),
        ("queuedjob/cancel/", "cancel_queuedjob"),
        ("worker/restart/", "restart_worker"),
        ("worker/restart_all/", "restart_worker"),
        ("batch/retry/", "retry_failedjob"),
        ("batch/cancel/", "cancel_batch"),
        ("workflow/retry/", "retry_failedjob"),
        ("workflow/cancel/", "cancel_workflow"),
        ("workflow/wake/", "wake_workflow"),
        ("workflow/send/", "send_workflow_event"),
        ("hold/clear/", "delete_hold"),
        ("schedule/run/", "run_schedule"),
        ("schedule/pause/", "pause_schedule"),
        ("schedule/resume/", "pause_schedule"),
    ],
)
def test_an_action_needs_its_own_permission_a_post_and_a_csrf_token(db, path, permission):
    view, url = f"view_{path.partition('/')[0]}", BASE + path
    names = ("connection", "queue", "state", "handle", "job", "worker", "batch", "name", "workflow", "key")
    fields = dict.fromkeys(names, "database") | {"hold": "1"}
    refused = (staff(view), staff(permission), staff(view, permission, enforce_csrf_checks=True))

    assert [client.post(url, fields).status_code for client in refused] == [403] * 3
    assert "/login/" in Client().post(url, fields).url
    allowed = staff(view, permission)
    assert allowed.get(url, fields).status_code == 405
    assert not any(read_orders())
    assert allowed.post(url, fields | {"next": "//example.com/"}).url == f"{BASE}{path.partition('/')[0]}/"
    for nonsense in ("", "\0", "x" * 300, "no such"):
        assert allowed.post(url, dict.fromkeys(fields, nonsense)).status_code in (302, 400)


def test_each_page_has_its_own_permission_and_the_bar_offers_only_those(db):
    client = staff("view_overview", "view_worker")
    make_failed()

    page = client.get(OVERVIEW)

    assert [tab["label"] for tab in page.context["navigation"]] == ["Overview", "Workers"]
    assert not re.search("failedjob/|queuedjob/|>Pause<", page.text)
    assert [client.get(BASE + each).status_code for each in PAGES] == [200, 403, 403, 200, 403, 403, 403, 403]


@pytest.mark.stores("postgresql")
def test_nonsense_in_an_address_breaks_no_page(project):
    client = superuser()
    for nonsense in ("\0", "-1", "9" * 5000, "²", "<script>'"):
        for page in ("overview/", "queuedjob/", "failedjob/groups/", "worker/", "workflow/", "hold/"):
            response = client.get(
                BASE + page, dict.fromkeys(("p", "span", "connection", "queue", "state", "q", "o"), nonsense)
            )
            assert (response.status_code, "<script>" in response.text) == (200, False)
        assert client.get(f"{BASE}failedjob/", {"fingerprint": nonsense}).status_code in (200, 400)


def test_a_chart_has_round_axes_and_breaks_its_line_where_nothing_ran():
    points = [Point(minute * 60_000, 60) for minute in range(60)]
    points[10] = Point(600_000, 60, succeeded=1700, retried=2, failed=1, wait_mean=20, wait_max=100)
    points[30] = Point(1_800_000, 60, succeeded=1, wait_mean=1, wait_max=1)

    drawn = charts.charts_of(points, "hour")

    assert [[label for _, label in chart["axis"]] for chart in drawn] == [
        ["0", "500", "1k", "1.5k", "2k"],
        ["0", "1", "2", "3"],
        ["0", "30 s", "1 min", "1.5 min", "2 min"],
    ]
    assert [label for _, label in drawn[0]["times"]] == ["00:00", "00:15", "00:30", "00:45"]
    assert drawn[2]["layers"][1].path.count("M") == 2


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.0004, "0.4 ms"), (0.9999, "1 s"), (59.7, "1 min"), (3599, "1 h"), (129600, "1.5 d")]
)
def test_durations_take_the_unit_that_fits(seconds, text):
    assert formats.duration(seconds) == text


def test_a_wrong_schedule_is_reported_beside_the_sound_ones(db):
    schedule(mark.job(), cron="at nine", name="wrong")
    schedule(mark.job(), cron="0 9 * * *", name="sound")

    page = superuser().get(f"{BASE}schedule/")

    assert "The schedule 'wrong' at " in words(page)
    assert [row["schedule"].name for row in page.context["rows"]] == ["sound"]

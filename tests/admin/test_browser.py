import os
import shutil
import socket
from contextlib import contextmanager

import pytest
from django.conf import settings
from playwright.sync_api import expect, sync_playwright

from django_jobs import Concurrency, batch, chain, dispatch
from django_jobs.models import FailedJob, Hold, QueuedJob, WorkflowStep
from tests.admin.test_pages import PAGES, superuser
from tests.sample.factories import NoteFactory
from tests.sample.jobs.basic import mark
from tests.sample.jobs.limited import ends
from tests.sample.jobs.workflows import order
from tests.support.failures import make_failed
from tests.support.servers import HOST, free_port, wait_until
from tests.support.stores import unavailable
from tests.support.workers import make_worker

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
expect.set_options(timeout=30_000)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def browsing(project, monkeypatch):
    """A signed-in page on a real server with a strict policy. Any error in its console fails the test."""
    if not (chromium := shutil.which("chromium")):
        unavailable("Chromium is missing. Install it with: apt-get install chromium")
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # Playwright runs an event loop in this thread.
    port, session = free_port(), superuser().cookies["sessionid"].value
    strict = {"DEBUG": True, "ROOT_URLCONF": "tests.admin.urls"}
    strict["MIDDLEWARE"] = ["tests.admin.strict.content_security_policy", *settings.MIDDLEWARE]
    project.python("-m", "django", "runserver", f"{HOST}:{port}", "--noreload", settings=strict)
    wait_until(lambda: is_listening(port), timeout=60, interval=0.1)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS, chromium_sandbox=os.geteuid() != 0)
        page = browser.new_page(base_url=f"http://{HOST}:{port}/staff/django_jobs/")
        page.context.add_cookies([{"name": "sessionid", "value": session, "url": f"http://{HOST}:{port}"}])
        problems = []
        page.on("pageerror", problems.append)
        page.on("console", lambda said: "favicon" in str(said.location) or problems.append(said.text))
        yield page, problems
        browser.close()


@pytest.mark.stores("postgresql")
def test_every_page_works_under_a_strict_policy_and_fits_a_phone(project, hand, monkeypatch):
    note = NoteFactory()
    ends.options(timeout=None).dispatch("error", note)
    hand.drain()
    markup = "<img src=x onerror=console.error(1)>" * 3
    failed = make_failed(name=markup, exception=f"ValueError: {markup}", traceback=markup)
    flow = dispatch(batch([chain(mark.job(), mark.job())], name=markup))
    mark.options(delay=900, queue="mail").dispatch()
    paths = [*PAGES, "failedjob/", f"failedjob/{failed.pk}/change/", f"batch/{flow.id}/change/"]

    with browsing(project, monkeypatch) as (page, problems):
        page.set_viewport_size({"width": 375, "height": 700})
        for path in (*paths, f"../sample/note/{note.pk}/change/"):
            assert page.goto(path).status == 200
            assert page.evaluate("() => document.documentElement.scrollWidth") <= 375, path
        page.goto("queuedjob/?queue=mail")
        page.get_by_text("Cancel…").click()
        page.get_by_role("button", name="Cancel for good").click()
        expect(page.locator(".messagelist")).to_contain_text("Cancelled the job")

    assert problems == []


@pytest.mark.stores("postgresql")
def test_the_overview_refreshes_in_place_and_only_while_it_is_watched(project, monkeypatch):
    mark.options(queue="mail").dispatch()

    def set_hidden(is_hidden):
        page.evaluate(
            """hidden => {
                Object.defineProperty(document, 'hidden', {value: hidden, configurable: true});
                document.dispatchEvent(new Event('visibilitychange'));
            }""",
            is_hidden,
        )

    with browsing(project, monkeypatch) as (page, problems):
        page.set_viewport_size({"width": 1200, "height": 400})
        page.clock.install()
        page.goto("overview/")
        row = page.locator('[id="queue-database/mail"]')
        row.get_by_role("button", name="Pause").focus()
        place = row.bounding_box()["y"]
        mark.options(queue="alerts").dispatch()
        mark.options(queue="mail").dispatch()
        page.clock.fast_forward(6000)

        expect(row.locator('[data-label="Ready"]')).to_have_text("2")
        expect(page.locator("#verdict")).to_contain_text("“alerts” on database has jobs and no worker")
        expect(row.get_by_role("button", name="Pause")).to_be_focused()
        assert row.bounding_box()["y"] == pytest.approx(place, abs=60)

        set_hidden(True)
        page.evaluate("() => { const real = fetch; window.asked = 0; fetch = (...all) => (asked++, real(...all)); }")
        QueuedJob.objects.filter(queue="alerts").delete()
        page.clock.run_for(60_000)
        assert page.evaluate("() => asked") == 0
        set_hidden(False)
        expect(page.locator("#verdict")).not_to_contain_text("alerts")
        expect(row.get_by_role("button", name="Pause")).to_be_focused()
        assert problems == []

        page.context.clear_cookies()
        page.clock.fast_forward(6000)
        expect(page.get_by_text("Out of date: your sign-in has expired")).to_be_visible()


@pytest.mark.stores("postgresql")
def test_a_workflow_is_sent_its_event_and_its_timeline_follows(project, journal, monkeypatch):
    ticket = order.dispatch(NoteFactory())
    project.worker()

    with browsing(project, monkeypatch) as (page, problems):
        page.clock.install()
        wait_until(lambda: WorkflowStep.objects.filter(waiter_id=ticket.id).exists(), timeout=60)
        page.goto("workflow/")
        page.get_by_role("link", name="Waiting for an event").click()
        page.get_by_role("link", name="order").click()
        expect(page.get_by_label("Name", exact=True)).to_have_value("approved")
        page.get_by_label("Value").fill('"<img src=x onerror=console.error(1)>"')
        ticket.send("other")
        page.clock.fast_forward(6000)
        expect(page.locator("#events")).to_contain_text("other")
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".messagelist")).to_contain_text("Sent the event “approved”")
        assert ticket.wait(60)[0] == "<img src=x onerror=console.error(1)>"
        page.clock.fast_forward(6000)
        expect(page.locator("#summary .jobs-badge")).to_have_text("succeeded")
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 375

    assert problems == []


@pytest.mark.stores("redis")
def test_an_action_is_sent_once_and_leaves_the_page_as_it_was(project, hand, monkeypatch):
    note, long_name = NoteFactory(), "w" * 80
    for _ in range(2):
        ends.options(timeout=None).dispatch("error", note)
    hand.drain()
    make_worker("default", long_name)
    delayed = [mark.options(delay=900 + number).dispatch(number) for number in range(30)]
    for _ in range(3):
        mark.options(concurrency=Concurrency(1, key="label"), queue=long_name).dispatch("acme")

    with browsing(project, monkeypatch) as (page, problems):
        messages = page.locator(".messagelist")
        page.set_viewport_size({"width": 1100, "height": 600})
        for path, label in (("overview/", "Pause"), ("worker/", "Restart"), ("queuedjob/?state=limited", "Cancel…")):
            page.goto(path)
            button = page.locator("tbody").get_by_role("button", name=label).last.bounding_box()
            assert button["x"] + button["width"] <= 1100, path

        page.goto("queuedjob/?queue=default")
        page.locator("tr", has_text=delayed[20].id).get_by_role("button", name="Run now").dblclick()
        expect(messages).to_have_text(f"The job {delayed[20].id} is now due.")
        expect(messages).to_be_in_viewport()
        expect(page.locator("tr", has_text=delayed[21].id)).to_be_in_viewport()
        expect(page.locator(".jobs-card [aria-current]")).to_have_text("Delayed 29")

        page.get_by_role("link", name=delayed[21].id).click()
        page.get_by_role("button", name="Run now").click()
        expect(page.locator(".jobs-verdict")).to_contain_text("Waiting for a free worker")
        page.get_by_role("button", name="Cancel…").click()
        page.get_by_role("button", name="Cancel for good").click()
        expect(messages).to_have_text(f"Cancelled the job {delayed[21].id}.")
        expect(page.locator(".jobs-verdict")).to_have_text("Cancelled")

        page.goto("hold/")
        page.get_by_role("textbox", name="Search").fill("acme")
        page.keyboard.press("Enter")
        page.wait_for_url("**/?q=acme")
        page.get_by_role("button", name="Clear…").click()
        page.get_by_role("link", name="Go back").click()
        expect(page.get_by_role("dialog")).to_have_count(0)
        page.get_by_role("button", name="Clear…").click()
        page.get_by_role("dialog").get_by_role("button", name="Clear").dblclick()
        expect(messages).to_have_text("Cleared 1 hold. 1 waiting job was queued.")
        assert Hold.objects.count() == 2

        page.goto(f"../sample/note/{note.pk}/change/")
        page.locator("#id_text").fill("not saved yet")
        page.get_by_role("button", name="Retry").first.dblclick()
        expect(messages).to_have_text("Requeued 1 job.")
        expect(page.get_by_role("button", name="Retry")).to_have_count(1)
        assert problems == []

        page.context.clear_cookies(name="sessionid")
        page.get_by_role("button", name="Retry").click()
        expect(messages).to_contain_text("Your sign-in has expired, so nothing was changed.")
        expect(page.locator("#id_text")).to_have_value("not saved yet")
        assert FailedJob.objects.count() == 1

import json

import pytest
from django.contrib.admin.models import LogEntry
from django.core.management import call_command

from django_jobs import Concurrency, RateLimit, batch, dispatch
from django_jobs.models import FailedJob, JobRecord, WorkflowEvent, WorkflowStep
from django_jobs.operations.status import read_status
from tests.admin.reading import BASE, cancel, form_of, press, statements, words
from tests.admin.test_pages import staff, superuser
from tests.sample.jobs.basic import mark
from tests.sample.jobs.workflows import child, collect, script, scripted, step, undoable
from tests.support.failures import run
from tests.workflows.conftest import broken, queue, start

__all__ = ["broken", "queue", "start"]

LIST = f"{BASE}workflow/"


@pytest.fixture
def client(db):
    return superuser()


def page_of(client, ticket, query=""):
    return client.get(f"{LIST}{ticket.id}/change/{query}")


def listed(client, state=""):
    return [row["record"].id for row in client.get(LIST, {"state": state}).context["rows"]]


def test_the_list_has_the_newest_first_and_filters_by_state(client, queue, start, broken):
    script.update(
        sleeping=lambda flow: flow.sleep("nap", 7200),
        child=lambda flow: flow.run("late", child.options(delay=900).job("late")),
        event=lambda flow: flow.wait_for("approved"),
        succeeded=lambda flow: None,
        failed=lambda flow: (undoable(flow, "charge"), step(flow, "ship")),
        cancelled=lambda flow: None,
    )
    broken.add("ship")
    tickets = {}
    for state in script:
        tickets[state] = scripted.dispatch(state)
        queue.travel(seconds=1)
    tickets["cancelled"].cancel()
    queue.drain(raises=ValueError)
    tickets["queued"] = scripted.dispatch()

    assert listed(client) == [ticket.id for ticket in reversed(tickets.values())]
    assert {state: listed(client, state) for state in tickets} == {state: [t.id] for state, t in tickets.items()}
    text = words(client.get(LIST))
    assert all(each in text for each in ("“nap”. Due to wake: in 2 h", "the child “late”", "the event “approved”"))


def test_a_failed_workflow_shows_its_error_and_is_retried_once_it_is_undone(client, queue, start, broken):
    broken.add("<b>ship</b>")
    ticket = start(lambda flow: (undoable(flow, "charge"), flow.run("ship", child.job("<b>ship</b>"))))
    queue.drain(raises=Exception)
    page = page_of(client, ticket)
    failed_child = f"{BASE}job/{FailedJob.objects.exclude(job_id=ticket.id).get().job_id}/"

    assert all(each in words(page) for each in ("charge step undone", "ship child job failed", "<b>ship</b>"))
    assert "<b>ship" not in page.text
    assert failed_child in page.text
    assert f"{LIST}{ticket.id}/change/" in client.get(failed_child).text
    broken.clear()
    assert "Requeued 1 job." in words(press(page, "Retry"))
    assert "Requeued" not in words(press(page, "Retry"))
    queue.drain()
    assert ticket.status == "succeeded"
    assert listed(client) == [ticket.id]


def test_a_stale_button_does_not_end_the_next_sleep(client, queue, start):
    ticket = start(lambda flow: (flow.sleep("first", 900), flow.sleep("second", 900)))
    queue.drain()
    page = page_of(client, ticket)

    assert "Ended the sleep" in words(press(page, "End the sleep"))
    queue.drain()
    assert "nothing was changed" in words(press(page, "End the sleep"))
    queue.drain()
    assert [each.status for each in ticket.steps] == ["succeeded", "waiting"]


def test_cancel_says_what_is_left_to_happen(client, queue, start):
    ticket = start(lambda flow: (undoable(flow, "charge"), flow.sleep("nap", 900)))
    queue.drain()
    page = page_of(client, ticket)

    assert "Some steps are yet to be undone" in words(cancel(page, button="Cancel and undo"))
    queue.drain()
    text = words(press(page, "Cancel…"))
    assert "has ended already" in text
    assert "yet to" not in text
    running = scripted.dispatch()
    JobRecord.objects.filter(id=running.id).update(state=JobRecord.State.RUNNING)
    assert "Asked the running workflow" in words(cancel(page_of(client, running), button="Cancel and undo"))


def test_an_event_is_sent_only_if_it_is_sound_and_its_value_is_not_logged(client, queue):
    ticket = collect.dispatch(1)
    queue.drain()
    url, fields = form_of(page_of(client, ticket), "Send")

    def send(**typed):
        return words(client.post(url, fields | typed, follow=True))

    for value in ("yes", "[" * 100_000, "9" * 5000):
        assert "Sent" not in send(value=value)
    for name in ("", "\0", "x" * 201):
        assert "printable characters" in send(event=name)
    assert not WorkflowEvent.objects.exists()
    assert "Sent the event “item”" in send(value='{"by": "Ann"}')
    queue.drain()
    assert ticket.result == [{"by": "Ann"}]
    assert "takes no more events" in send()
    assert "Ann" not in LogEntry.objects.get().change_message


@pytest.mark.parametrize("encrypt", [False, True])
def test_values_are_masked_and_never_decrypted(client, queue, start, encrypt):
    def body(flow):
        flow.step("fetch token", lambda: "marker-secret")
        flow.step("login", lambda: {"password": "marker-secret", "user": "plain-step"})
        flow.run("child", child.job("child", "plain-child"))
        return flow.wait_for("go")

    script["plain-argument"] = body
    ticket = scripted.options(encrypt=encrypt).dispatch("plain-argument")
    queue.drain()
    ticket.send("other", {"api_key": "marker-secret", "note": "plain-event"})
    text = page_of(client, ticket).text
    ticket.send("go", {"secret": "marker-secret", "note": "plain-result"})
    queue.drain()
    text += page_of(client, ticket).text

    assert "marker-secret" not in text
    assert {f"plain-{each}" in text for each in ("step", "child", "argument", "event", "result")} == {not encrypt}


def test_a_viewer_gets_no_buttons(queue, start):
    ticket = start(lambda flow: flow.sleep("nap", 900))
    queue.drain()

    assert "<button" not in page_of(staff("view_workflow"), ticket).text.partition('id="jobs-page"')[2]
    assert page_of(staff("view_batch"), ticket).status_code == 403
    assert "No such workflow" in words(staff("view_workflow").get(f"{LIST}%00/change/", follow=True))


def test_queries_do_not_grow_and_a_long_timeline_is_paged(client, queue, start):
    def queries_with(count):
        def body(flow):
            flow.run("batch", batch([child.job("member")]))
            for number in range(count):
                flow.run(f"child {number}", child.job("child"))
            flow.sleep("nap", 900)

        ticket = start(body)
        queue.drain()
        with statements() as seen:
            assert client.get(LIST).status_code == page_of(client, ticket).status_code == 200
        return len(seen)

    assert queries_with(1) == queries_with(5)
    ticket = scripted.dispatch()
    columns = {"workflow_id": ticket.id, "kind": "step", "name": "item", "state": "succeeded", "started_at": 0}
    WorkflowStep.objects.bulk_create(
        WorkflowStep(**columns, number=number, has_undo=False, times_undone=0) for number in range(1, 251)
    )
    assert "It has 250 steps" in words(page_of(client, ticket))
    assert [row["label"] for row in page_of(client, ticket, "?p=99").context["steps"]][::49] == [
        "item #201",
        "item #250",
    ]


@pytest.mark.stores("postgresql")
def test_queue_clear_says_that_it_cancels_a_sleeping_workflow(db, hand, start, monkeypatch, capsys):
    ticket = start(lambda flow: (flow.step("charge", int, undo=str), flow.sleep("nap", 900)))
    hand.drain()
    asked = []
    monkeypatch.setattr("django_jobs.management.base.OperatorCommand.confirm", lambda _, text: asked.append(text))

    call_command("queue_clear")
    hand.drain()

    assert asked[0].startswith("This cancels 1 workflow")
    assert (ticket.status, ticket.steps[0].status) == ("cancelled", "undone")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"concurrency": Concurrency(1)},
        {"concurrency": Concurrency(1, ordered=True)},
        {"rate_limit": RateLimit(1, per=60)},
    ],
)
def test_other_pages_take_a_sleeping_workflow_neither_for_a_limited_job_nor_for_none(client, hand, start, options):
    start(lambda flow: flow.sleep("nap", 900), **options)
    hand.drain()

    assert [queue.held for connection in read_status() for queue in connection.queues] == [0]
    assert client.get(f"{BASE}queuedjob/?state=limited").context["rows"] == []
    assert "no worker can resume them" in words(client.get(f"{BASE}overview/"))


def test_a_batch_links_to_the_workflow_among_its_members(client, queue, start):
    script["main"] = lambda flow: flow.sleep("nap", 900)
    flow = dispatch(batch([scripted.job()]))
    queue.drain()

    page = client.get(f"{BASE}batch/{flow.id}/change/")

    assert f"{LIST}{listed(client)[0]}/change/" in page.text
    assert "limit" not in words(page).partition("Members")[2]


def test_commands_count_a_sleeping_workflow_and_its_undo_job_as_what_they_are(queue, start):
    ticket = start(lambda flow: (undoable(flow, "charge"), flow.sleep("nap", 900)))
    queue.drain()
    scripted.options(delay=900).dispatch()
    mark.dispatch()

    [status] = json.loads(run("queue_status", "database", "--json").out)["connections"]
    cleared = run("queue_clear", "--no-input").out

    assert status["queues"][0]["suspended"] == 1
    assert cleared == "Deleted 1 job from database/default.\nCancelled 2 workflows.\n"
    assert (
        JobRecord.objects.get(state=JobRecord.State.QUEUED).name == f"{JobRecord.objects.get(id=ticket.id).name}:undo"
    )

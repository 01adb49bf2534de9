"""Which items share a call, and when the call runs."""

import random
from contextlib import suppress

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone, translation

from django_jobs import Concurrency, Debounce, bulk_job, dispatch_many, dispatch_sync
from django_jobs.core import registry
from django_jobs.exceptions import InvalidJob, InvalidOption
from tests.sample.factories import NoteFactory
from tests.sample.jobs import bulk
from tests.sample.jobs.bulk import by_fifty, by_four, by_letter, by_thousand, in_async, read_notes
from tests.sample.jobs.outcomes import TenantCarrier, tenant


def one_by_one(job, items):
    for item in items:
        job.dispatch(item)


def all_at_once(job, items):
    dispatch_many(map(job.job, items))


@pytest.mark.parametrize("send", [one_by_one, all_at_once])
def test_a_full_group_runs_at_once_and_the_rest_after_the_wait(queue, calls, is_settled, send):
    send(by_four, range(10))
    queue.drain()
    assert calls() == [[0, 1, 2, 3], [4, 5, 6, 7]]
    queue.travel(9.9, drain=True)
    assert len(calls()) == 2
    queue.travel(0.1, drain=True)
    assert calls()[2:] == [[8, 9]]
    assert is_settled()
    queue.assert_dispatched(by_four.job(9), times=1)


def test_a_later_item_does_not_extend_the_wait(queue, calls):
    by_four.dispatch("first")
    queue.travel(8, drain=True)
    by_four.dispatch("second")
    queue.travel(2, drain=True)
    assert calls() == [["first", "second"]]


def test_a_call_may_be_larger_than_a_page_of_rows(queue, calls):
    all_at_once(by_thousand, range(1200))
    queue.drain(wait=True)
    assert calls() == [list(range(1000)), list(range(1000, 1200))]


def test_a_delayed_item_joins_no_call_before_it_is_due(queue, calls):
    by_four.options(delay=60).dispatch("late")
    one_by_one(by_four, "abc")
    queue.travel(69, drain=True)
    assert calls() == [["a", "b", "c"]]
    queue.travel(1, drain=True)
    assert calls()[1:] == [["late"]]


@pytest.mark.parametrize("seed", range(5))
def test_each_item_runs_once_between_its_due_time_and_the_end_of_its_wait(queue, journal, is_settled, seed):
    dice, due, ran = random.Random(seed), {}, {}
    for second in range(60):
        for _ in range(dice.choice([0, 0, 1, 2]) if second < 30 else 0):
            delay, items = dice.choice([0, 0, 3, 17]), range(len(due), len(due) + dice.choice([1, 1, 5]))
            all_at_once(by_four.options(delay=delay), items)
            due |= dict.fromkeys(items, second + delay)
        queue.drain()
        ran = dict.fromkeys(journal.labels(), second) | ran
        waiting = [item for item in due if item not in ran and due[item] <= second]
        assert len(waiting) < 4
        queue.travel(1)
    assert sorted(journal.labels()) == list(due)
    assert {ran[item] - due[item] for item in due} <= set(range(11))
    assert is_settled()


def test_an_item_exists_only_if_its_transaction_commits(queue, calls):
    with suppress(ZeroDivisionError), transaction.atomic():
        by_four.dispatch("rolled back")
        raise ZeroDivisionError
    with transaction.atomic():
        by_four.dispatch("committed")
    queue.drain(wait=True)
    assert calls() == [["committed"]]


def test_items_with_different_keys_do_not_share_a_call(queue, calls):
    one_by_one(by_letter, ["ant", "bee", "ape", "bat"])
    queue.drain(wait=True)
    assert calls() == [["ant", "ape"], ["bee", "bat"]]


@pytest.mark.parametrize(
    "options", [{"queue": "other"}, {"priority": 1}, {"timeout": 5}, {"encrypt": True}, {"concurrency": Concurrency(1)}]
)
def test_items_with_different_options_do_not_share_a_call(queue, calls, options):
    for number in range(4):
        by_four.options(**options if number % 2 else {}).dispatch(number)
    queue.drain(wait=True)
    assert sorted(calls()) == [[0, 2], [1, 3]]


def test_each_language_and_time_zone_has_its_own_call(queue, journal):
    for language, zone in [("de", "UTC"), ("fr", "UTC"), ("de", "UTC"), ("de", "Asia/Tokyo")]:
        with translation.override(language), timezone.override(zone):
            by_four.dispatch(language)
    queue.drain(wait=True)
    found = [(entry["language"], entry["items"]) for entry in journal.entries("call")]
    assert found == [("de", ["de", "de"]), ("fr", ["fr"]), ("de", ["de"])]


@pytest.mark.parametrize(
    ("scopes_keys", "expected"), [(True, [("a", ["a", "a"]), ("b", ["b"])]), (False, [("a", ["a", "b", "a"])])]
)
def test_tenants_do_not_share_a_call_but_request_ids_do(settings, queue, journal, monkeypatch, scopes_keys, expected):
    monkeypatch.setattr(TenantCarrier, "scopes_keys", scopes_keys)
    settings.JOBS = {"CONTEXT": ["tests.sample.jobs.outcomes.TenantCarrier"]}
    for name in "aba":
        with TenantCarrier().restore(name):
            by_four.dispatch(tenant.get())
    queue.drain(wait=True)
    assert [(entry["tenant"], entry["items"]) for entry in journal.entries("call")] == expected


def test_the_models_of_a_call_load_in_one_query(queue, calls):
    notes = NoteFactory.create_batch(4)
    one_by_one(read_notes, [{"note": note} for note in notes])
    with CaptureQueriesContext(connection) as queries:
        queue.drain()
    assert calls() == [[note.text for note in notes]]
    assert sum("sample_note" in query["sql"] for query in queries) == 1


def test_the_statements_of_a_call_do_not_grow_with_its_items(queue):
    def count_statements(items):
        statements = []
        all_at_once(by_fifty, range(items))
        with connection.execute_wrapper(lambda execute, *args: statements.append(args) or execute(*args)):
            queue.drain(wait=True)
        return len(statements)

    assert count_statements(40) == count_statements(2)


def test_an_async_handler_gets_the_items_and_has_no_result(queue, calls):
    tickets = [async_to_sync(in_async.options(track=True).adispatch)(number) for number in range(4)]
    queue.drain()
    assert calls() == [[0, 1, 2, 3]]
    assert [ticket.result for ticket in tickets] == [None] * 4


def test_without_a_worker_each_item_has_a_call_of_its_own(settings, journal, calls):
    settings.JOBS = {"DEFAULT": "sync", "CONNECTIONS": {"sync": {"DRIVER": "sync"}}}
    one_by_one(by_four, "ab")
    dispatch_sync(by_four.job("c"))
    assert calls() == [["a"], ["b"], ["c"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be"),
        ({"size": 10_001}, "size must be"),
        ({"wait": -1}, "wait must be"),
        ({"key": "company"}, "key must be a function of one item"),
        ({"key": lambda a, b: a}, "must take the job's parameters"),
        ({"debounce": Debounce(1)}, "cannot be debounced"),
        ({"concurrency": Concurrency(1, ordered=True)}, "Remove ordered=True"),
        ({"max_crashes": 0}, "Use max_crashes=1"),
        ({"wait": 5, "expires": 5}, "Make expires longer than wait"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message, monkeypatch):
    monkeypatch.setattr(registry, "_by_name", {})  # The system checks of other tests must not find these jobs.
    with pytest.raises(InvalidOption, match=message):
        bulk_job(**options)(bulk.handle)


def test_a_dispatch_cannot_add_an_option_that_cannot_work(queue):
    with pytest.raises(InvalidOption, match="cannot be debounced"):
        by_four.options(debounce=Debounce(1)).dispatch(1)


@pytest.mark.parametrize("handler", [lambda: None, lambda items, other: None, lambda *items: None])
def test_a_handler_must_take_one_list(handler):
    with pytest.raises(InvalidJob, match="takes one argument"):
        bulk_job(handler)


@bulk_job
def of_numbers(numbers: "list[int]"): ...


@bulk_job
def of_rows(rows: list[list[int]]): ...


def test_a_list_is_refused_if_the_annotation_says_that_it_is_not_an_item():
    with pytest.raises(InvalidJob, match=r"was given a list.*use dispatch_many"):
        of_numbers.dispatch([1, 2])
    assert of_rows.job([1, 2]).arguments == {"rows": [1, 2]}


def test_a_dispatch_takes_one_item():
    with pytest.raises(InvalidJob, match="dispatched with one item"):
        by_four.dispatch(1, 2)

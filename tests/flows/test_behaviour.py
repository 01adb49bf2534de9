import gc
import json
import time
import tracemalloc
from datetime import timedelta
from itertools import product

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.utils import timezone, translation

from django_jobs import Concurrency, Debounce, adispatch, batch, chain, dispatch
from django_jobs.core import clock
from django_jobs.exceptions import BatchFinished, InvalidJob, InvalidOption, UnencodableArgument
from django_jobs.models import Batch, FailedJob, Hold, JobRecord, QueuedJob
from tests.flows.conftest import callbacks, counts
from tests.sample.factories import NoteFactory
from tests.sample.jobs.basic import mark, nothing
from tests.sample.jobs.flows import add_more, extend_chain, look, read, step
from tests.sample.jobs.outcomes import TenantCarrier

pytestmark = pytest.mark.django_db(databases=["default", "other"])


@pytest.fixture(params=["database", "sync"])
def either(request, settings):
    settings.JOBS = {"DEFAULT": request.param}


def due_in(row):
    return round((json.loads(row.envelope)["due"] / 1000 - clock.time()) / 100) * 100


def test_a_failed_link_stops_its_chain_and_a_retry_resumes_it(either, hand, journal, broken):
    broken.add("a")
    links = chain(map(step.job, "abc"), name="inner", catch=look.job("caught"))
    flow = dispatch(batch([links], name="outer", **callbacks(look)))
    hand.drain()
    assert journal.labels() == ["a", "caught", "catch", "finally_"]
    assert [(each["batch"], each["error"]) for each in journal.entries("ran")[1:3]] == [
        ("inner", "ValueError: a"),
        ("outer", "ValueError: a"),
    ]
    assert counts(Batch.objects.get(name="inner")) == (0, 1, 2, 0)

    broken.clear()
    flow.failed_jobs().get().retry()
    hand.drain()
    assert journal.labels()[4:] == ["a", "b", "c", "then"]
    assert counts(flow) == (1, 0, 0, 0)


def test_empty_flows_and_deleted_models_still_reach_the_final_callback(either, hand, journal):
    empty = dispatch(batch([], finally_=mark.job("empty")))
    assert (empty.finished, empty.progress) == (True, 100)
    note = NoteFactory()
    with transaction.atomic():
        members = [read.job(note), read.options(delete_when_missing=True).job(note), chain()]
        flow = dispatch(batch(members, finally_=mark.job("missing")))
        note.delete()
    hand.drain()
    assert (journal.labels(), counts(flow)) == (["empty", "missing"], (1, 1, 1, 0))


def test_members_added_by_a_member_come_before_then_and_the_next_link(either, hand, journal):
    dispatch(chain(batch([add_more.job(2)], then=mark.job("then"), name="grown"), mark.job("next")))
    hand.drain()
    assert journal.labels() == ["added 0", "added 1", "then", "next"]
    with pytest.raises(BatchFinished):
        Batch.objects.get(name="grown").add(mark.job())


def test_add_from_outside_joins_running_and_waiting_flows(hand, journal):
    outer = dispatch(batch([chain(mark.job(1), batch(name="later"), name="links")], name="outer"))
    assert Batch.objects.get(name="later").add([mark.job(2), chain(mark.job(3))]) == 2
    Batch.objects.get(name="links").add(look.job(4))
    assert (outer.add(mark.job(0)), outer.total) == (1, 2)
    hand.drain()
    assert journal.labels() == [1, 0, 2, 3, 4]
    assert (journal.entries("ran")[-1]["batch"], counts(outer)) == ("outer", (2, 0, 0, 0))


def test_jobs_added_as_a_batch_gets_its_turn_still_run(hand, journal):
    dispatch(chain(mark.job(1), batch([mark.job(2)], name="later")))
    with transaction.atomic("other"):
        Batch.objects.get(name="later").add(mark.job(3))
        hand.finish(*hand.claim())
    hand.drain()
    assert journal.labels() == [1, 2, 3]


def test_a_link_extends_its_chain_once_however_often_it_runs(either, hand, journal):
    flow = dispatch(chain(extend_chain.job(), mark.job("b")))
    hand.drain()
    assert journal.labels() == ["next 1", "next 2", "b", "last 1", "last 2"]
    assert counts(flow) == (6, 0, 0, 0)


def test_a_chain_of_a_thousand_links_runs_in_order(either, hand, journal):
    flow = dispatch(chain(map(mark.job, range(1000))))
    hand.drain()
    assert (journal.labels(), counts(flow)) == (list(range(1000)), (1000, 0, 0, 0))


def test_a_large_batch_waits_for_its_turn_and_then_starts_whole(hand):
    dispatch(chain(nothing.job(), batch(map(nothing.job, range(1201)))))
    hand.finish(*hand.claim())
    assert QueuedJob.objects.count() == 1201


def test_the_sync_driver_gives_the_batch_as_it_ended(journal):
    assert dispatch(batch([mark.job()]), connection="sync").finished


def test_a_batch_fills_from_a_generator_in_flat_memory():
    def peak(count):
        gc.collect()
        tracemalloc.start()
        dispatch(batch(map(nothing.job, range(count))))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(10)  # For what is imported and cached on first use.
    assert peak(12_000) < 1.3 * peak(4000)


def test_a_flow_is_dispatched_whole_or_not_at_all():
    with transaction.atomic():
        with pytest.raises(UnencodableArgument):
            dispatch(batch(nothing.job(number if number < 2500 else object()) for number in range(2501)))
        assert [model.objects.count() for model in (Batch, JobRecord, QueuedJob)] == [0, 0, 0]


@pytest.mark.parametrize("alias", ["default", "other"])
def test_a_flow_goes_with_its_transaction(alias, either, hand, journal):
    with transaction.atomic(alias):
        async_to_sync(adispatch)(chain(mark.job("kept"), mark.job("too")))
        with transaction.atomic(alias):
            dispatch(batch([mark.job("dropped")], finally_=mark.job("dropped")))
            transaction.set_rollback(True, alias)
        assert journal.labels() == []
    hand.drain()
    assert (journal.labels(), Batch.objects.count()) == (["kept", "too"], 1)


def test_options_of_the_dispatch_reach_every_job_and_the_delay_only_the_first(hand):
    flow = dispatch(batch([chain(mark.job(), mark.job())], then=mark.job()), queue="slow", delay=900, tries=7)
    flow.add([mark.job(), mark.options(queue="own").job()])
    rows = QueuedJob.objects.order_by("id")
    assert [(row.queue, due_in(row)) for row in rows] == [("slow", 900), ("slow", 0), ("own", 0)]
    waiting = JobRecord.objects.filter(state=JobRecord.State.PENDING)
    assert [(row.queue, row.delay) for row in waiting] == [("slow", 0)] * 2
    assert all(json.loads(row.envelope)["options"] == {"tries": 7} for row in [*rows, *waiting])


@pytest.mark.parametrize(("is_a_moment", "left"), [(False, 900), (True, 300)])
def test_a_later_links_duration_counts_from_its_turn_and_its_datetime_stands(is_a_moment, left, hand, monkeypatch):
    delay = timezone.now() + timedelta(seconds=900) if is_a_moment else 900
    dispatch(chain(mark.job(), mark.options(delay=delay).job()))
    later = time.time() + 600
    monkeypatch.setattr(clock, "time", lambda: later)
    hand.finish(*hand.claim())
    assert due_in(QueuedJob.objects.get()) == left


def test_language_and_context_reach_later_links_and_callbacks(hand, journal, settings):
    settings.JOBS = {"CONTEXT": ["tests.sample.jobs.outcomes.TenantCarrier"]}
    with translation.override("fr"), TenantCarrier().restore("acme"):
        dispatch(chain(look.job(1), batch([look.job(2)], then=look.job(3)), finally_=look.job(4)))
    hand.drain()
    assert [entry["context_seen"] for entry in journal.entries("ran")] == [["fr", "acme"]] * 4


@pytest.mark.parametrize(
    ("slip", "error", "words"),
    [
        (lambda: dispatch(batch([mark])), InvalidJob, "job"),
        (lambda: dispatch(batch([], then=mark)), InvalidJob, "job"),
        (lambda: dispatch(chain([mark.job()], [mark.job()])), InvalidJob, "list"),
        (lambda: dispatch(batch([mark.job()]), unique=True), InvalidOption, "members"),
        (lambda: dispatch(chain(mark.job(), mark.options(connection="sync").job())), InvalidJob, "sync"),
        (lambda: batch(name="x" * 256), InvalidOption, "name"),
    ],
)
def test_slips_are_refused(slip, error, words):
    with pytest.raises(error, match=words):
        slip()
    assert not JobRecord.objects.exists()


def test_a_name_is_any_line_of_text():
    assert dispatch(batch(name='Import "José 1".csv')).name == 'Import "José 1".csv'


@pytest.mark.parametrize("damage", [lambda text: text[:-9], lambda text: "?"], ids=["tail", "all"])
def test_an_undecodable_member_fails_and_is_counted(damage, hand, journal):
    flow = dispatch(chain(mark.job("a"), mark.job("b"), **callbacks(mark)))
    record = JobRecord.objects.get(position=1)
    JobRecord.objects.filter(id=record.id).update(envelope=damage(record.envelope))
    hand.drain()
    flow.failed_jobs().get().retry()
    hand.drain()
    assert (journal.labels(), counts(flow)) == (["a", "catch", "finally_"], (1, 1, 0, 0))


@pytest.mark.parametrize("header", [None, 7, [[1]]], ids=repr)
@pytest.mark.parametrize(
    ("feature", "is_queued"), [*product(["flow", "unique", "gates"], [False, True]), ("debounce", False)]
)
@pytest.mark.django_db(transaction=True)
def test_a_damaged_header_fails_its_job(feature, header, is_queued, hand, journal):
    limits = {"unique": True, "debounce": Debounce(0.001), "concurrency": Concurrency(1)}
    flow = dispatch(chain([nothing.job()] * (not is_queued) + [mark.options(**limits).job("damaged")]))
    row = QueuedJob.objects.get() if is_queued else JobRecord.objects.get(position=1)
    stored = json.loads(row.envelope)
    stored["features"][feature] = header
    row.envelope = json.dumps(stored, separators=(",", ":"))
    row.save()
    while QueuedJob.objects.exists():
        hand.drain()
    assert journal.labels() == []
    assert "header is damaged" in FailedJob.objects.get().exception
    assert counts(flow)[1:] == (1, 0, 0)
    assert not Hold.objects.exclude(state=Hold.State.FAILED).exists()
    assert FailedJob.objects.get().retry()

from itertools import accumulate

import pytest
from django.db import transaction

from django_jobs import Concurrency, Debounce, RateLimit, Unique, batch, chain, dispatch, dispatch_many
from django_jobs.features.limits.clearing import clear_holds
from django_jobs.models import FailedJob, Hold, JobRecord, QueuedJob
from tests.admin.reading import press
from tests.admin.test_pages import staff
from tests.limits.producers import LOCKING, at_once, other_transaction
from tests.sample.factories import NoteFactory
from tests.sample.jobs.basic import held, mark
from tests.sample.jobs.limited import ends, work
from tests.support.servers import wait_until

HOLDS = "/admin/django_jobs/hold/"


def most_at_once(journal, **fields):
    steps = {"started": 1, "finished": -1}
    changes = sorted((entry["at"], steps[event]) for event in steps for entry in journal.entries(event, **fields))
    return max(accumulate(step for _, step in changes))


def wait_until_free():
    wait_until(
        lambda: not Hold.objects.exclude(state=Hold.State.FAILED).exists(), timeout=30, message="every hold to go"
    )


def test_limits_and_order_hold_across_workers_and_producers(project, journal):
    two = work.options(concurrency=Concurrency(2, key="key"))
    in_turn = work.options(concurrency=Concurrency(1, key="key", ordered=True))
    workers = [project.worker("--threads", 3) for _ in range(2)]

    def produce(producer):
        for number in range(8):
            stumbles = {2: "error", 5: "release"}.get(number)
            with transaction.atomic():
                two.dispatch(number, "shared", 0.02, stumbles)
                in_turn.dispatch(number, producer, 0, stumbles)

    at_once(3, produce)
    journal.wait_for("finished", 60)
    wait_until_free()

    assert most_at_once(journal, key="shared") <= 2
    for producer in range(3):
        assert [entry["label"] for entry in journal.entries("started", key=producer)] == [0, 1, 2, 2, 3, 4, 5, 5, 6, 7]
    assert not FailedJob.objects.exists()
    assert not any("deadlock" in worker.stderr.lower() for worker in workers)


def test_a_rate_holds_across_workers_and_spends_no_try(project, journal):
    for _ in range(2):
        project.worker("--threads", 2)
    shared = RateLimit(5, per=0.5, name="api")
    alone = work.options(rate_limit=shared, tries=1)
    combined = work.options(rate_limit=shared, tries=1, concurrency=Concurrency(1, ordered=True), encrypt=True)
    dispatch_many([*(alone.job(n, "alone") for n in range(12)), *(combined.job(n, "combined") for n in range(8))])

    starts = sorted(entry["at"] for entry in journal.wait_for("started", 20))
    wait_until_free()

    assert starts[-1] - starts[0] > 1.2  # Three periods, less the time from taking a slot to saying so.
    assert [entry["label"] for entry in journal.entries("started", key="combined")] == list(range(8))
    assert not FailedJob.objects.exists()


@pytest.mark.stores("sqlite")
def test_a_full_rate_starts_no_more_and_holds_up_no_other_key(project, journal):
    hourly = work.options(rate_limit=RateLimit(2, per=3600, key="key"))
    dispatch_many(hourly.job(number, key) for key in "ab" for number in range(10))
    project.drain()
    assert [len(journal.entries("started", key=key)) for key in "ab"] == [2, 2]
    assert project.stats().delayed == 4


@pytest.mark.parametrize("sameness", [{"debounce": Debounce(0.001)}, {"unique": Unique(until="finished")}], ids=min)
def test_no_key_outlives_its_job(sameness, project):
    limited = ends.options(concurrency=Concurrency(1), track=True, **sameness)
    limited = limited.options(rate_limit=RateLimit(100, per=0.01))
    note = NoteFactory()
    hows = "well", "error", "fail", "skip", "timeout", "crash", "cancel"
    tickets = [limited.options(timeout=0.3 if how == "timeout" else 60).dispatch(how) for how in hows]
    tickets += [limited.dispatch("missing", note)]
    tickets[6].cancel()
    note.delete()
    project.worker()
    wait_until_free()
    wait_until(lambda: all(ticket.status not in ("waiting", "running") for ticket in tickets))
    statuses = "succeeded failed failed skipped failed failed cancelled skipped"
    assert [ticket.status for ticket in tickets] == statuses.split()


@pytest.mark.stores("sqlite")
def test_a_job_that_cannot_be_decoded_frees_its_keys(project, journal):
    limited = work.options(unique=Unique(until="finished"), concurrency=Concurrency(2))
    for label in (b"", "cut", "behind"):
        limited.dispatch(label)
    damaged, cut = QueuedJob.objects.order_by("id")
    damaged.envelope, cut.envelope = damaged.envelope.replace('"bytes"', '"what"'), cut.envelope[:-9]
    damaged.save()
    cut.save()
    project.drain()
    assert (journal.labels("started"), FailedJob.objects.count(), Hold.objects.count()) == (["behind"], 2, 0)


@pytest.mark.stores("postgresql", "redis")
def test_a_slot_lasts_as_long_as_its_job_and_survives_its_worker(project, journal):
    project.configure(LEASE=1)
    alone = held.options(concurrency=Concurrency(1), timeout=3600)
    dispatch_many(map(alone.job, ["first", "second"]))
    doomed = project.worker("--threads", 2)
    journal.wait_for("started")
    doomed.kill()
    project.configure(LEASE=5)
    project.worker("--threads", 2)
    journal.wait_for("started", 2)
    journal.open_gate("first")
    journal.wait_for("started", 3)
    assert journal.labels("started") == ["first", "first", "second"]


@pytest.mark.stores(*LOCKING, "redis")
def test_a_waiter_that_commits_after_the_last_job_ends_still_runs(project, journal):
    alone = held.options(concurrency=Concurrency(1))
    alone.dispatch()
    project.worker()
    journal.wait_for("started")
    with other_transaction() as inside:
        inside(dispatch_many, [alone.job()] * 3)
        journal.open_gate()
        wait_until_free()
    journal.wait_for("finished", 4)
    wait_until_free()


@pytest.mark.stores(*LOCKING)
def test_cancelling_waiters_while_they_are_invited_strands_none(project, journal):
    alone = work.options(concurrency=Concurrency(1), track=True)
    project.worker()
    with transaction.atomic():
        tickets = [alone.dispatch(number) for number in range(40)]
    at_once(2, lambda half: [ticket.cancel() for ticket in tickets[half * 2 :: 4]])
    wait_until_free()
    assert {ticket.status for ticket in tickets[1::2]} == {"succeeded"}


@pytest.mark.parametrize("connection", ["database", "sync"])
@pytest.mark.stores("postgresql")
def test_limits_hold_inside_batches_and_chains(project, journal, connection):
    project.configure(DEFAULT=connection)
    limited = work.options(concurrency=Concurrency(1, name="one"), rate_limit=RateLimit(100), unique=True)
    members = [chain(limited.job(f"{number}a", seconds=0.01), limited.job(f"{number}b")) for number in range(4)]
    flow = dispatch(batch([*members, limited.job("twice"), limited.job("twice")], then=mark.job("then")))
    project.drain("database", "--threads", 3)

    flow.refresh_from_db()
    assert (flow.succeeded, flow.skipped, journal.labels(), most_at_once(journal)) == (5, 1, ["then"], 1)
    assert not Hold.objects.exclude(state=Hold.State.SPENT).exists()


def test_the_sync_driver_keeps_limits_without_waiting(db, settings, journal):
    settings.JOBS = {"DEFAULT": "sync"}
    with transaction.atomic():
        for number in range(3):
            mark.options(unique=True).dispatch("unique")
            work.options(debounce=Debounce(60, key="key")).dispatch(number)
            mark.options(concurrency=Concurrency(1), rate_limit=RateLimit(1, per=60)).dispatch(number)
    assert (journal.labels(), journal.labels("started")) == (["unique", 0, 1, 2], [2])
    assert not Hold.objects.exists()


@pytest.mark.stores("sqlite", *LOCKING)
def test_clearing_holds_in_the_admin_loses_and_strands_nothing(project, journal):
    project.override(ALLOWED_HOSTS=["testserver"])
    alone = mark.options(concurrency=Concurrency(1, name="<b>one</b>"))
    stuck = alone.options(queue="unserved").dispatch("stuck")
    second, third = alone.dispatch("second"), alone.dispatch("third")
    mark.options(unique=True).dispatch("fourth")
    mark.options(debounce=Debounce(0.001)).dispatch("fifth")
    viewer, operator = staff("view_hold"), staff("view_hold", "delete_hold")

    page = viewer.get(HOLDS, {"q": stuck.id}).text
    assert ("&lt;b&gt;one" in page, second.id in page, "Clear…" in page) == (True, False, False)
    assert "Cleared 1 hold." in press(press(operator.get(HOLDS), "Clear…", stuck.id), "Clear").text
    assert list(JobRecord.objects.filter(state=JobRecord.State.BLOCKED).values_list("id", flat=True)) == [third.id]
    clear_holds(Hold.objects.exclude(job_id=second.id))

    project.drain()
    assert (sorted(journal.labels()), Hold.objects.count()) == (["fifth", "fourth", "second", "third"], 0)


@pytest.mark.stores("postgresql")
def test_an_ordered_job_keeps_its_slot_from_an_earlier_one_that_commits_late(project, journal):
    ordered = work.options(concurrency=Concurrency(1, ordered=True), backoff=2)
    with other_transaction() as inside:
        inside(lambda: ordered.dispatch("late"))
        ordered.dispatch("first", stumbles="error")
        project.worker()
        journal.wait_for("started")

    journal.wait_for("finished", 3)

    assert journal.labels("started") == ["first", "first", "late"]

"""Interleavings of workers, producers and operators, each forced by a hook."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.db import transaction

from django_jobs import Concurrency, Debounce, RateLimit, Release, Ticket, batch, chain, current_job, dispatch
from django_jobs.core.context import CleanContexts
from django_jobs.db import access
from django_jobs.execution.history import History
from django_jobs.execution.run import Run
from django_jobs.features.flows import cancelling, progression, state
from django_jobs.features.limits import holds, slots, uniqueness
from django_jobs.lifecycle import transitions
from django_jobs.lifecycle.features import sweep_features
from django_jobs.models import FailedJob, Hold, JobRecord
from tests.flows.conftest import counts
from tests.limits.producers import LOCKING, at_once, lock_waits, other_transaction
from tests.sample.jobs.basic import explode, mark
from tests.sample.jobs.limited import work
from tests.support.servers import wait_until

pytestmark = pytest.mark.stores("postgresql")
alone = mark.options(concurrency=Concurrency(1, name="key"))


def elsewhere(action):
    return at_once(1, lambda _: action())[0]


def before_first_call(monkeypatch, owner, name, action):
    function = getattr(owner, name)

    def hooked(*arguments, **keywords):
        monkeypatch.setattr(owner, name, function)
        action()
        return function(*arguments, **keywords)

    monkeypatch.setattr(owner, name, hooked)


@contextmanager
def meanwhile(monkeypatch, owner, name, action):
    """At that call, `action` runs elsewhere until it ends or waits for a lock. It must give True in the end."""
    started = []

    def begin():
        started.append(thread.submit(elsewhere, action))
        wait_until(lambda: started[0].done() or elsewhere(lock_waits))

    before_first_call(monkeypatch, owner, name, begin)
    with ThreadPoolExecutor(1) as thread:
        yield
    assert started[0].result()


@pytest.mark.parametrize("trouble", ["crash", "last crash", "no code", "no language"])
def test_the_old_message_of_a_blocked_job_changes_nothing(project, journal, hand, monkeypatch, trouble):
    first = explode.options(concurrency=Concurrency(1, name="key", ordered=True), tries=2).dispatch("first")
    hand.finish(*hand.claim())  # Between its tries, it has the slot.
    [retry] = hand.claim()
    flow = dispatch(batch([alone.options(delay=0.001).job("blocked")]))
    [message] = wait_until(hand.claim)
    assert hand.run(message).ending == "parked"

    if trouble == "no code":
        message.body = message.body.replace("basic.mark", "basic.unknown")
    if trouble == "no language":
        before_first_call(monkeypatch, CleanContexts, "_with_locale", lambda: {}["xx"])
    assert hand.run(message, {"crash": History(death="killed"), "last crash": History(9)}.get(trouble)).is_final
    hand.driver.exchange([message], [], 0)
    hand.finish(retry)
    hand.drain()

    assert (journal.labels(), counts(flow)) == (["first", "first", "blocked"], (1, 0, 0, 0))
    assert ([failed.job_id for failed in FailedJob.objects.all()], Hold.objects.count()) == ([first.id], 0)


def test_a_unique_job_that_waits_for_its_duplicates_commit_spends_none_of_its_rate(project, journal, hand):
    hourly = mark.options(unique=True, rate_limit=RateLimit(1, per=3600))
    hourly.dispatch("a")
    with other_transaction() as inside:
        assert inside(hourly.dispatch, "a").duplicate
        hand.finish(*hand.claim())

    hand.finish(*wait_until(hand.claim))

    assert journal.labels() == ["a"]


def test_a_debounced_job_that_is_superseded_as_it_starts_does_not_run(project, journal, hand, monkeypatch):
    debounced = work.options(debounce=Debounce(0.001, key="key"))
    debounced.dispatch("old")
    debounced.dispatch("new")
    wait_until(lambda: project.stats().ready == 2)
    old, new = hand.claim()
    before_first_call(monkeypatch, holds, "lock_keys", lambda: elsewhere(lambda: hand.finish(new)))

    hand.finish(old)

    assert journal.labels("finished") == ["new"]


def test_a_unique_job_that_has_just_been_superseded_absorbs_no_dispatch(project, journal, hand, monkeypatch):
    unique = mark.options(unique=True)
    with other_transaction() as inside, transaction.atomic():
        inside(unique.dispatch)
        unique.dispatch()
    first, second = hand.claim()
    before_first_call(monkeypatch, uniqueness, "_pin", lambda: elsewhere(lambda: hand.finish(second)))

    with transaction.atomic():
        assert not unique.dispatch().duplicate

    hand.finish(first)
    hand.drain()
    assert len(journal.labels()) == 2


@pytest.mark.stores(*LOCKING)
@pytest.mark.parametrize("limit", [{"unique": True}, {"concurrency": Concurrency(2)}], ids=min)
def test_a_cancel_does_not_wait_for_a_member_that_has_begun_to_end(project, hand, monkeypatch, limit):
    flow = dispatch(batch(map(mark.options(**limit).job, "ab")))
    ending, other = hand.claim()
    before_first_call(monkeypatch, state, "lock", lambda: elsewhere(flow.cancel))

    hand.finish(ending)

    hand.finish(other)
    assert (flow.cancelled, counts(flow), Hold.objects.count()) == (True, (1, 0, 1, 0), 0)


@pytest.mark.stores(*LOCKING)
@pytest.mark.parametrize("is_cancelled", [False, True], ids=["succeeds", "is cancelled between tries"])
def test_a_cancel_in_a_transaction_does_not_deadlock_with_a_member_that_has_its_key(
    project, hand, monkeypatch, is_cancelled
):
    def call_off():
        elsewhere(Ticket(current_job().id).cancel)
        raise Release(0)

    flow = dispatch(batch(map(mark.options(concurrency=Concurrency(2), track=True).job, "ab")))
    ending, other = hand.claim()
    if is_cancelled:
        before_first_call(monkeypatch, Run, "_load", call_off)
    monkeypatch.setattr(
        type(access.get_dialect()), "is_conflict", lambda *arguments: pytest.fail("The cancel met a deadlock.")
    )
    monkeypatch.setattr(access, "_CONTENTION_RETRIES", 0)

    with meanwhile(monkeypatch, slots, "unblock_waiters", transaction.atomic(flow.cancel)):
        assert hand.finish(ending).is_final

    hand.finish(other)
    assert (counts(flow), Hold.objects.count()) == ((0, 0, 2, 0) if is_cancelled else (1, 0, 1, 0), 0)


def test_a_blocked_member_does_not_start_while_it_is_being_cancelled(project, journal, hand, monkeypatch):
    alone.dispatch("outside")
    flow = dispatch(batch([alone.job("member")]))
    alone.dispatch("next")
    before_first_call(monkeypatch, cancelling, "finish", lambda: elsewhere(hand.drain))

    flow.cancel()

    sweep_features()
    hand.drain()
    assert (journal.labels(), counts(flow)) == (["outside", "next"], (0, 0, 1, 0))


@pytest.mark.stores(*LOCKING)
def test_a_member_that_is_cancelled_as_it_is_unblocked_absorbs_no_dispatch(project, journal, hand, monkeypatch):
    unique = alone.options(unique=True)
    unique.dispatch("outside")
    flow = dispatch(batch([unique.job("again")]))

    with meanwhile(monkeypatch, transitions, "send_queued", flow.cancel):
        hand.finish(*hand.claim())

    assert not unique.dispatch("again").duplicate
    hand.drain()
    assert (journal.labels(), counts(flow)) == (["outside", "again"], (0, 0, 1, 0))


@pytest.mark.stores(*LOCKING)
def test_a_member_that_is_cancelled_as_it_is_blocked_absorbs_no_dispatch(project, journal, hand, monkeypatch):
    unique = alone.options(unique=True)
    explode.options(concurrency=Concurrency(1, name="key", ordered=True), tries=2).dispatch("first")
    hand.finish(*hand.claim())  # Between its tries, it has the slot.
    [retry] = hand.claim()
    flow = dispatch(batch([unique.options(delay=0.001).job("again")]))

    with meanwhile(monkeypatch, slots, "unblock_waiters", flow.cancel):
        assert hand.finish(*wait_until(hand.claim)).ending == "parked"

    assert not unique.dispatch("again").duplicate
    hand.finish(retry)
    hand.drain()
    assert (journal.labels(), counts(flow)) == (["first", "first", "again"], (0, 0, 1, 0))


def test_cancelling_a_link_as_its_turn_comes_spares_the_callers_transaction(project, journal, hand, monkeypatch):
    flow = dispatch(chain(mark.job("a"), mark.options(track=True).job("b")))
    ticket = Ticket(JobRecord.objects.get(state=JobRecord.State.PENDING).id)

    with meanwhile(monkeypatch, progression, "advance", transaction.atomic(ticket.cancel)):
        hand.finish(*hand.claim())

    hand.drain()
    assert (journal.labels(), counts(flow), ticket.status) == (["a"], (1, 0, 1, 0), "cancelled")

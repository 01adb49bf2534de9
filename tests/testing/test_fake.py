import os
import subprocess
import sys
from contextlib import suppress
from datetime import timedelta
from unittest.mock import ANY
from uuid import UUID

import pytest
from django.core.exceptions import SynchronousOnlyOperation
from django.db import IntegrityError, connection, transaction
from django.test import SimpleTestCase, TestCase
from django.utils import timezone

from django_jobs import (
    Concurrency,
    Debounce,
    Fail,
    Job,
    RateLimit,
    Release,
    Ticket,
    batch,
    chain,
    current_job,
    dispatch,
    dispatch_many,
    job,
    schedule,
)
from django_jobs.exceptions import InvalidJob, InvalidOption
from django_jobs.features.schedules.declaring import declared
from django_jobs.models import FailedJob, QueuedJob
from django_jobs.testing import fake
from django_jobs.testing.patterns import JobPattern
from tests.sample.models import Note

ran = []


@pytest.fixture(autouse=True)
def _fresh():
    ran.clear()


@job
def say(word="hi"):
    ran.append(word)
    return word


@job(backoff=[10, 20])
def flaky(failures):
    ran.append(current_job().attempt)
    if current_job().attempt <= failures:
        raise ConnectionError("down")


@flaky.on_failure
def gave_up(error):
    ran.append("hook")


@job
def restless():
    raise Release


@job(tries=1)
def clash(catches):
    row = Note.objects.create(text="before")
    with suppress(*[IntegrityError] * catches):
        Note.objects.create(id=row.id)
    Note.objects.create(text="after")
    transaction.on_commit(lambda: ran.append("committed"))


class Count(Job):
    note: Note

    async def handle(self):
        ran.append(await Note.objects.acount())
        await say.adispatch("child")


@fake()
class InATestCase(TestCase):
    def test_only_committed_blocks_dispatch(self):
        with transaction.atomic():
            say.dispatch("kept")
            with suppress(ZeroDivisionError), transaction.atomic():
                say.dispatch("dropped")
                dispatch(chain(say.job("dropped")))
                raise ZeroDivisionError
            self.queue.assert_nothing_dispatched()
        assert (self.queue.drain(), ran, self.queue.flows) == (1, ["kept"], [])
        assert [each.arguments for each in self.queue.dispatched] == [{"word": "kept"}]
        assert not QueuedJob.objects.exists()

    async def test_async(self):
        note = await Note.objects.acreate()
        await Count.options(delay=5).adispatch(note)
        self.queue.assert_dispatched(Count(note), delay=5)
        await self.queue.atravel(5)
        await self.queue.adrain()
        self.queue.assert_dispatched(say.job("child"))
        assert ran == [1, "child"]


class WithNoDatabase(SimpleTestCase):
    @fake(twice=True)
    def test_plain_jobs_run_retry_and_fail(self, queue):
        say.dispatch()
        flaky.dispatch(9)
        with pytest.raises(ConnectionError):
            queue.drain(wait=True)
        assert ran == ["hi", "hi", 1, 2, 3, "hook"]


@fake()
def test_every_connection_is_caught_with_no_driver_or_database(settings, queue):
    settings.JOBS = {"CONNECTIONS": {"far": {"DRIVER": "not.Installed", "URL": "x"}}}
    say.options(connection="far").dispatch(1)
    say.options(connection="sync", priority=1).dispatch(2)
    queue.assert_dispatched(say, times=1, connection="far")
    assert ran == []
    queue.travel(days=400)
    queue.drain()
    assert ran == [2, 1]


def test_assertions_match_arguments_as_they_were_and_show_what_was_there(jobs):
    words = ["a"]
    say.options(delay=timezone.now() + timedelta(minutes=15), queue="mail").dispatch(words)
    words.append("b")
    dispatch_many([say.job()], tries=7)
    jobs.assert_dispatched(say.job(["a"]), delay=timedelta(minutes=15), queue="mail")
    jobs.assert_dispatched(say.job("hi"), tries=7, delay=None)
    jobs.assert_dispatched(say.job(ANY), times=2)
    jobs.assert_not_dispatched(Count)
    for wrong in (
        lambda: jobs.assert_dispatched(say.job(words)),
        lambda: jobs.assert_dispatched(say, times=1),
        lambda: jobs.assert_dispatched(say, delay=60),
        lambda: jobs.assert_not_dispatched(say, queue="mail"),
        jobs.assert_chained,
        jobs.assert_nothing_dispatched,
    ):
        with pytest.raises(AssertionError, match=r"Dispatched:\n.*say\(word=\['a'\]\) with queue='mail', delay="):
            wrong()
    with pytest.raises(InvalidJob, match="No job is named"):
        jobs.assert_not_dispatched("sya")
    with pytest.raises(InvalidOption, match="no option 'dealy'"):
        jobs.assert_not_dispatched(say, dealy=1)


def test_chains_and_batches(jobs, db):
    flow = dispatch(chain(say.job(1), batch([say.job(2), say.job(3)], name="pair"), then=say.job(4)), delay=9)
    jobs.assert_chained(say.job(1), batch([say, say]), then=say.job(4), times=1)
    jobs.assert_batched([say, say.job(2)], name="pair")
    jobs.assert_dispatched(say.job(1), delay=9)
    with pytest.raises(AssertionError, match=r"batch\(.*say\(word=2\), .*say\(word=3\), name='pair'\)"):
        jobs.assert_batched([say.job(2), say.job(2)])
    with pytest.raises(AssertionError, match="found 0"):
        jobs.assert_chained(batch([say, say]), say)
    jobs.drain(wait=True)
    flow.refresh_from_db()
    assert (ran, flow.finished) == ([1, 2, 3, 4], True)


def test_travel_moves_through_backoff_and_a_failure_is_raised(jobs, db):
    flaky.dispatch(9)
    for seconds, expected in [(0, [1]), (9, [1]), (1, [1, 2])]:
        jobs.travel(seconds)
        jobs.drain()
        assert ran == expected
    jobs.travel(seconds=20)
    with pytest.raises(ConnectionError, match=r"flaky failed with this"):
        jobs.drain()
    FailedJob.objects.get().retry()
    jobs.drain(wait=True, raises=ConnectionError)
    with pytest.raises(AssertionError, match="No job raised"):
        jobs.drain(raises=Fail)
    with pytest.raises(InvalidOption, match="only forward"):
        jobs.travel(-1)


def test_retry_until_goes_by_the_moved_clock(jobs, db):
    flaky.options(retry_until=65).dispatch(99)
    jobs.travel(hours=1, drain=True, raises=ConnectionError, schedules=False)
    assert ran == [1, 2, 3, 4, "hook"]


def test_an_error_that_still_waits_for_its_retry_fails_the_test():
    @fake()
    def a_test(queue, **expected):
        flaky.dispatch(1)
        queue.drain(**expected)

    with pytest.raises(AssertionError, match="flaky raised ConnectionError"):
        a_test()
    a_test(raises=ConnectionError)
    a_test(wait=True)


def test_endless_releases_are_bounded_and_many_jobs_are_not(jobs):
    dispatch_many(say.job(n) for n in range(30))
    assert jobs.drain(max_runs=5) == 30
    restless.dispatch()
    with pytest.raises(AssertionError, match=r"after 5 reruns.*restless"):
        jobs.drain(max_runs=5)


def test_limits_and_tracking(jobs, db):
    for n in range(5):
        say.options(rate_limit=RateLimit(2, per=60)).dispatch(n)
    for seconds, count in [(0, 2), (59, 2), (1, 4), (60, 5)]:
        jobs.travel(seconds)
        jobs.drain()
        assert ran == list(range(count))
    ran.clear()
    for word in "ab":
        say.options(debounce=Debounce(30, key=lambda word: 1)).dispatch(word)
        say.options(unique=True).dispatch("once")
        ticket = say.options(concurrency=Concurrency(1), track=True).dispatch(word.upper())
    jobs.assert_dispatched(say.job("once"), times=1)
    with pytest.raises(InvalidJob, match="wait for ever"):
        ticket.wait()
    jobs.drain()
    assert (ran, ticket.result) == (["once", "A", "B"], "B")
    jobs.travel(30, drain=True)
    assert ran[3:] == ["b"]


def test_twice_repeats_handlers_but_not_atomic_ones_or_counts(jobs, db):
    jobs.twice = True
    say.dispatch("plain")
    say.options(atomic=True).dispatch("atomic")
    flow = dispatch(chain(say.job(1), say.job(2)))
    jobs.drain()
    flow.refresh_from_db()
    assert (ran, flow.succeeded) == (["plain", "plain", "atomic", 1, 1, 2, 2], 2)


@pytest.mark.parametrize("drain", [False, True])
def test_travel_dispatches_each_slot_of_a_schedule(drain, jobs, db, request):
    daily = schedule(lambda: ran.append(current_job().scheduled_for.hour), "0 9 * * *", name="daily")
    request.addfinalizer(lambda: declared.remove(daily))
    jobs.travel(days=3, drain=drain, schedules=["daily"])
    assert len(ran) == 3 * drain
    jobs.drain()
    assert ran == [9, 9, 9]
    with pytest.raises(AssertionError, match="schedules=False"):
        jobs.travel(days=3000, schedules=["daily"])


@pytest.mark.stores("sqlite", "postgresql")
def test_a_database_error_costs_a_job_what_it_would_on_a_worker(project):
    with transaction.atomic(), fake() as queue:
        connection.atomic_blocks[0]._from_testcase = True
        clash.dispatch(catches=False)
        clash.dispatch(catches=True)
        clash.options(atomic=True).dispatch(catches=False)
        dispatch(chain(say.options(rate_limit=RateLimit(1, per=9)).job(n) for n in (1, 2)))
        queue.drain(raises=IntegrityError, wait=True)
        assert list(Note.objects.order_by("id").values_list("text", flat=True)) == ["before", "before", "after"]
        assert (FailedJob.objects.count(), ran) == (2, ["committed", 1, 2])


def test_the_plugin_imports_nothing_in_a_project_without_django(tmp_path):
    (tmp_path / "test_plain.py").write_text(
        "import sys\ndef test(): assert 'django_jobs.testing.plugin' in sys.modules and 'django' not in sys.modules"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("DJANGO", "PYTEST"))}
    command = [sys.executable, "-m", "pytest", "-p", "django_jobs"]
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_argument_in_the_place_of_times_is_explained(db, jobs):
    with pytest.raises(InvalidJob, match=r"my_job\.job"):
        jobs.assert_dispatched(say, "hello")


def test_members_in_another_order_are_matched_without_comparing_every_pair(db, jobs, monkeypatch):
    dispatch(batch(map(say.job, range(200))))
    compared, matches = [], JobPattern.matches
    monkeypatch.setattr(JobPattern, "matches", lambda *pair: compared.append(pair) or matches(*pair))

    jobs.assert_batched([say] * 100 + [say.job(number) for number in reversed(range(100))])

    assert len(compared) < 400


def test_habits_from_other_queues_work_or_name_their_fix(db, jobs):
    assert dispatch(batch(say.job("a"), say.job("b"))).total == 2
    with pytest.raises(InvalidJob, match=r"dispatch\(my_function\.job"):
        dispatch(say, "hello")
    with pytest.raises(AttributeError, match=r"ticket\.wait\(\)"):
        say.dispatch().get()
    with pytest.raises(InvalidJob, match="before the arguments"):
        say.job().options(delay=1)
    assert dispatch(batch([], name=None)).name == ""
    assert Ticket(UUID(say.options(track=True).dispatch().id)).status == "waiting"


def test_async_jobs_reach_their_batch_and_chain(db, jobs):
    @job
    def refuse():
        raise Fail("No.")

    @job(tries=1)
    async def link():
        with pytest.raises(SynchronousOnlyOperation, match="aappend"):
            current_job().chain.append(say.job("never"))
        await current_job().chain.aappend(say.job("last"))
        await current_job().chain.aprepend(say.job("next"))
        assert await (await current_job().abatch()).aadd(refuse.job()) == 1

    @job(tries=1)
    async def callback():
        with pytest.raises(SynchronousOnlyOperation, match="aerror"):
            ran.append(current_job().error)
        ran.append(bool(await current_job().aerror()))

    dispatch(batch([chain(link.job(), say.job("third"))], finally_=callback.job()))
    jobs.drain(raises=Fail)

    assert ran == ["next", "third", "last", True]


@fake()
class Faked(SimpleTestCase):
    pass


class TestASubclassWithItsOwnSetUp(Faked):
    def setUp(self):
        say.dispatch("in setUp")

    def test_keeps_the_fake(self):
        assert len(self.queue.assert_dispatched(say.job("in setUp"))) == 1


def test_the_kit_needs_no_import_of_its_own():
    assert subprocess.run([sys.executable, "-c", "import django_jobs; django_jobs.testing.__name__"]).returncode == 0

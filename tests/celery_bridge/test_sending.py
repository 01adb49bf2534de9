"""What becomes of a call of delay() or apply_async()."""

import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import reduce
from uuid import uuid4

import pytest
from celery import chain, chord, group
from celery.exceptions import OperationalError
from django.db import transaction
from django.test import TestCase
from kombu.exceptions import ContentDisallowed, EncodeError

from django_jobs import batch, dispatch
from django_jobs.exceptions import InvalidJob, InvalidOption
from tests.support.servers import HOST, free_port

pytestmark = pytest.mark.stores("sqlite")


def test_a_task_is_refused_in_place_of_a_job(tasks, queue):
    for task in (tasks.add, tasks.add.s(1, 2), tasks.add.s(1, 2) | tasks.add.s(3)):
        with pytest.raises(InvalidJob, match="not a Celery task or signature"):
            dispatch(batch([task]))
    assert not queue.dispatched


def test_the_fake_sees_a_task_under_its_own_name(tasks, queue):
    result = tasks.add.delay(2, y=3)

    queue.assert_dispatched(tasks.add, times=1, queue="default")
    assert queue.dispatched[0].name == "shop.add"
    assert queue.dispatched[0].arguments == {"x": 2, "y": 3}
    assert queue.drain() == 1
    assert result.get() == 5


def test_arguments_arrive_as_celerys_serializer_delivers_them(tasks, queue):
    values = [datetime(2030, 1, 2, tzinfo=UTC), Decimal("1.10"), uuid4(), b"\xff", "é\0", {"$type": 1}, 2**70]

    result = tasks.echo.delay((1, 2), *values, args="a keyword", kwargs={1: None})
    queue.drain()

    assert result.get() == [[[1, 2], *values], {"args": "a keyword", "kwargs": {"1": None}}]


@pytest.mark.parametrize("depth", [*range(12, 18), 40])
def test_arguments_may_be_nested_deeper_than_a_jobs(tasks, queue, depth):
    value = reduce(lambda inner, _: {"$type": inner}, range(depth), 1)

    result = tasks.echo.delay(value)
    queue.drain()

    assert result.get() == [[value], {}]


def test_a_chord_can_wait_for_a_long_chain(tasks, queue):
    result = chord([chain([tasks.add.si(1, 1)] * 20)], tasks.total.s()).delay()
    queue.drain()

    assert result.result == 2


def test_a_compressed_message_is_read(tasks, queue):
    result = tasks.add.apply_async((1, 2), compression="gzip")
    queue.drain()

    assert result.get() == 3


def test_content_that_is_not_accepted_is_never_loaded(tasks, queue, journal):
    result = tasks.note.apply_async(["pickled"], serializer="pickle", ignore_result=False)

    queue.drain(raises=ContentDisallowed)

    assert journal.labels() == []
    assert result.state == "FAILURE"


def test_celery_refuses_bad_arguments_at_the_call(tasks, queue):
    with pytest.raises(EncodeError):
        tasks.add.delay(1, object())
    with pytest.raises(TypeError, match="missing 1 required"):
        tasks.add.delay(1)

    queue.assert_nothing_dispatched()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"queue": "celery"}, {"queue": "default"}),
        ({"queue": "mail"}, {"queue": "mail"}),
        ({"exchange": "news", "routing_key": "feed.rss"}, {"queue": "feeds"}),
        ({"priority": 7}, {"priority": 7}),
        ({"priority": 255}, {"priority": 100}),
        ({"time_limit": 30}, {"timeout": 30}),
        ({}, {"tries": 1, "timeout": None, "max_crashes": 0}),
    ],
)
def test_celerys_options_become_the_jobs(tasks, queue, options, expected):
    tasks.add.apply_async((1, 2), **options)

    queue.assert_dispatched(tasks.add, **expected)


@pytest.mark.parametrize("options", [{"priority_steps": [0, 3, 6, 9]}, {"queue_order_strategy": "priority"}])
def test_priorities_that_are_numbered_for_redis_keep_their_order(app, tasks, queue, options):
    with app.connection_for_write(transport_options=options) as connection:
        tasks.add.apply_async((1, 2), priority=6, connection=connection)

    queue.assert_dispatched(tasks.add, priority=-6)


def test_task_routes_choose_the_queue(tasks, queue):
    tasks.routed.delay()

    queue.assert_dispatched(tasks.routed, queue="reports")


def test_a_routing_key_that_leads_nowhere_is_refused(tasks, queue):
    with pytest.raises(InvalidJob, match="bound to the exchange 'news' with the key 'sport'"):
        tasks.add.apply_async((1, 2), exchange="news", routing_key="sport")


def test_the_projects_default_options_leave_celerys_defaults_alone(project, tasks, queue):
    project.configure(OPTIONS={"tries": 5, "timeout": 10, "atomic": True, "expires": 5})

    tasks.add.delay(1, 2)

    queue.assert_dispatched(tasks.add, tries=1, timeout=None, atomic=False, expires=None)


def test_the_url_names_a_connection(project, app, tasks):
    project.configure(CONNECTIONS={"Inline": {"DRIVER": "sync"}})

    with app.connection_for_write("django-jobs://Inline") as connection:
        assert tasks.add.apply_async((1, 2), connection=connection).get() == 3
    with app.connection_for_write("django-jobs://typo") as connection, pytest.raises(InvalidOption, match="typo"):
        tasks.add.apply_async((1, 2), connection=connection)


@pytest.mark.parametrize(
    "options", [lambda: {"countdown": 3600}, lambda: {"eta": datetime.now(UTC) + timedelta(hours=1)}]
)
def test_a_task_waits_for_its_time(tasks, queue, options):
    tasks.add.apply_async((1, 2), **options())

    queue.travel(minutes=55)
    assert queue.drain() == 0
    queue.travel(minutes=10)
    assert queue.drain() == 1


def test_a_task_can_be_sent_to_another_broker(app, queue):
    with app.connection_for_write("memory://") as connection:
        app.send_task("billing.charge", [7], queue="billing", connection=connection)

        assert connection.SimpleQueue("billing").get_nowait().headers["task"] == "billing.charge"
    queue.assert_nothing_dispatched()


def test_always_eager_dispatches_nothing(project, tasks, queue):
    project.override(CELERY_TASK_ALWAYS_EAGER=True)

    assert tasks.add.delay(1, 2).get() == 3
    queue.assert_nothing_dispatched()


def test_a_task_can_be_sent_from_async_code(project, tasks):
    async def view():
        return tasks.add.delay(1, 2).state

    assert asyncio.run(view()) == "PENDING"
    assert project.stats().ready == 1


def test_an_outage_raises_celerys_error(project, tasks):
    down = {"ENGINE": "django.db.backends.postgresql", "NAME": "down", "HOST": HOST, "PORT": free_port()}
    project.use_database(down, migrate=False)

    with pytest.raises(OperationalError):
        tasks.add.delay(1, 2)


@pytest.mark.stores("sqlite", "redis")
class TestInATransaction:
    def test_a_task_commits_and_rolls_back_with_it(self, project, tasks):
        with transaction.atomic():
            tasks.add.delay(1, 2)
            with transaction.atomic():
                tasks.add.delay(3, 4)
                transaction.set_rollback(True)

        assert project.stats().ready == 1

    @pytest.mark.parametrize("canvas", [lambda one: one, lambda one: chain(one, one), lambda one: group(one, one)])
    def test_waiting_before_the_commit_raises(self, tasks, canvas):
        with transaction.atomic(), pytest.raises(RuntimeError, match="sent when this transaction commits"):
            canvas(tasks.add.si(1, 2)).delay().get(timeout=30)

    def test_a_retry_survives_the_rollback_that_it_causes(self, tasks, queue, journal):
        result = tasks.retries_in_a_transaction.delay()

        queue.drain()

        assert result.state == "SUCCESS"
        assert journal.labels() == ["try 1"]

    def test_a_replacement_survives_the_rollback_that_it_causes(self, tasks, queue, journal):
        result = tasks.replaced_in_a_transaction.delay()

        queue.drain()

        assert result.result == 12
        assert journal.labels() == []

    def test_waiting_for_a_task_that_was_committed_earlier_works(self, tasks, queue):
        with transaction.atomic():
            result = tasks.add.delay(1, 2)
        queue.drain()

        with transaction.atomic():
            tasks.add.delay(3, 4)
            assert result.get() == 3


def test_in_a_test_case_the_end_of_an_atomic_block_counts_as_the_commit(tasks, queue):
    test_case = TestCase._enter_atomics()
    try:
        with TestCase.captureOnCommitCallbacks() as callbacks, transaction.atomic():
            result = tasks.add.delay(1, 2)
        queue.drain()

        with transaction.atomic():
            assert result.get() == 3
        assert callbacks == []
    finally:
        TestCase._rollback_atomics(test_case)


@pytest.mark.parametrize(
    "use",
    [
        lambda app: app.control.inspect().active(),
        lambda app: app.control.ping(),
        lambda app: app.control.rate_limit("shop.add", "1/s"),
        lambda app: app.control.shutdown(),
        lambda app: app.control.purge(),
        lambda app: app.control.revoke_by_stamped_headers({"stamp": "1"}),
        lambda app: app.send_task("shop.add", (1, 2), queue="everyone"),
        lambda app: app.events.Receiver(app.connection()).capture(limit=1, timeout=30),
        lambda app: app.events.Dispatcher(app.connection(), buffer_while_offline=False).send("custom"),
        lambda app: app.connection().SimpleQueue("own").get(timeout=30),
    ],
)
def test_what_needs_a_broker_raises(app, queue, use):
    with pytest.raises(NotImplementedError, match="The broker django-jobs:// does not support"):
        use(app)

    queue.assert_nothing_dispatched()

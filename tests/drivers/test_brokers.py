"""What SQS and beanstalkd share."""

from contextlib import contextmanager

import pytest
from django.db import transaction
from django.db.models import F
from hypothesis import given
from hypothesis import strategies as st

from django_jobs.dispatching.outbox import get_outbox
from django_jobs.drivers.base import Return
from django_jobs.drivers.broker import attachments, frames
from django_jobs.drivers.broker.driver import Posting
from django_jobs.exceptions import StoreUnavailable
from django_jobs.models import Attachment, QueuedJob
from django_jobs.testing.contract import QUEUE, bodies, claim, push
from tests.sample.jobs.basic import mark
from tests.support.failures import run
from tests.support.proxy import Proxy
from tests.support.servers import HOST, free_port

pytestmark = pytest.mark.stores("beanstalkd", "sqs")
LARGE = "x" * 1_100_000


def stored_bodies():
    return Attachment.objects.exclude(body="").count()


@contextmanager
def failing(owner, name):
    def fail(*_):
        raise StoreUnavailable("down")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, fail)
        yield


@given(st.text(st.characters(exclude_categories=()) | st.sampled_from("~: ")), st.none() | st.integers(0, 10**6))
def test_any_body_survives_a_frame_of_printable_ascii(body, starts):
    frame = frames.wrap(body, starts)
    assert frame.strip()
    assert frame.isascii()
    assert frame.isprintable()
    assert frames.unwrap(frame) == (body, starts, None, 0)


def test_damaged_bodies_pass_the_brokers_character_set(project):
    sent = ["", " ", "\0\x1b", "\ufffe\ud800", "~3:text:not a frame", f"~:stored:{'0' * 32}:1"]
    push(project.driver, *sent)
    assert sorted(bodies(claim(project.driver))) == sorted(sent)


def test_a_body_past_the_brokers_limit_travels_by_reference(project):
    driver = project.driver
    largest = driver.largest_frame(QUEUE)
    sent = ["x" * size for size in (largest - 1, largest, largest + 1)]
    push(driver, *sent)
    assert stored_bodies() == 1

    claimed = claim(driver)
    assert sorted(bodies(claimed)) == sent
    driver.put_back([Return(message, isolated=True) for message in claimed])
    claimed = claim(driver)
    assert sorted((message.body, message.starts) for message in claimed) == [(body, 0) for body in sent]
    driver.put_back([Return(message) for message in claimed])
    claimed = claim(driver)
    assert sorted(bodies(claimed)) == sent

    driver.exchange(claimed, [], 0)
    assert (stored_bodies(), project.stats()) == (0, (0, 0, 0))


def test_a_reference_is_never_sent_before_its_body_is_committed(project):
    with transaction.atomic():
        push(project.driver, LARGE, "small")
        assert project.stats().ready == 1
    get_outbox(project.store).relay([QUEUE])
    assert sorted(bodies(claim(project.driver))) == ["small", LARGE]


def test_a_duplicate_of_a_finished_reference_is_dropped_and_a_dangling_one_is_shown(project):
    driver = project.driver
    push(driver, LARGE)
    [message] = claim(driver)
    driver.exchange([message], [], 0)
    dangling = frames.refer("0" * 32, 5)
    driver.send(QUEUE, [Posting(QUEUE, message.receipt.frame), Posting(QUEUE, dangling)])
    assert bodies(claim(driver)) == [dangling]
    assert project.stats() == (0, 0, 1)


def test_stored_bodies_go_with_a_failed_push_a_clear_and_old_age(project):
    driver = project.driver
    with failing(driver, "send"), pytest.raises(StoreUnavailable):
        push(driver, LARGE)
    push(driver, LARGE)
    assert (driver.clear(QUEUE), stored_bodies()) == (1, 0)

    attachments.store_body(driver.name, QUEUE, "its producer died")
    assert driver.prune([QUEUE]) == 0
    Attachment.objects.update(written_at=F("written_at") - 16 * 86400_000)
    push(driver, LARGE)
    driver.prune([QUEUE])
    [message] = claim(driver)
    assert message.body == LARGE
    driver.exchange([message], [], 0)
    driver.prune([QUEUE])
    assert (Attachment.objects.count(), stored_bodies()) == (1, 0)


def test_without_the_database_only_the_jobs_that_need_it_wait(project):
    project.configure(LEASE=2)
    push(project.driver, LARGE, "small")
    with failing(attachments, "read"):
        assert bodies(claim(project.driver)) == ["small"]
    assert sum(project.stats()) == 2


def test_a_put_back_that_is_tried_again_makes_one_copy(project):
    driver = project.driver
    push(driver, "a")
    returns = [Return(claim(driver)[0], "b")]
    with failing(driver, "delete"), pytest.raises(StoreUnavailable):
        driver.put_back(returns)
    driver.put_back(returns)
    assert (project.stats(), bodies(claim(driver))) == ((1, 0, 0), ["b"])


def test_a_delay_past_the_limit_waits_in_the_outbox_until_it_fits(project):
    driver, outbox = project.driver, get_outbox(project.store)
    delay = driver.abilities.longest_delay + 7200
    mark.options(delay=delay).dispatch()
    with transaction.atomic():
        mark.options(delay=delay).dispatch()
    push(driver, "retried")
    driver.put_back([Return(claim(driver)[0], "later", delay)])
    assert (outbox.relay([QUEUE]), QueuedJob.objects.count(), project.stats()) == (0, 3, (0, 0, 0))

    QueuedJob.objects.update(until=F("until") - 7201_000, due_at=F("due_at") - 7201_000)
    assert (outbox.relay([QUEUE]), QueuedJob.objects.count(), project.stats()) == (3, 0, (0, 3, 0))


def test_a_dispatch_to_a_dead_or_silent_broker_raises(project):
    key = "ENDPOINT_URL" if project.store == "sqs" else "URL"
    connection = project.settings["JOBS"]["CONNECTIONS"][project.store]
    with Proxy(free_port()) as silent:
        silent.stall()
        for port in (silent.target_port, silent.port):
            url = f"{connection[key].partition(':')[0]}://{HOST}:{port}"
            project.configure(CONNECTIONS={project.store: connection | {key: url, "TIMEOUT": 0.2}})
            with pytest.raises(StoreUnavailable, match=project.store):
                push(project.driver, "a")


def test_queue_check_says_how_many_jobs_it_could_not_see(project):
    for _ in range(3):
        mark.dispatch()
    result = run("queue_check", "--allow-risks")
    unseen = 3 - len(list(project.driver.peek(QUEUE)))
    assert (result.code, f"{unseen} jobs on {project.store} could not be checked" in result.out) == (0, True)

import json
import time
from collections import Counter

import pytest
from botocore.credentials import Credentials
from django.db import transaction
from django.db.models import F

from django_jobs import dispatch_many
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.drivers.base import PartlyPushed, Return
from django_jobs.exceptions import InvalidOption, InvalidSetting, StoreUnavailable
from django_jobs.models import Attachment, QueuedJob
from django_jobs.testing.contract import QUEUE, bodies, claim, eventually, push
from tests.sample.jobs.basic import held, mark
from tests.support.failures import run

pytestmark = pytest.mark.stores("sqs")


@pytest.fixture
def sqs(project, servers):
    server = servers.shared("sqs")
    yield server
    server.control(reset=True)


def calls_since(sqs, before):
    return Counter(sqs.control()) - Counter(before)


def open_long_poll(driver, sqs):
    driver.wait([QUEUE], 0)
    before = sqs.control()
    eventually(lambda: claim(driver) or calls_since(sqs, before)["ReceiveMessage"] >= 2)


def test_batches_are_split_by_count_and_bytes_and_failed_entries_are_sent_again(project, sqs):
    driver = project.driver
    sent = [str(number).ljust(400_000 if number < 5 else 1, "x") for number in range(25)]
    sqs.control(failures=3)
    push(driver, *sent)
    claimed = claim(driver) + claim(driver) + claim(driver)
    sqs.control(failures=3)
    assert driver.renew(claimed) == []
    sqs.control(failures=3)
    driver.exchange(claimed, [], 0)
    assert (sorted(bodies(claimed)), project.stats()) == (sorted(sent), (0, 0, 0))


def test_a_rejected_entry_raises_or_stays_in_the_outbox_and_repeats_no_other(project, sqs):
    sqs.control(poison="rejected")
    with pytest.raises(PartlyPushed, match="InvalidMessageContents") as raised:
        push(project.driver, "a", "rejected", "b")
    assert raised.value.stored == [True, False, True]

    with transaction.atomic():
        dispatch_many(map(mark.job, ["c", "rejected", "d"]))
    with pytest.raises(StoreUnavailable):
        get_outbox("sqs").relay([QUEUE])
    assert (QueuedJob.objects.count(), project.stats().ready) == (1, 4)
    sqs.control(poison=None)
    get_outbox("sqs").relay([QUEUE])
    assert (QueuedJob.objects.count(), project.stats().ready) == (0, 5)


def test_a_duplicated_atomic_job_runs_once(project, sqs, journal):
    sqs.control(duplicates=1)
    mark.options(atomic=True).dispatch("once")
    assert project.stats().ready == 2
    project.drain()
    assert journal.labels() == ["once"]


def test_past_the_longest_visibility_the_lease_is_lost(project, sqs):
    push(project.driver, "a")
    claimed = claim(project.driver)
    sqs.control(longest_visibility=project.driver.reservation)
    assert project.driver.renew(claimed) == claimed


def test_claims_cost_nothing_while_a_long_poll_is_open_and_what_it_brings_is_leased(project, sqs):
    driver = project.driver
    open_long_poll(driver, sqs)
    before = sqs.control()
    assert not any(claim(driver) or driver.wait([QUEUE], 0.01) for _ in range(30))
    assert calls_since(sqs, before) == {}

    driver.api.round_trip = 60  # So that a slow test does not pass for a worker that has no use for it.
    push(driver, "a")
    assert driver.wait([QUEUE], 20)
    [message] = claim(driver, 1)
    driver.close()
    assert message.receipt.expires_at > time.monotonic() + driver.lease


def test_a_later_queue_is_served_once_the_poll_of_an_earlier_one_finds_nothing(project):
    driver, queues = project.driver, ["high", "low"]
    push(driver, "low", queue="low")
    push(driver, "high", "high", "high", queue="high")
    driver.wait(queues, 0)
    driver.api.round_trip = 60  # So that a slow machine does not pass for an empty queue.
    claimed = [eventually(lambda: claim(driver, 1, queues))[0].body for _ in range(4)]
    driver.close()
    assert claimed == ["high", "high", "high", "low"]


@pytest.mark.parametrize("is_closed", [False, True])
def test_what_a_poll_brings_and_no_one_claims_is_given_back_uncounted(project, sqs, is_closed):
    driver = project.driver
    open_long_poll(driver, sqs)
    push(driver, "a")
    assert driver.wait([QUEUE], 20)
    if not is_closed:
        eventually(lambda: project.stats() == (1, 0, 0))
    driver.close()
    assert project.stats() == (1, 0, 0)
    assert [(message.body, message.starts) for message in claim(driver)] == [("a", None)]


def test_a_stopped_workers_poll_holds_a_job_briefly_and_blames_it_for_nothing(project, sqs, journal):
    project.configure(LEASE=600)
    sqs.control(serves_the_departed=True)
    before = sqs.control()
    worker = project.worker()
    eventually(lambda: calls_since(sqs, before)["ReceiveMessage"] >= 2)
    assert worker.stop() == 0
    journal.open_gate()
    held.options(max_crashes=0).dispatch()
    project.drain()
    assert [run["attempt"] for run in journal.entries("started")] == [1]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"priority": 1}, "no priorities"),
        ({"timeout": 13 * 3600}, "Split the job"),
        ({"queue": "mail.bulk"}, "forbids the queue name"),
        ({"queue": "x" * 80}, "With its prefix"),
        ({"queue": "orders.fifo"}, "FIFO queues are not supported"),
    ],
)
def test_what_sqs_cannot_do_is_refused_at_dispatch(project, options, reason):
    with transaction.atomic(), pytest.raises(InvalidOption, match=reason):
        mark.options(**options).dispatch()
    assert not QueuedJob.objects.exists()


def test_what_sqs_cannot_do_is_refused_at_start_up(project):
    assert "forbids the queue name" in run("queue_work", "--queue", "a.b").err
    assert "Split the job" in run("queue_work", "--timeout", "50000").err


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"QUEUE": "orders.fifo"}, "FIFO"),
        ({"QUEUE_URLS": {"default": "http://127.0.0.1/1/orders.fifo"}}, "FIFO"),
        ({"PREFIX": "http://127.0.0.1/1"}, "QUEUE_URLS"),
        ({"REGION": "EU West"}, "eu-west-1"),
        ({"ENDPOINT_URL": "127.0.0.1:4566"}, "http://"),
    ],
)
def test_a_wrong_setting_names_its_fix(project, sqs, params, reason):
    project.use_broker(sqs, **params)
    with pytest.raises(InvalidSetting, match=reason):
        project.stats()


def test_a_queue_that_someone_else_made_is_used_by_url_with_its_limits_and_risks(project, sqs):
    api = project.driver.api
    dead = json.dumps({"deadLetterTargetArn": api.require("dead").attributes["QueueArn"], "maxReceiveCount": 3})
    attributes = {"MaximumMessageSize": "1024", "DelaySeconds": "60", "RedrivePolicy": dead}
    url = api.call("create_queue", QueueName=f"{api.prefix}theirs", Attributes=attributes)["QueueUrl"]
    project.use_broker(sqs, QUEUE_URLS={"a.b": url}, CREATE_QUEUES=False)
    driver = project.driver

    push(driver, "x" * 2000, queue="a.b")

    assert sum(driver.stats("a.b")) == 1
    retention, redrive = driver.risks()
    assert ("4 days" in retention, "redrive" in redrive) == (True, True)
    with pytest.raises(StoreUnavailable, match="SQS has no queue"):
        push(driver, "a")


def test_the_body_of_a_large_job_that_was_given_back_lasts_as_long_as_its_new_message(project):
    def age(days):
        Attachment.objects.update(written_at=F("written_at") - days * 86_400_000)

    push(project.driver, body := "x" * 1_200_000)
    age(13)
    project.driver.put_back([Return(*eventually(lambda: claim(project.driver)))])
    age(3)
    project.driver.prune([QUEUE])

    assert bodies(eventually(lambda: claim(project.driver))) == [body]


@pytest.mark.parametrize("first_key", [None, "expired"])
def test_credentials_are_looked_up_again_after_they_fail(project, sqs, monkeypatch, first_key):
    sqs.control(valid_key="fresh")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, first_key or "")
    with pytest.raises(StoreUnavailable, match=r"Unable to locate credentials|ExpiredToken"):
        push(project.driver, "a")

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "fresh")
    push(project.driver, "b")

    assert bodies(claim(project.driver)) == ["b"]


@pytest.mark.parametrize("error", [RuntimeError("Credentials are still expired."), FileNotFoundError("token")])
def test_a_job_waits_in_the_outbox_whatever_a_credential_provider_raises(project, monkeypatch, error):
    def fail(credentials):
        raise error

    monkeypatch.setattr(Credentials, "get_frozen_credentials", fail)

    mark.dispatch()

    assert QueuedJob.objects.count() == 1


@pytest.mark.parametrize("is_made_elsewhere", [False, True])
def test_a_new_queue_gets_a_second_before_it_is_used(project, sqs, is_made_elsewhere):
    sqs.control(new_queue_delay=1)
    api = project.driver.api
    if is_made_elsewhere:
        api.call("create_queue", QueueName=api.prefix + QUEUE)

    push(project.driver, "a")

    assert project.stats().ready == 1


@pytest.mark.parametrize("prefix", ["shop-", "store"])
def test_the_queues_of_a_longer_prefix_are_not_listed(project, sqs, prefix):
    project.use_broker(sqs, PREFIX=f"{prefix}staging-")
    push(project.driver, "theirs")
    push(project.driver, "theirs", queue="reports")
    project.use_broker(sqs, PREFIX=prefix)
    push(project.driver, "ours", queue="mail")
    push(project.driver, "ours", queue="low-priority")

    project.use_broker(sqs, PREFIX=prefix)  # As another process.

    assert "staging-default" not in project.driver.queues()
    assert "staging-reports" not in project.driver.queues()
    assert {"default", "mail", "low-priority"} <= set(project.driver.queues())

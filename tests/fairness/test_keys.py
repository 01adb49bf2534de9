"""Which key a job gets, and that it keeps the key on every way into a queue."""

import pytest
from django.contrib.auth.models import User
from django.db import transaction

from django_jobs import Concurrency, batch, chain, dispatch, dispatch_many, dispatch_sync
from django_jobs.core import envelope
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.dispatching.route import route_for
from django_jobs.exceptions import InvalidOption
from django_jobs.models import FailedJob
from django_jobs.testing import fake
from django_jobs.testing.verbs import claim
from tests.flows.conftest import Hand
from tests.sample.jobs.basic import mark
from tests.sample.jobs.fair import always_fail, as_tenant, report, serve

CARRIER = "tests.sample.jobs.fair.TenantCarrier"


def body_of(job):
    return route_for(job).serialize(job, "id", '"locale":[null,"UTC"]').body


def key_of(job):
    return envelope.fair_key(body_of(job))


def keys_in(messages):
    return [envelope.fair_key(message.body) for message in messages]


def test_equal_values_are_one_key_in_any_kind_of_job():
    assert key_of(serve.job("acme")) == key_of(report.job())
    assert key_of(serve.job("acme")) == key_of(serve.options(encrypt=True).job("acme", "other"))
    assert key_of(serve.job({"a": 1, "b": 2})) == key_of(serve.job({"b": 2, "a": 1}))


def test_any_value_makes_a_short_key_of_its_own():
    values = ["", "acme", "Acme", "é☃ \0\n\"'%s{x}", "x" * 100_000, 0, 5, "5", (1, 2)]
    keys = {key_of(serve.job(value)) for value in values}
    assert len(keys) == len(values)
    assert {len(key) for key in keys} == {envelope.FAIR_KEY_LENGTH}


def test_arguments_cannot_pose_as_a_key():
    assert key_of(mark.job({"x": 1, "fair": "a" * 12})) == ""
    assert key_of(mark.job(',"fair":"aaaaaaaaaaaa"}')) == ""


def test_an_encrypted_jobs_key_depends_on_the_secret_and_hides_its_value(settings):
    job = serve.options(encrypt=True).job("secret tenant")
    before = key_of(job)
    assert "secret tenant" not in body_of(job)
    settings.SECRET_KEY = "another"
    assert key_of(job) != before


def test_a_fair_carrier_gives_a_key_to_each_job_that_has_none(settings):
    settings.JOBS = {"CONTEXT": [CARRIER]}
    acme, other = key_of(serve.job("acme")), key_of(serve.job("other"))
    assert key_of(mark.job()) == ""
    with as_tenant("acme"):
        assert key_of(mark.job()) == acme
        assert key_of(serve.job(None)) == acme
        assert key_of(serve.job("other")) == other
        assert key_of(mark.options(fair_by=False).job()) == ""


@pytest.mark.parametrize(
    ("fair_by", "message"),
    [("tenat", "no argument 'tenat'.*'tenant'"), (True, "an argument's name"), (["tenant"], "an argument's name")],
)
def test_a_wrong_key_is_explained(fair_by, message):
    with pytest.raises(InvalidOption, match=message):
        key_of(serve.options(fair_by=fair_by).job("acme"))


@pytest.mark.parametrize("driver", ["beanstalkd", "django_jobs.drivers.null.NullDriver"])
def test_a_driver_without_fairness_refuses_keys_and_names_the_way_out(settings, driver):
    settings.JOBS = {"DEFAULT": "it", "CONNECTIONS": {"it": {"DRIVER": driver}}, "CONTEXT": [CARRIER]}
    for job in (serve.job("acme"), mark.job()):
        with pytest.raises(InvalidOption, match=r"'it' cannot let keys take turns.*fair_by=False"):
            dispatch(job)
    settings.JOBS = settings.JOBS | {"CONNECTIONS": {"it": {"DRIVER": driver, "OPTIONS": {"fair_by": False}}}}
    assert key_of(mark.job()) == ""


def test_the_fake_takes_turns_and_a_sync_job_just_runs(db, journal):
    with fake() as jobs:
        dispatch_many([serve.job("big", "big")] * 3 + [mark.job("plain")] * 2 + [serve.job("small", "small")])
        serve.options(priority=1).dispatch("big", "urgent")
        jobs.drain()
    dispatch_sync(serve.job("acme", "sync"))
    assert journal.labels() == ["urgent", "big", "plain", "small", "big", "plain", "big", "sync"]


@pytest.mark.stores("postgresql", "redis")
def test_a_job_keeps_its_key_when_it_is_retried_or_waits_outside_the_queue(project, journal):
    user, hand, seen = User.objects.create(username="ada"), Hand(), []
    always_fail.dispatch(user)
    limited = serve.options(concurrency=Concurrency(1))
    dispatch_many([limited.job(user), limited.job(user)])
    dispatch(chain(serve.job(user), serve.options(delay=0.001).job(user)))
    dispatch(batch([mark.job(user.pk)], then=mark.job(user.pk)), fair_by="label")

    def drain():
        while any(project.stats()):
            for message in hand.claim():
                seen.append(message)
                hand.finish(message)

    drain()
    FailedJob.objects.get().retry()
    drain()

    assert keys_in(seen).count(key_of(serve.job(user))) == 8
    assert keys_in(seen).count(key_of(serve.job(user.pk))) == 2


@pytest.mark.stores("sqlite", "postgresql", "mariadb", "redis")
@pytest.mark.parametrize("sends", [2, 12])  # Redis gets a transaction's first eight from memory.
def test_jobs_that_commit_with_a_transaction_take_turns(project, sends):
    with transaction.atomic():
        for _ in range(sends):
            serve.dispatch("big")
        serve.dispatch("small")
    assert key_of(serve.job("small")) in keys_in(claim(project.driver, 2))


@pytest.mark.stores("redis")
def test_a_backlog_in_the_outbox_does_not_hold_up_another_key(project):
    outbox = get_outbox(project.driver.name)
    jobs = [serve.job("big")] * 1500 + [serve.job("small")]
    outbox.add([route_for(job).serialize(job, f"id{n}", '"locale":[null,"UTC"]') for n, job in enumerate(jobs)])

    assert outbox.relay(["default"]) == 1000
    assert key_of(serve.job("small")) in keys_in(claim(project.driver, 2))


@pytest.mark.stores("sqs")
def test_sqs_gets_the_key_as_the_message_group(project, monkeypatch):
    groups, each = [], project.driver.api.each

    def note_groups(action, queue, entries):
        groups.extend(entry.get("MessageGroupId") for entry in entries if action == "send_message_batch")
        return each(action, queue, entries)

    monkeypatch.setattr(project.driver.api, "each", note_groups)
    dispatch_many([always_fail.job("é ☃"), mark.job()])
    hand = Hand()
    [failing] = [message for message in hand.claim() if "fail_for" in message.body]
    hand.finish(failing)

    key = key_of(serve.job("é ☃"))
    assert groups == [key, None, key]

"""A Redis that is full, read-only, or set up to lose jobs."""

import time

import pytest
import redis
from django.db import transaction

from django_jobs import dispatch_many
from django_jobs.drivers.base import Outgoing, Return
from django_jobs.exceptions import StoreUnavailable
from django_jobs.models import FailedJob, QueuedJob
from django_jobs.testing.contract import outlive_lease
from tests.sample.jobs.basic import mark
from tests.sample.jobs.databases import fail_first
from tests.support.proxy import Proxy
from tests.support.servers import HOST, Redis, wait_until
from tests.support.stores import start

pytestmark = pytest.mark.stores("redis")


def own_redis(project, **settings):
    server = project.own_server(lambda: Redis(**settings))
    return project.stack.enter_context(redis.Redis.from_url(server.url))


def test_a_full_redis_refuses_jobs_and_still_drains_retries_and_renews(project, journal):
    client = own_redis(project)
    project.configure(LEASE=2)
    fail_first.dispatch("gate")
    dispatch_many(mark.job(number) for number in range(50))
    mark.options(delay=0.5).dispatch(50)
    client.config_set("maxmemory", 1)

    with pytest.raises(StoreUnavailable, match="maxmemory"):
        project.driver.push([Outgoing("default", "refused")])
    with transaction.atomic():
        mark.dispatch(51)
    worker = project.worker("--processes", 2)
    journal.wait_for("ran", 51)
    time.sleep(3.5)  # Past the lease and its last chance.
    journal.open_gate()
    project.wait_until_empty()

    assert [entry["attempt"] for entry in journal.entries("started")] == [1, 2]
    assert "Rescued" not in worker.stderr
    client.config_set("maxmemory", 0)
    journal.wait_for("ran", label=51)
    assert worker.stop() == 0
    assert (sorted(journal.labels()), FailedJob.objects.count(), QueuedJob.objects.count()) == (list(range(52)), 0, 0)


def test_every_verb_but_push_works_on_a_full_redis(project):
    client = own_redis(project)
    project.configure(LEASE=1)
    driver = project.driver
    driver.push([Outgoing("default", "a")])
    client.config_set("maxmemory", 1)

    driver.exchange([], ["default"], 1)
    [rescued] = outlive_lease(driver)
    assert driver.renew([rescued], starting=True) == []
    driver.put_back([Return(rescued, "b", delay=600)])

    assert driver.queues() == ["default"]
    assert driver.oldest(["default"]) == {"default": []}  # A message that is not due has no wait.
    assert list(driver.peek("default")) == ["b"]
    assert (driver.stats("default"), driver.clear("default")) == ((0, 1, 0), 1)


def test_eviction_is_a_risk_and_a_hidden_policy_is_not(project, journal):
    client = own_redis(project, appendonly="yes", maxmemory_policy="allkeys-lru")
    mark.dispatch("a")
    assert [client.ttl(key) for key in client.scan_iter()] == [-1] * 3
    assert "allkeys-lru" in project.drain().stdout

    client.execute_command("ACL", "SETUSER", "default", "-info", "-config")
    mark.dispatch("b")

    assert "allkeys-lru" not in project.drain().stdout
    assert journal.labels() == ["a", "b"]


@pytest.fixture
def fail_over(project):
    """Returns a function that moves the address to a new server. Open connections stay on the old, read-only one."""
    old, new = start(Redis, project.stack), start(Redis, project.stack)
    proxy = project.stack.enter_context(Proxy(old.port))
    project.use_broker(old, URL=f"redis://{HOST}:{proxy.port}")

    def fail_over():
        proxy.target_port = new.port
        with redis.Redis.from_url(old.url) as client:
            client.replicaof(HOST, old.port)  # It follows itself, so it never sees the new server's data.

    return fail_over


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_push_leaves_a_connection_that_has_become_read_only(project, fail_over, monkeypatch, is_wrapped):
    read_response = redis.Connection.read_response

    def as_from_redis_6(connection, **options):
        try:
            return read_response(connection, **options)
        except redis.ReadOnlyError as error:
            text = f"Error running script (call to f_1): @user_script:9: @user_script: 9: -READONLY {error}"
            raise redis.ResponseError(text) from None

    if is_wrapped:
        monkeypatch.setattr(redis.Connection, "read_response", as_from_redis_6)
    project.driver.push([Outgoing("default", "before")])
    fail_over()

    project.driver.push([Outgoing("default", "after")])

    assert list(project.driver.peek("default")) == ["after"]


def test_an_idle_worker_leaves_a_server_that_has_become_read_only(project, fail_over, journal):
    project.configure(LEASE=4)
    worker = project.worker("--queue", "high,default")
    mark.dispatch("before")
    journal.wait_for("ran")
    project.wait_until_empty()
    fail_over()

    mark.dispatch("after")

    wait_until(lambda: journal.labels() == ["before", "after"])
    assert worker.stop() == 0

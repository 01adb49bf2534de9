"""A worker survives outages of its store, and no job spends a try on them."""

import time

import pytest
import redis
from django.db import connections

from django_jobs.models import FailedJob
from tests.sample.jobs.basic import held, mark
from tests.sample.jobs.databases import query
from tests.support import stores
from tests.support.proxy import Proxy
from tests.support.servers import HOST, Redis, wait_until


def durable_redis():
    return Redis(appendonly="yes", repl_diskless_sync_delay=0)


def behind_proxy(project, servers):
    """Return a proxy to the store, and the settings for a worker that goes through it."""
    database, broker = stores.STORES[project.store]
    proxy = project.stack.enter_context(Proxy(servers.shared(broker or database).port))
    if not broker:
        return proxy, project.with_database(PORT=proxy.port)
    jobs = project.settings["JOBS"]
    through = jobs["CONNECTIONS"][broker] | {"URL": f"redis://{HOST}:{proxy.port}/0", "TIMEOUT": 4}
    return proxy, {"JOBS": jobs | {"CONNECTIONS": {broker: through}}}


def assert_all_is_well(project, worker, journal, labels):
    project.wait_until_empty()
    assert journal.labels() == labels
    assert list(FailedJob.objects.values_list("exception")) == []
    assert worker.stop() == 0
    assert "Traceback" not in worker.stderr


def restart_when_idle_and_before_an_ack(project, journal, server, changes):
    worker = project.worker(settings=project.with_database(**changes))
    query.dispatch("first")
    project.wait_until_empty()

    server.restart()
    connections["default"].close()
    query.dispatch("after idling", gate="gate")
    began = journal.wait_for("ran", 2)[1]["at"]

    # Wait until the running job counts as slow. A prefetched job would otherwise run during the outage.
    wait_until(lambda: time.time() > began + 0.5)
    query.dispatch("next in line")
    server.stop()
    journal.open_gate()
    journal.wait_for("finished")
    worker.wait_for_output("Cannot reach the queue")
    server.start()
    connections["default"].close()

    assert_all_is_well(project, worker, journal, ["first", "after idling", "next in line"])


@pytest.mark.stores("postgresql", "mariadb")
@pytest.mark.parametrize("max_age", [0, None])
def test_database_restarts_cost_no_try(project, journal, max_age):
    restart_when_idle_and_before_an_ack(project, journal, project.own_server(), {"CONN_MAX_AGE": max_age})


@pytest.mark.stores("postgresql")
def test_database_restarts_cost_no_try_with_a_pool_full_of_dead_connections(project, journal):
    changes = {"OPTIONS": {"pool": {"min_size": 8, "timeout": 10}}}
    restart_when_idle_and_before_an_ack(project, journal, project.own_server(), changes)


@pytest.mark.stores("redis")
def test_redis_restarts_and_failovers_repeat_nothing(project, journal):
    server = project.own_server(durable_redis)
    held.dispatch()
    worker = project.worker("--processes", 2)
    journal.wait_for("started")

    for _ in range(3):
        server.restart()
    mark.dispatch("restarted")
    journal.wait_for("ran")

    other = stores.start(durable_redis, project.stack)
    with redis.Redis.from_url(server.url) as first, redis.Redis.from_url(other.url) as second:
        follow(second, server)
        second.replicaof("NO", "ONE")
        follow(first, other)
        journal.open_gate()
        worker.wait_for_output("read only replica")
        first.replicaof("NO", "ONE")
    mark.dispatch("promoted")

    assert_all_is_well(project, worker, journal, ["restarted", "promoted"])
    assert len(journal.entries("started")) == 1


def follow(replica, primary):
    replica.replicaof(HOST, primary.port)
    wait_until(lambda: replica.info()["master_link_status"] == "up", timeout=30, message="the replica to catch up")


@pytest.mark.stores("postgresql", "mariadb", "redis")
def test_work_resumes_after_connections_are_cut_and_after_a_stall(project, servers, journal):
    project.configure(LEASE=60)
    proxy, settings = behind_proxy(project, servers)
    held.dispatch()
    worker = project.worker(settings=settings)
    journal.wait_for("started")

    proxy.cut()
    mark.dispatch("cut")
    journal.open_gate()
    project.wait_until_empty()

    held.dispatch("stall")
    journal.wait_for("started", 2)
    outages = worker.stderr.count("Cannot reach the queue")
    proxy.stall()
    journal.open_gate("stall")
    wait_until(lambda: worker.stderr.count("Cannot reach the queue") > outages, timeout=30, message="the deadline")
    proxy.resume()
    project.wait_until_empty()
    # A claim that the stall delayed must find nothing, or its job would wait for the lease to expire.
    wait_until(lambda: not proxy.has_abandoned_connections)
    mark.dispatch("stalled")

    assert_all_is_well(project, worker, journal, ["cut", "stalled"])
    assert len(journal.entries("started")) == 2


@pytest.mark.stores("postgresql", "mariadb", "redis")
def test_a_worker_that_starts_while_its_store_is_down_waits_for_it(project, journal):
    server = project.own_server(durable_redis if project.store == "redis" else None)
    query.dispatch("waiting")
    server.stop()

    worker = project.worker()
    worker.wait_for_output("The worker will wait for it")
    server.start()
    connections["default"].close()

    assert_all_is_well(project, worker, journal, ["waiting"])


@pytest.mark.stores("mariadb")
def test_a_worker_that_starts_while_its_database_is_silent_says_so(project, servers, journal):
    proxy, settings = behind_proxy(project, servers)
    mark.dispatch("waiting")
    proxy.stall()

    worker = project.python("-m", "django", "queue_work", settings=settings)
    worker.wait_for_output("The worker will wait for it")
    proxy.resume()

    assert_all_is_well(project, worker, journal, ["waiting"])

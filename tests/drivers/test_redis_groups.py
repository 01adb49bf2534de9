"""Redis Sentinel and Redis Cluster."""

import time
from contextlib import ExitStack

import pytest

from django_jobs import dispatch_many
from django_jobs.drivers.base import Return
from django_jobs.exceptions import StoreUnavailable
from django_jobs.testing.contract import DriverContract, bodies, claim, push
from tests.drivers.test_contract import lease_for
from tests.sample.jobs.basic import held, mark
from tests.support.servers import HOST, free_port, wait_until
from tests.support.servers.redis_groups import RedisCluster, RedisWithSentinel
from tests.support.stores import start

pytestmark = pytest.mark.stores("redis")
QUEUES = ["a", "b", "c"]  # Their slots are on three nodes.


@pytest.fixture(scope="module")
def cluster():
    with ExitStack() as stack:
        yield start(RedisCluster, stack)


@pytest.fixture(scope="module")
def watched():
    with ExitStack() as stack:
        yield start(RedisWithSentinel, stack)


class TestContract(DriverContract):
    @pytest.fixture(params=["cluster", "watched"])
    def driver(self, project, request):
        group = request.getfixturevalue(request.param)
        project.use_broker(group, **group.params)
        project.configure(LEASE=lease_for(request.node))
        return project.driver


def test_queue_order_holds_across_nodes_when_the_first_address_is_down(project, cluster):
    down = f"redis://:{cluster.password}@{HOST}:{free_port()}"
    project.use_broker(cluster, URL=down, CLUSTER=[(HOST, cluster.nodes[1].port)])
    assert len({cluster.owner(queue) for queue in QUEUES}) == 3
    for queue in reversed(QUEUES):
        push(project.driver, f"{queue}1", f"{queue}2", queue=queue)

    first = claim(project.driver, 3, QUEUES)
    second = project.driver.exchange(first, QUEUES, 10).messages

    assert bodies(first + second) == ["a1", "a2", "b1", "b2", "c1", "c2"]
    assert [project.stats(queue).reserved for queue in QUEUES] == [0, 1, 2]


def test_jobs_run_once_while_their_slot_moves(project, cluster, journal):
    project.use_broker(cluster, **cluster.params, TIMEOUT=20)
    worker = project.worker("--queue", "moving,a,b", "--threads", 2)
    held.options(queue="moving").dispatch()
    journal.wait_for("started")
    producer = project.script(
        "import itertools, pathlib, time\n"
        "from tests.sample.jobs.basic import mark\n"
        "for n in itertools.count(1):\n"
        "    mark.options(queue=['moving', 'a', 'b'][n % 3]).dispatch(n)\n"
        "    time.sleep(0.005)\n"
        f"    if pathlib.Path({str(journal.folder / 'gate.open')!r}).exists(): break\n"
        "print(n)"
    )
    for _ in range(2):
        journal.wait_for("ran", len(journal.labels()) + 20)
        cluster.move_slot("moving", midway=lambda: time.sleep(0.05))
    journal.wait_for("ran", len(journal.labels()) + 20)
    journal.open_gate()

    assert producer.wait() == 0
    for queue in ("moving", "a", "b"):
        project.wait_until_empty(queue)
    assert worker.stop() == 0
    assert sorted(journal.labels()) == list(range(1, int(producer.stdout) + 1))
    assert journal.labels("started") == journal.labels("finished") == ["gate"]


def test_a_slow_move_is_an_outage_that_loses_nothing(project, cluster):
    project.use_broker(cluster, **cluster.params, TIMEOUT=3)
    driver = project.driver
    push(driver, "a", queue="slow")
    [message] = claim(driver, queues=["slow"])

    def refused():
        with pytest.raises(StoreUnavailable, match="being moved"):
            driver.put_back([Return(message)])

    cluster.move_slot("slow", midway=refused)
    driver.put_back([Return(message)])
    assert bodies(claim(driver, queues=["slow"])) == ["a"]


def test_without_the_cluster_setting_one_node_works_and_three_name_the_fix(project, cluster, journal):
    project.use_broker(cluster)
    with pytest.raises(StoreUnavailable, match="'CLUSTER': True"):
        claim(project.driver, queues=QUEUES)

    project.own_server(lambda: RedisCluster(primaries=1))
    dispatch_many(mark.options(queue=queue).job(queue) for queue in reversed(QUEUES))
    project.drain("--queue", ",".join(QUEUES))
    assert journal.labels() == QUEUES


def test_a_worker_and_a_producer_carry_on_when_the_primary_dies(project, journal):
    group = start(RedisWithSentinel, project.stack)
    sentinels = [f"{HOST}:{free_port()}", *group.params["SENTINELS"]]
    project.use_broker(group, SENTINELS=sentinels, TIMEOUT=40)
    worker = project.worker("--threads", 2)
    held.dispatch()
    journal.wait_for("started")
    mark.options(delay=1).dispatch("before")
    group.wait_for_replica()

    group.primary.kill()
    group.tell_sentinel("SET", "Jobs", "down-after-milliseconds", 1000)
    mark.dispatch("during")
    journal.wait_for("ran", label="during")
    journal.open_gate()
    mark.dispatch("after")

    project.wait_until_empty()
    assert worker.stop() == 0
    assert set(journal.labels()) == {"before", "during", "after"}
    assert journal.labels("started") == journal.labels("finished") == ["gate"]


def test_a_producer_leaves_a_replaced_primary_that_still_takes_writes(project):
    group = start(RedisWithSentinel, project.stack)
    project.use_broker(group, **group.params)
    push(project.driver, "before")
    group.wait_for_replica()

    group.tell_sentinel("FAILOVER", "Jobs")
    wait_until(lambda: group.tell_sentinel("GET-MASTER-ADDR-BY-NAME", "Jobs")[1] == str(group.replica.port), 30)
    time.sleep(0.25)  # For which an answer is trusted.
    push(project.driver, "after")
    group.primary.kill()
    assert bodies(claim(project.driver)) == ["before", "after"]

    group.sentinel.kill()
    time.sleep(0.25)
    assert project.stats() == (0, 0, 2)


def test_a_wrong_name_or_password_is_explained_without_the_password(project, watched):
    sentinel = f"redis://:hunter2@{HOST}:{watched.sentinel.port}"
    for params, cause in [
        ({"URL": "redis://:hunter2@jobs"}, "'jobs'.* the name in 'sentinel monitor'"),
        ({"URL": "redis://:hunter2@Jobs"}, "invalid username-password"),
        ({"SENTINELS": [sentinel]}, "invalid username-password.* Check 'SENTINELS'"),
    ]:
        project.use_broker(watched, **watched.params | params, TIMEOUT=2)
        with pytest.raises(StoreUnavailable, match=cause) as raised:
            push(project.driver, "a")
        assert "hunter2" not in str(raised.value)

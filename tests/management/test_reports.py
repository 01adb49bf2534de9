import json

import pytest
from django.db.models import Value
from django.db.models.functions import Replace

from django_jobs import Concurrency, batch, chain, dispatch
from django_jobs.core import envelope
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.drivers.base import Outgoing
from django_jobs.models import JobRecord, QueuedJob
from django_jobs.operations.audit import MOST_GROUPS, audit
from django_jobs.operations.waiting import pending_in_flows
from tests.admin.test_pages import superuser
from tests.sample.factories import NoteFactory
from tests.sample.jobs.basic import explode, held, mark
from tests.sample.jobs.operated import Plan, takes
from tests.support.failures import make_failed, run, sealed
from tests.support.servers import Redis


def stored(bound, **changes):
    return Outgoing("default", envelope.dumps(envelope.loads(sealed(bound)[1]) | changes))


def status(*flags):
    result = run("queue_status", "--json", *flags)
    return result.code, {connection["name"]: connection for connection in json.loads(result.out)["connections"]}


@pytest.mark.needs("shows_messages")
def test_status_counts_each_state_and_thresholds_set_the_exit_code(project, journal):
    held.dispatch()
    project.worker()
    journal.wait_for("started")
    run("queue_pause", "--queue", "mail")
    mark.options(delay=3600).dispatch()
    make_failed()
    old = stored(mark.job(), due=0, due_again=envelope.timestamp(-600))._replace(queue="mail")
    project.driver.push([old])
    mark.options(queue="mail", priority=5).dispatch()

    code, connections = status()

    default, mail = connections[project.driver.name]["queues"]
    assert code == 0
    assert default.items() >= {"ready": 0, "delayed": 1, "running": 1, "failed": 1, "workers": 1}.items()
    assert default["oldest_wait"] is None
    assert mail.items() >= {"name": "mail", "ready": 2, "paused": True, "workers": 0}.items()
    assert 600 <= mail["oldest_wait"] < 720
    assert run("queue_status").out.splitlines()[2].split()[:3] == [f"{project.driver.name}/mail", "paused", "2"]
    for breached in ("--max-ready=1", "--max-wait=5m", "--max-failed=0", "--min-workers=1"):
        assert status(breached)[0] == 3
    assert status("--max-ready=2", "--max-wait=900", "--max-failed=1")[0] == 0
    assert status("--queue=default", "--min-workers=1")[0] == 0


@pytest.mark.stores("redis")
def test_a_broker_that_is_down_shows_as_down_with_its_outbox(project):
    project.own_server().stop()
    get_outbox("redis").add([stored(mark.job(), due=envelope.timestamp(-60), job="gone")])

    code, connections = status()

    (queue,) = connections["redis"]["queues"]
    assert (code, connections["redis"]["up"], connections["database"]["up"]) == (4, False, True)
    assert (queue["ready"], queue["outbox"]) == (None, 1)
    assert queue["oldest_wait"] >= 60
    assert "down" in run("queue_status").out
    checked = run("queue_check")
    assert checked.code == 4
    assert "1 job in redis/default: gone" in checked.out


@pytest.mark.stores("postgresql")
def test_a_database_that_is_down_shows_as_down(project):
    project.own_server().stop()

    shown = project.manage("queue_status")

    assert shown.wait() == 4
    assert shown.stdout.splitlines()[1].split()[:2] == ["database", "down"]
    assert "Traceback" not in shown.stderr
    assert run("queue_check").code == run("queue_failed").code == 4


@pytest.mark.needs("shows_messages")
def test_check_groups_the_jobs_that_this_code_cannot_load(project):
    note = NoteFactory()
    takes.dispatch([note, Plan.PRO])
    note.delete()
    assert run("queue_check", "--allow-risks").code == 0
    project.driver.push(
        [
            *(stored(mark.job("marker-secret"), job="shop.jobs.Renamed") for _ in range(3)),
            stored(mark.job(), args={"colour": 1})._replace(delay=3600),
            stored(takes.job(), args={"value": {"$": ["model", "shop.order", 1, "default"]}}),
            Outgoing("default", "{broken"),
        ]
    )
    before = project.stats()

    result = run("queue_check", "--allow-risks")

    assert result.code == 3
    assert result.out.startswith(f"3 jobs in {project.driver.name}/default: shop.jobs.Renamed\n")
    for reason in ("aliases", "takes no 'colour'", "'shop.order', which is not installed", "damaged"):
        assert reason in result.out
    assert "Checked 7 waiting jobs: 6 cannot be loaded" in result.err
    assert "marker-secret" not in result.out
    assert project.stats() == before


@pytest.mark.stores("redis")
def test_check_reports_a_store_that_is_set_up_to_lose_jobs(project):
    project.own_server(lambda: Redis(maxmemory_policy="allkeys-lru"))

    result = run("queue_check")

    assert result.code == 3
    assert "Risk on redis: Redis has maxmemory-policy allkeys-lru" in result.out


@pytest.mark.stores("redis")
def test_each_risk_is_accepted_by_itself(project):
    project.own_server(lambda: Redis(maxmemory_policy="allkeys-lru"))
    assert "add 'redis-appendonly' to JOBS['ACCEPTED_RISKS']" in run("queue_check", "redis").out

    project.configure(ACCEPTED_RISKS=["redis-appendonly"])
    result, worker = run("queue_check", "redis"), project.drain()
    assert result.code == 3
    for output in (result.out, worker.stdout):
        assert "appendonly" not in output
        assert "allkeys-lru" in output

    project.configure(
        ACCEPTED_RISKS=["redis-appendonly", "redis-eviction", "postgresql-fsync"]
    )  # The outbox has one too.
    assert run("queue_check", "redis").code == 0


@pytest.mark.django_db
def test_check_reports_jobs_of_a_removed_connection():
    QueuedJob.objects.create(connection="old", queue="default", envelope=sealed(mark.job())[1])

    assert "1 job in old" in run("queue_check").out


@pytest.mark.stores("sqlite")
def test_check_keeps_a_bounded_number_of_groups(project):
    project.driver.push([stored(mark.job(), job=f"gone{number}") for number in range(MOST_GROUPS * 3)])

    found = audit()

    assert (len(found.problems), found.problems.total()) == (MOST_GROUPS + 1, MOST_GROUPS * 3)


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_jobs_that_wait_outside_a_queue_are_counted_and_checked(project):
    for label in range(3):
        mark.options(concurrency=Concurrency(1)).dispatch(label)
    dispatch(chain(mark.job(), mark.job(), then=mark.job()))
    JobRecord.objects.update(envelope=Replace("envelope", Value(".mark"), Value(".gone")))

    [queue] = status()[1]["database"]["queues"]

    assert (queue["ready"], queue["held"]) == (2, 2)
    assert (audit().checked, audit().problems.total()) == (6, 4)
    assert "Blocked by a limit" in superuser().get("/admin/django_jobs/overview/").text


@pytest.mark.stores("sqlite")
def test_check_finds_a_context_carrier_that_is_gone(project):
    project.driver.push([stored(mark.job(), context={"tenant": "acme"})])

    assert ["JOBS['CONTEXT']" in problem.reason for problem in audit().problems] == [True]


@pytest.mark.stores("redis")
def test_a_named_queue_is_looked_for_where_it_is_in_use(project):
    project.worker("database", "--queue", "mail")
    assert status("--queue=mail", "--min-workers=1")[0] == 0
    assert status("--queue=misspelt", "--min-workers=1")[0] == 3


@pytest.mark.stores("redis")
def test_check_finds_the_records_of_a_broker_that_was_removed(project):
    mark.options(track=True).dispatch()
    project.configure(DEFAULT="database", CONNECTIONS={})
    assert [(problem.place, count) for problem, count in audit().problems.items()] == [("redis", 1)]


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_links_behind_a_failed_job_that_was_deleted_no_longer_wait(project):
    dispatch(chain(batch([explode.options(tries=1).job()]), mark.job()))
    project.drain()
    assert (audit().checked, len(pending_in_flows(0, 9))) == (1, 1)

    run("queue_flush", "--no-input")

    assert (audit().checked, pending_in_flows(0, 9)) == (0, [])

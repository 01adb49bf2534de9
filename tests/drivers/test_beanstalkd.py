import signal

import pytest

from django_jobs import batch, dispatch, dispatch_many
from django_jobs.drivers.base import PartlyPushed, Return
from django_jobs.exceptions import InvalidSetting, StoreUnavailable
from django_jobs.models import QueuedJob
from django_jobs.testing.contract import QUEUE, bodies, claim, eventually, push
from tests.sample.jobs.basic import explode, held, mark
from tests.support.failures import run
from tests.support.proxy import Proxy
from tests.support.servers import HOST, Beanstalkd

pytestmark = pytest.mark.stores("beanstalkd")


def test_bodies_around_the_size_limit_survive_a_restart(project):
    server = project.own_server()
    sent = ["x" * size for size in range(65532, 65537)] + ["after"]
    push(project.driver, *sent)
    server.kill()
    server.start()
    assert (bodies(claim(project.driver)), project.driver.risks()) == (sent, [])


def test_without_a_binlog_it_is_a_risk_and_an_old_receipt_deletes_no_new_job(project):
    server = project.own_server(lambda: Beanstalkd(b=None))
    driver = project.driver
    push(driver, "old")
    [old] = claim(driver)
    server.restart()
    push(driver, "new, with the same id")
    driver.exchange([old], [], 0)
    assert bodies(claim(driver)) == ["new, with the same id"]
    assert "no binlog" in driver.risks()[0]


def test_a_lost_connection_loses_the_lease_and_no_job(project):
    server = project.own_server()
    driver = project.driver
    push(driver, "finished", "running")
    finished, running = claim(driver)
    server.restart()
    assert driver.renew([running]) == [running]
    driver.put_back([Return(running, "forged")])
    assert bodies(driver.exchange([finished], [QUEUE], 10).messages) == ["running"]


def test_a_cut_in_the_middle_of_a_job_stops_that_run(project, journal):
    server = project.own_server()
    with Proxy(server.port) as proxy:
        project.use_broker(server, URL=f"beanstalkd://{HOST}:{proxy.port}")
        held.dispatch()
        worker = project.worker()
        journal.wait_for("started")
        proxy.cut()
        journal.wait_for("started", 2)
        journal.open_gate()
        project.wait_until_empty()
    assert (len(journal.entries("finished")), "interrupted" in worker.stdout) == (1, True)


def test_a_job_that_was_put_under_a_shorter_lease_is_put_again(project):
    project.configure(LEASE=1)
    push(project.driver, "a", priority=3)
    project.configure(LEASE=60)
    [message] = eventually(lambda: claim(project.driver))
    stats = message.receipt.handle.stats_job(message.receipt.id)
    assert (message.starts, message.receipt.priority, stats["ttr"], project.stats()) == (None, 3, 90, (0, 0, 1))


def test_a_draining_server_refuses_jobs_and_still_gives_them_out(project):
    server = project.own_server()
    push(project.driver, "a", queue="with:colon")
    server.process.send_signal(signal.SIGUSR1)
    with pytest.raises(StoreUnavailable, match="draining") as raised:
        push(project.driver, "b")
    assert not isinstance(raised.value, PartlyPushed)
    assert "with:colon" in project.driver.queues()
    assert bodies(claim(project.driver, queues=["with:colon"])) == ["a"]


def test_clearing_ends_the_batch_members_that_it_cannot_peek_at(project):
    mark.dispatch("held")
    claim(project.driver)
    flow = dispatch(batch(mark.options(delay=600).job("x" * size) for size in (1, 1, 100_000)))
    assert "Deleted 3 jobs" in run("queue_clear", "--no-input").out
    flow.refresh_from_db()
    assert (flow.skipped, flow.finished, project.stats()) == (3, True, (0, 0, 1))


@pytest.mark.parametrize("url", ["localhost:11300", "beanstalkd://u:secret@host", "beanstalkd://host:port", 11300])
def test_a_wrong_url_names_its_fix(project, url):
    project.configure(CONNECTIONS={"beanstalkd": {"DRIVER": "beanstalkd", "URL": url}})
    with pytest.raises(InvalidSetting, match="beanstalkd://host:11300") as raised:
        project.stats()
    assert "secret" not in str(raised.value)


def test_a_draining_server_is_emptied_though_it_takes_no_retry(project, journal):
    server = project.own_server()
    dispatch_many([explode.options(tries=2).job("retries"), *map(mark.job, range(30))])
    server.process.send_signal(signal.SIGUSR1)

    project.worker()

    project.wait_until_empty()
    assert (journal.labels(), QueuedJob.objects.count()) == (["retries", *range(30)], 1)


def test_a_draining_server_keeps_a_jobs_recorded_starts(project):
    server = project.own_server()
    push(project.driver, "a")
    project.driver.renew(claim(project.driver), starting=True)
    project.driver.close()
    [rescued] = eventually(lambda: claim(project.driver))
    project.driver.renew([rescued], starting=True)
    server.process.send_signal(signal.SIGUSR1)

    project.driver.put_back([Return(rescued, delay=1)])

    [again] = eventually(lambda: claim(project.driver))
    assert (rescued.starts, again.starts) == (1, 1)

import pytest

from django_jobs import Concurrency, RateLimit, dispatch_many, schedule
from django_jobs.admin import charts
from django_jobs.core import envelope
from django_jobs.features.schedules.scheduler import Scheduler
from django_jobs.metrics import histogram, rollup
from django_jobs.metrics.counts import JobCounts, QueueCounts, Report
from django_jobs.metrics.queries import Point
from django_jobs.models import Hold, ScheduleState
from django_jobs.operations.status import read_status
from django_jobs.prometheus import JobsCollector
from tests.admin.reading import BASE
from tests.admin.test_pages import superuser
from tests.sample.jobs.basic import mark
from tests.support.failures import make_failed, run
from tests.support.servers import free_port
from tests.support.workers import make_worker


def overview():
    return superuser().get(f"{BASE}overview/")


def verdict():
    return [(finding.tone, finding.text) for finding, _url in overview().context["findings"]]


def tiles():
    return {str(label): value for label, value, _url in overview().context["tiles"]}


def count_runs(queue, runs):
    jobs = {"job": JobCounts(succeeded=runs, histogram=histogram.of([0.1] * runs))}
    rollup.submit("database", Report({queue: QueueCounts(succeeded=runs)}, jobs))
    rollup.roll_up(at_once=True)


def test_stopped_workers_come_first_although_the_queue_is_empty(db):
    make_failed()
    count_runs("default", 1)

    assert verdict() == [
        ("bad", "No worker is running. Start one with manage.py queue_work."),
        ("warn", "1 job failed in the last hour."),
    ]
    assert overview().context["queues"][0]["state"].text == "No worker"
    assert "unserved" in run("queue_status").out


def test_an_empty_queue_that_has_lost_its_worker_is_not_healthy(db):
    make_worker("mail")
    count_runs("reports", 1)

    assert verdict() == [
        ("warn", "“default” on database has no worker."),
        ("warn", "“reports” on database has no worker."),
    ]
    make_worker("default", "reports")
    assert verdict() == [("good", "All queues are healthy.")]


def test_an_overdue_schedule_counts(db):
    make_worker("default")
    schedule(mark.job(), cron="0 9 1 1 *", name="digest")
    Scheduler().tick()
    ScheduleState.objects.update(next_at=1, done_until=1)

    assert verdict() == [("warn", "The schedule “digest” is overdue.")]


@pytest.mark.stores("sqlite", "mariadb", "redis")
def test_a_job_that_is_stuck_behind_a_key_counts_everywhere(project):
    make_worker("default")
    for _ in range(2):
        mark.options(concurrency=Concurrency(1)).dispatch()
    project.driver.exchange([], ["default"], 1)
    Hold.objects.update(due_at=envelope.timestamp(-7200))

    [(tone, text)] = verdict()

    assert tone == "warn"
    assert text.endswith("has waited 2 h for a concurrency limit.")
    assert "for a concurrency limit" in run("queue_status", "--max-wait", "1h").err
    gauges = {metric.name: metric.samples for metric in JobsCollector().collect()}
    assert gauges["django_jobs_queue_held_wait_seconds"][0].value >= 7200


@pytest.mark.stores("sqlite", "redis")
def test_the_wait_for_a_rate_limit_is_no_wait_for_a_worker(project, hand, monkeypatch):
    make_worker("default")
    then = envelope.timestamp(-7200) / 1000
    with monkeypatch.context() as earlier:
        earlier.setattr("django_jobs.core.clock.time", lambda: then)
        dispatch_many(mark.options(rate_limit=RateLimit(1, per=3600)).job(number) for number in range(3))
    Hold.objects.update(due_at=0)
    hand.drain()
    mark.dispatch()

    [queue] = read_status(project.driver.name)[0].queues
    [delayed] = project.driver.waiting("default", delayed=True, skip=0, limit=9)

    assert (queue.ready, queue.delayed, queue.held) == (1, 1, 1)
    assert queue.oldest_wait < 3600
    assert queue.held_wait is None
    assert envelope.loads(delayed.body)["due_again"] > envelope.timestamp()


def test_the_figures_of_a_broker_that_is_down_are_unknown(db, settings):
    dead = {"DRIVER": "redis", "URL": f"redis://127.0.0.1:{free_port()}", "TIMEOUT": 0.1}
    settings.JOBS = {"DEFAULT": "a", "CONNECTIONS": {"a": dead}, "METRICS": False}

    shown = tiles()

    assert {shown[label] for label in ("Ready", "Running", "Oldest wait", "Jobs, last minute")} == {"unknown"}


def test_a_burst_is_counted_and_not_extrapolated(db):
    count_runs("default", 80)
    just_begun = Point(envelope.timestamp(), 60, succeeded=80)

    assert tiles()["Jobs, last minute"] == "80"
    assert charts.charts_of([just_begun], "hour")[0]["notes"] == ["80 jobs a minute"]

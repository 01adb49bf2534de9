import statistics
import time
from datetime import timedelta

from benchmarks.backlog import fill_failed, indexed_afterwards, one_of
from benchmarks.work import work

BASE = "/admin/django_jobs/"
JOB_TYPES = 50
QUEUES = ("default", "mail", "reports", "search")


@work("Load the slowest admin page, with a million failed and a million queued jobs", "ms")
def dashboard(trial):
    trial.call(fill, trial.scaled(1_000_000, least=40_000))
    return report(trial.call(load_pages))


@work("Load the slowest search for a job, with a million failed and a million queued jobs", "ms")
def job_search(trial):
    trial.call(fill, trial.scaled(1_000_000, least=40_000))
    return report(trial.call(load_searches))


def report(pages):
    for name, (milliseconds, queries) in pages.items():
        print(f"  {name:<34}{milliseconds:6.0f} ms {queries:4} queries", flush=True)
    return max(milliseconds for milliseconds, _ in pages.values())


def fill(count):
    from django.core.management import call_command
    from django.db import connection

    from benchmarks import contenders
    from django_jobs import batch, chain, dispatch
    from django_jobs.models import QueuedJob

    call_command("migrate", verbosity=0)
    noop = contenders.job("noop")
    noop.dispatch(0)
    body = QueuedJob.objects.get().envelope
    dispatch(batch([*(chain(noop.job(0), noop.job(1)) for _ in range(100)), *map(noop.job, range(2000))]))
    fill_metrics()
    fill_failed(count, body, QUEUES)
    with indexed_afterwards("django_jobs_queuedjob") as cursor:
        cursor.execute(
            "INSERT INTO django_jobs_queuedjob (connection, queue, state, until, rank, due_at, envelope) "
            f"SELECT 'database', {one_of(QUEUES)}, late, late * (%s + n), 0, 0, %s "
            f"FROM generate_series(1, {count}) n, LATERAL (SELECT (n %% 5 = 0)::int AS late) states",
            [int(time.time() + 86400) * 1000, body],
        )
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")  # As autovacuum would have, long before there were a million.


def fill_metrics():
    """A full week of them."""
    from django_jobs.core.envelope import timestamp
    from django_jobs.metrics import histogram
    from django_jobs.metrics.tiers import JOB_TIERS, QUEUE_TIERS
    from django_jobs.models import JobMetric, QueueMetric

    def buckets(tiers):
        for tier in tiers.values():
            for age in range(0, tier.kept_for, tier.seconds):
                yield {
                    "seconds": tier.seconds,
                    "at": tier.start(timestamp(-age)),
                    "prune_at": 2**62,
                    "succeeded": 900,
                    "retried": 9,
                    "failed": 1,
                }

    waits = {"connection": "database", "waits": 910, "wait_sum": 90, "wait_max": 2}
    QueueMetric.objects.bulk_create(
        QueueMetric(queue=queue, **waits, **each) for queue in QUEUES for each in buckets(QUEUE_TIERS)
    )
    times = histogram.to_bytes(histogram.of(number / 100 for number in range(1, 911)))
    names = [f"shop.job{number}" for number in range(JOB_TYPES)]
    JobMetric.objects.bulk_create(
        JobMetric(name=name, histogram=times, **each) for name in names for each in buckets(JOB_TIERS)
    )


def load_pages():
    from django_jobs.models import Batch, FailedJob

    oldest, flow = FailedJob.objects.earliest("id"), Batch.objects.latest("total")
    day = oldest.failed_at.date()
    next_day = day + timedelta(days=1)
    pages = {
        "overview, hour": "overview/",
        "overview, week": "overview/?span=week",
        "waiting": "queuedjob/",
        "waiting, last page": "queuedjob/?p=200",
        "waiting, delayed": "queuedjob/?queue=mail&state=delayed",
        "waiting for their turn": "queuedjob/?state=turn",
        "failures by cause": "failedjob/groups/",
        "failures by cause, last page": "failedjob/groups/?p=11",
        "failed jobs": "failedjob/",
        "failed jobs, last page": "failedjob/?p=200",
        "failed jobs of an old cause": f"failedjob/?fingerprint={oldest.fingerprint}",
        "failed jobs of an old job type": f"failedjob/?name={oldest.name}",
        "failed jobs of a queue": "failedjob/?queue=mail",
        "search for a job id": f"failedjob/?q={oldest.job_id}",
        "search for text, no match": "failedjob/?q=absent",
        "failed jobs of a day": f"failedjob/?failed_at__gte={day}T00:00Z&failed_at__lt={next_day}T00:00Z",
        "one failed job": f"failedjob/{oldest.pk}/change/",
        "workers": "worker/",
        "batches": "batch/",
        "one batch": f"batch/{flow.id}/change/",
        "schedules": "schedule/",
        "the page of a failed job": f"job/{oldest.job_id}/",
        "the newest jobs": "job/",
    }
    return load_all(pages)


def load_searches():
    from django_jobs.models import FailedJob

    pages = {
        "text, no match": "job/?q=absent",
        "a failed job's id": f"job/?q={FailedJob.objects.earliest('id').job_id}",
        "an id, no match": f"job/?q={'f' * 32}",
        "an object, no match": "job/?q=auth.user+1",
    }
    return load_all(pages, times=3)


def load_all(pages, times=5):
    from django.contrib.auth.models import User
    from django.db import connection
    from django.test import Client

    client = Client()
    client.force_login(User.objects.create_superuser("operator"))

    def load(path):
        queries = []
        began = time.perf_counter()
        with connection.execute_wrapper(lambda execute, *terms: queries.append(terms[0]) or execute(*terms)):
            response = client.get(BASE + path, follow=True)
        assert response.status_code == 200, (path, response.status_code)
        return (time.perf_counter() - began) * 1000, len(queries)

    loads = {name: [load(path) for _ in range(times)] for name, path in pages.items()}
    return {name: (statistics.median(took for took, _ in some), some[-1][1]) for name, some in loads.items()}

"""Retries or deletes failed jobs on a worker, when there are too many for one request."""

from django.db.models import QuerySet

from django_jobs.api.dispatch import dispatch_many
from django_jobs.conf import get_settings
from django_jobs.core.functions import job
from django_jobs.models import FailedJob
from django_jobs.models.paging import pages, pages_of_keys
from django_jobs.operations.failed import retry
from django_jobs.operations.tables import delete_in_chunks
from django_jobs.worker.controls import live_workers, read_orders

MOST_IN_A_REQUEST = 5000


@job(name="django_jobs.retry_failed_jobs", timeout=600)
def retry_failed_jobs(row_ids: list[int]) -> None:
    for page in pages(row_ids):
        retry(FailedJob.objects.filter(id__in=page))


@job(name="django_jobs.delete_failed_jobs", timeout=600)
def delete_failed_jobs(row_ids: list[int]) -> None:
    for page in pages(row_ids):
        delete_in_chunks(FailedJob.objects.filter(id__in=page))


def is_large(failed: QuerySet[FailedJob]) -> bool:
    return failed.order_by().values("pk")[MOST_IN_A_REQUEST:].exists()


def dispatch_bulk_action(failed: QuerySet[FailedJob], *, deletes: bool) -> int:
    """Dispatch jobs to do the work, and count the rows. They go by row id, so a job that fails again is left alone."""
    work = delete_failed_jobs if deletes else retry_failed_jobs
    connection, queue = served_queue()
    count = 0
    for ids in pages_of_keys(failed, MOST_IN_A_REQUEST):
        count += len(ids) * dispatch_many([work.job(ids)], connection=connection, queue=queue)
    return count


def served_queue() -> tuple[str, str]:
    """Return the default connection and queue, or another pair if no worker serves that one."""
    main = get_settings().connection(None)
    served = set()
    for worker in live_workers():
        served |= {
            (worker.connection, queue)
            for queue in (*worker.named_queues, main.queue)
            if worker.serves(worker.connection, queue)
        }
    usable = {place for place in served - read_orders().paused if place[0] in get_settings().connections}
    return min(usable) if usable and (main.name, main.queue) not in usable else (main.name, main.queue)

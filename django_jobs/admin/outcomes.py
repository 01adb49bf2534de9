"""Retries or deletes failed jobs for someone in the admin, tells them what happened, and logs it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib import messages
from django.contrib.admin.models import CHANGE, DELETION
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobs.admin import formats
from django_jobs.admin.pages import log, tell
from django_jobs.db.access import translate_errors
from django_jobs.exceptions import JobsError
from django_jobs.lifecycle import records, states
from django_jobs.models import FailedJob
from django_jobs.operations.bulk import dispatch_bulk_action, is_large, served_queue
from django_jobs.operations.failed import count_on_removed_connections, retry
from django_jobs.operations.serving import Place
from django_jobs.operations.tables import delete_in_chunks


def retry_and_report(request: HttpRequest, failed: QuerySet[FailedJob], subject: str = "") -> None:
    with _reporting_errors(request):
        stranded, refused = count_on_removed_connections(failed), Counter[str]()
        places = list(failed.order_by().values_list("connection", "queue").distinct())
        if is_large(failed):
            places.append(served_queue())
            count = dispatch_bulk_action(failed.exclude(connection__in=stranded), deletes=False)
            text = _("Workers will requeue %s jobs in the background.") % formats.number(count)
        else:
            job_ids = list(failed.values_list("job_id", flat=True))
            retried = retry(failed)
            count, refused = retried.requeued, retried.refused
            text = ngettext("Requeued %(count)d job.", "Requeued %(count)d jobs.", count) % {"count": count}
            text = " ".join([text, *_not_queued(job_ids)])
        if count or not (stranded or refused):
            _report(request, count, CHANGE, text, subject, places)
        for reason, left in refused.items():
            text = ngettext("%(count)d job stays failed.", "%(count)d jobs stay failed.", left) % {"count": left}
            messages.error(request, f"{text} {reason}")
        for name, left in stranded.items():
            text = ngettext(
                "%(count)d job stays failed. Add its connection “%(name)s” back to the JOBS setting.",
                "%(count)d jobs stay failed. Add their connection “%(name)s” back to the JOBS setting.",
                left,
            )
            messages.error(request, text % {"count": left, "name": name})


def _not_queued(job_ids: list[str]) -> Iterator[str]:
    if blocked := sum(record.state == states.BLOCKED for record in records.read(job_ids)):
        yield ngettext("%d is blocked by its limit.", "%d are blocked by their limits.", blocked) % blocked


def delete_and_report(request: HttpRequest, failed: QuerySet[FailedJob], subject: str = "") -> None:
    with _reporting_errors(request):
        if is_large(failed):
            count, places = dispatch_bulk_action(failed, deletes=True), [served_queue()]
            text = _("Workers will delete %s failed jobs in the background.") % formats.number(count)
        else:
            count, places = delete_in_chunks(failed), []
            text = ngettext("Deleted %(count)d failed job.", "Deleted %(count)d failed jobs.", count) % {"count": count}
        _report(request, count, DELETION, text, subject, places)


def report_gone(request: HttpRequest) -> None:
    messages.warning(request, _("No such failed job is left. Someone else may have retried or deleted it."))


def _report(request: HttpRequest, count: int, flag: int, text: str, subject: str, places: list[Place]) -> None:
    if not count:
        report_gone(request)
        return
    tell(request, text, places)
    # One log entry covers all the jobs.
    log(request, FailedJob, text, subject, flag)


@contextmanager
def _reporting_errors(request: HttpRequest) -> Iterator[None]:
    try:
        with translate_errors():
            yield
    except JobsError as error:
        messages.error(request, _("Stopped early. The jobs that are still listed are unchanged. %s") % error)

"""Searches the waiting, the failed and the recent jobs. Each search reads a limited number of jobs, and says so."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain, islice
from operator import and_, or_
from typing import Any

from django.db.models import Q, QuerySet

from django_jobs.lifecycle.states import ENDED, SENT, State
from django_jobs.models import FailedJob, JobRecord, JobSubject
from django_jobs.operations import finding
from django_jobs.operations.finding import FINAL_OUTCOMES, FoundJob, QueueScan
from django_jobs.operations.query import Query
from django_jobs.operations.recent import recent_runs
from django_jobs.operations.waiting import exclude_unreachable

MOST_RESULTS = 25
DEPTH = 5000
GREATEST_DEPTH = 100_000  # For an id, and for "Search further".
_MOST_BYTES_FOR_A_JOB = 10_000  # A search also stops once its jobs have had this many bytes for each of `depth`.
_PAGE = 100  # An envelope may be megabytes long.


@dataclass
class Results:
    jobs: list[FoundJob] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    has_more: bool = False  # The search stopped because it had found enough.
    is_cut: bool = False  # The search stopped because it had read enough.
    before: int | None = None  # Pass this to the same search to continue it.

    def collect(self, query: Query, jobs: Iterable[FoundJob], depth: int, kind: str) -> FoundJob | None:
        """Add the jobs that match. If it stops before the end, return the last job that it read."""
        seen, room, last = {job.id for job in self.jobs}, depth * _MOST_BYTES_FOR_A_JOB, None
        for count, job in enumerate(jobs):
            if count >= depth or room <= 0:
                self.is_cut = True
                self.gaps.append(f"Only {count:,} {kind} were searched.")
                return last
            room -= len(job.body)
            if job.id not in seen and query.matches(job):
                if len(self.jobs) >= MOST_RESULTS:
                    self.has_more = True
                    return last
                seen.add(job.id)
                self.jobs.append(job)
            last = job
        return None


def search_waiting(query: Query, depth: int = DEPTH) -> Results:
    results, scan = Results(), QueueScan(depth)
    results.collect(query, scan.jobs(), depth * 3, "jobs in queues")  # A queue has three states.
    if query.id_prefix and scan.is_cut:  # Looking for an id is much cheaper than masking a job.
        results.collect(query, QueueScan(GREATEST_DEPTH).jobs(query.id_prefix), depth, "jobs in queues")
    records = JobRecord.objects.defer("copy", "starts").in_bulk([job.id for job in results.jobs])
    combined = (finding.with_record(job, records.get(job.id)) for job in results.jobs)
    results.jobs = [job for job in combined if job.is_live]
    live = exclude_unreachable(JobRecord.objects.filter(~Q(state__in=ENDED), prune_at__isnull=True))
    # Most jobs that have been sent were read from their queues, so they come last.
    parts = (live.exclude(state__in=SENT), live.filter(state__in=SENT)) if scan.gaps else (live,)
    results.collect(query, _records(query, parts, depth), depth, "jobs outside the queues")
    results.collect(query, finding.running_jobs(), depth, "running jobs")
    results.gaps[:0], results.is_cut = scan.gaps, results.is_cut or scan.is_cut
    return results


def search_failed(query: Query, rows: QuerySet[FailedJob], depth: int, before: int | None = None) -> Results:
    results, rows = Results(), rows.defer(None).defer("traceback")
    if query.subject:
        rows = rows.filter(job_id__in=JobSubject.objects.filter(subject__in=query.digests).values("job_id"))
    elif query.id_prefix and before is None:
        by_id = rows.filter(_id_range("job_id", query)).order_by("job_id")[: MOST_RESULTS + 1]
        results.collect(query, map(finding.of_failure, by_id), DEPTH, "failed jobs")
    last = results.collect(query, map(finding.of_failure, _newest_first(rows, before)), depth, "failed jobs")
    results.before = last.failed.pk if last and last.failed else None
    return results


def search_recent(query: Query, before: int | None = None) -> Results:
    """The history holds nothing that is masked, so the database can filter it."""
    results, runs = Results(), recent_runs().filter(outcome__in=FINAL_OUTCOMES)
    if query.subject:
        runs = runs.filter(reduce(or_, (Q(search_text__contains=f"#{digest}") for digest in query.digests)))
    elif query.words:
        has_words = reduce(and_, (Q(search_text__contains=word) for word in query.words))
        runs = runs.filter(has_words | _id_range("job_id", query) if query.id_prefix else has_words)
    last = results.collect(query, map(finding.of_run, _newest_first(runs, before)), DEPTH, "recent jobs")
    results.before = last.run.pk if last and last.run else None
    if results.before is None:  # A tracked job is kept for longer than the history, and is never left out.
        ended = JobRecord.objects.filter(state__in=ENDED - {State.FAILED}, prune_at__isnull=False)
        tracked = ended.filter(features__contains="track").order_by("-prune_at")
        results.collect(query, _records(query, [tracked], DEPTH), DEPTH, "tracked jobs that have ended")
    return results


def _records(query: Query, parts: Iterable[QuerySet[JobRecord]], depth: int) -> Iterator[FoundJob]:
    """Yield the jobs whose ids match, and then enough others to pass `depth`."""
    parts = [rows.exclude(connection="") for rows in parts]
    if query.id_prefix:
        parts[:0] = [rows.filter(_id_range("id", query)) for rows in parts]
    ids = chain.from_iterable(rows.values_list("id", flat=True)[: depth + 1] for rows in parts)
    while page := list(islice(ids, _PAGE)):
        found = JobRecord.objects.defer("starts", "outcome").in_bulk(page)
        yield from (finding.of_record(found[job_id]) for job_id in page if job_id in found)


def _newest_first(rows: QuerySet[Any], before: int | None) -> Iterator[Any]:
    while page := list((rows if before is None else rows.filter(id__lt=before)).order_by("-id")[:_PAGE]):
        yield from page
        if len(page) < _PAGE:
            return
        before = page[-1].id


def _id_range(column: str, query: Query) -> Q:
    """Select the ids that start with the query. Unlike LIKE, a range uses the index on every database."""
    return Q(**{f"{column}__range": (query.id_prefix, query.id_prefix.ljust(64, "z"))})

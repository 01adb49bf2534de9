"""Says beforehand what else an action affects."""

from collections.abc import Iterator

from django.db.models import QuerySet
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobs.admin import formats
from django_jobs.admin.lists import capped_count
from django_jobs.admin.pages import COUNT_CAP
from django_jobs.features.workflows.steps import CHILD, FLOW, STEP, SUCCEEDED, UNDO, WAITING
from django_jobs.models import Batch, Duplicate, FailedJob, Hold, JobRecord, WorkflowStep


def of_failed_jobs(failed: QuerySet[FailedJob], *, deletes: bool) -> Iterator[str]:
    count = capped_count(failed)
    if count > COUNT_CAP:
        yield _("This takes every failed job that matches: more than %s.") % formats.number(COUNT_CAP)
    else:
        yield ngettext("This takes %d failed job.", "This takes %d failed jobs.", count) % count
    if deletes:
        yield _("A deleted job cannot be retried.")
    if failed.filter(batch_id__gt="").exists():
        if deletes:
            yield _("A chain that stopped at one of them can never be resumed, and a batch keeps its failure.")
        else:
            yield _("Their batches are reopened, and their chains go on with the next links.")


def of_cancelling(job_id: str) -> Iterator[str]:
    """`job_id` may also be the id of a workflow, a chain or a batch."""
    steps = WorkflowStep.objects.filter(workflow_id=job_id)
    if children := steps.filter(kind__in=(CHILD, FLOW), state=WAITING).count():
        yield ngettext("Its %d child is cancelled too.", "Its %d children are cancelled too.", children) % children
    if undos := steps.filter(kind=STEP, state=SUCCEEDED, has_undo=True).count():
        yield ngettext("%d finished step is undone.", "%d finished steps are undone.", undos) % undos
    yield from _successors(job_id)
    record = JobRecord.objects.only("batch_id", "role").filter(id=job_id).first()
    outermost = job_id
    while (
        record and record.role == JobRecord.Role.MEMBER and (flow := Batch.objects.filter(id=record.batch_id).first())
    ):
        yield _in_flow(flow)
        if flow.allow_failures and not flow.sequential:
            return
        outermost, record = flow.id, JobRecord.objects.only("batch_id", "role").filter(id=flow.id).first()
    if step := WorkflowStep.objects.only("kind").filter(child_id=outermost, state=WAITING).first():
        if step.kind == UNDO:
            yield _("This job undoes a workflow. The steps that it has not reached will never be undone.")
        else:
            yield _("The workflow that started it gets ChildCancelled, and fails unless it catches that.")


def _in_flow(flow: Batch) -> str:
    if flow.sequential:
        return _("The whole chain “%s” ends. No link that has not started will run, nor will its then callback.") % flow
    if flow.allow_failures:
        return _("The batch “%s” counts it as skipped, and goes on.") % flow
    return _("The batch “%s” runs its other members. It then ends as cancelled, without its then callback.") % flow


def _successors(job_id: str) -> Iterator[str]:
    has_duplicate = Duplicate.objects.filter(owner_id=job_id).exists()
    for hold in Hold.objects.filter(job_id=job_id).exclude(state=Hold.State.WAITING):
        others = Hold.objects.filter(key=hold.key).exclude(id=hold.id)
        if hold.kind == Hold.Kind.DEBOUNCE:
            has_duplicate |= others.filter(state=Hold.State.QUEUED, id__lt=hold.id).exists()
        elif hold.kind != Hold.Kind.UNIQUE and others.filter(state=Hold.State.WAITING).exists():
            yield _("The next job that waits for the limit “%s” takes its place.") % hold.name
    if has_duplicate:
        yield _("Another dispatch with the same key was dropped in favour of this job. That one runs instead.")

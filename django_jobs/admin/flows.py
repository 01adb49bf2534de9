"""Builds what the pages show of a batch or chain: its status, its progress and its tree."""

from collections.abc import Callable, Collection
from typing import Any

from django.utils.translation import gettext as _

from django_jobs.admin import formats
from django_jobs.lifecycle.states import ENDED, State
from django_jobs.models import Batch, FailedJob, Job, JobRecord, Marker, QueuedJob, Workflow
from django_jobs.operations.arguments import summaries
from django_jobs.operations.serving import is_unserved
from django_jobs.operations.trees import Node, callback_states, tree_of
from django_jobs.worker.controls import live_workers

TONES: dict[int, str] = dict.fromkeys(State, "idle") | {
    State.BLOCKED: "warn",
    State.QUEUED: "main",
    State.RUNNING: "main",
    State.SUCCEEDED: "good",
    State.FAILED: "bad",
}


def status_of(flow: Batch, callbacks: Collection[int]) -> tuple[str, str]:
    if not flow.finished:
        if flow.cancelled:
            return "warn", _("cancelling")
        return ("warn", _("in progress, with failures")) if flow.failed else ("main", _("in progress"))
    if flow.failed and not flow.allow_failures:
        return "bad", _("failed")
    if State.FAILED in callbacks:
        return "bad", _("a callback failed")
    if flow.cancelled:
        return "idle", _("cancelled")
    if callbacks:
        return "main", _("callbacks to finish")
    return ("warn", _("finished with failures")) if flow.failed else ("good", _("finished"))


def progress_of(flow: Batch) -> dict[str, Any]:
    """Return the context for progress.html. Members that never ran, because the flow stopped, leave the bar empty."""
    has_stopped = flow.cancelled or (flow.sequential and flow.failed)
    segments, start = [], 0.0
    for tone, count in (("good", flow.succeeded), ("bad", flow.failed), ("idle", 0 if has_stopped else flow.skipped)):
        if count:
            segments.append((tone, f"{start:.2f}%", f"{max(0.5, 100 * count / flow.total):.2f}%"))
            start += 100 * count / flow.total
    counts = {"done": formats.number(flow.succeeded), "total": formats.number(flow.total)}
    return {"segments": segments, "progress": _("%(done)s of %(total)s succeeded") % counts}


class Tree:
    def __init__(self, flow: Batch, link: Callable[..., str]) -> None:
        self._link, self.root = link, tree_of(flow)
        self.callbacks = callback_states([flow.root_id])
        self._arguments = self._summaries(list(self.root.job_ids()))
        self._workers = live_workers()
        # A plain member does not record its start, so only its worker's report shows that it is running.
        self._running = {job["id"] for worker in self._workers for job in worker.details.get("running", ())}
        self._exempt = set(Marker.objects.filter(kind=Marker.Kind.EXEMPT).values_list("key", flat=True))

    def _summaries(self, ids: list[str]) -> dict[str, str]:
        """Summarize the arguments of the waiting and the failed jobs, if the user may see such jobs."""
        found: dict[str, str] = {}
        if self._link(QueuedJob, "changelist"):
            found |= summaries(JobRecord.objects.filter(id__in=ids).exclude(state__in=ENDED))
        if self._link(FailedJob, "changelist"):
            found |= summaries(FailedJob.objects.filter(job_id__in=ids), key="job_id")
        return found

    def branch(self, node: Node, outer: Batch | None = None) -> dict[str, Any]:
        record, flow = node.record, node.flow
        shown: dict[str, Any] = {"record": record, "flow": flow}
        if record and outer:
            is_callback = record.role != JobRecord.Role.MEMBER
            shown |= {"name": formats.split_name(record.name), "role": is_callback and record.get_role_display()}
            shown["status"] = self._status(record, outer)
            shown["url"], shown["summary"] = self._link(Job, "change", record.id), self._arguments.get(record.id)
            if "workflow" in record.features.split():
                shown["url"] = self._link(Workflow, "change", record.id) or shown["url"]
        if flow:
            if flow.started or flow.finished or not record:
                shown["status"] = status_of(flow, self.callbacks.get(flow.id, ()))
            shown |= progress_of(flow) | {
                "url": self._link(Batch, "change", flow.id),
                "children": [self.branch(child, flow) for child in node.children],
                "hidden_members": node.hidden_members,
            }
        return shown

    def _status(self, record: JobRecord, flow: Batch) -> tuple[str, str]:
        is_member = record.role == JobRecord.Role.MEMBER
        if record.state == State.PENDING and not is_member:
            return "idle", _("not called")
        if record.state == State.PENDING and flow.finished:
            return "idle", _("not run")
        if record.state == State.RUNNING and is_unserved(record.connection, record.queue, self._workers):
            return "bad", _("worker lost")
        if record.state == State.QUEUED and record.id in self._running:
            return "main", _("running")
        if record.state == State.QUEUED and is_member and flow.cancelled and record.id not in self._exempt:
            return "idle", _("will be skipped")
        return TONES[record.state], record.get_state_display()

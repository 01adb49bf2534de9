"""A job as one JSON file: its envelope, and the rows of this app that its code can read while it runs."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core import serializers
from django.core.exceptions import FieldDoesNotExist
from django.core.serializers.base import DeserializationError
from django.core.serializers.json import DjangoJSONEncoder
from django.db.models import Q

from django_jobs.core import envelope
from django_jobs.core.encryption import decrypt
from django_jobs.core.envelope import Envelope, compact_json
from django_jobs.core.resigning import is_authentic, resigned, with_resigned_references
from django_jobs.exceptions import JobsError, UnreadableEnvelope
from django_jobs.lifecycle.features import header_problem
from django_jobs.lifecycle.states import ENDED
from django_jobs.models import Batch, JobNote, JobRecord, WorkflowEvent, WorkflowStep
from django_jobs.operations.finding import find_job

FORMAT = 1
WARNING = "This export holds secrets: the job's arguments, context and errors are not masked. Delete it after use."
# The models that an export may hold, each with its column of encoded values.
_VALUES = {Batch: "options", JobRecord: "outcome", JobNote: "value", WorkflowStep: "result", WorkflowEvent: "value"}
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, DeserializationError, FieldDoesNotExist)


@dataclass
class Export:
    stored: Envelope
    connection: str
    queue: str
    state: str
    is_authentic: bool  # Whether its signatures were valid where it was exported.
    rows: list[Any]

    def as_json(self) -> str:
        """The text is ASCII, so no shell's encoding can damage it."""
        content = {
            "django_jobs_export": FORMAT,
            "warning": WARNING,
            "connection": self.connection,
            "queue": self.queue,
            "state": self.state,
            "authentic": self.is_authentic,
            "envelope": self.stored,
            "rows": serializers.serialize("python", self.rows),
        }
        return json.dumps(content, cls=DjangoJSONEncoder, indent=2)

    def decrypted(self) -> "Export":
        stored = self.stored.copy()
        if "sealed" in stored:
            stored["args"] = decrypt(stored.pop("sealed"))
        for row, column, text in self._values():
            if text.startswith('"'):
                setattr(row, column, compact_json(decrypt(json.loads(text))))
        return replace(self, stored=stored, is_authentic=is_authentic(stored))

    def trusted(self) -> "Export":
        """Sign the job with this project's key."""
        if not self.is_authentic:
            raise JobsError(
                "The job's signatures were already invalid where it was exported, so --trust cannot accept them. "
                "Either its SECRET_KEY has been dropped, or someone has changed the stored job."
            )
        for row, column, text in self._values():
            setattr(row, column, with_resigned_references(text, settings.SECRET_KEY))
        return replace(self, stored=resigned(self.stored, settings.SECRET_KEY))

    def _values(self) -> Iterator[tuple[Any, str, str]]:
        return ((row, _VALUES[type(row)], getattr(row, _VALUES[type(row)])) for row in self.rows)


def export_job(job_id: str) -> Export:
    found = find_job(job_id)
    if not found.body:
        raise JobsError(
            f"The arguments of the job {found.id} cannot be read, and its state is {found.state!r}. They are kept "
            "while a job waits or is among the failed jobs, and afterwards only with track='full'."
        )
    stored = _readable(found.body)
    rows = list(chain.from_iterable(_rows_of(stored)))
    return Export(stored, found.connection, found.queue, found.state, is_authentic(stored), rows)


def read_export(path: Path) -> Export:
    try:
        content = json.loads(path.read_bytes())  # Given bytes, json also reads the UTF-16 that PowerShell writes.
        if (version := content["django_jobs_export"]) != FORMAT:
            raise JobsError(f"{path} has the export format {version!r}. Upgrade django_jobs here to read it.")
        rows = [each.object for each in serializers.deserialize("python", content["rows"], ignorenonexistent=True)]
        if strangers := {type(row) for row in rows} - _VALUES.keys():
            raise ValueError(f"it has a row of {strangers.pop()._meta.label}")
        connection, queue, state = (str(content[key]) for key in ("connection", "queue", "state"))
        stored = _readable(compact_json(content["envelope"]))
        return Export(stored, connection, queue, state, content["authentic"] is True, rows)
    except OSError as error:
        raise JobsError(f"{path} cannot be read. {error.strerror}.") from None
    except (*_DAMAGE, UnreadableEnvelope) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise JobsError(
            f"{path} is not a complete export ({reason}). Make it again with `queue_export ID > job.json`, "
            "and keep other output out of the file."
        ) from None


def _readable(body: str) -> Envelope:
    stored = envelope.loads(body)
    if problem := header_problem(stored.get("features", {})):
        raise problem
    return stored


def _rows_of(stored: Envelope) -> Iterator[Iterable[Any]]:
    job_id, headers = stored["id"], stored.get("features", {})
    yield JobNote.objects.filter(key__startswith=f"{job_id} walk ")
    place = headers.get("flow") or headers.get("workflow", {}).get("shown", {}).get("flow") or {}
    # The job can read the results of its chain, of a batch whose callback it is, and of its child flows.
    with_results = [place["batch"]] if list(place) == ["batch"] else [place.get("chain")]
    if "workflow" in headers:
        workflow_id = headers["workflow"].get("undoes", job_id)
        steps = WorkflowStep.objects.filter(workflow_id=workflow_id).order_by("id")
        with_results += steps.filter(kind=WorkflowStep.Kind.FLOW).values_list("child_id", flat=True)
        yield steps
        yield WorkflowEvent.objects.filter(workflow_id=workflow_id).order_by("id")
    flow_ids = {
        flow_id
        for flow in Batch.objects.filter(id__in=filter(None, with_results))
        for flow_id in flow.with_descendants().values_list("id", flat=True)
    }
    yield Batch.objects.filter(id__in=flow_ids | set(filter(None, place.values())))
    has_result = Q(features__contains="track") | Q(connection="") | Q(batch_id=place.get("chain", "-"))
    members = JobRecord.objects.filter(has_result, batch_id__in=flow_ids, state__in=ENDED).exclude(id=job_id)
    yield [_without_arguments(member) for member in members.defer("copy")]


def _without_arguments(member: JobRecord) -> JobRecord:
    member.copy = None
    return member

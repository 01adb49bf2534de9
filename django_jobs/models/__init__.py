from django_jobs.models.attachments import Attachment
from django_jobs.models.batches import Batch
from django_jobs.models.bulk import BulkItem
from django_jobs.models.duplicates import Duplicate
from django_jobs.models.failed import FailedJob
from django_jobs.models.holds import Hold
from django_jobs.models.markers import Marker
from django_jobs.models.metrics import JobMetric, MetricReport, QueueMetric
from django_jobs.models.pages import Overview, Schedule
from django_jobs.models.queued import QueuedJob
from django_jobs.models.records import JobNote, JobRecord
from django_jobs.models.runs import Job, JobRun
from django_jobs.models.schedules import ScheduleState, StoredSchedule
from django_jobs.models.subjects import JobSubject
from django_jobs.models.workers import Worker
from django_jobs.models.workflows import Workflow, WorkflowEvent, WorkflowStep

__all__ = [
    "Attachment",
    "Batch",
    "BulkItem",
    "Duplicate",
    "FailedJob",
    "Hold",
    "Job",
    "JobMetric",
    "JobNote",
    "JobRecord",
    "JobRun",
    "JobSubject",
    "Marker",
    "MetricReport",
    "Overview",
    "QueueMetric",
    "QueuedJob",
    "Schedule",
    "ScheduleState",
    "StoredSchedule",
    "Worker",
    "Workflow",
    "WorkflowEvent",
    "WorkflowStep",
]

"""The admin pages. They are on Django's default site; call register() for a site of your own."""

from django.contrib import admin

from django_jobs.admin.batches import BatchAdmin
from django_jobs.admin.failed import FailedJobAdmin
from django_jobs.admin.holds import HoldAdmin
from django_jobs.admin.jobs import JobAdmin
from django_jobs.admin.objects import JobsMixin
from django_jobs.admin.overview import OverviewAdmin
from django_jobs.admin.queued import QueuedJobAdmin
from django_jobs.admin.schedules import ScheduleAdmin
from django_jobs.admin.stored_schedules import StoredScheduleAdmin
from django_jobs.admin.workers import WorkerAdmin
from django_jobs.admin.workflows import WorkflowAdmin
from django_jobs.models import (
    Batch,
    FailedJob,
    Hold,
    Job,
    Overview,
    QueuedJob,
    Schedule,
    StoredSchedule,
    Worker,
    Workflow,
)

__all__ = [
    "BatchAdmin",
    "FailedJobAdmin",
    "HoldAdmin",
    "JobAdmin",
    "JobsMixin",
    "OverviewAdmin",
    "QueuedJobAdmin",
    "ScheduleAdmin",
    "StoredScheduleAdmin",
    "WorkerAdmin",
    "WorkflowAdmin",
    "register",
]


def register(site: admin.AdminSite) -> None:
    pages = {
        Batch: BatchAdmin,
        FailedJob: FailedJobAdmin,
        Hold: HoldAdmin,
        Job: JobAdmin,
        Overview: OverviewAdmin,
        QueuedJob: QueuedJobAdmin,
        Schedule: ScheduleAdmin,
        StoredSchedule: StoredScheduleAdmin,
        Worker: WorkerAdmin,
        Workflow: WorkflowAdmin,
    }
    for model, model_admin in pages.items():
        if not site.is_registered(model):
            site.register(model, model_admin)


register(admin.site)

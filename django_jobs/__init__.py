"""A job queue for Django."""

from typing import TYPE_CHECKING

from django_jobs.exporting import on_first_use

if TYPE_CHECKING:
    from django_jobs import testing as testing
    from django_jobs.api.dispatch import adispatch as adispatch
    from django_jobs.api.dispatch import dispatch as dispatch
    from django_jobs.api.dispatch import dispatch_many as dispatch_many
    from django_jobs.api.ticket import Ticket as Ticket
    from django_jobs.core.attempt import Attempt as Attempt
    from django_jobs.core.attempt import current_job as current_job
    from django_jobs.core.checking import check_arguments as check_arguments
    from django_jobs.core.checking import check_options as check_options
    from django_jobs.core.classes import Job as Job
    from django_jobs.core.codec.converters import register_type as register_type
    from django_jobs.core.codec.references import find_signed as find_signed
    from django_jobs.core.codec.references import reference_to as reference_to
    from django_jobs.core.definition import BoundJob as BoundJob
    from django_jobs.core.functions import job as job
    from django_jobs.core.limits import Concurrency as Concurrency
    from django_jobs.core.limits import Debounce as Debounce
    from django_jobs.core.limits import RateLimit as RateLimit
    from django_jobs.core.limits import Unique as Unique
    from django_jobs.core.options import JobOptions as JobOptions
    from django_jobs.core.options import Options as Options
    from django_jobs.exceptions import Fail as Fail
    from django_jobs.exceptions import JobTimeout as JobTimeout
    from django_jobs.exceptions import Release as Release
    from django_jobs.exceptions import Skip as Skip
    from django_jobs.exceptions import WaitTimedOut as WaitTimedOut
    from django_jobs.execution.inline import dispatch_sync as dispatch_sync
    from django_jobs.features.bulk.declaring import bulk_job as bulk_job
    from django_jobs.features.flows.declaring import batch as batch
    from django_jobs.features.flows.declaring import chain as chain
    from django_jobs.features.schedules.controls import pause_schedule as pause_schedule
    from django_jobs.features.schedules.controls import resume_schedule as resume_schedule
    from django_jobs.features.schedules.controls import run_now as run_now
    from django_jobs.features.schedules.declaring import schedule as schedule
    from django_jobs.features.schedules.overview import list_schedules as list_schedules
    from django_jobs.features.workflows.declaring import workflow as workflow
    from django_jobs.features.workflows.workflow import Workflow as Workflow

# Lazy, because Django imports this package before models can be imported.
_EXPORTS = {
    "Attempt": "core.attempt",
    "BoundJob": "core.definition",
    "Concurrency": "core.limits",
    "Debounce": "core.limits",
    "Fail": "exceptions",
    "Job": "core.classes",
    "JobOptions": "core.options",
    "JobTimeout": "exceptions",
    "Options": "core.options",
    "RateLimit": "core.limits",
    "Release": "exceptions",
    "Skip": "exceptions",
    "Ticket": "api.ticket",
    "Unique": "core.limits",
    "WaitTimedOut": "exceptions",
    "Workflow": "features.workflows.workflow",
    "adispatch": "api.dispatch",
    "batch": "features.flows.declaring",
    "bulk_job": "features.bulk.declaring",
    "chain": "features.flows.declaring",
    "check_arguments": "core.checking",
    "check_options": "core.checking",
    "current_job": "core.attempt",
    "dispatch": "api.dispatch",
    "dispatch_many": "api.dispatch",
    "dispatch_sync": "execution.inline",
    "find_signed": "core.codec.references",
    "job": "core.functions",
    "list_schedules": "features.schedules.overview",
    "pause_schedule": "features.schedules.controls",
    "resume_schedule": "features.schedules.controls",
    "run_now": "features.schedules.controls",
    "schedule": "features.schedules.declaring",
    "reference_to": "core.codec.references",
    "register_type": "core.codec.converters",
    "testing": "testing",
    "workflow": "features.workflows.declaring",
}

if not TYPE_CHECKING:
    __all__ = list(_EXPORTS)
    __getattr__ = on_first_use(__name__, _EXPORTS)

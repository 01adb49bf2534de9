from typing import ClassVar, Self

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_jobs.models.base import JobsManager, JobsModel
from django_jobs.models.records import JobRecord


class Workflow(JobsModel):
    """Marks a record as a workflow's. An index on the records would serve too, but would slow every other job."""

    record = models.OneToOneField(JobRecord, models.DO_NOTHING, primary_key=True, db_constraint=False)
    created_at = models.BigIntegerField(db_index=True)

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        verbose_name = _("workflow")
        verbose_name_plural = _("workflows")
        default_permissions = ("view",)
        permissions = [
            ("cancel_workflow", "Can cancel workflow"),
            ("wake_workflow", "Can end the sleep of a workflow"),
            ("send_workflow_event", "Can send an event to a workflow"),
        ]

    def __str__(self) -> str:
        return str(self.pk)


class WorkflowStep(JobsModel):
    """One step of a workflow. Only features/workflows writes it. Times are milliseconds since the epoch."""

    class Kind(models.TextChoices):
        STEP = "step", _("step")
        SLEEP = "sleep", _("sleep")
        EVENT = "event", _("event")
        CHILD = "child", _("child job")
        FLOW = "flow", _("child chain or batch")
        UNDO = "undo", _("undo")

    class State(models.TextChoices):
        WAITING = "waiting", _("waiting")
        SUCCEEDED = "succeeded", _("succeeded")
        RETRYABLE = "retryable", _("failed, and runs again with the workflow")
        FAILED = "failed", _("failed, until someone retries the workflow")
        CAUGHT = "caught", _("failed, and the workflow went on")
        CANCELLED = "cancelled", _("cancelled")
        UNDONE = "undone", _("undone")

    id = models.BigAutoField(primary_key=True)
    workflow_id = models.CharField(max_length=64)
    kind = models.CharField(max_length=8, choices=Kind)
    name = models.CharField(max_length=200)
    number = models.IntegerField()  # 1, unless the name is repeated.
    state = models.CharField(max_length=10, choices=State)
    result = models.TextField()  # The encoded result or exception.
    error = models.TextField()
    has_undo = models.BooleanField()
    times_undone = models.IntegerField()
    started_at = models.BigIntegerField()
    finished_at = models.BigIntegerField(null=True)
    deadline = models.BigIntegerField(null=True)  # When a sleep ends or a wait times out.
    child_id = models.CharField(max_length=64, null=True)  # noqa: DJ001  # A child, or the job that runs an undo.
    # These two are set only while a job is suspended on the step.
    waiter_id = models.CharField(max_length=64, null=True)  # noqa: DJ001
    wake_at = models.BigIntegerField(null=True, db_index=True)

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["workflow_id", "kind", "name", "number"], name="django_jobs_step_key")
        ]
        indexes = [
            models.Index(fields=["child_id"], name="django_jobs_step_child"),
            models.Index(fields=["waiter_id"], name="django_jobs_step_waiter"),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.name} of {self.workflow_id}"


class WorkflowEvent(JobsModel):
    """An event that its workflow has not taken yet."""

    id = models.BigAutoField(primary_key=True)
    workflow_id = models.CharField(max_length=64)
    name = models.CharField(max_length=200)
    value = models.TextField()
    sent_at = models.BigIntegerField()

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["workflow_id", "name", "id"], name="django_jobs_events")]

    def __str__(self) -> str:
        return f"{self.name} for {self.workflow_id}"

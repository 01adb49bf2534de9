from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

from asgiref.sync import sync_to_async
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from django_jobs.core import provided
from django_jobs.models.base import JobsManager, JobsModel
from django_jobs.models.failed import FailedJob

if TYPE_CHECKING:
    from django_jobs.features.flows.declaring import Member


class Batch(JobsModel):
    """A batch or a chain. A chain is a sequential batch. Call refresh_from_db() for the current counts."""

    id = models.CharField(_("id"), primary_key=True, max_length=32)
    name = models.CharField(_("name"), max_length=255, blank=True)
    sequential = models.BooleanField(_("chain"), default=False)
    allow_failures = models.BooleanField(_("allow failures"), default=False)
    cancel_on_failure = models.BooleanField(_("cancel on failure"), default=False)
    root_id = models.CharField(max_length=32, db_index=True)  # The outermost batch, with which it is pruned.
    path = models.TextField()  # The ids of the batches that it is a member of, and its own.
    options = models.TextField(blank=True)  # The encoded options of its dispatch, for members added later.
    total = models.BigIntegerField(_("total"), default=0)
    succeeded = models.BigIntegerField(_("succeeded"), default=0)
    failed = models.BigIntegerField(_("failed"), default=0)
    skipped = models.BigIntegerField(_("skipped"), default=0)
    error = models.TextField(_("first error"), blank=True)
    created_at = models.DateTimeField(_("created at"), default=timezone.now, db_index=True)
    started = models.BooleanField(default=True)
    cancelled_at = models.DateTimeField(_("cancelled at"), null=True, blank=True)
    finished_at = models.DateTimeField(_("finished at"), null=True, blank=True)
    prune_at = models.BigIntegerField(null=True, db_index=True)

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        verbose_name = _("batch")
        verbose_name_plural = _("batches")
        default_permissions = ("view",)
        permissions = [("cancel_batch", "Can cancel batch")]

    def __str__(self) -> str:
        return self.name or f"{'chain' if self.sequential else 'batch'} {self.id}"

    @property
    def pending(self) -> int:
        return self.total - self.succeeded - self.failed - self.skipped

    @property
    def progress(self) -> int:
        """The percentage of members that have ended, rounded down."""
        return 100 * (self.total - self.pending) // self.total if self.total else 100 * self.finished

    @property
    def finished(self) -> bool:
        return self.finished_at is not None

    @property
    def cancelled(self) -> bool:
        return self.cancelled_at is not None

    def with_descendants(self) -> models.QuerySet[Batch]:
        return Batch.objects.filter(root_id=self.root_id, path__startswith=self.path)

    def failed_jobs(self) -> models.QuerySet[FailedJob]:
        """Return its failed members, including those of nested chains and batches."""
        return FailedJob.objects.filter(batch_id__in=self.with_descendants().values("id"))

    def results(self) -> Iterator[Any]:
        """Yield what each tracked member returned, in order. A member that has not succeeded gives None."""
        return provided.results_of_flow(self)

    def add(self, jobs: Iterable[Member] | Member) -> int:
        """Add members and count them. Raises BatchFinished once it has finished or been cancelled."""
        return provided.add_to_flow(self, jobs)

    def cancel(self) -> bool:
        """Skip the members that have not started. Return False if the batch was finished or cancelled already."""
        return provided.cancel_flow(self)

    async def aresults(self) -> list[Any]:
        return await sync_to_async(lambda: list(self.results()))()

    async def aadd(self, jobs: Iterable[Member] | Member) -> int:
        return await sync_to_async(self.add)(jobs)

    async def acancel(self) -> bool:
        return await sync_to_async(self.cancel)()

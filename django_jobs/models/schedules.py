from collections.abc import Iterable
from datetime import timedelta
from typing import Any, ClassVar, Self, cast

from django.core.exceptions import ValidationError
from django.db import models
from django.utils.translation import gettext_lazy as _

from django_jobs.core import provided
from django_jobs.core.definition import Definition
from django_jobs.models.base import JobsManager, JobsModel


def name_of_job(value: Any) -> Any:
    """Return the name of a job's function or class. Return any other value as it is."""
    meta = getattr(value, "_meta", None)
    return meta.name if isinstance(meta, Definition) and meta.sender is value else value


class JobNameField(models.CharField):
    """Accepts a job in place of its name, in filter() and update() too."""

    def to_python(self, value: Any) -> Any:
        return super().to_python(name_of_job(value))

    def deconstruct(self) -> Any:
        name, _path, args, kwargs = super().deconstruct()
        return name, "django.db.models.CharField", args, kwargs


class IntervalField(models.DurationField):
    """Accepts a number of seconds in place of a timedelta, in filter() and update() too."""

    def get_db_prep_value(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        duration = timedelta(seconds=value) if isinstance(value, int | float) else value
        return super().get_db_prep_value(duration, *args, **kwargs)

    def deconstruct(self) -> Any:
        name, _path, args, kwargs = super().deconstruct()
        return name, "django.db.models.DurationField", args, kwargs


def _with_job_name(values: Any) -> Any:
    """Replace a job by its name. Django calls each callable in the `defaults` of a query, which would run the job."""
    return values and {field: name_of_job(value) for field, value in values.items()}


def _as_changed() -> dict[str, int]:
    """Return the columns that make a worker read a stored schedule again."""
    return {"look_at": 0, "changed_at": provided.read_store_clock()}


def _prepare_to_write(schedules: list["StoredSchedule"], options: dict[str, Any]) -> None:
    """Validate the schedules and mark them as changed. `options` are those of save() or bulk_create()."""
    fields = set(options.get("update_fields") or ())
    if fields != {"enabled"}:  # A schedule that can no longer run can still be paused.
        for schedule in schedules:
            schedule.clean_fields()
    changes = _as_changed()
    for schedule in schedules:
        vars(schedule).update(changes)
    if fields:
        options["update_fields"] = {*fields, *changes}


class StoredScheduleQuerySet(models.QuerySet["StoredSchedule"]):
    """Marks the rows that it writes as changed. Workers read only the rows that are changed or due."""

    def update(self, **kwargs: Any) -> int:
        if "enabled" in kwargs:
            self._keep_pauses()
        return super().update(**(kwargs if "look_at" in kwargs else kwargs | _as_changed()))

    def _keep_pauses(self) -> None:
        """Stop the paused schedules that no worker has read yet, so that enabling one catches up no slot."""
        unread = self.filter(enabled=False, look_at__isnull=False)
        if unread.update(look_at=0):  # This locks each schedule before its state, as a worker does.
            ScheduleState.objects.using(self.db).filter(stored__in=unread).update(timing="")

    def get_or_create(self, defaults: Any = None, **kwargs: Any) -> tuple[Any, bool]:
        return super().get_or_create(_with_job_name(defaults), **_with_job_name(kwargs))

    def update_or_create(self, defaults: Any = None, create_defaults: Any = None, **kwargs: Any) -> tuple[Any, bool]:
        return super().update_or_create(_with_job_name(defaults), create_defaults, **kwargs)

    def bulk_create(self, objs: Iterable[Any], *args: Any, **kwargs: Any) -> list[Any]:
        schedules = list(objs)
        _prepare_to_write(schedules, kwargs)
        if "enabled" in (kwargs.get("update_fields") or ()):
            self._keep_pauses()
        return super().bulk_create(schedules, *args, **kwargs)


class StoredScheduleManager(JobsManager["StoredSchedule"]):
    _queryset_class = StoredScheduleQuerySet


class StoredSchedule(JobsModel):
    """A schedule that code or the admin creates while workers run. Its progress is in a ScheduleState."""

    id = models.BigAutoField(primary_key=True)
    name = models.CharField(_("name"), max_length=255, unique=True)
    job = JobNameField(_("job"), max_length=255)
    arguments = models.JSONField(_("arguments"), default=dict, blank=True)
    cron = models.CharField(_("cron"), max_length=255, blank=True, default="")
    every = IntervalField(_("every"), null=True, blank=True)
    tz = models.CharField(_("time zone"), max_length=64, blank=True, default="")
    enabled = models.BooleanField(_("enabled"), default=True)
    # When a worker must next read the row: 0 after a change, and null for never. Fixtures omit both of these
    # columns, so a loaded row counts as changed.
    look_at = models.BigIntegerField(null=True, default=0, db_index=True, editable=False, serialize=False)
    changed_at = models.BigIntegerField(null=True, editable=False, serialize=False)

    objects: ClassVar[StoredScheduleManager] = StoredScheduleManager()

    class Meta:
        verbose_name = _("stored schedule")
        verbose_name_plural = _("stored schedules")

    def __str__(self) -> str:
        return self.name

    def save(self, **kwargs: Any) -> None:
        _prepare_to_write([self], kwargs)
        if self.id and self.enabled:
            cast(StoredScheduleQuerySet, StoredSchedule.objects.filter(id=self.id))._keep_pauses()
        super().save(**kwargs)

    def clean_fields(self, exclude: Any = None) -> None:
        """Validate the schedule. A form cannot show the error of a field that it lacks, so that one is left out."""
        problems = provided.check_stored_schedule(self)
        errors = {name: [ValidationError(text)] for name, text in problems.items() if name not in (exclude or ())}
        try:
            super().clean_fields({*(exclude or ()), *problems})
        except ValidationError as error:
            error.update_error_dict(errors)
        if errors:
            raise ValidationError(errors)


class ScheduleState(JobsModel):
    """A schedule's progress. The schedule itself is declared in code, or stored. Times are as in QueuedJob."""

    key = models.CharField(primary_key=True, max_length=32)  # A digest of the name, since collations ignore case.
    name = models.CharField(max_length=255)
    # Workers delete the state of a deleted schedule. A cascade could deadlock with a worker that dispatches it.
    stored = models.OneToOneField(
        StoredSchedule, models.DO_NOTHING, null=True, db_constraint=False, related_name="state"
    )
    timing = models.CharField(max_length=32)  # A digest of the current timing. Blank until a stored schedule begins.
    former_timings = models.TextField(blank=True, default="")
    seen_at = models.BigIntegerField(default=0)  # When a worker with the current timing last checked.
    done_until = models.BigIntegerField()  # No slot up to this time is dispatched again.
    next_at = models.BigIntegerField(null=True)
    paused_at = models.BigIntegerField(null=True)  # Only for a declared schedule. A stored one has `enabled`.
    run_id = models.CharField(max_length=64, blank=True, default="")  # The last run's job, chain or batch.
    run_at = models.BigIntegerField(null=True)
    run_status = models.CharField(max_length=16, null=True)  # noqa: DJ001  # Set when the run's record is pruned.

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["run_id"], name="django_jobs_last_run")]

    def __str__(self) -> str:
        return self.name

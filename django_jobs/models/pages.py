"""Proxy models for the admin pages that have no table. The admin's index and permissions need a model."""

from django.utils.translation import gettext_lazy as _

from django_jobs.models.markers import Marker
from django_jobs.models.schedules import ScheduleState


class Overview(Marker):
    class Meta:
        proxy = True
        verbose_name = verbose_name_plural = _("overview")
        default_permissions = ("view",)
        permissions = [("pause_queue", "Can pause queue"), ("resume_queue", "Can resume queue")]


class Schedule(ScheduleState):
    class Meta:
        proxy = True
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        default_permissions = ("view",)
        permissions = [("run_schedule", "Can run schedule now"), ("pause_schedule", "Can pause and resume schedule")]

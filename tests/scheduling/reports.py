"""Jobs for stored schedules. Only the workers that list this module in JOBS["MODULES"] look for those."""

from datetime import date, timedelta

from django.utils import timezone

from django_jobs import Fail, Job, current_job, job
from tests.sample.models import Note
from tests.support import journal


@job(schedulable=True)
def report(label: str = "report", note: Note | None = None, since: date | None = None, password=""):
    slot, zone = current_job().scheduled_for.timestamp(), str(timezone.get_current_timezone())
    journal.record("ran", label=label, slot=slot, zone=zone, values=[repr(since), note and note.pk])


@job(schedulable=True)
def summary(notes: list[Note], span: timedelta | None = None, rows: list[dict[str, int]] = ()):
    pass


@job(schedulable=True, encrypt=True)
def sealed(note: Note, token=""):
    pass


@job(schedulable=True, unique=True)
def single():
    pass


class Refuses(Job, schedulable=True):
    def handle(self):
        raise Fail("no")

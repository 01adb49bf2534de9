"""A task for Celery's API, which `celery worker` and `queue_work` both run."""

from celery import shared_task
from django.conf import settings

from benchmarks.tally import Tally

tally = Tally(settings.TRIAL["tally"])


@shared_task
def noop(number):
    tally.record(number)

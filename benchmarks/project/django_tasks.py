"""Tasks for Django's own API, which the workers must import for themselves."""

from django.conf import settings
from django.tasks import task

from benchmarks.tally import Tally

tally = Tally(settings.TRIAL["tally"])


@task
def noop(number):
    tally.record(number)


@task
def double(number):
    tally.record(number)
    return 2 * number

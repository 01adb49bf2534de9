"""Decorators in the right order and in the wrong one."""

from django.db import transaction
from django.utils.decorators import method_decorator

from django_jobs import job
from django_jobs.contrib.events import listen, observe
from django_jobs.contrib.notifications import channel
from tests.sample.models import Note


def without_wraps(function):
    return lambda **values: function(**values)


def subclassed(cls):
    return type(cls.__name__, (cls,), {})


@transaction.atomic
@listen("decorated", queued=True)
def skipped_queued(): ...


@without_wraps
@listen("decorated")
def skipped_inline(): ...


@listen("decorated")
@transaction.atomic
@listen("decorated.too")
def skipped_between(): ...


@transaction.atomic
@channel("pigeon")
def skipped_channel(recipient, content): ...


@subclassed
@observe(Note)
class SkippedObserver:
    def created(self, note): ...


@listen("decorated", queued=True)
@transaction.atomic
def applied(): ...


@job
@listen("decorated")
def also_a_job(): ...


@method_decorator(transaction.atomic, name="created")
@observe(Note)
class AppliedObserver:
    def created(self, note): ...

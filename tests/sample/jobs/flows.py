import os

from django.db import transaction
from django.db.models import F
from django.utils import translation

from django_jobs import current_job, job
from tests.sample.jobs.basic import mark
from tests.sample.jobs.outcomes import TenantCarrier
from tests.sample.models import Note
from tests.support.journal import Journal, record, wait_at_gate

broken = set()  # Labels of the steps that fail, in this process.


@job(tries=1)
def step(label):
    record("ran", label=label)
    if label in broken:
        raise ValueError(label)


@job
def look(label):
    batch, error = current_job().batch, current_job().error
    context_seen = [translation.get_language(), TenantCarrier().capture()]
    record("ran", label=label, batch=batch and batch.name, error=error and str(error), context_seen=context_seen)


@job
def read(note):
    record("ran", label=note.text)


@job
def add_more(count, gate=None):
    current_job().batch.add(mark.job(f"added {number}") for number in range(count))
    record("added")
    if gate:
        wait_at_gate(gate)


@job(backoff=0)
def extend_chain():
    current_job().chain.append([mark.job("last 1"), mark.job("last 2")])
    current_job().chain.prepend(mark.job("next 1"), mark.job("next 2"))
    if current_job().attempt == 1:
        raise ValueError("once")


def _add_one():
    Note.objects.update(count=F("count") + 1)
    mark.dispatch("follow-up")


def _die_once():
    if not Journal.current().entries("died", id=current_job().id):
        record("died")
        os._exit(1)


def _raise():
    raise ValueError("late")


@job(atomic=True, backoff=0)
def deposit(mishap=None):
    if mishap == "stalls" and not Journal.current().entries("started"):
        record("started")
        wait_at_gate("stall")
    if mishap == "dies after commit":
        transaction.on_commit(_die_once)
    _add_one()
    if mishap == "dies":
        _die_once()
    elif mishap == "raises once" and current_job().attempt == 1:
        _raise()
    elif mishap == "raises after commit":
        transaction.on_commit(_raise)
    elif mishap == "rolls back":
        transaction.set_rollback(True)


@job(atomic=True, backoff=0)
async def deposit_async():
    await Note.objects.aupdate(count=F("count") + 1)
    await mark.adispatch("follow-up")
    if current_job().attempt == 1:
        _raise()


def in_a_transaction(job, call_next):
    with transaction.atomic():
        call_next()
        if job.arguments["ending"] == "raises":
            raise ValueError
        transaction.set_rollback(job.arguments["ending"] == "rolls back")


@job(atomic=True, tries=1, middleware=[in_a_transaction])
def deposit_within(ending):
    Note.objects.update(count=F("count") + 1)

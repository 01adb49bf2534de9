"""Jobs that fail on a worker, for queue_run to run again."""

import enum
import threading

from asgiref.sync import sync_to_async
from django.core.mail import EmailMessage
from django.db import connection, transaction

from django_jobs import Release, Skip, batch, chain, current_job, dispatch, job, workflow
from django_jobs.contrib.mail import queue_mail
from tests.sample.models import Note
from tests.support.journal import record


class Size(enum.Enum):
    LARGE = 1


@job
def follow_up(value=None, password=None):
    return value


@job(tries=1)
def write_and_fail(note=None, secret="", aliases=("default",)):
    for alias in aliases:
        with transaction.atomic(alias, durable=True):
            Note.objects.using(alias).create(text="written")
    colour = f"red{secret}"
    raise ValueError(f"no {colour}")


@job(tries=1, atomic=True)
def write_atomically_and_fail():
    Note.objects.create(text="written")
    follow_up.dispatch("never")
    raise ValueError("no")


@job
async def write_async():
    await Note.objects.acreate(text="written")
    await follow_up.adispatch("async")
    return await sync_to_async(Note.objects.count)()


@job
def write_in_a_thread():
    errors = []

    def write():
        try:
            Note.objects.create(text="written")
        except Exception as error:
            errors.append(error)
        connection.close()

    thread = threading.Thread(target=write)
    thread.start()
    thread.join()
    raise errors[0]


@job(track=True)
def fan_out():
    current_job().report_progress(1, 2)
    follow_up.options(unique=True, delay=60).dispatch(1, password="hunter2")
    with transaction.atomic():
        follow_up.options(track=True).dispatch("committed")
        transaction.on_commit(lambda: follow_up.dispatch("on commit"))
    with transaction.atomic():
        follow_up.dispatch("rolled back")
        transaction.set_rollback(True)
    dispatch(batch([follow_up.job(2), chain(follow_up.job(3))], name="both", then=follow_up.job(4)))
    queue_mail(EmailMessage("Hello", "", to=["ada@example.com"]))
    return "fanned"


@job
def end_early(how):
    raise {"release": Release(5), "skip": Skip("Not today."), "exit": SystemExit(0)}[how]


@job(tries=1)
def walk_and_add(fails_at):
    running = current_job()
    for number in running.walk([1, 2, 3]):
        record("walked", label=number)
        if number == fails_at and not Note.objects.exists():
            raise ValueError("no note")
    running.batch.add(follow_up.job("member"))
    running.chain.append(follow_up.job("link"))
    return running.chain.previous_result


def _ship():
    Note.objects.create(text="shipped")
    follow_up.options(track=True).dispatch("shipped")
    if not Note.objects.filter(text="fixed").exists():
        raise ValueError("no stock")


@workflow(tries=1)
def fulfil(flow):
    size = flow.step("charge", lambda: record("charged") or Size.LARGE, undo=lambda _: record("refunded"))
    labels = flow.map("labels", [follow_up.job(7)])
    flow.step("ship", _ship, atomic=True)
    flow.run("notify", follow_up.job([size.name, *labels]))

"""Tasks as a project would write them for Celery."""

import os
import signal
import time

from celery import Task, shared_task, signals
from celery.exceptions import Ignore, Reject, SoftTimeLimitExceeded
from celery.utils.log import get_task_logger
from django.db import connection, transaction
from django.utils import translation

from django_jobs import job
from tests.support.journal import Journal, record, wait_at_gate


@shared_task(name="shop.add")
def add(x, y):
    return x + y


@shared_task(name="shop.total")
def total(numbers):
    record("total", numbers=numbers)
    return sum(numbers)


@shared_task(name="shop.echo")
def echo(*args, **kwargs):
    return [args, kwargs]


@shared_task(name="shop.note", ignore_result=True)
def note(label):
    record("ran", label=label)
    return label


@shared_task(name="shop.bad_query")
def bad_query():
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1 FROM nowhere")


@shared_task(name="shop.routed")
def routed(): ...


@shared_task(name="shop.describe", bind=True)
def describe(self):
    request = self.request
    return {"id": request.id, "headers": request.headers, "language": translation.get_language()}


@shared_task(name="shop.log_in")
def log_in(user, password, *rest, api_key=None):
    record("ran", label=user)
    if not Journal.current().entries("repaired"):
        raise ConnectionError("The directory is down.")
    return password


@shared_task(name="shop.count_down", bind=True, max_retries=5)
def count_down(self, number):
    if number:
        raise self.retry(args=[number - 1], countdown=0)
    return self.request.retries


@shared_task(name="shop.retries_in_a_transaction", bind=True)
@transaction.atomic
def retries_in_a_transaction(self):
    note.delay(f"try {self.request.retries}")
    if not self.request.retries:
        raise self.retry(countdown=0)


@shared_task(name="shop.replaced_in_a_transaction", bind=True)
@transaction.atomic
def replaced_in_a_transaction(self):
    note.delay("rolled back")
    raise self.replace(add.s(1, 1) | add.s(10))


@shared_task(name="shop.flaky", autoretry_for=[ConnectionError], max_retries=2, default_retry_delay=0)
def flaky():
    record("ran", label="flaky")
    get_task_logger(__name__).warning("The partner is slow.")
    raise ConnectionError


@shared_task(name="shop.expected", throws=(KeyError,))
def expected():
    raise KeyError("no such order")


@shared_task(name="shop.ignored")
def ignored():
    raise Ignore


@shared_task(name="shop.rejected", bind=True, acks_late=True)
def rejected(self, requeue):
    if not self.request.delivery_info["redelivered"]:
        raise Reject("not now", requeue=requeue)
    return "redelivered"


class Audited(Task):
    def __call__(self, *args, **kwargs):
        return {"audited": super().__call__(*args, **kwargs)}

    def on_failure(self, exc, task_id, args, kwargs, einfo):
        record("on_failure", error=type(exc).__name__, task_id=self.request.id)


@shared_task(name="shop.audited", base=Audited, bind=True)
def audited(self):
    return self.request.id


@shared_task(name="shop.errback")
def errback(request, exc, traceback):
    record("errback", error=type(exc).__name__, task_id=request.id)


@shared_task(name="shop.limited", rate_limit="2/m")
def limited(label):
    record("ran", label=label)


@shared_task(name="shop.sync_account")
def sync_account(account, full=False):
    record("ran", label=str(account))


@shared_task(name="shop.cleans_up", soft_time_limit=1, time_limit=100)
def cleans_up():
    try:
        wait_at_gate("never")
    except SoftTimeLimitExceeded:
        time.sleep(2.5)  # This is longer than a job may take to clean up after its own timeout.
        return "cleaned up"


@shared_task(name="shop.slow_query", soft_time_limit=1)
def slow_query():
    try:
        connection.cursor().execute("SELECT pg_sleep(100)")
    except SoftTimeLimitExceeded:
        with connection.cursor() as cursor:  # The server would otherwise keep the test's database busy.
            cursor.execute(
                "SELECT pg_cancel_backend(pid) FROM pg_stat_activity "
                "WHERE datname = current_database() AND query LIKE 'SELECT pg_sleep%'"
            )
        return "cleaned up"


@shared_task(name="shop.gives_up", acks_late=True)
def gives_up():
    wait_at_gate("never")


@shared_task(name="shop.stuck", base=Audited)
def stuck():
    record("stuck")
    while True:
        try:
            wait_at_gate("never")
        except Exception:
            record("swallowed")


def _crash_once(label):
    record("ran", label=label)
    if len(Journal.current().entries("ran", label=label)) == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return "survived"


@shared_task(name="shop.crashes", base=Audited)
def crashes():
    return _crash_once("early")


@shared_task(name="shop.crashes_late", acks_late=True)
def crashes_late():
    return _crash_once("late")


@shared_task(name="shop.waits_for_another")
def waits_for_another():
    return add.delay(1, 1).get()


@shared_task(name="shop.calls_a_job")
def calls_a_job():
    calls_a_task.dispatch()


@job
def calls_a_task():
    note.delay("from a job")


@signals.worker_process_init.connect
def process_started(**kwargs):
    record("worker_process_init")


@signals.worker_process_shutdown.connect
def process_stopped(**kwargs):
    record("worker_process_shutdown")


@signals.task_received.connect
@signals.task_prerun.connect
@signals.task_postrun.connect
@signals.task_revoked.connect
def task_signalled(signal, task_id=None, request=None, **kwargs):
    record("signal", name=signal.name, task_id=task_id or request.id)

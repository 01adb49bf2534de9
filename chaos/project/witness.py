"""Writes runs and pushes to the journal, a file that no fault reaches."""

import itertools
import threading
from contextlib import ExitStack, contextmanager, nullcontext

from django.conf import settings

from django_jobs import current_job
from django_jobs.conf import get_settings
from django_jobs.core.envelope import identify
from django_jobs.drivers import get_driver
from django_jobs.drivers.broker.driver import BrokerDriver
from django_jobs.drivers.broker.frames import unwrap
from django_jobs.drivers.redis.push_log import RedisPushLog
from django_jobs.execution.handler_transaction import HandlerTransaction
from django_jobs.features.bulk.running import Call
from django_jobs.features.workflows.replay import Replay
from django_jobs.worker.completer import Completer
from django_jobs.worker.fetcher import Fetcher
from tests.support.journal import record

_numbers = itertools.count()


@contextmanager
def _span(event, **fields):
    number = next(_numbers)
    record(event, n=number, node=settings.CHAOS_NODE, **fields)
    try:
        yield
    except BaseException as error:
        record("end", n=number, error=type(error).__name__)
        raise
    record("end", n=number, error=None)


def witnessed(key, position=0, **ids):
    """Wraps the whole of a job's code. An item of a bulk job gives its position in the call, and its ids."""
    thread = f"{threading.get_ident()}/{position}"
    return _span("run", key=key, thread=thread, has_record="features" in current_job().envelope, **ids)


@contextmanager
def all_witnessed(keys):
    """Wraps the whole of a bulk job's code, with one key for each item."""
    with ExitStack() as stack:
        for position, (key, job_id) in enumerate(zip(keys, current_job().hook(Call).item_ids, strict=True)):
            stack.enter_context(witnessed(key, position, id=job_id, leader_id=current_job().id))
        yield


def watch_waits():
    """No acknowledgement can pass a trip that the store holds up. A job with a record must be recorded first, too."""
    # Not an idle worker's trips, since a silent journal is what ends a run that is stuck.
    _watch(Fetcher, "_make_round_trip", "trip", lambda fetcher: fetcher.leased_count)
    _watch(Completer, "_record", "recording", lambda completer: True)
    _watch(Replay, "save", "recording", lambda replay: True)
    _watch(HandlerTransaction, "call", "transaction", lambda transaction: True)


def _watch(owner, name, event, matters):
    method = getattr(owner, name)

    def witnessed_method(self, *args, **kwargs):
        with _span(event) if matters(self) else nullcontext():
            return method(self, *args, **kwargs)

    setattr(owner, name, witnessed_method)


def watch_pushes():
    """Any process may relay any job to a broker, so only this tells whose fault a second copy is."""
    driver = get_driver(get_settings().default)
    if driver.joins_transactions:
        return
    if isinstance(driver, BrokerDriver):
        _watch_sends(type(driver))
        return
    _watch_push(type(driver))
    _watch_push(RedisPushLog)


def _watch_push(owner):
    push = owner.push

    def witnessed_push(self, *args):
        with _span("push", ids=[identify(message.body)[0] for message in args[-1]]):
            return push(self, *args)

    owner.push = witnessed_push


def _watch_sends(driver_class):
    """Such a broker is also sent a copy of each job that is put back."""
    send = driver_class.send

    def witnessed_send(self, queue, postings):
        with _span("push", ids=[identify(unwrap(posting.frame).body)[0] for posting in postings]):
            send(self, queue, postings)

    driver_class.send = witnessed_send

"""Switches a safeguard off, to show that the checker notices. The product has no such switches."""

from django.db import transaction

from django_jobs.conf import get_settings
from django_jobs.dispatching.outbox import Outbox
from django_jobs.drivers import get_driver
from django_jobs.features.workflows import undoing
from django_jobs.worker.maintenance.lost_messages import LostMessages


def _without_rescue():
    type(get_driver(get_settings().default)).rescue = lambda *_: 0


def _without_outbox():
    get_driver(get_settings().default).push_log = None
    Outbox.add = lambda outbox, messages: transaction.on_commit(lambda: outbox.target.push(messages), robust=True)


def _without_resending():
    LostMessages.check = lambda _: None


def _without_undo():
    undoing.begin = lambda *_: None


SAFEGUARDS = {
    "rescue": _without_rescue,
    "outbox": _without_outbox,
    "resending": _without_resending,
    "undo": _without_undo,
}

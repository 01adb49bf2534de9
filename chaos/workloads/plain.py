"""Innocent jobs, which must succeed whatever happens around them."""

import time
from zlib import crc32

from django.db.models import F

from chaos.fates import Fate
from chaos.project.models import Order
from chaos.project.witness import witnessed
from chaos.workloads.base import Workload
from django_jobs import current_job, dispatch_many, job
from django_jobs.conf import get_settings
from django_jobs.drivers import get_driver


def _has_priorities():
    return get_driver(get_settings().default).abilities.priorities


def _fairness(order):
    """Every third order's jobs have one of five fairness keys, and share the queue with jobs that have none."""
    number = crc32(order.id.encode())
    is_fair = number % 3 == 0 and get_driver(get_settings().default).abilities.fairness
    return {"fair_by": lambda: number % 5} if is_fair else {}


# For a job so long that injected kills alone would rightly spend the default budget.
MANY_CRASHES = 1000


@job
def work(key, seconds=0):
    with witnessed(key):
        if seconds:
            time.sleep(seconds)


@job(backoff=0.1)
def stumble(key):
    with witnessed(key):
        if current_job().attempt == 1:
            raise ValueError("The first try fails.")


@job(tries=2, backoff=0.1)
def write(key, order_id):
    """Both tries would fall within one outage of the database, if an outage spent them."""
    with witnessed(key):
        Order.objects.filter(id=order_id).update(balance=F("balance") + 1)


class Bulk(Workload):
    name, weight, sizes, needs_transaction = "bulk", 40, (20, 200), False

    def dispatch(self, order):
        dispatch_many(work.options(**_fairness(order)).job(key) for key in order.keys)


class Single(Workload):
    name, weight, sizes, needs_transaction = "single", 20, (1, 6), False

    def dispatch(self, order):
        for index, key in enumerate(order.keys):
            priority, delay = (index % 3) * _has_priorities(), 0.5 * (index % 2)
            work.options(priority=priority, delay=delay, **_fairness(order)).dispatch(key, 0.02)


class Long(Workload):
    name, weight = "long", 2

    def dispatch(self, order):
        work.options(max_crashes=MANY_CRASHES).dispatch(order.key(0), 1.75 * get_settings().lease)


class Retried(Workload):
    name, weight, sizes = "retried", 5, (1, 10)

    def dispatch(self, order):
        dispatch_many(stumble.options(**_fairness(order)).job(key) for key in order.keys)

    def fates(self, order):
        return dict.fromkeys(order.keys, Fate(fewest_runs=2, most_runs=2))


class Writes(Workload):
    name, weight, sizes = "write", 10, (1, 10)

    def dispatch(self, order):
        dispatch_many(write.options(delay=index % 3).job(key, order.id) for index, key in enumerate(order.keys))

    def fates(self, order):
        return dict.fromkeys(order.keys, Fate(uses_database=True))

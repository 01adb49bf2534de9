"""Dispatches orders, as a web process would, while the run's allowance lasts."""

import itertools
import os
import random
import signal
import time
from pathlib import Path

from django.conf import settings
from django.db import InterfaceError, InternalError, OperationalError, connection, transaction
from django.db.models import Sum

from chaos.project.models import Order
from chaos.workloads import WORKLOADS
from django_jobs.exceptions import StoreUnavailable
from tests.support.journal import record

ROLLBACKS = 0.15
OUTSIDE_TRANSACTIONS = 0.15


class Rollback(Exception):
    pass


def produce(seed, names):
    folder = Path(os.environ["TEST_JOURNAL"])
    dice = random.Random(f"{seed} {settings.CHAOS_NODE}")
    orders = _orders(dice, [WORKLOADS[name] for name in names])
    trap = folder / f"{settings.CHAOS_NODE}.trap"
    print("Producing.", flush=True)
    while not (folder / "enough").exists():
        try:
            ordered = Order.objects.aggregate(jobs=Sum("size", default=0))["jobs"]
            if trap.exists() or ordered < (folder / "allowance").stat().st_size:
                _place(next(orders), dice, trap)
            else:
                time.sleep(0.05)
        except (OperationalError, InterfaceError, InternalError, StoreUnavailable):
            connection.close()
            time.sleep(0.1)


def _orders(dice, workloads):
    """Dealt from a deck, so that even a short run has some of each."""
    numbers = itertools.count()
    deck = list(workloads)
    while True:
        dice.shuffle(deck)
        for workload in deck:
            size = dice.randint(*workload.sizes)
            yield Order(id=f"{settings.CHAOS_NODE}-{next(numbers)}", workload=workload.name, size=size)
        deck = [workload for workload in workloads for _ in range(workload.weight)]


def _place(order, dice, trap):
    workload, roll = WORKLOADS[order.workload], dice.random()
    if roll < OUTSIDE_TRANSACTIONS and not workload.needs_transaction:
        # Its jobs may run from here on, and must once the row says that dispatch returned.
        record("offered", order=order.id, workload=order.workload, size=order.size)
        workload.dispatch(order)
        order.save(force_insert=True)
        return
    with transaction.atomic():
        transaction.on_commit(lambda: trap.exists() and os.kill(os.getpid(), signal.SIGKILL))
        try:
            with transaction.atomic():
                order.save(force_insert=True)
                workload.dispatch(order)
                if roll > 1 - ROLLBACKS:
                    record("rollback")
                    raise Rollback
        except Rollback:
            # Half undo only the savepoint, and commit what is around it.
            transaction.set_rollback(roll > 1 - ROLLBACKS / 2)

"""Chains and batches: counts stay exact, each callback is enqueued once, and no chain forks."""

import time
from itertools import pairwise

from chaos.fates import NEVER_RUNS, SUCCESS, Fate
from chaos.project.witness import witnessed
from chaos.workloads.base import Workload
from chaos.workloads.guilty import always_raise
from chaos.workloads.plain import work
from django_jobs import batch, chain, current_job, dispatch, job
from django_jobs.models import Batch, JobRecord

_ALWAYS_RAISES = Fate("ValueError", fewest_runs=3, most_runs=3)


@job(tries=None, backoff=0.1)
def extend_chain(key, next_key):
    with witnessed(key):
        current_job().chain.prepend(work.job(next_key))
        time.sleep(0.02)


class Flow(Workload):
    needs_transaction = False

    def callbacks(self, order):
        keys = {"then": "then", "catch": "catch", "finally_": "finally"}
        return {role: work.job(order.key(key)) for role, key in keys.items()}

    def callback_fates(self, order, *, fails):
        fired, withheld = ("catch", "then") if fails else ("then", "catch")
        return {order.key(fired): SUCCESS, order.key(withheld): NEVER_RUNS, order.key("finally"): SUCCESS}

    def counts(self, order):
        """Its total, and how many must succeed, fail and be skipped."""
        raise NotImplementedError

    def sequence(self, order):
        """Pairs of keys, of which the second may start only once the first has ended."""
        raise NotImplementedError

    def violations(self, orders, history, excuses):
        rows = {row.name: row for row in Batch.objects.all()}
        for order in orders:
            row = rows.get(order.id)
            found = row and row.finished and (row.total, row.succeeded, row.failed, row.skipped)
            if found != self.counts(order):
                yield "a flow's counts are wrong", f"{order}: {found or 'unfinished'}, not {self.counts(order)}"
            for earlier, later in self.sequence(order):
                ended = min((run.ended for run in history.runs.get(earlier, ())), default=float("inf"))
                if any(run.began < ended for run in history.runs.get(later, ())):
                    yield "a flow ran out of order", f"{later} began before {earlier} had ended"

    def leftovers(self):
        live = (JobRecord.State.BLOCKED, JobRecord.State.QUEUED, JobRecord.State.RUNNING)
        return {"unfinished job records": JobRecord.objects.filter(state__in=live).count()}


class Batches(Flow):
    """In one of four, the first member fails. The last is a nested chain."""

    name, weight, sizes = "batch", 8, (4, 120)

    def _fails(self, order):
        return order.size % 4 == 0

    def dispatch(self, order):
        first, *middle, link, last_link = order.keys
        members = [(always_raise if self._fails(order) else work).job(first), *map(work.job, middle)]
        nested = chain(work.job(link, 0.02), work.job(last_link))
        dispatch(batch([*members, nested], name=order.id, **self.callbacks(order)))

    def fates(self, order):
        first = {order.key(0): _ALWAYS_RAISES} if self._fails(order) else {}
        return super().fates(order) | first | self.callback_fates(order, fails=self._fails(order))

    def counts(self, order):
        members = order.size - 1
        return members, members - self._fails(order), int(self._fails(order)), 0

    def sequence(self, order):
        callbacks = [(key, order.key(callback)) for key in order.keys for callback in ("then", "finally")]
        return [*callbacks, order.keys[-2:]]


class Chains(Flow):
    """The first link adds the second. In one of four, the third fails."""

    name, weight, sizes = "chain", 6, (4, 7)

    def _fails(self, order):
        return order.size == 5

    def dispatch(self, order):
        first, second, third, *rest = order.keys
        links = [extend_chain.job(first, second), (always_raise if self._fails(order) else work).job(third)]
        dispatch(chain(*links, *(work.job(key, 0.02) for key in rest), name=order.id, **self.callbacks(order)))

    def fates(self, order):
        fates = super().fates(order) | self.callback_fates(order, fails=self._fails(order))
        fates[order.key(0)] = Fate(uses_database=True)
        if self._fails(order):
            fates |= {order.key(2): _ALWAYS_RAISES} | dict.fromkeys(order.keys[3:], NEVER_RUNS)
        return fates

    def counts(self, order):
        return (order.size, 2, 1, order.size - 3) if self._fails(order) else (order.size, order.size, 0, 0)

    def sequence(self, order):
        return pairwise([*order.keys, order.key("then")])

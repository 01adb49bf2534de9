"""@bulk_job: each item runs once in some call, and a bad item fails alone."""

from django.db.models import F

from chaos.fates import SUCCESS, Fate
from chaos.project.models import Order
from chaos.project.witness import all_witnessed
from chaos.workloads.base import Workload
from django_jobs import Fail, bulk_job, dispatch_many
from django_jobs.models import BulkItem


@bulk_job(size=16, wait=0.3)
def collect(keys):
    with all_witnessed(keys):
        pass


@bulk_job(size=16, wait=0.3, atomic=True, tries=None, backoff=0.1)
def credit(items):
    """A call with a bad item writes, and then fails. Only the bad item's own call counts as its run."""
    for _, order_id, _ in sorted(items, key=lambda item: item[1]):
        Order.objects.filter(id=order_id).update(balance=F("balance") + 1)
    has_bad_item = any(is_bad for _, _, is_bad in items)
    if has_bad_item and len(items) > 1:
        raise Fail("One of these is bad.")
    with all_witnessed([key for key, _, _ in items]):
        if has_bad_item:
            raise Fail("It is bad.")


class Items(Workload):
    name, weight, sizes, needs_transaction = "items", 10, (1, 40), False

    def dispatch(self, order):
        if order.size % 2:
            dispatch_many(collect.job(key) for key in order.keys)
        else:
            for index, key in enumerate(order.keys):
                collect.options(delay=0.5 * (index % 3 == 2)).dispatch(key)

    def fates(self, order):
        return dict.fromkeys(order.keys, SUCCESS)

    def leftovers(self):
        return {"bulk jobs' items": BulkItem.objects.count()}


class AtomicItems(Workload):
    name, weight, sizes = "atomic-items", 5, (1, 20)

    def _bad_key(self, order):
        return order.key(order.size // 2) if order.size % 3 == 0 else None

    def dispatch(self, order):
        dispatch_many(credit.job((key, order.id, key == self._bad_key(order))) for key in order.keys)

    def fates(self, order):
        return {key: Fate("Fail" if key == self._bad_key(order) else None, uses_database=True) for key in order.keys}

    def violations(self, orders, history, excuses):
        for order in orders:
            if order.balance != (expected := order.size - bool(self._bad_key(order))):
                yield "an atomic item's write did not happen once", f"{order}: {order.balance}, not {expected}"

"""The features together: a fair, limited and encrypted workflow, whose work is done by Celery tasks and a bulk job."""

import time
from collections import Counter, defaultdict
from functools import partial

from celery.exceptions import Reject
from django.apps import apps
from django.db import Error, transaction
from django.db.models import F

from chaos.checker import crowding
from chaos.fates import Fate
from chaos.project.celery import app
from chaos.project.models import Entry, Order
from chaos.project.witness import all_witnessed, witnessed
from chaos.workloads.base import Workload
from chaos.workloads.plain import MANY_CRASHES
from django_jobs import Concurrency, Fail, Ticket, bulk_job, workflow
from django_jobs.exceptions import StoreUnavailable
from django_jobs.models import FailedJob

SECRET = "open-sesame"
WORKFLOWS_PER_TENANT = 2
_USES_DATABASE = Fate(uses_database=True)


@app.task(acks_late=True, ignore_result=True)
def verify(key, tenant, workflow_id, secret):
    """The project's routes make this task fair, limited and encrypted. It may run twice, but it reports once."""
    try:
        with witnessed(key), transaction.atomic():
            if Entry.objects.filter(text=f"sent {key}").update(text=f"verified {key}"):
                Ticket(workflow_id).send("verified", (key, secret))
    except (Error, StoreUnavailable) as error:  # Celery would not retry the task.
        raise Reject(error, requeue=True) from None


@bulk_job(
    size=16,
    wait=0.3,
    fair_by=lambda item: item["tenant"],
    concurrency=Concurrency(1, key=lambda item: item["tenant"]),
    atomic=True,
    tries=None,
    backoff=0.1,
    max_crashes=MANY_CRASHES,
)
def book(items):
    with all_witnessed([item["key"] for item in items]):
        for order_id in sorted(item["order_id"] for item in items if item["secret"] == SECRET):
            Order.objects.filter(id=order_id).update(balance=F("balance") + 1)


def _write(order_id, text):
    Entry.objects.create(order_id=order_id, text=text)


@workflow(
    encrypt=True,
    fair_by="tenant",
    concurrency=Concurrency(WORKFLOWS_PER_TENANT, key="tenant"),
    tries=None,
    backoff=0.1,
    max_crashes=MANY_CRASHES,
)
def onboard(flow, order_id, tenant, keys, secret, is_rejected):
    def log_in():
        with witnessed(f"{order_id}/login"):
            time.sleep(0.03)
            return secret

    def send_task(key):
        _write(order_id, f"sent {key}")
        verify.delay(key, tenant, flow.id, token)

    token = flow.step("log in", log_in)
    flow.step("open", partial(_write, order_id, "opened"), undo=lambda _: _write(order_id, "closed"), atomic=True)
    for key in keys:
        flow.step("send", partial(send_task, key), atomic=True)
    item = {"order_id": order_id, "tenant": tenant, "secret": token}
    flow.map("book", (book.job(item | {"key": f"{key}/item"}) for key in keys))
    reports = [flow.wait_for("verified") for _ in keys]
    if is_rejected:
        raise Fail(f"{secret} was rejected.")
    return sorted(reports)


class Combined(Workload):
    """Its orders belong to three tenants. A quarter of them fail at the end, and are undone."""

    name, weight, sizes = "combined", 6, (1, 8)

    def _tenant(self, order):
        return f"tenant {order.size % 3}"

    def _is_rejected(self, order):
        return order.size % 4 == 0

    def dispatch(self, order):
        ticket = onboard.dispatch(order.id, self._tenant(order), order.keys, SECRET, self._is_rejected(order))
        order.workflow_id = ticket.id
        order.save(update_fields=["workflow_id"])

    def fates(self, order):
        login = Fate("Fail" if self._is_rejected(order) else None, uses_database=True)
        items = [f"{key}/item" for key in order.keys]
        return dict.fromkeys([*order.keys, *items], _USES_DATABASE) | {order.key("login"): login}

    def violations(self, orders, history, excuses):
        yield from self._wrong_outcomes(orders)
        yield from self._crowding(orders, history, excuses)
        for model in apps.get_app_config("django_jobs").get_models():
            if any(SECRET in repr(row) for row in model._base_manager.values_list()):
                yield "an encrypted value was stored as plain text", model.__name__

    def _wrong_outcomes(self, orders):
        entries = defaultdict(Counter)
        for order_id, text in Entry.objects.values_list("order_id", "text"):
            entries[order_id][text] += 1
        failures = Counter(FailedJob.objects.values_list("job_id", flat=True))
        for order in orders:
            ticket, is_rejected = Ticket(order.workflow_id), self._is_rejected(order)
            ending = "failed" if is_rejected else "succeeded"
            if (ticket.status, failures[ticket.id]) != (ending, int(is_rejected)):
                yield "a workflow did not end once", f"{order} ({ticket.id}): {ticket.status}, not {ending}"
            elif not is_rejected and ticket.result != [(key, SECRET) for key in sorted(order.keys)]:
                yield "a workflow's result is wrong", f"{order} ({ticket.id}): {ticket.result}"
            owed = Counter(["opened", *["closed"] * is_rejected, *(f"verified {key}" for key in order.keys)])
            if entries[order.id] != owed:
                yield "a workflow's write, event or undo did not count once", f"{order}: {dict(entries[order.id])}"
            if order.balance != order.size:
                yield "an atomic item's write did not happen once", f"{order}: {order.balance}, not {order.size}"

    def _crowding(self, orders, history, excuses):
        """Check each tenant's three limits. A call of the bulk job is counted by the item that leads it."""
        logins, tasks, calls = defaultdict(list), defaultdict(list), defaultdict(list)

        def runs_of(*keys):
            return [(key, run) for key in keys for run in history.runs.get(key, ())]

        for order in orders:
            tenant, items = self._tenant(order), runs_of(*(f"{key}/item" for key in order.keys))
            logins[tenant] += runs_of(order.key("login"))
            tasks[tenant] += runs_of(*order.keys)
            calls[tenant] += [(key, run) for key, run in items if run.job_id == run.leader_id]
        for by_tenant, slots in ((logins, WORKFLOWS_PER_TENANT), (tasks, 1), (calls, 1)):
            for runs in by_tenant.values():
                yield from crowding(runs, slots, excuses)

"""Workflows: each ends once, and its atomic steps, children, events and undos each count once."""

import time
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial

from chaos.fates import NEVER_RUNS, SUCCESS, Fate
from chaos.project.models import Entry
from chaos.project.witness import witnessed
from chaos.workloads.base import Workload
from chaos.workloads.plain import MANY_CRASHES, work
from django_jobs import Fail, Ticket, WaitTimedOut, job, workflow
from django_jobs.models import FailedJob, WorkflowEvent

_ENDINGS = ("succeeded", "failed", "cancelled")
_USES_DATABASE = Fate(uses_database=True)


def _call_gateway(key):
    with witnessed(key):
        time.sleep(0.01)


def _write(order_id, text):
    Entry.objects.create(order_id=order_id, text=text)
    time.sleep(0.005)


@job(atomic=True, tries=None, backoff=0.1)
def approve(key, workflow_id):
    with witnessed(key):
        Ticket(workflow_id).send("approved", key)
        return key


@job(atomic=True, tries=None, backoff=0.1)
def call_off(key, workflow_id):
    with witnessed(key):
        Ticket(workflow_id).cancel()


def _reserve(flow, order_id, item):
    reserve = partial(_write, order_id, f"reserved {item}")
    flow.step("reserve", reserve, undo=lambda _: _write(order_id, f"released {item}"), atomic=True)


def _next_approval(flow):
    """The timeout is so short that it races the event. An event that loses must be kept for the next wait."""
    with suppress(WaitTimedOut):
        return flow.wait_for("approved", timeout=0.05)
    return flow.wait_for("approved")


@workflow(tries=None, backoff=0.1, max_crashes=MANY_CRASHES)
def fulfil(flow, order_id, keys, ending):
    flow.step("charge", lambda: _call_gateway(f"{order_id}/charge"), undo=lambda _: _call_gateway(f"{order_id}/refund"))
    _reserve(flow, order_id, "stock")
    approvers = [flow.start("approver", approve.job(key, flow.id)) for key in keys]
    for _ in range(len(keys) + 1):  # The producer sends one event too.
        flow.step("note", partial(_write, order_id, f"took {_next_approval(flow)}"), atomic=True)
    flow.sleep("cool off", 0.1)
    flow.map("labels", (work.job(f"{key}/label") for key in keys))
    results = [approver.result() for approver in approvers]
    flow.step("note", partial(_write, order_id, f"joined {results}"), atomic=True)
    if ending == "failed":
        raise Fail("The order was rejected.")
    if ending == "cancelled":
        flow.step("call off", lambda: call_off.dispatch(f"{order_id}/cancel", flow.id).id, atomic=True)
        for index in range(10):  # These steps race the cancel. Each one that commits must be undone.
            _reserve(flow, order_id, f"extra {index}")
        flow.wait_for("never sent")


class Workflows(Workload):
    """A third succeed, a third fail and a third are cancelled."""

    name, weight, sizes = "workflow", 6, (1, 6)

    def _ending(self, order):
        return _ENDINGS[order.size % 3]

    def dispatch(self, order):
        ticket = fulfil.dispatch(order.id, order.keys, self._ending(order))
        ticket.send("approved", "early")
        order.workflow_id = ticket.id
        order.save(update_fields=["workflow_id"])

    def fates(self, order):
        ending = self._ending(order)
        fates = dict.fromkeys(order.keys, _USES_DATABASE) | {f"{key}/label": SUCCESS for key in order.keys}
        return fates | {
            order.key("charge"): Fate("Fail" if ending == "failed" else None, uses_database=True),
            order.key("refund"): NEVER_RUNS if ending == "succeeded" else _USES_DATABASE,
            order.key("cancel"): _USES_DATABASE if ending == "cancelled" else NEVER_RUNS,
        }

    def _entries(self, order, found):
        """Return the rows that the order's atomic steps and undos must have written."""
        reserved = {"stock"} | {text.removeprefix("reserved ") for text in found if text.startswith("reserved extra")}
        verbs = ["reserved"] if self._ending(order) == "succeeded" else ["reserved", "released"]
        events = [f"took {event}" for event in ("early", *order.keys)]
        return Counter([*(f"{verb} {item}" for verb in verbs for item in reserved), *events, f"joined {order.keys}"])

    def violations(self, orders, history, excuses):
        entries = defaultdict(Counter)
        for order_id, text in Entry.objects.values_list("order_id", "text"):
            entries[order_id][text] += 1
        failures = Counter(FailedJob.objects.values_list("job_id", flat=True))
        for order in orders:
            ending, status = self._ending(order), Ticket(order.workflow_id).status
            if (status, failures[order.workflow_id]) != (ending, int(ending == "failed")):
                yield "a workflow did not end once", f"{order} ({order.workflow_id}): {status}, not {ending}"
            found = entries[order.id]
            if found != (owed := self._entries(order, found)):
                detail = f"{order} ({order.workflow_id}): lacks {list(owed - found)}, repeats {list(found - owed)}"
                yield "a workflow's write, event or undo did not count once", detail

    def leftovers(self):
        return {"the workflows' events": WorkflowEvent.objects.count()}

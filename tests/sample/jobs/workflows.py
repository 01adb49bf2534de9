import asyncio
import os
import time
from functools import partial

from django.db.models import F

from django_jobs import WaitTimedOut, job, workflow
from tests.sample.models import Note
from tests.support.journal import Journal, record, wait_at_gate

broken = set()  # Labels of the steps that fail, in this process.
script = {}  # The functions that `scripted` runs, by name. A test replaces one to act out a deploy.


def act(label, result=None):
    record("ran", label=label)
    if label in broken:
        raise ValueError(label)
    return result


def step(flow, label, **options):
    return flow.step(label, lambda: act(label, label), **options)


def undoable(flow, label):
    return step(flow, label, undo=lambda result: act(f"undo {result}"))


@workflow(tries=2, backoff=0)
def scripted(flow, name="main"):
    return script[name](flow)


@job(tries=1)
def child(label, result=None):
    return act(label, result)


@workflow(tries=1)
def order(flow, note):
    undoable(flow, "charge")
    flow.step("count", lambda: Note.objects.filter(pk=note.pk).update(count=F("count") + 1), atomic=True)
    approval = flow.wait_for("approved", timeout=60)
    flow.sleep("cool off", 0.05)
    invoice = flow.start("invoice", child.job("invoice", "pdf"))
    labels = flow.map("labels", (child.job("label", number) for number in range(3)))
    return flow.run("ship", child.job("ship", [approval, invoice.result(), labels]))


@workflow
async def async_order(flow, note):
    async def fetch():
        await asyncio.sleep(0)
        return act("fetch", await Note.objects.acount())

    count = await flow.astep("fetch", fetch)
    await flow.astep("create", lambda: Note.objects.acreate(text="made"), atomic=True)
    approval = await flow.await_for("approved")
    await flow.asleep("cool off", 0.05)
    invoice = await flow.astart("invoice", child.job("invoice", "pdf"))
    return [count, approval, await invoice.aresult(), await flow.amap("labels", [child.job("label", 0)])]


@workflow
def collect(flow, count, timeout=None):
    taken = []
    while len(taken) < count:
        try:
            taken.append(flow.wait_for("item", timeout=timeout))
        except WaitTimedOut:
            record("timed out")
    return taken


@workflow
def gated(flow):
    flow.step("charge", lambda: (record("charging"), wait_at_gate("gate")), undo=lambda _: act("refund"))
    step(flow, "ship")


@workflow(timeout=1, tries=1)
def slow_steps(flow):
    for _ in range(3):
        flow.step("nap", partial(time.sleep, 0.5))


def _die_once(label):
    act(label)
    if len(Journal.current().entries("ran", label=label)) == 1:
        os._exit(1)


@workflow(max_crashes=1)
def crashing(flow):
    for label in "abc":
        flow.step(label, partial(_die_once, label))

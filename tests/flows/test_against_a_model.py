"""Random nested flows under random failures, repeats, cancels and retries, against a model that keeps no counters."""

import json
import random
from collections import Counter

import pytest

from django_jobs import batch, chain, dispatch
from django_jobs.execution.history import History
from django_jobs.models import Batch, FailedJob
from tests.sample.jobs.flows import step

WAITING = ("held", "queued")


class Node:
    def __init__(self, chance, name="n", parent=None, depth=0):
        self.name, self.parent, self.state = name, parent, "held"
        self.kind = chance.choice(["chain", "batch"] + ["job"] * 2 * depth) if depth < 3 else "job"
        self.lenient, self.strict = (self.kind == "batch" and chance.random() < 0.3 for _ in range(2))
        size = 0 if self.kind == "job" else chance.choice([0, 1, 2, 2, 3, 3][not depth :])
        self.members = [Node(chance, f"{name}.{index}", self, depth + 1) for index in range(size)]
        self.started = self.cancelled = self.finished = self.outranks_cancel = False
        self.fired = set()

    def declared(self):
        if self.kind == "job":
            return step.job(self.name)
        members = [member.declared() for member in self.members]
        shared = {role: step.job(f"{self.name} {role}") for role in ("then", "catch", "finally_")} | {"name": self.name}
        if self.kind == "chain":
            return chain(members, **shared)
        return batch(members, allow_failures=self.lenient, cancel_on_failure=self.strict, **shared)

    def walk(self):
        for member in self.members:
            yield from member.walk()
        yield self

    def start(self):
        self.state, self.started = "queued", True
        for member in self.members if self.kind == "batch" else ():
            if member.state == "held":
                member.start()

    def cancel(self):
        self.cancelled = True
        for member in self.members:
            if member.kind != "job" and not member.finished:
                member.cancel()
            elif member.state == "held":
                member.state = "cancelled"

    def retry(self):
        self.outranks_cancel, node = self.parent.cancelled, self
        while node.state == "failed" and node.parent:
            node.state, node = "queued", node.parent
            node.finished = False
        node.state = "queued" if node.state == "failed" else node.state

    def advance(self):
        states, is_chain = [member.state for member in self.members], self.kind == "chain"
        if "failed" in states:
            self.fired.add("catch")
        if not self.cancelled and ((self.strict and "failed" in states) or (is_chain and "cancelled" in states)):
            return self.cancel()
        if self.finished or not (self.started or self.cancelled):
            return None
        is_stopped = is_chain and "failed" in states and not self.cancelled
        if not is_stopped and any(state in WAITING for state in states):
            if is_chain and not self.cancelled and "queued" not in states:
                self.members[states.index("held")].start()
            return None
        self.finished = True
        self.cancelled |= "cancelled" in states and not self.lenient
        end = "failed" if "failed" in states and not self.lenient else "cancelled" if self.cancelled else "succeeded"
        self.fired |= {"finally_", "then"} if end == "succeeded" else {"finally_"}
        self.state = end if self.state in WAITING else self.state
        return None

    def row(self):
        states = Counter(member.state for member in self.members)
        skipped = states["cancelled"] + states["held"] * self.finished
        return states["succeeded"], states["failed"], skipped, self.finished, self.cancelled


def settle(flows):
    before = None
    while before != (before := [(flow.row(), flow.state, [one.state for one in flow.members]) for flow in flows]):
        for flow in flows:
            flow.advance()


@pytest.mark.django_db
@pytest.mark.parametrize("seed", range(40))
def test_random_flows_do_what_the_model_does(seed, hand, broken):
    chance = random.Random(seed)
    root = Node(chance)
    jobs = {node.name: node for node in root.walk() if node.kind == "job"}
    flows = [node for node in root.walk() if node.kind != "job"]
    dispatch(root.declared())
    root.start()
    in_hand, done, fired, retries = {}, [], Counter(), 6
    while True:
        settle(flows)
        for message in hand.claim():
            label = json.loads(message.body)["args"]["label"]
            assert label not in in_hand
            if label in jobs:
                in_hand[label] = message
            else:
                fired[label] += 1
        assert set(in_hand) == {name for name, job in jobs.items() if job.state == "queued"}
        assert fired == Counter(f"{flow.name} {role}" for flow in flows for role in flow.fired)
        rows = {row.name: row for row in Batch.objects.all()}
        stored = {name: (b.succeeded, b.failed, b.skipped, b.finished, b.cancelled) for name, b in rows.items()}
        assert stored == {flow.name: flow.row() for flow in flows}

        failed = [job for job in jobs.values() if job.state == "failed"]
        roll = chance.random()
        if failed and retries and (roll < 0.15 or not in_hand):
            job, retries = chance.choice(failed), retries - 1
            assert FailedJob.objects.get(exception=f"ValueError: {job.name}").retry()
            job.retry()
        elif not in_hand:
            break
        elif roll > 0.9:
            flow = chance.choice(flows)
            is_open = not (flow.finished or flow.cancelled)
            assert rows[flow.name].cancel() == is_open
            if is_open:
                flow.cancel()
        elif roll > 0.75 and done:
            job, message = chance.choice(done)
            if job.state != "queued":
                broken ^= {job.name}
                assert hand.run(message, chance.choice([None, History()])).is_final
        else:
            job = jobs[chance.choice(sorted(in_hand))]
            (broken.add if chance.random() < 0.3 else broken.discard)(job.name)
            done.append((job, in_hand.pop(job.name)))
            hand.finish(done[-1][1])
            is_skipped = job.parent.cancelled and not job.outranks_cancel
            job.state = "cancelled" if is_skipped else "failed" if job.name in broken else "succeeded"
    assert root.finished
    assert FailedJob.objects.count() == len(failed)

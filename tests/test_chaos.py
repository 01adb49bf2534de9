import math
import subprocess
import sys
from collections import defaultdict

import pytest

from chaos.checker import check, crowding
from chaos.excuses import Excuses
from chaos.fates import NEVER_RUNS, SUCCESS, Fate
from chaos.history import Effect, Fault, History, Span
from tests.support.processes import ROOT
from tests.support.stores import unavailable

LEASE = 2
UNENDED = math.inf


@pytest.fixture
def chaos(tmp_path):
    def run(arguments):
        command = [sys.executable, "-m", "chaos", "--folder", tmp_path, *arguments.split()]
        with subprocess.Popen(
            command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            try:
                output = process.communicate(timeout=240)[0]
            finally:
                process.terminate()  # Which, unlike a kill, lets it end its servers and workers.
        if "Install it with" in output:
            unavailable(output)
        return process.returncode, output

    return run


@pytest.mark.timeout(300)
def test_the_promises_hold_under_every_kind_of_fault(chaos, store):
    # Other tests share the machine, so a short lease, and how soon a job is acknowledged, are left to the full runs.
    status, output = chaos(f"--store {store} --jobs 2000 --faults 13 --interval 0.3 --lease 3 --ack-within 3")
    assert status == 0, output
    assert "Faults: 13 " in output
    assert "Violations: 0" in output


@pytest.mark.timeout(300)
def test_the_checker_fails_without_rescue(chaos):
    status, output = chaos(
        "--without rescue --kinds kill-worker --workloads long --jobs 24 --faults 6 --interval 0.5 --patience 5"
    )
    assert status == 1
    assert "x a committed job was lost" in output, output
    assert "in the queue" in output


@pytest.mark.timeout(300)
def test_the_checker_fails_without_the_outbox(chaos):
    status, output = chaos(
        "--store redis --without outbox --kinds kill-at-commit --workloads bulk --jobs 200 --faults 4 --interval 0.1"
    )
    assert status == 1
    assert "x a committed job was lost" in output, output


@pytest.mark.timeout(300)
def test_the_checker_fails_without_undo(chaos):
    status, output = chaos("--without undo --workloads workflow --jobs 20 --faults 0")
    assert status == 1
    assert "x a workflow's write, event or undo did not count once" in output, output


@pytest.mark.timeout(300)
@pytest.mark.parametrize(("switch", "status"), [("", 0), ("--without resending --patience 4", 1)])
def test_jobs_outlive_a_flush_only_because_they_are_sent_again(chaos, switch, status):
    flushes = "--store redis --flush --kinds cut --faults 2 --interval 1.5 --ack-within 3"
    actual, output = chaos(f"{flushes} --workloads write chain concurrency --jobs 200 {switch}")
    assert actual == status, output
    assert ("x a committed job was lost" in output) == bool(status), output


def run(began, ended, node="w1.0", pid=10, job_id="id", **details):
    return Span(node, pid, began, ended, job_id=job_id, **details)


def fault(effect, began, ended=None, target="w1.0", pid=None):
    return Fault("fault", effect, began, ended or began, target, pid)


def broken_rules(runs, *faults, fate=SUCCESS, pushes=(), **evidence):
    history = History(LEASE, list(faults), **evidence)
    history.runs["job"] += runs
    history.pushes["id"] += pushes
    return [rule for rule, _ in check(history, {"job": fate} if fate else {}, {}).violations]


FINISHED, CUT_SHORT = run(10, 11), run(10, UNENDED, is_threads_last=True)
AGAIN = run(20, 21, "w2.0", 20)
UNEXPLAINED = ["a job repeated with no fault to explain it"]


@pytest.mark.parametrize(
    ("first", "faults"),
    [
        pytest.param(CUT_SHORT, [fault(Effect.EXECUTOR_DIES, 10.5, pid=10)], id="its executor died"),
        pytest.param(FINISHED, [fault(Effect.NODE_DIES, 11.04)], id="its worker died before the ack"),
        pytest.param(FINISHED, [fault(Effect.OUT_OF_TOUCH, 10.5, 14, "w1")], id="its lease ran out"),
        pytest.param(
            FINISHED,
            [fault(Effect.OUT_OF_TOUCH, 11, 12, None), fault(Effect.NODE_DIES, 12.2)],
            id="an outage held the ack until its worker died",
        ),
    ],
)
def test_a_fault_that_reached_a_run_explains_one_repeat(first, faults):
    assert broken_rules([first, AGAIN], *faults) == []
    assert broken_rules([first, AGAIN, run(30, 31, "w2.0", 20)], *faults) == UNEXPLAINED


@pytest.mark.parametrize(
    "bystander",
    [
        pytest.param(fault(Effect.NONE, 10.5), id="a graceful stop"),
        pytest.param(fault(Effect.NODE_DIES, 13), id="long after the ack was due"),
        pytest.param(fault(Effect.NODE_DIES, 10.5, target="w3.0"), id="another worker"),
        pytest.param(fault(Effect.NODE_DIES, 21.01, target="w2.0"), id="after the repeat"),
        pytest.param(fault(Effect.EXECUTOR_DIES, 10.5, pid=11), id="another executor"),
        pytest.param(fault(Effect.EXECUTOR_DIES, 11.1, pid=10), id="its executor had moved on"),
        pytest.param(fault(Effect.OUT_OF_TOUCH, 10.5, 11.2), id="shorter than the lease"),
        pytest.param(fault(Effect.OUT_OF_TOUCH, 2, 7), id="over before the run"),
    ],
)
def test_a_fault_that_did_not_reach_a_run_explains_nothing(bystander):
    assert broken_rules([FINISHED, AGAIN], bystander) == UNEXPLAINED


@pytest.mark.parametrize(
    ("trip", "rules"),
    [
        pytest.param(Span("w1.0", 9, 11.02), [], id="held up until its worker died"),
        pytest.param(Span("w1.0", 9, 11.02, 11.05), UNEXPLAINED, id="quick"),
        pytest.param(Span("w1.0", 9, 12.9), UNEXPLAINED, id="begun after the ack was due"),
    ],
)
def test_an_acknowledgement_may_be_late_only_behind_a_trip_that_the_store_holds_up(trip, rules):
    trips = defaultdict(list, {"w1.0": [trip]})
    assert broken_rules([FINISHED, AGAIN], fault(Effect.NODE_DIES, 13), trips=trips) == rules


@pytest.mark.parametrize(("transaction_ended", "rules"), [(13.01, []), (UNENDED, []), (11.01, UNEXPLAINED)])
def test_an_atomic_job_is_in_a_faults_reach_until_its_transaction_ends(transaction_ended, rules):
    first = run(10, 11, transaction=Span("w1.0", 10, 10, transaction_ended))
    assert broken_rules([first, AGAIN], fault(Effect.NODE_DIES, 13)) == rules


def test_a_second_push_needs_a_fault_on_the_process_that_pushed():
    evidence = {"pushes": [Span("p1.0", 5, 9, 9.01), Span("w3.0", 6, 19, 19.01)]}
    assert broken_rules([FINISHED, AGAIN], fault(Effect.NODE_DIES, 9.02, target="p1.0"), **evidence) == []
    assert broken_rules([FINISHED, AGAIN], fault(Effect.NODE_DIES, 9.02, target="p2.0"), **evidence) == UNEXPLAINED


@pytest.mark.parametrize(("pid", "rules"), [(5, []), (7, UNEXPLAINED)])
def test_a_job_that_dispatches_may_lose_its_executor_in_the_push(pid, rules):
    pushes = [Span("w3.0", 5, 9), Span("w2.0", 6, 19, 19.01)]
    killed = fault(Effect.EXECUTOR_DIES, 9.02, target="w3.0", pid=pid)
    assert broken_rules([FINISHED, AGAIN], killed, pushes=pushes) == rules

    history = History(LEASE, pushes={"id": pushes})
    lethal_sibling = run(9.02, UNENDED, "w3.0", pid)
    assert Excuses(history, [lethal_sibling]).unanswered_pushes("id") == (not rules)


@pytest.mark.parametrize(
    ("runs", "evidence", "rule"),
    [
        ([], {}, "a committed job was lost"),
        ([CUT_SHORT], {}, "a committed job was lost"),
        ([FINISHED], {"fate": Fate("JobTimeout")}, "a committed job was lost"),
        ([FINISHED], {"fate": None}, "a job ran though its transaction did not commit"),
        ([FINISHED], {"fate": NEVER_RUNS}, "a job ran that should have been withheld"),
        ([FINISHED], {"fate": Fate(fewest_runs=2, most_runs=2)}, "a job had too few tries"),
        ([FINISHED, run(20, 21, job_id="twin")], {"fate": Fate(most_runs=2)}, "a job was enqueued twice"),
        ([FINISHED], {"failures": {"id": "JobCrashed: died"}}, "an innocent job failed"),
        ([FINISHED], {"failures": {"other": "JobCrashed: died"}}, "a job failed without running"),
        (
            [CUT_SHORT],
            {"fate": Fate("JobTimeout"), "failures": {"id": "JobCrashed: died"}},
            "a guilty job failed for the wrong reason",
        ),
        ([FINISHED], {"leftovers": {"the outbox": 1}}, "something was left behind"),
    ],
)
def test_each_broken_promise_is_named(runs, evidence, rule):
    assert broken_rules(runs, **evidence) == [rule]


@pytest.mark.parametrize(
    ("faults", "is_exceeded"),
    [
        pytest.param([], True, id="no fault"),
        pytest.param([fault(Effect.OUT_OF_TOUCH, 11, 11.5)], True, id="a brief stall"),
        pytest.param([fault(Effect.NODE_DIES, 20.5)], True, id="the first died later"),
        pytest.param([fault(Effect.NODE_DIES, 19)], False, id="the first had died"),
        pytest.param([fault(Effect.OUT_OF_TOUCH, 11, 22)], False, id="the first had lost its lease"),
    ],
)
def test_runs_overlap_past_a_limit_only_when_one_has_lost_its_slot(faults, is_exceeded):
    found = crowding([("a", CUT_SHORT), ("b", AGAIN)], 1, Excuses(History(LEASE, faults)))
    assert bool(list(found)) == is_exceeded

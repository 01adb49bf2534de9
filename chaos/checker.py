"""Holds a history to the promises."""

from collections import Counter
from dataclasses import dataclass, field

from chaos.excuses import Excuses
from chaos.history import History


@dataclass
class Verdict:
    violations: list[tuple[str, str]] = field(default_factory=list)  # The rule, and how it was broken.
    repeats: Counter = field(default_factory=Counter)  # By the kind of fault that explains them.
    jobs: int = 0
    runs: int = 0
    exposed_runs: int = 0  # Those that a fault would have excused, had they been repeated.


def check(history: History, owed, allowed, workloads=()):
    """`owed` and `allowed` give the Fate, by key, of the jobs that must exist and of those that may.

    `workloads` pairs each workload with its committed orders.
    """
    fates = allowed | owed
    lethal = [run for key, fate in fates.items() if fate.is_lethal for run in history.runs.get(key, ())]
    excuses = Excuses(history, lethal)
    verdict = Verdict(jobs=sum(fate.most_runs > 0 for fate in owed.values()))
    found = verdict.violations
    for key in sorted(owed.keys() | history.runs.keys()):
        runs = history.runs.get(key, [])
        verdict.runs += len(runs)
        verdict.exposed_runs += sum(bool(excuses.undone(run, float("inf"))) for run in runs)
        if key not in fates:
            broken = ["a job ran though its transaction did not commit"]
        else:
            broken = [*_check_ending(history, fates[key], runs), *_check_repeats(excuses, fates[key], runs, verdict)]
        found += ((rule, _story(history, key, runs)) for rule in broken)
    ran = {run.job_id for runs in history.runs.values() for run in runs}
    found += (("a job failed without running", f"{id}: {why}") for id, why in history.failures.items() if id not in ran)
    found += (("something was left behind", f"{count} in {where}") for where, count in history.leftovers.items())
    found += (("a process misbehaved", mishap) for mishap in history.mishaps)
    for workload, orders in workloads:
        found += workload.violations(orders, history, excuses)
    return verdict


def _check_ending(history, fate, runs):
    if not runs:
        if fate.fewest_runs:
            yield "a committed job was lost"
        return
    if not fate.most_runs:
        yield "a job ran that should have been withheld"
        return
    if len({run.job_id for run in runs}) > 1:
        yield "a job was enqueued twice"
    failure = history.failures.get(runs[0].job_id)
    if failure and not fate.failure:
        yield "an innocent job failed"
    elif failure and failure.partition(":")[0] != fate.failure:
        yield "a guilty job failed for the wrong reason"
    elif not failure and (fate.failure or not any(run.succeeded for run in runs)):
        yield "a committed job was lost"
    elif len(runs) < fate.fewest_runs:
        yield "a job had too few tries"


def _check_repeats(excuses, fate, runs, verdict):
    extra = len(runs) - fate.most_runs
    if extra <= 0 or not fate.most_runs:
        return
    # Nothing followed the last run, so a fault that hit it explains nothing.
    reasons = [excuses.undone(run, runs[-1].began, fate.uses_database) or excuses.stale(run) for run in runs[:-1]]
    reasons += [excuses.stale(runs[-1])]
    pushes = sum(map(excuses.unanswered_pushes, {run.leader_id or run.job_id for run in runs}))
    reasons += ["unanswered push"] * (fate.most_runs * pushes)
    reasons = [reason for reason in reasons if reason]
    verdict.repeats.update(reasons[:extra])
    if len(reasons) < extra:
        yield "a job repeated with no fault to explain it"


def crowding(runs, slots, excuses):
    """`runs` pairs keys with runs. One that lost its lease may go on beside those that took its place."""
    running = []
    for key, run in sorted(runs, key=lambda pair: pair[1].began):
        if not (excuses.lost_lease(run) or excuses.stale(run)):
            running = [(other, until) for other, until in running if until > run.began]
            running.append((key, excuses.stopped_at(run)))
            if len(running) > slots:
                yield "a concurrency limit was exceeded", f"{[key for key, _ in running]} at {run.began:.3f}"


def _story(history, key, runs):
    steps = [
        f"{run.node} pid {run.pid} {run.began:.3f} to {run.ended:.3f} {run.error or ''}".strip() for run in runs[:8]
    ]
    if runs and (failure := history.failures.get(runs[0].job_id)):
        steps.append(f"failed with {failure}")
    return f"{key} ({runs[0].job_id}): {'; '.join(steps)}" if runs else f"{key} never ran"

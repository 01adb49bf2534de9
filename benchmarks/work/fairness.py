"""Jobs with fairness keys. benchmarks/project/tasks.py gives `noop` and `for_tenant` their keys."""

import time

from django.conf import settings

from benchmarks import contenders
from benchmarks.rows import PRODUCT
from benchmarks.tally import Tally
from benchmarks.work import work
from benchmarks.work.draining import drain, fill

SMALL_TENANTS = 20
BACKLOG = 100_000
PEERS_BACKLOG = 3000  # A peer would take minutes to dispatch the whole backlog.


@work("Drain no-op jobs of one fairness key")
def fair_one_key(trial):
    return drain(trial, trial.job_count("drain"), fill, "noop", seconds=3)


@work("Drain no-op jobs of 10,000 fairness keys")
def fair_many_keys(trial):
    return fair_one_key(trial)


@work(f"Slowest start of a new tenant's job, behind {BACKLOG:,} of another's (peers: {PEERS_BACKLOG:,})", "ms")
def fair_wait(trial):
    trial.expect(SMALL_TENANTS + 1)
    trial.call(fill_backlog, trial.scaled(BACKLOG if trial.name == PRODUCT else PEERS_BACKLOG))
    trial.start_workers()
    sent = trial.call(dispatch_for_small_tenants)
    trial.wait_for_jobs(first=SMALL_TENANTS + 1)
    return max(trial.tally.times[number] - moment for number, moment in enumerate(sent, 1)) / 1e6


def fill_backlog(count):
    contenders.current().dispatch_many(contenders.job("for_tenant"), [0] * count)


def dispatch_for_small_tenants():
    """Return the time at which each dispatch began."""
    tally, sent = Tally(settings.TRIAL["tally"]), []

    def paced():
        while not tally.times[0]:
            time.sleep(0.01)
        for number in range(1, SMALL_TENANTS + 1):
            time.sleep(0.05)
            sent.append(time.monotonic_ns())
            yield number

    contenders.current().dispatch_each(contenders.job("for_tenant"), paced())
    return sent

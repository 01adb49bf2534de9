"""A site: web processes dispatch in transactions while the workers run the jobs.

Each request inserts a row and passes it to a job, which loads and updates it. Of ten requests, eight dispatch one job,
one dispatches a chain of three, and one dispatches a job that is limited to one at a time for its key.

Requests arrive at random, at a set mean rate, whether or not the site keeps up. A request's wait lasts from its arrival
to the start of its last job, so it includes any time that the request waited for a web process.
"""

import itertools
import math
import multiprocessing
import random
import time

from django.db import transaction

from benchmarks import contenders
from benchmarks.trial import TIMEOUT
from benchmarks.work import work
from tests.support.servers import wait_until

WEB_PROCESSES = 3
MIX = ["job"] * 8 + ["chain", "limited"]
LINKS = 3
STEADY_RATE = 200
LONGEST_WAIT = 250  # A rate is held if the 99th-percentile wait is under this many milliseconds.
STEP_SECONDS = 2
SEARCH_STEPS = 4


@work(f"Highest rate that a site holds, with 99% of waits under {LONGEST_WAIT} ms", "requests/s", name="site_rate")
@work(f"99th-percentile wait on a site, at {STEADY_RATE} requests a second", "ms", name="site_wait")
def site(trial):
    trial.expect(500_000)
    trial.start_workers()
    figures, trial.jobs = trial.call(load_site, STEP_SECONDS * trial.scale)
    trial.wait_for_jobs()
    return figures


def load_site(seconds):
    with multiprocessing.get_context("fork").Pool(WEB_PROCESSES) as pool:
        traffic = Traffic(pool)
        traffic.send(STEADY_RATE, 60)  # This waits for the workers to start.
        traffic.send(STEADY_RATE, 60)  # Each process connects, and loads whatever is lazy.
        wait = traffic.wait_at(STEADY_RATE, 2 * seconds)
        held = STEADY_RATE if wait < LONGEST_WAIT else 0
        # A burst shows about the most that the site can do. The search halves the range below that.
        burst = math.ceil(500 * seconds)
        low, high = held, 1.2 * burst / (max(traffic.send(math.inf, burst)) / 1000)
        for _ in range(SEARCH_STEPS):
            rate = (low + high) / 2
            if traffic.wait_at(rate, seconds) < LONGEST_WAIT:
                low, held = rate, max(held, rate)
            else:
                high = rate
    return {"site_rate": held, "site_wait": wait}, traffic.jobs


class Traffic:
    def __init__(self, pool):
        self.pool = pool
        self.random = random.Random(0)
        self.jobs = 0

    def wait_at(self, rate, seconds):
        """Return the 99th-percentile wait, in milliseconds."""
        waits = sorted(self.send(rate, math.ceil(rate * seconds)))
        return waits[math.ceil(0.99 * len(waits)) - 1]

    def send(self, rate, count):
        """Send `count` requests, wait for all their jobs, and return each one's wait in milliseconds."""
        from benchmarks.project.tasks import tally

        requests, arrival = [], time.monotonic() + 0.03  # The web processes get their requests before the first is due.
        for kind in itertools.islice(itertools.cycle(MIX), count):
            arrival += self.random.expovariate(rate)
            numbers = range(self.jobs, self.jobs + (LINKS if kind == "chain" else 1))
            requests.append((arrival, kind, numbers))
            self.jobs = numbers.stop
        self.pool.map(serve, [requests[start::WEB_PROCESSES] for start in range(WEB_PROCESSES)], chunksize=1)
        wait_until(lambda: tally.first_missing(self.jobs) == self.jobs, TIMEOUT, "Some jobs never ran")
        return [tally.times[numbers[-1]] / 1e6 - arrival * 1000 for arrival, _, numbers in requests]


def serve(requests):
    from benchmarks.project.tasks import Customer, update, update_in_turn

    adapter = contenders.current()
    for arrival, kind, numbers in requests:
        time.sleep(max(0, arrival - time.monotonic()))
        with transaction.atomic():
            # The first key is taken by the row that every trial starts with.
            customer = Customer.objects.create(pk=2 + numbers[0], name="Grace")
            dispatch = adapter.dispatch_chain if kind == "chain" else adapter.dispatch_each
            job = update_in_turn if kind == "limited" else update
            contenders.with_commit(dispatch, job, numbers, contenders.as_argument(customer))

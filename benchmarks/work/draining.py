"""Workers that empty a full queue."""

import itertools
import time

from benchmarks import contenders
from benchmarks.probes import proportional_megabytes
from benchmarks.work import work

IDEAL = 2000
_SHARE = {"unit": f"% of the ideal {IDEAL:,} jobs/s", "more_is_better": True}


@work("Drain no-op jobs", name="drain", short_title="plain jobs")
def no_ops(trial):
    return drain(trial, trial.job_count(), fill, "noop")


@work("Drain jobs of one ORM query")
def query(trial):
    return drain(trial, trial.job_count(), fill, "query")


@work("Worker memory, as PSS over all processes", "MB")
def memory(trial):
    # The same jobs for everyone, and ones that make each process load the ORM and connect.
    drain(trial, trial.scaled(1000), fill, "query")
    time.sleep(0.3)  # Lets the last acknowledgements go out.
    return proportional_megabytes(trial.worker_pids())


@work("Worker memory with --start-method fork", "MB")
def memory_fork(trial):
    return memory(trial)


# benchmarks/project/tasks.py makes the project large for these two.
@work("Worker memory with a project of 200 MB", "MB")
def large_memory(trial):
    return memory(trial)


@work("Worker memory with 200 MB and --start-method fork", "MB")
def large_memory_fork(trial):
    return memory(trial)


@work("Jobs that wait 50 ms in time.sleep, at 100 slots", **_SHARE)
@work("Worker memory after the time.sleep jobs", "MB", name="sleep_memory")
def sleep(trial, job="sleep"):
    count = trial.scaled(4000, least=500)
    drain(trial, count, fill, job)
    # Without the first fifth, while processes join, and the last, when one may have run dry.
    steady = sorted(trial.tally.times[:count])[count // 5 : count - count // 5 + 1]
    return {job: 100 * rate(steady) / IDEAL, f"{job}_memory": proportional_megabytes(trial.worker_pids())}


@work("Jobs that wait 50 ms in asyncio.sleep, at 100 slots", **_SHARE)
@work("Worker memory after the asyncio.sleep jobs", "MB", name="async_sleep_memory")
def async_sleep(trial):
    return sleep(trial, "async_sleep")


def drain(trial, count, filler, *arguments, workers=None, seconds=None):
    """Fill the queue with `filler(count, *arguments)`, then start the workers, and return their rate.

    With `seconds`, a slow contender stops after that long, and the rate is of the jobs that it has run.
    """
    trial.expect(count)
    trial.call(filler, count, *arguments)
    trial.start_workers(workers)
    trial.wait_for_jobs(seconds=seconds)
    return steady_rate(trial)


def fill(count, name, options=None):
    job = contenders.job(name)
    adapter = contenders.current()
    adapter.dispatch_many(adapter.with_options(job, **options) if options else job, range(count))


def steady_rate(trial):
    """Jobs a second, from the first job of the last process to join until the last job of all.

    A process that joins only in the second half was starved of work rather than starting up.
    """
    ran = bytes(trial.tally.runs)  # A copy, since workers may still be running.
    runs = sorted(itertools.compress(zip(trial.tally.times, trial.tally.pids, strict=True), ran))
    if len(runs) < 2:
        raise trial.failure("too few jobs ran to give a rate")
    joined = {}
    for position, (_, pid) in enumerate(runs[: len(runs) // 2]):
        joined.setdefault(pid, position)
    return rate([moment for moment, _ in runs[max(joined.values()) :]])


def rate(moments):
    return (len(moments) - 1) / (moments[-1] - moments[0]) * 1e9

"""Workers that empty a full queue."""

import time

from benchmarks import contenders
from benchmarks.probes import proportional_megabytes
from benchmarks.work import work

IDEAL = 2000
_SHARE = {"unit": f"% of the ideal {IDEAL:,} jobs/s", "more_is_better": True}


@work("Drain no-op jobs", name="drain")
def no_ops(heat):
    return drain(heat, heat.job_count(), fill, "noop")


@work("Drain jobs of one ORM query")
def query(heat):
    return drain(heat, heat.job_count(), fill, "query")


@work("Worker memory, as PSS over all processes", "MB")
def memory(heat, workers=None):
    # The same jobs for everyone, and ones that make each process load the ORM and connect.
    drain(heat, heat.scaled(1000), fill, "query", workers=workers)
    time.sleep(0.3)  # Lets the last acknowledgements go out.
    return proportional_megabytes(heat.worker_pids())


@work("Worker memory with --start-method fork", "MB")
def memory_fork(heat):
    return memory(heat, getattr(heat.adapter, "FORKED_WORKERS", None))


# benchmarks/project/tasks.py makes the project large for these two.
@work("Worker memory when the project imports 200 MB", "MB")
def large_memory(heat):
    return memory(heat)


@work("Worker memory when the project imports 200 MB, with --start-method fork", "MB")
def large_memory_fork(heat):
    return memory_fork(heat)


@work("Jobs that wait 50 ms in time.sleep, at 100 slots", **_SHARE)
@work("Worker memory after the time.sleep jobs", "MB", name="sleep_memory")
def sleep(heat, job="sleep"):
    count = heat.scaled(4000, least=500)
    drain(heat, count, fill, job, workers=heat.adapter.WAITING_WORKERS)
    # Without the first fifth, while processes join, and the last, when one may have run dry.
    steady = sorted(heat.tally.times[:count])[count // 5 : count - count // 5 + 1]
    return {job: 100 * rate(steady) / IDEAL, f"{job}_memory": proportional_megabytes(heat.worker_pids())}


@work("Jobs that wait 50 ms in asyncio.sleep, at 100 slots", **_SHARE)
@work("Worker memory after the asyncio.sleep jobs", "MB", name="async_sleep_memory")
def async_sleep(heat):
    return sleep(heat, "async_sleep")


def drain(heat, count, filler, *arguments, workers=None):
    """Fill the queue with `filler(count, *arguments)`, then start the workers, and return their rate."""
    heat.expect(count)
    heat.call(filler, count, *arguments)
    heat.start_workers(workers)
    heat.wait_for_jobs()
    return steady_rate(heat)


def fill(count, name, options=None):
    job = contenders.job(name)
    contenders.current().dispatch_many(job.options(**options) if options else job, range(count))


def steady_rate(heat):
    """Jobs a second, from the first job of the last process to join until the last job of all.

    A process that joins only in the second half was starved of work rather than starting up.
    """
    runs = sorted(zip(heat.tally.times[: heat.jobs], heat.tally.pids[: heat.jobs], strict=True))
    joined = {}
    for position, (_, pid) in enumerate(runs[: len(runs) // 2]):
        joined.setdefault(pid, position)
    return rate([moment for moment, _ in runs[max(joined.values()) :]])


def rate(moments):
    return (len(moments) - 1) / (moments[-1] - moments[0]) * 1e9

"""PgQueuer, on asyncpg and uvloop for producers and workers alike. It has no Django integration."""

import contextlib
import functools
import itertools

from django.conf import settings as project_settings

from benchmarks.contenders.event_loop import as_coroutine, blocking, loop

# Its own entry point, not `pgq run`, which in 1.6.0 crashes while it sets up logging.
WORKERS = [f"-m benchmarks.project.call {__name__}.work []"] * 2
RATES = {"postgres": {"drain": 22_000, "query": 3000, "bulk": 60_000, "single": 4800, "one_key": 500, "unique": 15_000}}

entrypoints = {}


def settings(trial):
    return {}


async def connect():
    import asyncpg
    from pgqueuer import AsyncpgDriver

    return AsyncpgDriver(await asyncpg.connect(project_settings.TRIAL["postgres_url"]))


@functools.cache
def queries():
    from pgqueuer import Queries

    return Queries(loop().run_until_complete(connect()))


def install():
    loop().run_until_complete(queries().install())


@contextlib.asynccontextmanager
async def factory():
    from pgqueuer import PgQueuer

    queuer = PgQueuer(await connect())
    for name, (entrypoint, limit) in entrypoints.items():
        queuer.entrypoint(name, concurrency_limit=limit)(entrypoint)
    yield queuer


@blocking
async def work():
    import pgqueuer

    # A job keeps its slot until a full batch of outcomes is written, or a timer writes them.
    await pgqueuer.run(factory, batch_size=1 if project_settings.TRIAL["work"] == "one_key" else 100)


def declare(uses_orm, key=None, unique=False):
    """Its limit covers a whole entrypoint, so all jobs must have the same key."""

    def register(function):
        run = as_coroutine(function, uses_orm)

        async def entrypoint(job):
            await run(int(job.payload))

        entrypoints[function.__name__] = entrypoint, 1 if key else 0
        return function.__name__, unique

    return register


@blocking
async def enqueue_all(queue, calls):
    for arguments in calls:
        await queue.enqueue(*arguments)


def dispatch_each(job, numbers):
    name, _ = job
    enqueue_all(queries(), ((name, b"%d" % number) for number in numbers))


def dispatch_many(job, numbers):
    name, unique = job

    def arguments(chunk):
        keys = list(map(str, chunk)) if unique else None
        return [name] * len(chunk), [b"%d" % number for number in chunk], [0] * len(chunk), None, keys

    enqueue_all(queries(), map(arguments, itertools.batched(numbers, 10_000)))

"""Celery, with its Django integration and its default prefork pool."""

import functools

from benchmarks.contenders import QUEUES

_WORKER = (
    f"-m celery --app {__name__}:app worker --loglevel WARNING --without-gossip --without-mingle --without-heartbeat"
)
WORKERS = [f"{_WORKER} --concurrency 2"]
# Its thread pool is its smallest way to 100 slots, though it enforces no timeout. One process falls short of the rate.
_THREADS = [f"{_WORKER} --pool threads --concurrency 50 --hostname {name}" for name in "ab"]
WORKERS_BY_WORK = {
    "sleep": _THREADS,
    "async_sleep": _THREADS,
    "mixed": [f"{_WORKER} --concurrency 4"],
    "many_queues": [f"{_WORKER} --concurrency 2 --queues {','.join(QUEUES)}"],
}
RATES = {"redis": {"drain": 1600, "query": 850, "single": 2800, "batch": 700, "large_arguments": 500, "retries": 500}}


def settings(trial):
    has_results = trial["work"] in ("batch", "tracked")  # Chords need results.
    return {
        "CELERY_RESULT_BACKEND": trial["redis_url"] if has_results else None,
        "CELERY_BROKER_URL": trial["redis_url"],
        "CELERY_TASK_IGNORE_RESULT": not has_results,
        "CELERY_TASK_ACKS_LATE": trial["work"] == "celery_acks_late",
        "CELERY_IMPORTS": ["benchmarks.project.celery_tasks"] if trial["work"].startswith("celery") else [],
        # Its advice is a deep prefetch for short tasks, and none where some are long.
        "CELERY_WORKER_PREFETCH_MULTIPLIER": 1 if trial["work"] == "mixed" else 128,
        "CELERY_DB_REUSE_MAX": 10**9,  # Or it may close Django's connections around every task.
        "CACHES": {
            "default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": trial["redis_url"]}
        },
    }


@functools.cache
def application():
    from celery import Celery

    app = Celery("bench")
    app.config_from_object("django.conf:settings", namespace="CELERY")
    return app


def __getattr__(name):
    # The command line wants an attribute, not a factory.
    if name == "app":
        return application()
    raise AttributeError(name)


def declare(uses_orm, key=None, tracked=False, retries=False):
    if key:
        return lambda function: application().task(max_retries=None)(_locked(function, key))
    if retries:
        return application().task(autoretry_for=(ConnectionError,), default_retry_delay=0)
    return application().task


def _locked(function, key):
    """It has no limit by key. Its cookbook takes a lock in Django's cache."""
    from celery import current_task
    from django.core.cache import cache

    @functools.wraps(function)
    def run(number, *arguments):
        if not cache.add(key(number), 1, timeout=60):
            raise current_task.retry(countdown=0)
        try:
            function(number, *arguments)
        finally:
            cache.delete(key(number))

    return run


def declare_async():
    import asyncio

    def declare_coroutine(function):
        # It has no async tasks.
        def run(number):
            asyncio.run(function(number))

        return application().task(name=function.__name__)(run)

    return declare_coroutine


def with_options(job, queue=None, delay=None):
    return job.signature(queue=queue, eta=delay)


def dispatch_each(job, numbers, *arguments):
    for number in numbers:
        job.delay(number, *arguments)


def dispatch_many(job, numbers, *arguments):
    # What a group does, without the cost of its signatures.
    with application().producer_or_acquire() as producer:
        for number in numbers:
            job.apply_async((number, *arguments), producer=producer)


def dispatch_chain(job, numbers, *arguments):
    from celery import chain

    chain([job.si(number, *arguments) for number in numbers]).delay()


def dispatch_batch(job, numbers, last):
    from celery import chord

    chord(job.si(number) for number in numbers)(job.si(last))

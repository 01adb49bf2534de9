"""Dramatiq, through django-dramatiq."""

# For jobs that never wait, one thread with a deep prefetch beats the default of eight threads.
WORKERS = ["manage.py rundramatiq --processes 2 --threads 1 --skip-logging"]
_THREADS = ["manage.py rundramatiq --processes 1 --threads 100 --skip-logging"]
WORKERS_BY_WORK = {"sleep": _THREADS, "async_sleep": _THREADS}
ENVIRONMENT = {"dramatiq_queue_prefetch": "1000"}
RATES = {"redis": {"drain": 9500, "query": 2300, "bulk": 9500, "single": 9500}}


def settings(trial):
    # The default list, less the two that record every job: Prometheus and the admin.
    middleware = [
        f"dramatiq.middleware.{name}" for name in ("AgeLimit", "TimeLimit", "Callbacks", "Pipelines", "Retries")
    ]
    if trial["work"].startswith("async"):
        middleware.append("dramatiq.middleware.AsyncIO")
    return {
        "INSTALLED_APPS": ["django_dramatiq"],
        "DRAMATIQ_BROKER": {
            "BROKER": "dramatiq.brokers.redis.RedisBroker",
            "OPTIONS": {"url": trial["redis_url"]},
            "MIDDLEWARE": [*middleware, "django_dramatiq.middleware.DbConnectionsMiddleware"],
        },
    }


def declare(uses_orm):
    import dramatiq

    return dramatiq.actor


def declare_async():
    return declare(uses_orm=False)


def dispatch_each(job, numbers):
    for number in numbers:
        job.send(number)


# Its groups send one message at a time too.
dispatch_many = dispatch_each


def dispatch_chain(job, numbers):
    import dramatiq

    dramatiq.pipeline(job.message_with_options(args=(number,), pipe_ignore=True) for number in numbers).run()

"""Huey, through huey.contrib.djhuey."""

import functools
from pathlib import Path

# On SQLite and MariaDB it only polls, by default less and less often, up to once in ten seconds.
_WORKER = "manage.py run_huey --worker-type process --quiet --no-periodic --delay 0.01 --max-delay 0.01"
WORKERS = [f"{_WORKER} --workers 2"]
WORKERS_BY_WORK = {"mixed": [f"{_WORKER} --workers 4"]}
RATES = {
    "redis": {"drain": 7000, "query": 2000, "bulk": 16_000, "single": 16_000, "batch": 2500, "large_arguments": 2000},
    "postgres": {"drain": 3000, "query": 1300, "bulk": 4500, "single": 4500, "batch": 1200, "large_arguments": 1000},
    "sqlite": {"drain": 6000},
    "mariadb": {"drain": 1000},
}
for _rates in RATES.values():
    _rates |= dict.fromkeys(["one_key", "many_keys", "tracked", "rate_empty", "retries"], _rates["drain"] // 2)


def settings(trial):
    database = trial["database"]
    if trial["store"] == "redis":
        storage = {"huey_class": "huey.RedisHuey", "url": trial["redis_url"]}
    elif trial["store"] == "postgres":
        storage = {"huey_class": "huey.PostgresHuey", "dsn": trial["postgres_url"]}
    elif trial["store"] == "mariadb":
        url = "mysql://{USER}@{HOST}:{PORT}/{NAME}".format_map(database)
        storage = {"huey_class": "huey.contrib.sql_huey.SqlHuey", "database": url}
    else:
        filename = str(Path(database["NAME"]).with_name("huey.sqlite3"))
        storage = {"huey_class": "huey.SqliteHuey", "filename": filename, "fsync": True, "timeout": 30}
    results = dict.fromkeys(["results", "store_none"], trial["work"] == "tracked")
    return {"INSTALLED_APPS": ["huey.contrib.djhuey"], "HUEY": {"name": "bench", **results, **storage}}


def declare(uses_orm, key=None, tracked=False, rate=None, retries=False):
    from huey.contrib.djhuey import HUEY, db_task, task

    def register(function):
        if key:
            function = _locked(function, key)
        if rate:
            function = HUEY.rate_limit("rate", rate, per=3600)(function)
        return (db_task if uses_orm else task)(retries=int(retries))(function)

    return register


def _locked(function, key):
    """A task that finds its lock taken goes to the back of the queue."""
    from huey.contrib.djhuey import lock_task
    from huey.exceptions import RetryTask, TaskLockedException

    @functools.wraps(function)
    def run(number, *arguments):
        try:
            with lock_task(key(number)):
                function(number, *arguments)
        except TaskLockedException:
            raise RetryTask from None  # The task's `retries` would do the same, but log a warning each time.

    return run


def dispatch_each(job, numbers, *arguments):
    for number in numbers:
        job(number, *arguments)


def dispatch_many(job, numbers, *arguments):
    job.map((number, *arguments) for number in numbers)


def dispatch_chain(job, numbers, *arguments):
    from huey.contrib.djhuey import HUEY

    first, *rest = numbers
    pipeline = job.s(first, *arguments)
    for number in rest:
        pipeline.then(job, number, *arguments)
    HUEY.enqueue(pipeline)


def dispatch_batch(job, numbers, last):
    from huey import chord
    from huey.contrib.djhuey import HUEY

    from benchmarks.project.tasks import after_chord

    HUEY.enqueue(chord([job.s(number) for number in numbers], after_chord.s(last)))

"""django_jobs, through its public API and with its default settings."""

from benchmarks.contenders import QUEUES, celery

_WORKER = "manage.py queue_work"
WORKERS = [f"{_WORKER} --processes 2"]
WORKERS_BY_WORK = {
    **dict.fromkeys(["memory_fork", "large_memory_fork"], (f"{_WORKER} --processes 2 --start-method fork",)),
    **dict.fromkeys(["sleep", "async_sleep"], (f"{_WORKER} --threads 100",)),
    "mixed": [f"{_WORKER} --processes 4"],
    "many_queues": [f"{_WORKER} --processes 2 --queue {','.join(QUEUES)}"],
}
STOP_TIMEOUT = 10
TRANSACTIONAL = MODEL_ARGUMENTS = True
_RECORDED = {"one_key": 2000, "many_keys": 4000, "unique": 4000, "rate_empty": 4000, "tracked": 8000, "batch": 15_000}
_LOADS = {"query": 4500, "model_argument": 4500, "large_arguments": 2000, "retries": 4000, "due_together": 20_000}
_LOADS |= {"insert_rows": 4000, "insert_items": 20_000, "celery_tasks": 6000}
RATES = {
    "redis": {"drain": 100_000, "bulk": 120_000, "single": 15_000, **_RECORDED, **_LOADS},
    "postgres": {
        "drain": 60_000,
        "bulk": 100_000,
        "single": 5000,
        "tasks": 5000,
        "workflow_steps": 4000,
        **_RECORDED,
        **_LOADS,
    },
    "sqlite": {"drain": 60_000, **_RECORDED},
    "mariadb": {"drain": 25_000, "bulk": 50_000, "single": 5000, **_RECORDED},
    "beanstalkd": {"drain": 20_000},
    "sqs": {"drain": 625},
}


def apps(work):
    if work.startswith("notify"):
        return ["django.contrib.contenttypes", "django_jobs.contrib.notifications"]
    if work.startswith("celery"):
        return ["django_jobs.contrib.celery"]
    return []


def settings(trial):
    own = {"INSTALLED_APPS": ["django_jobs", *apps(trial["work"])]}
    if trial["store"] == "redis":
        connection = {"DRIVER": "redis", "URL": trial["redis_url"]}
        own["JOBS"] = {"DEFAULT": "redis", "CONNECTIONS": {"redis": connection}}
    elif trial["store"] == "beanstalkd":
        connection = {"DRIVER": "beanstalkd", "URL": trial["beanstalkd_url"]}
        own["JOBS"] = {"DEFAULT": "beanstalkd", "CONNECTIONS": {"beanstalkd": connection}}
    elif trial["store"] == "sqs":
        connection = {"DRIVER": "sqs", "REGION": "eu-west-1", "ENDPOINT_URL": trial["sqs_url"]}
        own["JOBS"] = {"DEFAULT": "sqs", "CONNECTIONS": {"sqs": connection}}
    if trial["work"].startswith("task"):
        own["TASKS"] = {"default": {"BACKEND": "django_jobs.contrib.tasks.JobsBackend"}}
    if trial["work"].startswith("celery"):
        celery.application()
        own |= celery.settings(trial) | {"CELERY_BROKER_URL": "django-jobs://"}
    if trial["work"] in ("dashboard", "job_search"):
        from tests import settings as site

        own["INSTALLED_APPS"] += [app for app in site.INSTALLED_APPS if app.startswith("django.contrib.")]
        own |= {name: getattr(site, name) for name in ("MIDDLEWARE", "ROOT_URLCONF", "STATIC_URL", "TEMPLATES")}
        own["ALLOWED_HOSTS"] = ["testserver"]
    if turned_off := trial.get("turned_off"):
        own.setdefault("JOBS", {})[turned_off] = False
    return own


def declare(uses_orm, key=None, unique=False, tracked=False, rate=None, retries=False, fair_by=None):
    from django_jobs import Concurrency, RateLimit, job

    options = {
        "concurrency": key and Concurrency(1, key=key),
        "unique": unique,
        "fair_by": fair_by,
        "track": tracked,
        "rate_limit": rate and RateLimit(rate, per=3600),
    }
    options = {name: value for name, value in options.items() if value}
    return job(**options, backoff=0) if retries else job(**options)


def declare_bulk(size):
    from django_jobs import bulk_job

    return bulk_job(size=size)


def declare_async():
    return declare(uses_orm=False)


def with_options(job, **options):
    return job.options(**options)


def dispatch_each(job, numbers, *arguments):
    for number in numbers:
        job.dispatch(number, *arguments)


def dispatch_many(job, numbers, *arguments):
    from django_jobs import dispatch_many

    dispatch_many(job.job(number, *arguments) for number in numbers)


def dispatch_chain(job, numbers, *arguments):
    from django_jobs import chain, dispatch

    dispatch(chain(job.job(number, *arguments) for number in numbers))


def dispatch_batch(job, numbers, last):
    from django_jobs import batch, dispatch

    dispatch(batch(map(job.job, numbers), then=job.job(last)))


def declare_workflow(function):
    from django_jobs import workflow

    return workflow(function)


def dispatch_workflow(workflow, *arguments):
    return workflow.dispatch(*arguments).id


def send_event(workflow_id):
    from django_jobs import Ticket

    Ticket(workflow_id).send("event", 1)

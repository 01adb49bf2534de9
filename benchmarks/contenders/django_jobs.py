"""django_jobs, through its public API and with its default settings."""

WORKERS = ["manage.py queue_work --processes 2"]
FORKED_WORKERS = ["manage.py queue_work --processes 2 --start-method fork"]
WAITING_WORKERS = ["manage.py queue_work --threads 100"]
GRACE = 10
BATCH = 20_000
PACE = {
    "redis": {"drain": 115_000, "query": 4500, "bulk": 120_000, "single": 15_000},
    "postgres": {"drain": 60_000, "query": 4500, "bulk": 100_000, "single": 5000, "tasks": 7000, "task_results": 7000},
    "beanstalkd": {"drain": 20_000},
    "sqs": {"sqs_calls": 625},
    "mariadb": {"drain": 15_000, "bulk": 30_000, "single": 2000},
    "sqlite": {"drain": 70_000},
}


def settings(heat):
    own = {"INSTALLED_APPS": ["django_jobs"]}
    if heat["work"].startswith("notify"):
        own["INSTALLED_APPS"] += ["django.contrib.contenttypes", "django_jobs.contrib.notifications"]
    if heat["store"] == "redis":
        connection = {"DRIVER": "redis", "URL": heat["redis_url"]}
        own["JOBS"] = {"DEFAULT": "redis", "CONNECTIONS": {"redis": connection}}
    elif heat["store"] == "beanstalkd":
        connection = {"DRIVER": "beanstalkd", "URL": heat["beanstalkd_url"]}
        own["JOBS"] = {"DEFAULT": "beanstalkd", "CONNECTIONS": {"beanstalkd": connection}}
    elif heat["store"] == "sqs":
        connection = {"DRIVER": "sqs", "REGION": "eu-west-1", "ENDPOINT_URL": heat["sqs_url"]}
        own["JOBS"] = {"DEFAULT": "sqs", "CONNECTIONS": {"sqs": connection}}
    if heat["work"].startswith("task"):
        own["TASKS"] = {"default": {"BACKEND": "django_jobs.contrib.tasks.JobsBackend"}}
    if heat["work"] == "dashboard":
        from tests import settings as site

        own["INSTALLED_APPS"] += [app for app in site.INSTALLED_APPS if app.startswith("django.contrib.")]
        own |= {name: getattr(site, name) for name in ("MIDDLEWARE", "ROOT_URLCONF", "STATIC_URL", "TEMPLATES")}
        own["ALLOWED_HOSTS"] = ["testserver"]
    if "metrics" in heat:
        own["JOBS"]["METRICS"] = heat["metrics"]
    return own


def declare(uses_orm):
    from django_jobs import job

    return job


def declare_async():
    return declare(uses_orm=False)


def dispatch_each(job, numbers):
    for number in numbers:
        job.dispatch(number)


def dispatch_many(job, numbers):
    from django_jobs import dispatch_many

    dispatch_many(job.job(number) for number in numbers)


def dispatch_batch(job, numbers, last):
    from django_jobs import batch, dispatch

    dispatch(batch(map(job.job, numbers), then=job.job(last)))

"""RQ, through django-rq."""

import itertools

# The default worker forks for every job, which is many times slower and keeps no database connection.
WORKERS = ["manage.py rqworker default --worker-class rq.worker.SimpleWorker --verbosity 0"] * 2
RATES = {"redis": {"drain": 600, "query": 500, "bulk": 11_000, "single": 3700}}


def settings(trial):
    return {"INSTALLED_APPS": ["django_rq"], "RQ_QUEUES": {"default": {"URL": trial["redis_url"]}}}


def declare(uses_orm, unique=False):
    def register(function):
        function.unique = unique
        return function

    return register


def dispatch_each(job, numbers):
    import django_rq

    queue = django_rq.get_queue()
    for number in numbers:
        queue.enqueue(job, number, result_ttl=0)


def dispatch_many(job, numbers):
    import django_rq

    queue = django_rq.get_queue()
    if job.unique:  # Its bulk call has no such option.
        for number in numbers:
            queue.enqueue(job, number, result_ttl=0, job_id=f"job{number}", unique=True)
        return
    for chunk in itertools.batched(numbers, 1000):
        queue.enqueue_many([queue.prepare_data(job, (number,), result_ttl=0) for number in chunk])

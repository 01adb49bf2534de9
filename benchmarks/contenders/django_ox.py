"""django-ox, a backend for django.tasks."""

# It only polls, by default once a second.
WORKERS = ["manage.py ox_worker --processes 2 --concurrency 4 --interval 0.1 --verbosity 0"]
TRANSACTIONAL = True
RATES = {"postgres": {"drain": 700, "query": 550, "bulk": 11_000, "single": 2400}}


def settings(trial):
    return {"INSTALLED_APPS": ["django_ox"], "TASKS": {"default": {"BACKEND": "django_ox.backend.OxBackend"}}}


def declare(uses_orm):
    from django.tasks import task

    return task


def dispatch_each(job, numbers):
    for number in numbers:
        job.enqueue(number)


def dispatch_many(job, numbers):
    from django_ox.bulk import enqueue_many

    enqueue_many(job, (((number,), {}) for number in numbers))

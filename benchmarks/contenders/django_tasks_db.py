"""django-tasks-db, a backend for django.tasks."""

from django.db import transaction

# It only polls, by default once a second.
WORKERS = ["manage.py db_worker --interval 0.1 --no-startup-delay --verbosity 0"] * 2
TRANSACTIONAL = True
RATES = {
    "postgres": {"drain": 600, "query": 500, "bulk": 2900, "single": 2300, "tasks": 600},
    "sqlite": {"drain": 650},
    "mariadb": {"drain": 500},
}


def settings(trial):
    return {
        "INSTALLED_APPS": ["django_tasks_db"],
        "TASKS": {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}},
    }


def declare(uses_orm):
    from django.tasks import task

    return task


def dispatch_each(job, numbers):
    for number in numbers:
        job.enqueue(number)


def dispatch_many(job, numbers):
    # It has no bulk call, but one transaction saves the commits.
    with transaction.atomic():
        dispatch_each(job, numbers)

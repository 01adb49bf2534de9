"""django.tasks, Celery tasks, mail and notifications."""

import time
from importlib import import_module

from benchmarks.contenders import celery
from benchmarks.contenders.django_tasks_db import dispatch_many
from benchmarks.probes import peak_megabytes
from benchmarks.work import work
from benchmarks.work.draining import drain


@work("Drain no-op django.tasks tasks", "tasks/s")
def tasks(trial):
    return drain(trial, trial.job_count(), fill, "noop")


@work("Drain django.tasks tasks that return a value", "tasks/s")
def task_results(trial):
    return drain(trial, trial.job_count("tasks"), fill, "double")


def fill(count, task):
    dispatch_many(getattr(import_module("benchmarks.project.django_tasks"), task), range(count))


@work("Drain unchanged no-op Celery tasks", "tasks/s")
def celery_tasks(trial):
    return drain(trial, trial.job_count("celery_tasks"), fill_with_celery)


@work("Drain unchanged no-op Celery tasks with acks_late", "tasks/s")
def celery_acks_late(trial):
    return celery_tasks(trial)


def fill_with_celery(count):
    celery.dispatch_many(import_module("benchmarks.project.celery_tasks").noop, range(count))


@work("Queue a mail, beyond the time to build it", "ms")
def mail(trial):
    return trial.call(overhead, trial.scaled(200))


def overhead(count):
    from django.core.mail import EmailMultiAlternatives

    from django_jobs.contrib.mail import QueuedEmailBackend

    def seconds(action):
        start = time.perf_counter()
        message = EmailMultiAlternatives("Welcome", "Thanks for signing up.\n" * 40, to=["ada@example.com"])
        message.attach_alternative("<p>Thanks for signing up.</p>\n" * 200, "text/html")
        action(message)
        return time.perf_counter() - start

    def queue(message):
        QueuedEmailBackend().send_messages([message])

    seconds(queue)  # Connects, and loads whatever is lazy.
    return sum(seconds(queue) - seconds(EmailMultiAlternatives.message) for _ in range(count)) / count * 1000


@work("Notify 50,000 recipients from a queryset", "recipients/s", name="notify")
@work("Growth in peak memory while notifying them", "MB", name="notify_memory")
@work("Queries through Django while notifying them", "queries", name="notify_queries")
def notify(trial):
    trial.call(add_customers, trial.scaled(50_000))
    return trial.call(notify_all)


def add_customers(count):
    from benchmarks.project.models import Customer

    others = (Customer(pk=key, name=f"Customer {key}") for key in range(2, count + 1))  # The first is there already.
    Customer.objects.bulk_create(others, batch_size=5000)


def notify_all():
    from django.db import connection

    from benchmarks.project.models import Customer
    from django_jobs.contrib.notifications import Notification, notify

    class Offer(Notification, name="offer"):
        text: str

        def to_database(self, recipient):
            return {"text": self.text}

    queries = 0

    def counted(execute, *arguments):
        nonlocal queries
        queries += 1
        return execute(*arguments)

    notify(Customer.objects.first(), Offer("Half price"))  # Connects, and loads whatever is lazy.
    before, start = peak_megabytes(), time.perf_counter()
    with connection.execute_wrapper(counted):
        count = notify(Customer.objects.all(), Offer("Half price"))
    return {
        "notify": count / (time.perf_counter() - start),
        "notify_memory": peak_megabytes() - before,
        "notify_queries": queries,
    }

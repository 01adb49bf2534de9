"""No queue library at all: one process that reserves and deletes."""

from urllib.parse import urlsplit

from django.conf import settings as django_settings

WORKERS = ["-m benchmarks.project.call benchmarks.contenders.greenstalk.work []"]
RATES = {"beanstalkd": {"drain": 15_000}}


def settings(trial):
    return {}


def declare(uses_orm):
    return lambda function: function


def connect():
    import greenstalk

    url = urlsplit(django_settings.TRIAL["beanstalkd_url"])
    return greenstalk.Client((url.hostname, url.port))


def dispatch_many(job, numbers):
    with connect() as client:
        for number in numbers:
            client.put(str(number))


def work():
    from benchmarks.project.tasks import noop

    client = connect()
    while True:
        job = client.reserve()
        noop(int(job.body))
        client.delete(job)

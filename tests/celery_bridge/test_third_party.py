"""django-celery-email, which knows nothing of this package."""

import pytest
from aiosmtpd.controller import Controller

from django_jobs.models import FailedJob
from tests.celery_bridge.conftest import BRIDGE
from tests.contrib.conftest import Mailroom
from tests.support.servers import HOST, wait_until

pytestmark = pytest.mark.stores("postgresql")


def test_mail_outlives_an_smtp_server_that_is_down(project, app):
    mailroom = Mailroom()
    settings = {
        "INSTALLED_APPS": [*BRIDGE["INSTALLED_APPS"], "djcelery_email"],
        "EMAIL_BACKEND": "djcelery_email.backends.CeleryEmailBackend",
        "EMAIL_HOST": HOST,
        "EMAIL_PORT": mailroom.port,
        "CELERY_EMAIL_TASK_CONFIG": {"default_retry_delay": 0, "max_retries": 2},
    }
    worker = project.worker(settings=settings)
    assert project.python("-m", "tests.celery_bridge.mailer", settings=settings).wait() == 0

    failed = wait_until(FailedJob.objects.first, timeout=60)
    project.wait_until_empty()
    assert failed.name == "djcelery_email_send_multiple"
    assert failed.exception_type == "ConnectionRefusedError"
    wait_until(lambda: worker.stdout.count(failed.name) == 3, message="a line for the run and for both retries")

    server = Controller(mailroom, hostname=HOST, port=mailroom.port, server_hostname="mailroom", ready_timeout=30)
    server.start()
    project.stack.callback(server.stop)
    failed.retry()
    project.wait_until_empty()

    assert [(to, message["Subject"]) for to, message in mailroom.accepted] == [(["ada@example.com"], "Hello")]
    assert not FailedJob.objects.exists()

import email
import email.policy
from contextlib import ExitStack

import django
import pytest
from aiosmtpd.controller import Controller
from django.db.models.signals import post_delete, post_save, pre_delete

from django_jobs import signals
from django_jobs.contrib.events import listening
from tests.support.servers import HOST, free_port

QUEUED = "django_jobs.contrib.mail.QueuedEmailBackend"


class Mailroom:
    """A real SMTP server. `replies` has the refusals still to give, by recipient, subject or "from <sender>"."""

    def __init__(self):
        self.port = free_port()
        self.replies = {}
        self.offered = []
        self.accepted = []

    def _reply(self, key):
        return self.replies[key].pop(0) if self.replies.get(key) else None

    async def handle_MAIL(self, server, session, envelope, address, options):
        if not (reply := self._reply(f"from {address}")):
            envelope.mail_from = address
        return reply or "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if not (reply := self._reply(address)):
            envelope.rcpt_tos.append(address)
        return reply or "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.offered.append(message)
        if not (reply := self._reply(message["Subject"])):
            self.accepted.append((envelope.rcpt_tos, message))
        return reply or "250 OK"

    def settings(self, with_mailers=django.VERSION >= (6, 1), **options):
        if with_mailers:
            smtp = {"OPTIONS": {"host": HOST, "port": self.port}}
            return {"MAILERS": {"default": {"BACKEND": QUEUED, "OPTIONS": {"using": "smtp", **options}}, "smtp": smtp}}
        return {"EMAIL_BACKEND": QUEUED, "EMAIL_HOST": HOST, "EMAIL_PORT": self.port, "QUEUED_EMAIL_OPTIONS": options}


@pytest.fixture
def mailroom():
    mailroom = Mailroom()
    server = Controller(mailroom, hostname=HOST, port=mailroom.port, server_hostname="mailroom", ready_timeout=30)
    with ExitStack() as stack:
        server.start()
        stack.callback(server.stop)
        yield mailroom


@pytest.fixture
def no_new_listeners(monkeypatch):
    monkeypatch.setattr(listening, "subscriptions", {key: list(some) for key, some in listening.subscriptions.items()})
    for signal in (post_save, pre_delete, post_delete, signals.job_dispatched, signals.job_succeeded):
        monkeypatch.setattr(signal, "receivers", list(signal.receivers))
    yield
    for signal in (post_save, pre_delete, post_delete, signals.job_dispatched, signals.job_succeeded):
        signal.sender_receivers_cache.clear()

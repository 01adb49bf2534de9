"""The two ways to queue mail: for a whole project, and for one message."""

from __future__ import annotations

import inspect
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from traceback import walk_stack
from typing import TYPE_CHECKING, Any, Unpack

from django.conf import settings
from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend

import django_jobs
from django_jobs import Options
from django_jobs.contrib.mail.delivery import JOB_NAME, job_for
from django_jobs.contrib.mail.mailers import DEFAULT, QueuingBackend, delivering_backend, follow
from django_jobs.contrib.mail.serialization import is_deserialized
from django_jobs.exceptions import InvalidJob, InvalidSetting, NoCurrentJob, StoreUnavailable

if TYPE_CHECKING:
    from django_jobs import Ticket

logger = logging.getLogger("django_jobs.dispatch")


def queue_mail(message: EmailMessage, /, *, using: str = DEFAULT, **options: Unpack[Options]) -> Ticket:
    """Queue one message, whether or not the project queues all of its mail."""
    given = django_jobs.check_options(options, "queue_mail()")
    bound = job_for(message, using, follow(using)[1] | given)
    if not message.recipients():
        raise InvalidJob("queue_mail(): the message has no recipients. Set its to, cc or bcc.")
    if (send := type(message).send) is not EmailMessage.send and not _is_called_from(send):
        raise InvalidJob(
            f"queue_mail() would skip the send() of {type(message).__name__}, which may be what fills the message in. "
            "Call that send(), with QueuedEmailBackend as the backend."
        )
    connection = vars(message).get("connection") or vars(message).get("_connection")
    if connection and not isinstance(connection, QueuingBackend):
        raise InvalidJob("queue_mail(): a worker cannot use the message's connection. Leave it out, or pass using=.")
    return django_jobs.dispatch(bound)


class QueuedEmailBackend(QueuingBackend, BaseEmailBackend):
    """Makes one job of each message."""

    def __init__(
        self, fail_silently: bool = False, *, alias: str | None = None, using: str | None = None, **options: Any
    ) -> None:
        super().__init__()
        self.fail_silently = fail_silently
        self.alias = alias
        self._mailer = alias or using or DEFAULT
        options.pop("_ignore_unknown_kwargs", None)  # From Django 6.1's get_connection().
        if any([options.pop("username", None), options.pop("password", None)]):
            raise InvalidSetting("Queued mail cannot take auth_user or auth_password. Put them in the settings.")
        self._options = django_jobs.check_options(options, type(self).__name__)

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        options = follow(self._mailer)[1] | self._options
        jobs, sent = [], 0
        for message in email_messages:
            if is_deserialized(message):
                raise InvalidSetting("The backend that should send this mail queued it again, which is a cycle.")
            if _is_error_report(message):
                sent += self._send_directly(message)
            elif message.recipients():
                jobs.append(job_for(message, self._mailer, options))
        try:
            return sent + (django_jobs.dispatch_many(jobs) if jobs else 0)
        except StoreUnavailable as error:
            if not self.fail_silently:
                raise
            logger.warning("Mail was not queued, and its sender asked to fail silently. %s", error)
            return sent

    def _send_directly(self, report: EmailMessage) -> int:
        try:
            return delivering_backend(self._mailer).send_messages([report])
        except Exception:
            # This prints the error to stderr. Logging it would cause another report.
            logging.Handler().handleError(logging.makeLogRecord({"msg": "An error report could not be mailed."}))
            return 0


def _is_error_report(message: EmailMessage) -> bool:
    """Return whether the message comes from AdminEmailHandler, or is sent in response to a mail job.

    If such a message were queued, it could roll back with the error that it reports. It could also fail and be
    reported in turn, without end.
    """
    with suppress(NoCurrentJob):
        if django_jobs.current_job().name == JOB_NAME:
            return True
    levels = "|".join(map(re.escape, logging.getLevelNamesMapping()))
    subject = rf"{re.escape(str(settings.EMAIL_SUBJECT_PREFIX))}({levels})( \(\w+ IP\))?: "
    return message.from_email == settings.SERVER_EMAIL and bool(re.match(subject, str(message.subject)))


def _is_called_from(function: object) -> bool:
    code = getattr(function, "__code__", None)
    return any(frame.f_code is code for frame, _ in walk_stack(inspect.currentframe()))

"""The job that sends one message."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime, make_msgid
from typing import Any

from django.conf import settings
from django.core.mail import DNS_NAME, EmailMessage
from django.utils import timezone

import django_jobs
from django_jobs import BoundJob, current_job, job
from django_jobs.contrib.mail.mailers import follow
from django_jobs.contrib.mail.serialization import StoredMessage, deserialize, serialize
from django_jobs.contrib.mail.transport import send

JOB_NAME = "django_jobs.mail"
# The options that the job for a refused recipient inherits from the job for the whole message.
_INHERITED = ("priority", "tries", "backoff", "timeout")


# The admin masks an argument that has "secret" in its name. The backoff outlasts greylisting and a short outage.
@job(name=JOB_NAME, tries=8, backoff=[5, 30, 60, 300, 900, 1800, 3600])
def deliver(to: list[str], secret_message: StoredMessage, using: str, inherited: dict[str, Any]) -> None:
    for address, refusal in send(deserialize(secret_message, to), using).items():
        # The other recipients got the message. A separate job retries this one, or becomes a failed job.
        here = current_job()
        django_jobs.dispatch(
            deliver.job([address], secret_message, using, inherited),
            connection=here.connection,
            queue=here.queue,
            delay=0 if refusal.is_permanent else 5,
            encrypt="sealed" in here.envelope or follow(using)[1].get("encrypt", False),
            **inherited,
        )


def job_for(message: EmailMessage, using: str, options: dict[str, Any], *, identity: str | None = None) -> BoundJob:
    """Return the job that sends a message, with checked `options`. The same `identity` means the same Message-ID."""
    pinned = {
        "Date": format_datetime(_due(options.get("delay"))),
        "Message-ID": f"<{identity}@django-jobs.invalid>" if identity else make_msgid(domain=str(DNS_NAME)),
    }
    stored = serialize(message, pinned)
    inherited = {name: options[name] for name in _INHERITED if name in options and not callable(options[name])}
    return deliver.options(**options).job(list(map(str, message.recipients())), stored, using, inherited)


def _due(delay: float | datetime | None) -> datetime:
    due = delay if isinstance(delay, datetime) else datetime.now(UTC) + timedelta(seconds=delay or 0)
    return due.astimezone(timezone.get_current_timezone() if settings.EMAIL_USE_LOCALTIME else UTC)

"""The channels. Each is a function of a recipient and of the result of the notification's to_<channel>()."""

import hashlib
import re
from collections.abc import Callable
from typing import Any, TypeVar

from django.core.mail import EmailMessage
from django.db.models import Model

from django_jobs import Fail, Skip, current_job
from django_jobs.contrib.broadcasting.layers import send_to_group
from django_jobs.contrib.broadcasting.sending import as_json
from django_jobs.contrib.decorator_order import require_outermost
from django_jobs.contrib.mail.delivery import deliver, job_for
from django_jobs.contrib.mail.mailers import DEFAULT
from django_jobs.exceptions import InvalidJob

F = TypeVar("F", bound=Callable[[Any, Any], Any])
channels: dict[str, Callable[[Any, Any], Any]] = {}


def channel(name: str) -> Callable[[F], F]:
    """Declare a function of (recipient, content) as a channel, or replace a built-in one."""
    if not (isinstance(name, str) and name.isidentifier()):
        raise InvalidJob("@channel needs a name that can follow 'to_', as in @channel('sms').")

    def register(send: F) -> F:
        channels[name] = send
        require_outermost(send, "@channel")
        return send

    return register


def group_of(recipient: Model) -> str:
    """Return the Channels group that gets a recipient's broadcast notifications."""
    meta = recipient._meta
    who = f"{(meta.concrete_model or meta.model)._meta.label_lower}.{recipient.pk}"
    return f"notifications.{who if re.fullmatch(r'[-.A-Za-z0-9_]{1,80}', who) else _digest(who)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _kind() -> str:
    return current_job().name


@channel("mail")
def _mail(recipient: Model, message: EmailMessage) -> None:
    if not isinstance(message, EmailMessage):
        raise Fail(f"to_mail() must return a django.core.mail.EmailMessage, not {type(message).__name__}.")
    if not message.recipients():
        field = getattr(recipient, "EMAIL_FIELD", "email")
        if not hasattr(recipient, field):
            raise Fail(f"{recipient._meta.label} has no {field!r}. Set the message's `to` in to_mail().")
        if not (address := getattr(recipient, field)):
            raise Skip("The recipient has no e-mail address.")
        message.to = [address]
    # Sent from this job, so that the notification's limits and tries apply to the sending.
    deliver(**job_for(message, DEFAULT, {}, identity=current_job().id).arguments)


@channel("database")
def _database(recipient: Model, data: Any) -> None:
    # Imported here: this module loads before the models do.
    from django_jobs.contrib.notifications.models import StoredNotification, address_of

    values = {**address_of(recipient), "kind": _kind(), "data": _without_nul(as_json(data, _kind()))}
    StoredNotification.objects.get_or_create(job_id=current_job().id, defaults=values)


def _without_nul(data: Any) -> Any:
    """Replace NUL characters. PostgreSQL cannot store them, so one in a user's text would fail the notification."""
    if isinstance(data, dict):
        return {_without_nul(key): _without_nul(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(_without_nul, data))
    return data.replace("\0", "\ufffd") if isinstance(data, str) else data


@channel("broadcast")
def _broadcast(recipient: Model, data: Any) -> Any:
    return send_to_group(group_of(recipient), _kind(), as_json(data, _kind()))

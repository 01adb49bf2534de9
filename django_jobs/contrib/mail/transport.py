"""Hands a message to the backend that sends it, and decides whether a failure is worth a retry."""

import re
import traceback
from contextlib import suppress
from typing import Any, NamedTuple

from django.core.mail import EmailMessage

from django_jobs import Fail
from django_jobs.contrib.mail.mailers import delivering_backend
from django_jobs.exceptions import JobsError

_TOO_LARGE = 552
# Replies about the login, TLS or the order of commands, and a server that takes no mail at all.
_SESSION_CODES = frozenset({502, 503, 504, 521, 530, 534, 535, 538})
# Servers refuse with 550 or 554 for these causes too, and only the text tells them from a bad address or spam.
_SERVER_TROUBLE = re.compile(
    r"^5\.(3\.[0-35]|4\.[35]|7\.(8|9|1[0-4]))\b|relay(ing)? (access )?(is )?(denied|not)|(unable|not \w+) to relay"
    r"|authenticat|starttls|not verified|quota|(rate|sending|daily) limit|suspended|sending paused",
    re.IGNORECASE,
)


class MailDeferred(JobsError):
    """The message was not sent, and a later try may succeed."""


class Refusal(NamedTuple):
    text: str
    is_permanent: bool  # Only if the message or its recipient is at fault, and not the server or the settings.


class _RecordsRefusals:
    """Wraps an SMTP client. Its sendmail() returns the recipients that were refused, and Django drops that result."""

    def __init__(self, client: Any, refused: dict[str, tuple[int, bytes]]) -> None:
        self._client = client
        self._refused = refused

    def sendmail(self, *args: Any, **kwargs: Any) -> Any:
        self._refused.update(self._client.sendmail(*args, **kwargs))
        return self._refused

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)


def send(message: EmailMessage, using: str) -> dict[str, Refusal]:
    """Send the message. Return the recipients that an SMTP server refused while it accepted the others."""
    import smtplib  # Only workers need it.

    backend: Any = delivering_backend(using)
    refused: dict[str, tuple[int, bytes]] = {}
    has_smtp_session = False
    try:
        backend.open()
        if has_smtp_session := isinstance(getattr(backend, "connection", None), smtplib.SMTP):
            backend.connection = _RecordsRefusals(backend.connection, refused)
        if backend.send_messages([message]) == 0:
            raise MailDeferred("The backend sent nothing, and gave no reason. Turn its fail_silently off.")
    except smtplib.SMTPRecipientsRefused as error:
        raise _error_for([_recipient_refusal(*reply) for reply in error.recipients.values()]) from None
    except smtplib.SMTPResponseException as error:
        # Before the DATA command, the server has seen only the login, the sender and the message's size.
        is_about_message = isinstance(error, smtplib.SMTPDataError) or error.smtp_code == _TOO_LARGE
        raise _error_for([_refusal(error.smtp_code, error.smtp_error, is_about_message)]) from None
    except Exception as error:
        # A certificate error is both a ValueError and an OSError.
        if has_smtp_session and isinstance(error, ValueError) and not isinstance(error, OSError):
            raise Fail(f"The message cannot be sent by SMTP: {_without_links(str(error))}") from None
        if "://" in "".join(traceback.format_exception(error)):  # A provider's error may quote the message.
            raise MailDeferred(f"{type(error).__name__}: {_without_links(str(error))}") from None
        raise
    finally:
        with suppress(Exception):  # An error here must not cause a retry, which would send the message again.
            backend.close()
    return {address: _recipient_refusal(*reply) for address, reply in refused.items()}


def _recipient_refusal(code: int, reply: bytes) -> Refusal:
    # Status 5.7 is about security policy. Servers report a missing login or a blocked client at this step.
    return _refusal(code, reply, is_about_message=not reply.startswith(b"5.7."))


def _refusal(code: int, reply: bytes | str, is_about_message: bool) -> Refusal:
    text = _without_links(reply.decode(errors="replace") if isinstance(reply, bytes) else reply)
    is_about_server = code in _SESSION_CODES or _SERVER_TROUBLE.search(text)
    return Refusal(f"{code} {text}", 500 <= code < 600 and is_about_message and not is_about_server)


def _error_for(refusals: list[Refusal]) -> Exception:
    replies = "; ".join(dict.fromkeys(refusal.text for refusal in refusals))
    if all(refusal.is_permanent for refusal in refusals):
        return Fail(f"The mail server refused the message for good: {replies}")
    return MailDeferred(f"The mail server refused the message for now: {replies}")


def _without_links(text: str) -> str:
    """Remove links and addresses, because a server may quote the message in its reply."""
    return " ".join("[withheld]" if "/" in word or "@" in word else word for word in text.split())

"""Turns a message into job arguments and back. Raw MIME would not do: many backends read a message's attributes."""

import email
import email.policy
from copy import copy
from email.message import Message, MIMEPart
from email.mime.base import MIMEBase
from typing import Any

from django.core.mail import EmailAlternative, EmailAttachment, EmailMessage, EmailMultiAlternatives
from django.utils.encoding import force_str

import django_jobs
from django_jobs.exceptions import InvalidJob, UnencodableArgument

StoredMessage = dict[str, Any]

_DJANGOS_OWN = {kind.__name__: kind for kind in (EmailMessage, EmailMultiAlternatives)}
_ADDRESS_LISTS = ("to", "cc", "bcc", "reply_to")
# These attributes describe one attempt to send, so they are not stored.
_NOT_STORED = ("connection", "_connection", "anymail_status")


def serialize(message: EmailMessage, pinned: dict[str, str]) -> StoredMessage:
    """Return the message as a job argument. Every try uses the `pinned` headers, unless the message has its own."""
    if not isinstance(message, EmailMessage):
        raise InvalidJob(f"Expected a django.core.mail.EmailMessage, not {type(message).__name__}.")
    message.message()  # A bad header raises in the caller, as it does with any backend.
    kind = type(message)
    rest = {name: value for name, value in vars(message).items() if name not in _NOT_STORED}
    plain = {name: [str(address) for address in rest.pop(name) or () if address] for name in _ADDRESS_LISTS}
    own = {name.lower() for name in message.extra_headers}
    stored: StoredMessage = {
        "class": kind.__name__ if kind in _DJANGOS_OWN.values() else _reference(kind),
        "pinned": {name: value for name, value in pinned.items() if name.lower() not in own},
        "headers": {name: _text(value) for name, value in rest.pop("extra_headers").items()},
        "attachments": [_serialize_attachment(attachment) for attachment in rest.pop("attachments")],
        "attributes": plain | {name: _text(rest.pop(name)) for name in ("subject", "from_email")},
    }
    stored["attributes"]["body"] = _content(rest.pop("body"))
    if "alternatives" in rest:
        stored["alternatives"] = [[_content(content), mimetype] for content, mimetype in rest.pop("alternatives")]
    # An attribute may be a class, such as Anymail's UNSET.
    stored["classes"] = {name: _reference(rest.pop(name)) for name in list(rest) if isinstance(rest[name], type)}
    django_jobs.check_arguments(rest, f"This {kind.__name__} cannot be queued", "attribute")
    stored["attributes"] |= rest
    return stored


def deserialize(stored: StoredMessage, recipients: list[str]) -> EmailMessage:
    kind = _DJANGOS_OWN.get(stored["class"]) or django_jobs.find_signed(stored["class"])
    message: EmailMessage = object.__new__(kind)  # A subclass's __init__ has done its work already.
    EmailMessage.__init__(message, headers=stored["headers"])
    attributes = vars(message)
    attributes |= stored["attributes"]
    attributes |= {name: django_jobs.find_signed(reference) for name, reference in stored["classes"].items()}
    attributes["attachments"] = [_deserialize_attachment(*parts) for parts in stored["attachments"]]
    if "alternatives" in stored:
        attributes["alternatives"] = [EmailAlternative(*parts) for parts in stored["alternatives"]]

    # Add the pinned headers only to the MIME form. Some providers' APIs refuse a Date or Message-ID in extra_headers.
    def build(*args: Any, **kwargs: Any) -> Any:
        with_pinned = copy(message)
        with_pinned.extra_headers = stored["pinned"] | message.extra_headers
        return kind.message(with_pinned, *args, **kwargs)

    attributes |= {"message": build, "recipients": recipients.copy}
    return message


def is_deserialized(message: EmailMessage) -> bool:
    return "message" in getattr(message, "__dict__", ())


def _reference(kind: type) -> str:
    if reference := django_jobs.reference_to(kind):
        return reference
    raise UnencodableArgument(f"A worker cannot import {kind.__name__}. Define it at a module's top level.")


def _text(value: Any) -> Any:
    return force_str(value, strings_only=True)


def _content(content: Any) -> Any:
    if isinstance(content, EmailMessage):
        content = content.message()
    if isinstance(content, Message):
        return content.as_bytes()
    return bytes(content) if isinstance(content, bytes | bytearray | memoryview) else _text(content)


def _serialize_attachment(attachment: Any) -> list[Any]:
    if isinstance(attachment, Message):
        return ["part" if isinstance(attachment, MIMEPart) else "legacy", attachment.as_bytes()]
    filename, content, mimetype = attachment
    return ["file", _text(filename), _content(content), mimetype]


class _LegacyPart(MIMEBase):
    """A MIMEBase, as Django requires, that starts with no headers, as the email parser requires."""

    def __init__(self, policy: Any = email.policy.compat32) -> None:
        Message.__init__(self, policy)


def _deserialize_attachment(form: str, *parts: Any) -> Any:
    if form == "file":
        return EmailAttachment(*parts)
    if form == "part":
        return email.message_from_bytes(parts[0], MIMEPart, policy=email.policy.default)  # type: ignore[arg-type]
    return email.message_from_bytes(parts[0], _LegacyPart)

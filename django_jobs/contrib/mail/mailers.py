"""Finds the backend that sends queued mail. Its path always comes from the settings, never from a stored job."""

from typing import Any

from django.conf import settings
from django.core import mail
from django.core.mail.backends.base import BaseEmailBackend
from django.utils.module_loading import import_string

import django_jobs
from django_jobs.exceptions import InvalidSetting

DEFAULT = "default"
_SMTP = "django.core.mail.backends.smtp.EmailBackend"


class QueuingBackend:
    """Marks a backend that hands its mail to a worker."""


def get_mailers() -> dict[str, Any] | None:
    """Return the MAILERS setting, or None if it is not set or this Django does not support it."""
    return getattr(settings, "MAILERS", None) if hasattr(mail, "mailers") else None


def follow(alias: str) -> tuple[str, dict[str, Any]]:
    """Return the alias or dotted path of the backend that sends, and the job options of the queued mailers."""
    mailers = get_mailers()
    return _follow_settings(alias) if mailers is None else _follow_mailers(mailers, alias)


def delivering_backend(alias: str) -> BaseEmailBackend:
    target, _ = follow(alias)
    if get_mailers() is not None:
        return mail.mailers[target]
    return mail.get_connection(target)


def _follow_mailers(mailers: dict[str, Any], alias: str) -> tuple[str, dict[str, Any]]:
    route: list[str] = []
    options: dict[str, Any] = {}
    while alias not in route:
        route.append(alias)
        if alias not in mailers:
            raise InvalidSetting(f"MAILERS has no {alias!r}. It has {', '.join(map(repr, mailers))}.")
        config, label = mailers[alias], f"MAILERS[{alias!r}]"
        if not _queues(config.get("BACKEND", _SMTP), label):
            return alias, options
        own = dict(config.get("OPTIONS", {}))
        if "using" not in own:
            raise InvalidSetting(f"{label} needs 'OPTIONS': {{'using': ...}}, with the alias of a mailer that sends.")
        alias = own.pop("using")
        options = django_jobs.check_options(own, f"{label}['OPTIONS']") | options
    raise InvalidSetting(
        f"The queued mailers form a cycle: {' -> '.join([*route, alias])}. Point 'using' at a mailer that sends."
    )


def _follow_settings(alias: str) -> tuple[str, dict[str, Any]]:
    if alias != DEFAULT:
        raise InvalidSetting(f"using={alias!r} needs the MAILERS setting of Django 6.1.")
    options = django_jobs.check_options(getattr(settings, "QUEUED_EMAIL_OPTIONS", {}), "QUEUED_EMAIL_OPTIONS")
    if not _queues(settings.EMAIL_BACKEND, "EMAIL_BACKEND"):
        return settings.EMAIL_BACKEND, options
    path = getattr(settings, "QUEUED_EMAIL_BACKEND", _SMTP)
    if _queues(path, "QUEUED_EMAIL_BACKEND"):
        raise InvalidSetting("QUEUED_EMAIL_BACKEND queues mail too, which is a cycle. Name a backend that sends.")
    return path, options


def _queues(path: str, label: str) -> bool:
    try:
        backend = import_string(str(path))
    except ImportError as error:
        raise InvalidSetting(f"{label} names {path!r}, which cannot be imported: {error}") from error
    return isinstance(backend, type) and issubclass(backend, QueuingBackend)

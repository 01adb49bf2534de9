"""A notification is a job class. Each recipient and channel gets a copy, with those two fields set."""

from collections.abc import Iterable, Iterator
from dataclasses import field
from typing import Any, ClassVar, Unpack

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.apps import apps
from django.db.models import Manager, Model, QuerySet

import django_jobs
from django_jobs import Fail, Job, JobOptions, Options, Skip
from django_jobs.contrib.notifications.delivery import channels
from django_jobs.exceptions import InvalidJob, InvalidSetting
from django_jobs.introspection import annotations_of, signature_of

PAGE = 2000
Recipients = Model | Manager[Any] | Iterable[Model]


def _takes_a_recipient(method: object) -> bool:
    """Return whether a to_*() method is for a channel, and not a helper such as to_dict(self)."""
    return callable(method) and list(signature_of(method).parameters) != ["self"]


class Notification(Job):
    """Declare fields as in a dataclass, options as class keywords, and a to_<channel>(recipient) for each channel."""

    recipient: Any = field(default=None, kw_only=True, metadata={"set_at_dispatch": True})
    channel: str = field(default="", kw_only=True, metadata={"set_at_dispatch": True})
    _channel_names: ClassVar[list[str]] = []

    def __init_subclass__(cls, **options: Unpack[JobOptions]) -> None:
        for name in sorted({"recipient", "channel"} & {*annotations_of(cls), *vars(cls)}):
            raise InvalidJob(f"{cls.__name__} has its own {name!r}, which notify() sets. Rename it.")
        super().__init_subclass__(**options)
        # Include names that match no channel, so that notify() can report a misspelt one.
        cls._channel_names = [
            name[3:] for name in dir(cls) if name.startswith("to_") and _takes_a_recipient(getattr(cls, name))
        ]

    def via(self, recipient: Any) -> Iterable[str]:
        """Return the channels for one recipient. By default, each that has a to_<channel>() method."""
        if not self._channel_names:
            raise InvalidJob(f"{type(self).__name__} has no channel. Give it a method such as to_mail(recipient).")
        return list(self._channel_names)

    def handle(self) -> Any:
        if self.recipient is None:
            raise Fail(f"{type(self).__name__} has no recipient. Send it with notify(), not dispatch().")
        _require_channel(self, self.channel)
        method = getattr(self, f"to_{self.channel}")
        content = (async_to_sync(method) if iscoroutinefunction(method) else method)(self.recipient)
        if content is None:
            raise Skip(f"to_{self.channel}() returned None.")
        return channels[self.channel](self.recipient, content)


def notify(recipients: Recipients, notification: Notification, /, **options: Unpack[Options]) -> int:
    """Queue one job for each recipient and channel, and return the number of jobs."""
    if not apps.is_installed("django_jobs.contrib.notifications"):
        raise InvalidSetting("notify() needs 'django_jobs.contrib.notifications' in INSTALLED_APPS.")
    if not isinstance(notification, Notification):
        raise InvalidJob("notify() takes the recipients, and then an instance of a Notification class.")
    given = django_jobs.check_options(options, "notify()")
    return django_jobs.dispatch_many(_jobs(_each(recipients), notification), **given)


async def anotify(recipients: Recipients, notification: Notification, /, **options: Unpack[Options]) -> int:
    return await sync_to_async(notify)(recipients, notification, **options)


def _jobs(recipients: Iterable[Any], notification: Notification) -> Iterator[Notification]:
    for recipient in recipients:
        if not isinstance(recipient, Model):
            raise InvalidJob(f"notify(): a recipient is a saved model instance, not {recipient.__class__.__name__}.")
        via = notification.via(recipient) or ()
        names = [via] if isinstance(via, str) else list(dict.fromkeys(via))
        for name in names:
            _require_channel(notification, name)
            addressed = object.__new__(type(notification))
            vars(addressed).update(vars(notification), recipient=recipient, channel=name)
            yield addressed


def _require_channel(notification: Notification, name: str) -> None:
    if name not in channels:
        raise InvalidJob(
            f"There is no channel {name!r}, only {', '.join(channels)}. "
            f"Declare it with @channel in an app's notifications.py. If to_{name}() is only a helper, define via()."
        )
    if not hasattr(notification, f"to_{name}"):
        raise InvalidJob(
            f"{type(notification).__name__} uses the channel {name!r}, so it needs to_{name}(self, recipient)."
        )


def _each(recipients: Recipients) -> Iterable[Any]:
    if isinstance(recipients, Manager):
        recipients = recipients.all()
    if isinstance(recipients, QuerySet):
        query = recipients.query
        can_be_paged = not (query.is_sliced or query.combinator or query.distinct_fields)
        ascending = "pk" if query.standard_ordering else "-pk"  # order_by() does not undo reverse().
        return _paged(recipients.order_by(ascending)) if can_be_paged else recipients.iterator(PAGE)
    if isinstance(recipients, Model | str) or hasattr(recipients, "pk") or not isinstance(recipients, Iterable):
        return [recipients]
    return recipients


def _paged(rows: QuerySet[Any]) -> Iterator[Any]:
    """Read the rows in pages. iterator() would load all of them into memory on MySQL and behind PgBouncer."""
    page = list(rows[:PAGE])
    while page:
        yield from dict.fromkeys(page)  # A join repeats rows.
        page = list(rows.filter(pk__gt=page[-1].pk)[:PAGE]) if len(page) == PAGE else []

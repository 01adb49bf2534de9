"""Works out an event's groups, name and data, and dispatches a job for each group."""

import dataclasses
import enum
import json
from collections.abc import Iterable
from typing import Any, Unpack

from asgiref.sync import sync_to_async
from django.core.serializers.json import DjangoJSONEncoder
from django.db.models import Model

import django_jobs
from django_jobs import Options
from django_jobs.contrib.broadcasting.layers import get_layer, send_to_group
from django_jobs.exceptions import InvalidJob, UnencodableArgument


def broadcast(
    event: Any,
    data: Any = None,
    /,
    *,
    to: str | Iterable[str] | None = None,
    layer: str = "default",
    queued: bool = True,
    **options: Unpack[Options],
) -> int:
    """Send an event, or a name with data, to each group in a separate job. Return the number of jobs."""
    if isinstance(event, type):
        raise InvalidJob(f"broadcast() takes an instance of {event.__name__}, not the class.")
    if to is None and not hasattr(event, "broadcast_on"):
        raise InvalidJob("broadcast() needs groups. Pass to=, or give the event a broadcast_on() method.")
    named = event.broadcast_on() if to is None else to
    groups = list(dict.fromkeys(named if isinstance(named, Iterable) and not isinstance(named, str) else [named]))
    channel_layer = get_layer(layer)
    for group in groups:
        try:
            channel_layer.require_valid_group_name(group)
        except TypeError as error:
            raise InvalidJob(f"broadcast(): {group!r} is not a group. {error}") from None
    name = _name_of(event)
    data = as_json(_data_of(event) if data is None else data, name)
    given = django_jobs.check_options(options, "broadcast()")
    if not queued:
        given["connection"] = "sync"
    return django_jobs.dispatch_many((send_to_group.job(group, name, data, layer) for group in groups), **given)


async def abroadcast(event: Any, data: Any = None, /, **keywords: Any) -> int:
    return await sync_to_async(broadcast)(event, data, **keywords)


def _name_of(event: Any) -> str:
    if isinstance(event, str):
        return str(event)
    return str(event.broadcast_as()) if hasattr(event, "broadcast_as") else type(event).__name__


def _data_of(event: Any) -> Any:
    if hasattr(event, "broadcast_with"):
        return event.broadcast_with()
    return {} if isinstance(event, str) else event


def as_json(data: Any, owner: str) -> Any:
    """Return the data as plain JSON values, which both msgpack and a browser can read."""
    try:
        text = json.dumps(data, default=_plain, allow_nan=False, ensure_ascii=False)
        return json.loads(text.encode(), parse_int=_64_bit_integer)
    except (TypeError, ValueError) as error:
        raise UnencodableArgument(f"The data of {owner} cannot be serialized as JSON. {error}.") from None


def _plain(value: Any) -> Any:
    if isinstance(value, Model):
        return value.pk  # Send only the key: the other fields may be private.
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return DjangoJSONEncoder().default(value)


def _64_bit_integer(digits: str) -> int:
    if not -(2**63) <= (number := int(digits)) < 2**64:
        raise ValueError("It has an integer of over 64 bits. Pass that as text")
    return number

"""Converts a Celery message to a job's arguments, and back.

The task's arguments are stored under its parameters' names, so that the admin masks them and limits can use them as
keys. The rest of the message is a tuple, which the admin always masks: it repeats the arguments, and holds those of
linked tasks.
"""

import json
from collections.abc import Sequence
from itertools import chain
from typing import Any

from kombu import compression, serialization
from kombu.utils import json as kombu_json

from django_jobs.exceptions import InvalidJob

TASK_ID = "$task_id"
MESSAGE = "$message"
REST = "*args"  # The positional arguments that have no name.
_OWN_NAMES = frozenset({TASK_ID, MESSAGE, REST})
_DEEPEST = 16  # This is well within the limit on the nesting of a job's arguments. Celery has no such limit.


def named(parameters: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the positional arguments by name. A name that is also a keyword's is not used."""
    names = parameters[: len(args)]
    arguments = dict(zip(names, args, strict=False)) if kwargs.keys().isdisjoint(names) else {}
    if rest := args[len(arguments) :]:
        arguments[REST] = tuple(rest)
    return arguments


def _is_shallow(values: list[Any]) -> bool:
    for _ in range(_DEEPEST):
        containers = (
            each.values() if isinstance(each, dict) else each for each in values if type(each) in (list, dict)
        )
        if not (values := list(chain.from_iterable(containers))):
            return True
    return False


def to_arguments(message: dict[str, Any], parameters: Sequence[str]) -> dict[str, Any]:
    body, headers = message.pop("body"), message["headers"]
    if method := headers.pop("compression", None):
        body = compression.decompress(body, method)
    arguments = {}
    # A body that is not JSON, or is deeply nested, is stored whole.
    if message["content-type"] == "application/json" and _is_shallow((parts := json.loads(body))[:2]):
        args, kwargs, linked = parts
        if taken := _OWN_NAMES.intersection(kwargs):
            raise InvalidJob(f"{headers['task']}: a keyword argument cannot be named {min(taken)!r}. Rename it.")
        positional = named(parameters, args, kwargs)
        message["positional"], arguments, body = list(positional), positional | kwargs, json.dumps(linked)
    return arguments | {TASK_ID: str(headers["id"]), MESSAGE: (kombu_json.dumps(message), body)}


class Message:
    """A stored message."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments = arguments
        self._fields = kombu_json.loads(arguments[MESSAGE][0])
        self.headers: dict[str, Any] = self._fields["headers"]
        self.properties: dict[str, Any] = self._fields["properties"]
        self.delivery_info: dict[str, Any] = self.properties["delivery_info"]

    def decode(self, accept: set[str] | None) -> Any:
        """Return the arguments, the keyword arguments and the linked tasks, as the task's serializer reads them."""
        fields, body = self._fields, self._arguments[MESSAGE][1]
        if "positional" in fields:
            kwargs = {name: value for name, value in self._arguments.items() if name not in _OWN_NAMES}
            args = [kwargs.pop(name) for name in fields["positional"] if name != REST]
            body = f"[{json.dumps([*args, *self._arguments.get(REST, ())])},{json.dumps(kwargs)},{body}]"
        return serialization.loads(body, fields["content-type"], fields["content-encoding"], accept=accept)

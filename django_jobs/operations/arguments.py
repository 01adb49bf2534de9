"""Formats stored arguments for the admin, with secrets masked. It reads no rows and decodes no arguments."""

import json
import re
from base64 import b64decode
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from itertools import islice
from typing import Any

from django.apps import apps
from django.db.models import QuerySet
from django.db.models.functions import Left
from django.utils.translation import gettext as _

from django_jobs.core import registry
from django_jobs.core.envelope import Envelope, loads, printable
from django_jobs.core.secret_names import is_secret
from django_jobs.exceptions import UnreadableEnvelope
from django_jobs.lifecycle.subjects import MOST_FOR_A_JOB, Subject, subjects_in
from django_jobs.operations.masking import MASK, mask_text

LONGEST = 5000
# A longer value is not read, because only a whole one can be parsed and masked.
LONGEST_VALUE = 50_000
_SUMMARY_LENGTH = 160
_MOST_MODELS = 10
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
_TASK_REST_ARGUMENT = re.compile(r"\d+ \*")  # How contrib.tasks names an item of *args.


def readable(stored: dict[str, Any], job_name: str | None = None) -> list[tuple[str, str | None]]:
    """Return each name with its value as text, or with None if the value is damaged.

    Pass `job_name` if the values are that job's arguments. Its *args are then masked, because they have no names
    that would identify a secret.
    """
    return [
        (name, MASK if job_name and _may_be_rest(job_name, name, value) else _readable(name, value))
        for name, value in stored.items()
    ]


def summary(stored: Envelope | None) -> str:
    """Return a job's arguments in one short line, so that two jobs of a type can be told apart."""
    if not stored:
        return ""
    return _("Encrypted.") if "sealed" in stored else summary_of(stored["args"], stored["job"])


def summary_of(values: dict[str, Any], job_name: str | None = None) -> str:
    own = dict(islice(((name, value) for name, value in values.items() if not name.startswith("$")), 20))
    line = ", ".join(f"{name}={_cut(text or '?', _SUMMARY_LENGTH // 2)}" for name, text in readable(own, job_name))
    return _cut(printable(line), _SUMMARY_LENGTH)


def summaries(rows: QuerySet[Any], key: str = "pk") -> dict[Any, str]:
    """Return summary() for records or failed jobs, by `key`. Large and damaged envelopes are left out."""
    found = {}
    for value, head in rows.values_list(key, Left("envelope", LONGEST_VALUE)):
        with suppress(UnreadableEnvelope):
            found[value] = summary(loads(head or ""))
    return found


def shown_value(name: str, text: str) -> str:
    """Format a stored result or event as an argument with this name would be. Nothing is decrypted."""
    if not text:
        return ""
    if not text.startswith("{"):
        return _("Encrypted.")
    if len(text) > LONGEST_VALUE:
        return _("Too large to show.")
    try:
        [(_name, shown)] = readable({name: json.loads(text)["result"]})
    except (ValueError, KeyError, RecursionError):
        shown = None
    return shown or _("It cannot be shown.")


def shown_subjects(values: dict[str, Any], job_name: str | None = None) -> dict[str, list[Subject]]:
    """Return the model instances that readable() shows in each value. Using any other would reveal a masked key."""
    found = {name: list(islice(subjects_in(value), MOST_FOR_A_JOB)) for name, value in values.items()}
    texts = readable({name: values[name] for name in found if found[name]}, job_name)
    return {name: shown for name, text in texts if (shown := [each for each in found[name] if _shows(text, each)])}


def _shows(text: str | None, subject: Subject) -> bool:
    own_text = _readable("", subject.stored)
    return bool(own_text and own_text in (text or "") and MASK not in own_text)


def model_arguments(stored: Envelope) -> dict[str, Any]:
    """Return a job's stored arguments, reduced to the first few model instances that are not masked."""
    reduced, room = {}, _MOST_MODELS
    for name, subjects in shown_subjects(stored["args"], stored["job"]).items():
        if references := [subject.stored for subject in subjects[:room]]:
            reduced[name] = references[0] if references[0] is stored["args"][name] else references
            room -= len(references)
    return reduced


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def _may_be_rest(job_name: str, name: str, value: Any) -> bool:
    """*args are stored as a tuple. Only a job that this process has loaded can show that a tuple is not *args."""
    match value:
        case {"$": ["tuple", _]}:
            known = (job for job in registry.definitions() if job_name in (job.name, *job.aliases))
            parameter = next((job.signature.parameters.get(name) for job in known), None)
            return parameter is None or parameter.kind is parameter.VAR_POSITIONAL
    return False


def _readable(name: str, value: Any) -> str | None:
    try:
        if name == "$function" and isinstance(value, dict):
            value = value | {"pickle": MASK}  # It holds a closure's variables, whatever their names.
        text = _named(name, value)
    except _DAMAGE:
        return None
    return _cut(text, LONGEST)


def _named(name: str, value: Any) -> str:
    return MASK if is_secret(name) else _show(value)


def _show(value: Any) -> str:
    if isinstance(value, list):
        return f"[{_items(value)}]"
    if isinstance(value, str):
        return _text(value)
    if not isinstance(value, dict):
        return repr(value)
    if "$" not in value:
        return _dict(value.keys(), value.values())
    tag, *parts = value["$"]
    return _TAGS[tag](*parts)


def _text(text: str) -> str:
    return repr(mask_text(text[:LONGEST]))


def _bytes(encoded: str) -> str:
    return repr(mask_text(b64decode(encoded)[:LONGEST].decode("latin-1")).encode("latin-1"))


def _is_secret_name(value: Any) -> bool:
    """Return whether a stored value is a string such as "Authorization" or "--token"."""
    match value:
        case {"$": ["bytes", str(encoded)]}:
            value = b64decode(encoded).decode("latin-1")
    return isinstance(value, str) and bool(re.fullmatch(r"[\w.-]{1,100}", value)) and is_secret(value)


def _join(texts: Iterable[str]) -> str:
    """Join the texts, and stop reading them once the result is longer than a page shows."""
    shown, room = [], LONGEST
    for text in texts:
        shown.append(text)
        if (room := room - len(text) - 2) < -2:
            break
    return ", ".join(shown)


def _items(values: list[Any]) -> str:
    """Mask the item after a secret's name, as in a pair of header name and value, or in a command line."""
    return _join(
        MASK if index and _is_secret_name(values[index - 1]) else _show(value) for index, value in enumerate(values)
    )


def _members(keys: Iterable[Any], values: Iterable[Any], name_of: Callable[[Any], str], separator: str) -> str:
    pairs = list(zip(keys, values, strict=True))
    is_secret_header = any(key in ("name", "Name") and _is_secret_name(value) for key, value in pairs)

    def entry(key: Any, value: Any) -> str:
        name = name_of(key)
        is_rest = isinstance(key, str) and _TASK_REST_ARGUMENT.match(key)
        is_masked = is_rest or _is_secret_name(key) or (is_secret_header and key in ("value", "Value"))
        return f"{name}{separator}{MASK if is_masked else _named(name, value)}"

    return _join(entry(key, value) for key, value in pairs)


def _dict(keys: Iterable[Any], values: Iterable[Any]) -> str:
    return "{" + _members(keys, values, _show, ": ") + "}"


def _type_name(reference: str) -> str:
    return reference.split(":")[1]


def _instance(reference: str, fields: dict[str, Any], extra: Any = None, *not_shown: Any) -> str:
    """Format a dataclass, a named tuple or a pydantic model. As in pydantic, private attributes are not shown."""
    parts = [_members(fields.keys(), fields.values(), str, "="), f"**{_show(extra)}" if extra else ""]
    return f"{_type_name(reference)}({', '.join(filter(None, parts))})"


def _model(label: str, key: Any, alias: str) -> str:
    try:
        key_name = apps.get_model(label)._meta.pk.name  # A session's or a token's key is the secret itself.
    except LookupError:
        key_name = label.partition(".")[2]
    database = "" if alias == "default" else f" in {alias}"
    return f"<{label} {_named(key_name, key)}{database}>"


def _clock_time(text: str, zone: str | int | None, fold: int) -> str:
    if isinstance(zone, int):
        zone = f"UTC{'-' if zone < 0 else '+'}{abs(zone) // 3600:02}:{abs(zone) // 60 % 60:02}" if zone else "UTC"
    return f"{text.replace('T', ' ')} {zone or ''}".rstrip()


_TAGS: dict[str, Callable[..., str]] = {
    "int": lambda text: hex(int(text, 16)),
    "float": str,
    "bytes": _bytes,
    "safe": _text,
    "decimal": lambda text: f"Decimal({text!r})",
    "uuid": lambda text: f"UUID({text!r})",
    "datetime": _clock_time,
    "time": _clock_time,
    "date": str,
    "timedelta": lambda *parts: str(timedelta(*parts)),
    "enum": lambda reference, name: f"{_type_name(reference)}.{name}",
    "flag": lambda reference, value: f"{_type_name(reference)}({_show(value)})",
    "anonymous": lambda: "AnonymousUser",
    "tuple": lambda items: f"({_items(items)}{',' * (len(items) == 1)})",
    "set": lambda items: f"{{{_items(items)}}}" if items else "set()",
    "frozenset": lambda items: f"frozenset({{{_items(items)}}})",
    "dict": _dict,
    "model": _model,
    "path": lambda name, text: f"{name}({_text(text)})",
    "dataclass": _instance,
    "namedtuple": _instance,
    "pydantic": _instance,
    "registered": lambda reference, value: f"{_type_name(reference)}({_show(value)})",
    "secret": lambda reference, value: f"{_type_name(reference)}({MASK})",
    "code": lambda reference: reference.rpartition(":")[0],
}

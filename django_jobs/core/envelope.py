"""The stored form of a job: one line of ASCII JSON. docs/envelope.md describes the format."""

import json
import re
from collections.abc import Callable
from typing import Any, NotRequired, TypedDict

from django_jobs.core import clock
from django_jobs.exceptions import UnreadableEnvelope

VERSION = 1
MAX_BYTES = 10 * 1024 * 1024
MAX_PRIORITY = 100
_LARGEST = 2**53  # The limit for a counter or a time. Arithmetic on a larger one could overflow.
_DEEPEST = 150  # No valid envelope is nested this deep.

# These keys come first and in this order, so that the supervisor can read them without parsing.
HEAD = f'{{"v":{VERSION},'
ISOLATED_HEAD = HEAD + '"careful":true,'
_ID_AND_NAME = re.compile(r'\{"v":\d+,(?:"careful":true,)?"id":"(\w{1,64})","job":"([ !#-\[\]-~]{1,255})"')
# The fairness key comes last and has a fixed length, so that drivers can read it without parsing.
FAIR_KEY_LENGTH = 12
_FAIR_TAIL = re.compile(rf',"fair":"([0-9a-f]{{{FAIR_KEY_LENGTH}}})"\}}')
_FAIR_TAIL_LENGTH = len(',"fair":""}') + FAIR_KEY_LENGTH
UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class ErrorRecord(TypedDict):
    attempt: int
    at: int
    type: str
    message: str
    location: str
    traceback: str


class OutageRecord(TypedDict):
    database: str  # The alias that the job last waited for.
    read_only: bool
    waited: float  # Seconds so far, or 0 once the database works.
    runs: int  # How many runs an outage has cut short.


class Envelope(TypedDict):
    v: int
    careful: NotRequired[bool]  # If true, the worker records the start before it runs the job.
    id: str
    job: str
    due: int  # When the job was first due. Times are milliseconds since the epoch.
    dispatched: NotRequired[int]  # When the job was dispatched, if that differs from "due".
    expires: NotRequired[dict[str, int]]  # "at" a time, or milliseconds "after" it is due. A start removes this.
    locale: list[Any]  # The language and the time zone.
    args: dict[str, Any]
    sealed: NotRequired[str]  # The arguments, encrypted. "args" is then empty.
    loader: NotRequired[str]  # Signed: a function that declares the job, for a process that lacks it.
    module: NotRequired[str]  # Signed: the module that declares the job, if workers do not import it at start-up.
    features: NotRequired[dict[str, Any]]  # A header for each feature that the job uses.
    round: NotRequired[int]  # The generation: how often a limit has blocked the job.
    retried: NotRequired[bool]  # True if the job had failed and someone retried it.
    parent: NotRequired[str]  # The id of the job that dispatched this one.
    context: NotRequired[dict[str, Any]]
    trace: NotRequired[dict[str, str]]  # The W3C trace context of the dispatch.
    priority: NotRequired[int]
    fair_by: NotRequired[str]  # The argument or the carrier that the fairness key was made from.
    fair: NotRequired[str]  # The fairness key.
    options: NotRequired[dict[str, Any]]  # The options of the dispatch that the worker needs.
    due_again: NotRequired[int]  # When the job was due after it was last requeued.
    failures: NotRequired[int]
    releases: NotRequired[int]
    crashes: NotRequired[int]
    waited_for_code: NotRequired[float]
    outage: NotRequired[OutageRecord]
    errors: NotRequired[list[ErrorRecord]]
    verdict: NotRequired[str]  # Set if the job has failed but its failure could not be stored yet.


_ERROR_FIELDS = ErrorRecord.__annotations__.items()


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < _LARGEST


def _is_seconds(value: Any) -> bool:
    return type(value) in (float, int) and 0 <= value < _LARGEST


def _is_error(record: object) -> bool:
    return (
        type(record) is dict
        and all(_is_count(record[key]) if kind is int else _is_storable(record[key]) for key, kind in _ERROR_FIELDS)
        and max(len(record["type"]), len(record["location"])) <= 255  # The columns of a failed job.
    )


def _is_outage(record: Any) -> bool:
    return (
        _is_storable(record["database"])
        and type(record["read_only"]) is bool
        and _is_seconds(record["waited"])
        and _is_count(record["runs"])
    )


def _is_expiry(value: object) -> bool:
    return type(value) is dict and _is_count(value.get("at", value.get("after")))


def _is_storable(text: object) -> bool:
    return type(text) is str and not UNSTORABLE.search(text)


_OPTIONAL: dict[str, Callable[[Any], bool]] = {
    "careful": lambda value: type(value) is bool,
    "sealed": lambda value: type(value) is str,
    "loader": lambda value: type(value) is str,
    "module": lambda value: type(value) is str,
    "features": lambda value: type(value) is dict,
    "round": _is_count,
    "retried": lambda value: type(value) is bool,
    "parent": lambda value: type(value) is str and len(value) <= 64 and value.isprintable(),
    "context": lambda value: type(value) is dict,
    "trace": lambda value: type(value) is dict and all(type(header) is str for header in value.values()),
    "priority": lambda value: type(value) is int and abs(value) <= MAX_PRIORITY,
    "fair_by": lambda value: type(value) is str,
    "options": lambda value: type(value) is dict,
    "dispatched": _is_count,
    "expires": _is_expiry,
    "due_again": _is_count,
    "failures": _is_count,
    "releases": _is_count,
    "crashes": _is_count,
    "waited_for_code": _is_seconds,
    "outage": _is_outage,
    "errors": lambda value: type(value) is list and all(map(_is_error, value)),
    "verdict": lambda value: type(value) is str,
}
_OPTIONAL_KEYS = frozenset(_OPTIONAL)
_parse = json.JSONDecoder().raw_decode
compact_json = json.JSONEncoder(separators=(",", ":")).encode


def loads(body: str) -> Envelope:
    try:
        envelope, end = _parse(body)
        version = envelope["v"]
        if version == VERSION and end == len(body) and _is_well_formed(envelope):
            return envelope  # type: ignore[no-any-return]
    except (ValueError, LookupError, TypeError, RecursionError):
        version = None
    if isinstance(version, int) and version > VERSION:
        raise UnreadableEnvelope(
            f"The envelope has format {version}, and this release reads up to {VERSION}. "
            "Upgrade django_jobs on the workers, then retry the job."
        )
    raise UnreadableEnvelope("The stored text is not a django_jobs envelope, or is damaged.")


def _is_well_formed(envelope: dict[str, Any]) -> bool:
    language, zone = envelope["locale"]
    if not (
        type(envelope["id"]) is type(envelope["job"]) is str
        and 0 < len(envelope["id"]) <= 64
        and envelope["id"].isprintable()
        and type(envelope["args"]) is dict
        and type(envelope["due"]) is int
        and 0 <= envelope["due"] < _LARGEST
        and (type(language) is str or language is None)
        and type(zone) in (str, int)
    ):
        return False
    if _OPTIONAL_KEYS.isdisjoint(envelope):  # This is true of most jobs.
        return True
    return all(_OPTIONAL[key](envelope[key]) for key in envelope if key in _OPTIONAL)


def dumps(envelope: Envelope) -> str:
    head: dict[str, object] = {key: envelope[key] for key in ("v", "careful", "id", "job") if key in envelope}
    members: dict[str, object] = {**head, **envelope}
    if "fair" in members:
        members["fair"] = members.pop("fair")
    try:
        return compact_json(members)
    except RecursionError:
        # A damaged envelope can be shallow enough to parse but too deep to write. It must still become a failed job.
        return compact_json(_truncated(members, _DEEPEST))


def _truncated(value: Any, depth: int) -> Any:
    """Replace whatever is nested deeper than `depth` with a tag that no worker can decode."""
    if not isinstance(value, dict | list):
        return value
    if not depth:
        return {"$": ["truncated"]}
    if isinstance(value, list):
        return [_truncated(item, depth - 1) for item in value]
    return {key: _truncated(item, depth - 1) for key, item in value.items()}


def isolated(body: str) -> str:
    """Return the envelope with the mark of a job that must run alone in an executor."""
    return body if body.startswith(ISOLATED_HEAD) else body.replace(HEAD, ISOLATED_HEAD, 1)


def fair_key(body: str) -> str:
    """Return the job's fairness key in hexadecimal digits, or "" if it has none."""
    match = body[-2:] == '"}' and _FAIR_TAIL.fullmatch(body[-_FAIR_TAIL_LENGTH:])
    return match[1] if match else ""


def identify(body: str) -> tuple[str, str]:
    """Return the job's id and name, safe to print, even if the envelope is damaged."""
    if match := _ID_AND_NAME.match(body):
        return match[1], match[2]
    try:
        envelope = loads(body)
    except UnreadableEnvelope:
        return "-", "(unreadable)"
    return printable(envelope["id"]), printable(envelope["job"][:255])


def printable(text: str) -> str:
    """Escape control characters, so that stored text is safe in one line of a log or a terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def set_due(stored: Envelope, delay: float = 0) -> None:
    """Change when the job is first due, and keep the time of its dispatch."""
    stored.setdefault("dispatched", stored["due"])
    stored["due"] = timestamp(delay)


def make_due_now(stored: Envelope) -> None:
    if "due_again" in stored:
        stored["due_again"] = timestamp()
    else:
        set_due(stored)


def timestamp(delay: float = 0) -> int:
    return int((clock.time() + delay) * 1000)

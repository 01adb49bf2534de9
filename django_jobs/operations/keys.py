"""Lists the keys of limits that are in use, each with its holders and the number of its waiters."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from django.db.models import BigIntegerField, Case, Count, F, Max, Min, Q, QuerySet, When, Window
from django.db.models.functions import Lower, RowNumber

from django_jobs.db.access import store_now, translate_errors
from django_jobs.features.limits.holds import QUEUED, RUNNING, SPENT, WAITING
from django_jobs.features.limits.waiters import KINDS
from django_jobs.models import Hold, JobRecord
from django_jobs.operations.arguments import readable
from django_jobs.operations.query import Query

MOST_HOLDS = 100_000  # Without a search, the keys come from this many of the oldest holds.
MOST_SEARCHED = 10_000
HOLDERS_SHOWN = 5

_HOLDING = Q(state__in=(QUEUED, RUNNING))
_WAITING = Q(state=WAITING, kind__in=KINDS)
_COUNTED_START = Q(state=SPENT, kind=Hold.Kind.RATE)


@dataclass
class Key:
    key: str  # The hash.
    kind: str
    name: str
    text: str | None  # The readable key. None if it cannot be shown, and "" if the limit has one key for all jobs.
    size: int
    period: int
    holding: int
    waiting: int
    waiting_since: int | None
    starts: int
    last_start_id: int | None
    holders: list[tuple[Hold, JobRecord | None]] = field(default_factory=list)


def _in_force() -> QuerySet[Hold]:
    """Leave out the holds that stop no job, such as that of a failed or superseded job."""
    unexpired = Q(until=None) | Q(until__gt=store_now()) | Q(kind=Hold.Kind.DEBOUNCE)
    return Hold.objects.filter(_HOLDING | _WAITING | _COUNTED_START, unexpired)


def find_keys(term: str, skip: int, limit: int) -> tuple[list[str], bool]:
    """Return keys, those with the most waiters first, and whether some were not looked at."""
    with translate_errors():
        holds = _in_force()
        if not term:
            beyond = list(Hold.objects.order_by("id").values_list("id", flat=True)[MOST_HOLDS : MOST_HOLDS + 1])
            rows = _busiest_first(holds.filter(id__lt=beyond[0]) if beyond else holds)
            return [row["key"] for row in rows[skip : skip + limit]], bool(beyond)
        if exact := list(
            holds.filter(Q(key=term) | Q(job_id=term)).order_by("key").values_list("key", flat=True).distinct()
        ):
            return exact[skip : skip + limit], False
        query = Query(term)
        # The database narrows the search by the stored label. Only the masked text decides what matches.
        # On MySQL, icontains would follow the columns' collation, which is case-sensitive.
        holds = holds.alias(lower_label=Lower("label"), lower_name=Lower("name"))
        wanted = str(query.subject.key) if query.subject else term
        for word in re.findall(r"(?<!\w)[a-z0-9]+(?!\w)", wanted.lower())[:10]:
            holds = holds.filter(Q(lower_label__contains=word) | Q(lower_name__contains=word))
        found = list(_busiest_first(holds).annotate(Max("kind"), Max("name"), Max("label"))[: MOST_SEARCHED + 1])
    keys = [row["key"] for row in found if _matches(query, row["kind__max"], row["name__max"], row["label__max"])]
    return keys[skip : skip + limit], len(found) > MOST_SEARCHED


def _matches(query: Query, kind: str, name: str, label: str | None) -> bool:
    if query.subject:
        return query.is_among(_values(kind, label) or {})
    return query.is_in(f"{name} {_text(kind, label) or ''}")


def _busiest_first(holds: QuerySet[Hold]) -> QuerySet[Hold, Any]:
    counted = holds.values("key").annotate(waiting=Count("id", filter=_WAITING), first=Min("id"))
    return counted.order_by("-waiting", "first")


def describe(keys: list[str]) -> list[Key]:
    holds = _in_force().filter(key__in=keys)
    rows = (
        holds.values_list("key")
        .annotate(
            *(Max(column) for column in ("kind", "name", "label", "size", "period")),
        )
        .annotate(
            holding=Count("id", filter=_HOLDING),
            waiting=Count("id", filter=_WAITING),
            waiting_since=Min("due_at", filter=_WAITING),
            starts=Count("id", filter=_COUNTED_START),
            last_start_id=Max("id", filter=_COUNTED_START),
        )
    )
    # Of a debounced burst, the last dispatch is the one that will run.
    age = Case(When(kind=Hold.Kind.DEBOUNCE, then=-F("id")), default=F("id"), output_field=BigIntegerField())
    ranked = holds.filter(_HOLDING).annotate(place=Window(RowNumber(), partition_by="key", order_by=["-state", age]))
    with translate_errors():
        found = {
            key: Key(key, kind, name, _text(kind, label), *rest) for key, kind, name, label, *rest in rows.order_by()
        }
        holders = list(ranked.filter(place__lte=HOLDERS_SHOWN).order_by("place"))
        light = JobRecord.objects.only("name", "connection", "queue", "state", "last_start")
        records = light.in_bulk([hold.job_id for hold in holders])
    for hold in (each for each in holders if each.key in found):
        found[hold.key].holders.append((hold, records.get(hold.job_id)))
    return [found[key] for key in keys if key in found]


def _text(kind: str, label: str | None) -> str | None:
    """Return a key as text, masked as arguments are."""
    if (values := _values(kind, label)) is None:
        return "" if label == "" else None
    return ", ".join(f"{name}={text}" if name else text or "" for name, text in readable(values))


def _values(kind: str, label: str | None) -> dict[str, Any] | None:
    """Return the stored values that a key was made from, by name. A key that is a single value has no name."""
    try:
        parts: dict[str, Any] = json.loads(label or "")
        value = parts.pop("key")
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    is_arguments = kind not in KINDS and isinstance(value, dict) and "$" not in value
    return {**(value if is_arguments else {"": value}), **parts}

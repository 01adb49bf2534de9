"""Finds an envelope's job name and due time by a text search, which is much faster than parsing its JSON."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

from django_jobs.core import envelope
from django_jobs.exceptions import UnreadableEnvelope

T = TypeVar("T")

_NAME_KEY = '","job":"'
_NAME_MEMBER = re.compile(r'","job":"([ !#-\[\]-~]{1,255})"')
_DUE = re.compile(r',"due":(\d{1,15}),"locale":')


def name_of(body: str) -> str:
    return envelope.identify(body)[1][:255]


def group_by_name(bodies: Sequence[str], values: Sequence[T]) -> Mapping[str, Sequence[T]]:
    """Group a value for each body by job name. Ids have a fixed length, so names nearly always start at one offset."""
    start = bodies[0].find(_NAME_KEY, 0, 100)
    if first := _NAME_MEMBER.match(bodies[0], start):
        member, end = first.group(), first.end()
        if [body[start:end] for body in bodies].count(member) == len(bodies):
            return {first[1]: values}
    by_member: defaultdict[str, list[T]] = defaultdict(list)
    inside = start + len(_NAME_KEY)
    for body, value in zip(bodies, values, strict=True):
        by_member[body[start : body.find('"', inside) + 1]].append(value)
    by_name = {found[1]: group for member, group in by_member.items() if (found := _NAME_MEMBER.fullmatch(member))}
    if len(by_name) < len(by_member):
        by_name = {}
        for body, value in zip(bodies, values, strict=True):
            by_name.setdefault(name_of(body), []).append(value)
    return by_name


def due_of(body: str) -> int | None:
    if '"due_again":' not in body and (found := _DUE.search(body)):
        return int(found[1])
    try:
        stored = envelope.loads(body)
    except UnreadableEnvelope:
        return None
    return stored.get("due_again", stored["due"])

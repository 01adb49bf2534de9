"""Finds an envelope's job name and due time by a text search, which is much faster than parsing its JSON."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from django_jobs.core import envelope
from django_jobs.exceptions import UnreadableEnvelope

_NAME_KEY = '","job":"'
_NAME_MEMBER = re.compile(r'","job":"([ !#-\[\]-~]{1,255})"')
_DUE = re.compile(r',"due":(\d{1,15}),"locale":')


def name_of(body: str) -> str:
    return envelope.identify(body)[1][:255]


def times_by_name(bodies: Sequence[str], times: Sequence[float]) -> Mapping[str, Sequence[float]]:
    """Group run times by job name. Job ids have a fixed length, so the name nearly always starts at the same offset."""
    start = bodies[0].find(_NAME_KEY, 0, 100)
    if first := _NAME_MEMBER.match(bodies[0], start):
        member, end = first.group(), first.end()
        if [body[start:end] for body in bodies].count(member) == len(bodies):
            return {first[1]: times}
    by_member: defaultdict[str, list[float]] = defaultdict(list)
    inside = start + len(_NAME_KEY)
    for body, seconds in zip(bodies, times, strict=True):
        by_member[body[start : body.find('"', inside) + 1]].append(seconds)
    by_name = {found[1]: group for member, group in by_member.items() if (found := _NAME_MEMBER.fullmatch(member))}
    if len(by_name) < len(by_member):
        by_name = {}
        for body, seconds in zip(bodies, times, strict=True):
            by_name.setdefault(name_of(body), []).append(seconds)
    return by_name


def due_of(body: str) -> int | None:
    if '"due_again":' not in body and (found := _DUE.search(body)):
        return int(found[1])
    try:
        stored = envelope.loads(body)
    except UnreadableEnvelope:
        return None
    return stored.get("due_again", stored["due"])

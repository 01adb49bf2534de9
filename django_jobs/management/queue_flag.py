"""Parses the --queue of queue_work and queue_status, which take patterns. queue_work also takes weights."""

import re

from django.core.management.base import CommandError

from django_jobs import parsing
from django_jobs.management.base import queue_names

MAX_WEIGHT = 1000


def served_queues(value: object) -> tuple[tuple[str, ...], dict[str, int]]:
    """Return the names and patterns in order, and the weights that were given."""
    entries: list[str] = []
    weights: dict[str, int] = {}
    for text in map(str, value if isinstance(value, list | tuple) else [value]):
        words = re.sub(r"\s*=\s*", "=", text).replace(",", " ").split()
        _refuse_other_notations(words)
        for word in words:
            name, has_weight, weight = word.partition("=")
            entries.append(_name_or_pattern(name))
            if has_weight and weights.setdefault(name, _weight(weight)) != _weight(weight):
                raise ValueError(f"a list with one weight for {name!r}")
    return tuple(dict.fromkeys(entries or [_name_or_pattern("")])), weights


def names_or_patterns(value: object) -> tuple[str, ...]:
    return queue_names(value, _name_or_pattern)


def _name_or_pattern(text: str) -> str:
    try:
        parsing.queue_name(text.replace("*", "x"))
    except ValueError as expected:
        raise ValueError(f"{expected}, or a pattern such as 'reports-*'") from None
    return text


def _weight(text: str) -> int:
    try:
        return parsing.whole_number(text, 1, MAX_WEIGHT)
    except ValueError as expected:
        raise ValueError(f"a list such as high=3,low=1, in which each weight is {expected}") from None


def _refuse_other_notations(words: list[str]) -> None:
    """Refuse "high:3,low:1" and "high,3,low,1". They are valid names, so the worker would wait for jobs for ever."""
    given = ",".join(words)
    meant = re.sub(r"(?<=[^,])[:,](\d{1,3})(?=,|$)", r"=\1", given)
    names = [word.partition("=")[0] for word in meant.split(",")]
    # "tenant:1", "tenant:1,tenant:2" and "1,2,3" can only be names.
    may_be_weights = len(words) > 1 and len(set(names)) == len(names) and not any(map(str.isdigit, names))
    if meant != given and may_be_weights and "=" not in given and meant.count("=") <= len(names):
        separately = " ".join(f"--queue {word}" for word in words)
        raise CommandError(
            f"--queue {given} names the queues {', '.join(map(repr, words))}. For weights, write --queue {meant}. "
            f"If the queues really have these names, write {separately}.",
            returncode=2,
        )

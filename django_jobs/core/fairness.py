"""Computes a job's fairness key, from its `fair_by` option or from the CONTEXT carriers that have `fair = True`."""

import json
from collections.abc import Callable
from typing import Literal

from django_jobs.core import codec
from django_jobs.core.context import capture_fair_values, get_fair_carriers
from django_jobs.core.definition import BoundJob, Definition
from django_jobs.core.envelope import FAIR_KEY_LENGTH
from django_jobs.core.limits import Key, digest, selector


def fairness_builder(definition: Definition, fair_by: Key | Literal[False]) -> Callable[[BoundJob], str] | None:
    """Return a function that builds the last members of a job's envelope, or None if the job never has a key."""
    if fair_by is False or (fair_by is None and not get_fair_carriers()):
        return None
    select = None if fair_by is None else selector(fair_by, list(definition.signature.parameters), definition.path)
    source = fair_by if isinstance(fair_by, str) else ""

    def build(job: BoundJob) -> str:
        if select and (value := select(definition.with_defaults(job.arguments))) is not None:
            return _members(source, value, definition.path)
        if carried := capture_fair_values():
            name, *values = next(iter(carried)), *carried.values()
            return _members(name, values[0] if len(values) == 1 else values, definition.path)
        return ""

    return build


def _members(source: str, value: object, owner: str) -> str:
    # The hash is always keyed, so that a tenant has the same key in its encrypted jobs and in its other jobs.
    key = digest("fair", encoded=codec.encode_named({"key": value}, owner, "fairness"), is_secret=True)
    named = f',"fair_by":{json.dumps(source)}' if source else ""
    return f'{named},"fair":"{key[:FAIR_KEY_LENGTH]}"'

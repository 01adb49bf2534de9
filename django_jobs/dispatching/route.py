"""Decides a job's connection and queue, and serializes the job."""

import json
import os
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django_jobs.conf import cached_from_settings, get_settings
from django_jobs.core import clock, codec, envelope, expiry
from django_jobs.core.attempt import running
from django_jobs.core.context import capture_context, get_carriers
from django_jobs.core.definition import NO_OPTIONS, BoundJob, Definition
from django_jobs.core.encryption import encrypt, get_cipher
from django_jobs.core.fairness import fairness_builder
from django_jobs.core.loading import location_member
from django_jobs.core.options import OptionValues, layer, options_from_settings, resolve, seconds_until
from django_jobs.core.routes import routed_options
from django_jobs.core.tracing import get_spans
from django_jobs.dispatching.pending import PendingJob, header_builders
from django_jobs.drivers import get_driver
from django_jobs.drivers.base import Outgoing
from django_jobs.drivers.environments import get_environment
from django_jobs.exceptions import InvalidJob, InvalidOption, InvalidSetting, UnencodableArgument

# These options act at the dispatch. Any other option that a dispatch is given is stored in the envelope.
_FOR_SENDING = frozenset(
    {"connection", "queue", "delay", "expires", "priority", "fair_by", "after_commit"}
    | {"unique", "debounce", "concurrency", "rate_limit", "track", "encrypt"}
)


def new_id() -> str:
    return os.urandom(16).hex()


def new_ids() -> Iterator[str]:
    """Yield job ids. One system call serves a few hundred of them."""
    while True:
        yield from os.urandom(16 * 256).hex(" ", 16).split()


class Route:
    """Everything that a job's options decide at dispatch. It is computed once for any number of jobs."""

    def __init__(self, definition: Definition, given: OptionValues) -> None:
        routed, own = routed_options(definition.name), layer(definition.options, given)
        try:
            self.connection = get_settings().connection(own.get("connection", routed.get("connection"))).name
        except InvalidSetting as error:
            raise InvalidOption(f"{definition.path}: {error}") from None
        options = resolve(resolve(options_from_settings(self.connection), routed), own)
        self.options: OptionValues = options
        self.queue: str = options["queue"]
        self.priority: int = options["priority"]
        driver = get_driver(self.connection)
        self._fairness = fairness_builder(definition, options["fair_by"])
        try:
            driver.check_job(self.queue, self.priority, options["timeout"])
            if self._fairness:
                driver.check_fairness()
        except InvalidOption as error:
            raise InvalidOption(f"{definition.path}: {error}") from None
        self.after_commit: bool = options["after_commit"]
        self.header_builders = header_builders(definition, options, self.connection)
        self._delay = options["delay"]
        self.has_due_time = isinstance(self._delay, datetime)
        self._encrypts = options["encrypt"] and get_cipher()
        self._has_carriers = bool(get_carriers())
        self._spans = get_spans()
        self._owner, self._encode = definition.path, definition.encode
        self._head = envelope.ISOLATED_HEAD if options["max_crashes"] == 0 else envelope.HEAD
        # send() would add the environment's id too, but at a cost for each job.
        stamp = "" if driver.joins_transactions or driver.in_process else get_environment().member
        self._fixed = f'"job":{json.dumps(definition.name)}{stamp}{location_member(definition)}'
        self._fixed += expiry.member(options["expires"])
        self._lacks_worker = not (definition.is_reachable or driver.in_process)
        if self.priority:
            self._fixed += f',"priority":{self.priority}'
        if stored_options := {name: value for name, value in given.items() if name not in _FOR_SENDING}:
            self._fixed += f',"options":{codec.encode_named(stored_options, self._owner, "option", code=True)}'

    def serialize(self, job: BoundJob, job_id: str, members: str, runs_here: bool = False) -> Outgoing:
        """Return the job's message. `members` is JSON text to add to the envelope, and includes the locale."""
        if job.definition.is_displaced:
            raise InvalidJob(
                f"A later job took the name {job.name!r}, and would run in place of this one. "
                "Give each its own name=. If a decorator made both, have it use functools.wraps."
            )
        if self._lacks_worker and not runs_here:
            raise InvalidJob(
                f"No worker can import {self._owner}, because it is declared in a script, in the shell or inside a "
                "function. Declare it at the top level of a module, such as an app's jobs.py, and import it from there."
            )
        delay = seconds_until(self._delay) if self._delay else 0.0
        arguments = self._encode(job.arguments, self._owner)
        if self._encrypts:
            arguments = f'{{}},"sealed":{encrypt(arguments)}'
        if parent := running.get(None):
            members += f',"parent":{json.dumps(parent.id)}'
        if self._fairness:
            arguments += self._fairness(job)
        if self._has_carriers:
            members += capture_context()
        if self._spans:
            members += self._spans.dispatched(job_id, job.name, self.connection, self.queue)
        now = clock.time()
        if delay:
            members += f',"dispatched":{int(now * 1000)}'
        body = (
            f'{self._head}"id":"{job_id}",{self._fixed},"due":{int((now + delay) * 1000)},{members},'
            f'"args":{arguments}}}'
        )
        if len(body) > envelope.MAX_BYTES:
            sizes = {name: len(codec.encode_named({name: value}, "")) for name, value in job.arguments.items()}
            largest = max(sizes, key=sizes.__getitem__, default="")
            raise UnencodableArgument(f"{self._owner}: with the argument {largest}, the job {codec.TOO_LARGE}.")
        return tuple.__new__(Outgoing, (self.queue, body, self.priority, delay))  # Faster than Outgoing().

    def serialize_with_headers(self, job: BoundJob, job_id: str, locale: str, **headers: Any) -> PendingJob:
        """Serialize a job that has features, with the header of each feature."""
        for name, build in self.header_builders.items():
            headers[name] = build(job)
        message = self.serialize(job, job_id, f'{locale},"features":{envelope.compact_json(headers)}')
        return PendingJob(job_id, job.name, self.connection, message, headers)


@cached_from_settings
def default_route(definition: Definition) -> Route:
    return Route(definition, NO_OPTIONS)


def route_for(job: BoundJob) -> Route:
    return Route(job.definition, job.options) if job.options else default_route(job.definition)


class Router:
    """Finds the routes for a stream of jobs. It reuses a route while a job's options stay the same."""

    def __init__(self, shared: OptionValues) -> None:
        self._shared = shared
        self._last: dict[Definition, tuple[OptionValues, Route]] = {}

    def route(self, job: BoundJob) -> Route:
        last = self._last.get(job.definition)
        if last is None or (last[0] is not job.options and last[0] != job.options):
            own = layer(self._shared, job.options)
            route = Route(job.definition, own) if own else default_route(job.definition)
            last = self._last[job.definition] = job.options, route
        return last[1]

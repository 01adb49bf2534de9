"""Turns a chain or batch into a stream of rows. filling.py writes them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from django.dispatch import Signal

from django_jobs import signals
from django_jobs.core import codec
from django_jobs.core.attempt import running
from django_jobs.core.context import LocaleWatch
from django_jobs.core.definition import BoundJob, as_bound
from django_jobs.core.options import OptionValues, parse_options, seconds_until
from django_jobs.dispatching.pending import PendingJob
from django_jobs.dispatching.route import Route, Router, new_ids
from django_jobs.drivers import get_driver
from django_jobs.drivers.base import Outgoing
from django_jobs.exceptions import InvalidJob, InvalidOption
from django_jobs.features.flows.declaring import Flow, Member
from django_jobs.lifecycle.announcing import announce_dispatched
from django_jobs.lifecycle.states import PENDING, QUEUED
from django_jobs.models import Batch, JobRecord

MAX_NESTING = 32
Role = JobRecord.Role

_PER_JOB = ("unique", "debounce", "concurrency", "rate_limit")

# The testing kit learns the shape of a flow from these signals.
flow_built, member_built = Signal(), Signal()


class MemberRow(NamedTuple):
    """A member or a callback. It has no `job` if it is a nested flow."""

    pending: PendingJob
    job: BoundJob | None = None
    route: Route | None = None

    def announce(self, *, is_duplicate: bool) -> None:
        if self.job and self.route and signals.job_dispatched.receivers and not is_duplicate:
            announce_dispatched(self.job, self.pending.id, self.route)


Row = MemberRow | Batch


class Place(NamedTuple):
    """Where a member goes."""

    flow: Batch
    nearest_batch: str | None
    depth: int = 1

    @classmethod
    def within(cls, flow: Batch) -> "Place":
        """Return the place of a member that joins a stored flow."""
        path = flow.path.split("/")[:-1]
        if not flow.sequential:
            return cls(flow, flow.id, len(path))
        batches = Batch.objects.filter(id__in=path, sequential=False).values_list("id", flat=True)
        return cls(flow, max(batches, key=path.index, default=None), len(path))


class Builder:
    def __init__(self, options: OptionValues, headers: Mapping[str, Any]) -> None:
        for name in _PER_JOB:
            if options.get(name):
                raise InvalidOption(f"{name} is for a job, and not for a whole chain or batch. Set it on the members.")
        # The delay applies to the jobs that run first. The other options apply to every member.
        self._delay = seconds_until(options.get("delay"))
        shared = {name: value for name, value in options.items() if name != "delay"}
        self._router = Router(shared)
        self._encoded_options = codec.encode_named(shared, "dispatch()", "option", code=True) if shared else ""
        self._locale = LocaleWatch()
        self._ids = new_ids()
        self._runs_inline: set[bool] = set()
        self._headers = headers

    @property
    def runs_inline(self) -> bool:
        return True in self._runs_inline

    @property
    def has_jobs(self) -> bool:
        return bool(self._runs_inline)

    @classmethod
    def adding_to(cls, flow: Batch) -> "Builder":
        stored = codec.decode_named(json.loads(flow.options or "{}"), rows=False, code=True)
        adder, headers = running.get(None), {}
        if adder and flow.id in (adder.header("flow") or {}).values():
            # The new members are part of the same scheduled run, or of the same child of a workflow.
            headers = {name: adder.header(name) for name in ("schedule", "child") if adder.header(name)}
            if "child" in headers:
                headers["track"] = True
        builder = cls(parse_options(stored, str(flow)), headers)
        jobs = JobRecord.objects.filter(batch_id=flow.id).exclude(connection="")
        builder._runs_inline = {get_driver(name).runs_inline for name in jobs.values_list("connection", flat=True)[:1]}
        return builder

    def new_batch(self, flow: Flow, *, has_turn: bool, root: str | None = None, inside: str = "") -> Batch:
        flow_id = next(self._ids)
        return Batch(
            id=flow_id,
            name=flow.name,
            sequential=flow.sequential,
            allow_failures=flow.allow_failures,
            cancel_on_failure=flow.cancel_on_failure,
            root_id=root or flow_id,
            path=f"{inside}{flow_id}/",
            options=self._encoded_options,
            started=has_turn,
        )

    def flow(self, flow: Flow, row: Batch, outer_batch: str | None = None, depth: int = 1) -> Iterator[Row]:
        """Yield a flow's rows. Its Batch comes last, when its total is known."""
        if depth > MAX_NESTING:
            raise InvalidJob(f"Chains and batches nest at most {MAX_NESTING} deep. Flatten them.")
        if flow_built.receivers:
            flow_built.send(None, flow=row)
        place = Place(row, outer_batch if flow.sequential else row.id, depth)
        for role, callback in ((Role.CATCH, flow.catch), (Role.THEN, flow.then), (Role.FINALLY, flow.finally_)):
            if callback is not None:
                yield from self._member(callback, place._replace(nearest_batch=row.id), role, 0, has_turn=False)
        yield from self.members(flow.members, place)
        yield row

    def members(self, members: Iterable[Member], place: Place) -> Iterator[Row]:
        """Yield the members' rows, and add them to the flow's total."""
        flow = place.flow
        for position, member in enumerate(members):
            has_turn = flow.started and not (flow.sequential and flow.total)
            flow.total += 1
            yield from self._member(member, place, Role.MEMBER, position, has_turn=has_turn)

    def _member(self, member: Member, place: Place, role: int, position: int, *, has_turn: bool) -> Iterator[Row]:
        flow, row = place.flow, None
        if isinstance(member, Flow):
            # A callback is not on its flow's path, since cancelling the flow must not cancel it.
            row = self.new_batch(member, has_turn=has_turn, root=flow.root_id, inside="" if role else flow.path)
            built = MemberRow(PendingJob(row.id, str(row), "", Outgoing("", ""), {"flow": {}}))
            rest = self.flow(member, row, place.nearest_batch, place.depth + 1)
        else:
            built, rest = self._job(member, place, role, has_turn), iter(())
        pending = built.pending
        pending.state = QUEUED if has_turn else PENDING
        pending.batch_id, pending.role, pending.position = flow.id, role, position
        if member_built.receivers:
            delay = self._delay if has_turn else 0
            member_built.send(None, flow=flow, role=role, member=built, nested=row, delay=delay)
        yield built
        yield from rest

    def _job(self, member: Member, place: Place, role: int, has_turn: bool) -> MemberRow:
        job = as_bound(member)  # type: ignore[arg-type]
        route = self._router.route(job)
        self._runs_inline.add(get_driver(route.connection).runs_inline)
        if len(self._runs_inline) > 1:
            raise InvalidJob("The sync connection cannot share a chain or batch with one that has workers.")
        header = {"batch": place.nearest_batch}
        if role == Role.MEMBER:
            header["chain" if place.flow.sequential else "member"] = place.flow.id
        pending = route.serialize_with_headers(
            job, next(self._ids), self._locale.capture(), flow=header, **self._headers
        )
        pending.keeps_due_time = route.has_due_time
        if has_turn and self._delay:
            own = pending.message.delay
            pending.rewrite(max(own, self._delay) if route.has_due_time else own + self._delay)
        return MemberRow(pending, job, route)

"""Records each dispatch once its transaction has committed, and provides the assertions."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar, Unpack

from django_jobs.api.ticket import Ticket
from django_jobs.core.definition import BoundJob
from django_jobs.core.options import Options, OptionValues
from django_jobs.db.transactions import after_commits, is_manual, open_transactions
from django_jobs.exceptions import InvalidJob
from django_jobs.features.flows.building import MemberRow
from django_jobs.features.flows.declaring import links_of, members_of
from django_jobs.models import Batch, JobRecord
from django_jobs.testing.dispatches import Dispatched, DispatchedFlow
from django_jobs.testing.memory_queue import MemoryQueue
from django_jobs.testing.patterns import FlowPattern, JobPattern, Record

R = TypeVar("R", Dispatched, DispatchedFlow)
Role = JobRecord.Role

_CALLBACKS: dict[int, str] = {Role.THEN: "then", Role.CATCH: "catch", Role.FINALLY: "finally_"}
_MOST_SHOWN = 30


def _on_commit(action: Callable[[], object]) -> None:
    if transactions := [each for each in open_transactions() if not is_manual(each)]:
        after_commits(transactions, action)
    else:
        action()


class Recorder:
    def __init__(self) -> None:
        self.dispatched: list[Dispatched] = []  # In order, with the members and callbacks of chains and batches.
        self.flows: list[DispatchedFlow] = []
        self._store = MemoryQueue()
        self._flows_by_id: dict[str, DispatchedFlow] = {}
        self._members: dict[str, Dispatched] = {}  # These jobs have joined a flow, and are not written yet.

    def _job_dispatched(self, job: BoundJob, ticket: Ticket, connection: str, options: OptionValues, **_: Any) -> None:
        record = self._members.pop(ticket.id, None) or Dispatched(job, ticket.id, connection, options)
        if ticket.id in self._store.seen:  # The job is already queued, so it waits for no commit.
            self.dispatched.append(record)
        else:
            _on_commit(partial(self.dispatched.append, record))

    def _flow_built(self, flow: Batch, **_: Any) -> None:
        _on_commit(partial(self.flows.append, self._flow_record(flow)))

    def _flow_record(self, flow: Batch) -> DispatchedFlow:
        return self._flows_by_id.setdefault(flow.id, DispatchedFlow(flow.id, flow.name, flow.sequential))

    def _member_built(self, flow: Batch, role: int, member: MemberRow, nested: Batch, delay: float, **_: Any) -> None:
        record: Record
        if member.job and member.route:
            job_id, route = member.pending.id, member.route
            record = self._members[job_id] = Dispatched(member.job, job_id, route.connection, route.options)
            record.delay += delay
        else:
            record = self._flow_record(nested)
        if role == Role.MEMBER:
            _on_commit(partial(self._flow_record(flow).members.append, record))
        else:
            _on_commit(partial(self._flow_record(flow).callbacks.update, {_CALLBACKS[role]: record}))

    def assert_dispatched(self, job: Any, /, times: int | None = None, **options: Unpack[Options]) -> list[Dispatched]:
        """Assert that the job was dispatched with these options, at least once or `times` times. Return the matches."""
        __tracebackhide__ = True
        return self._expect(JobPattern(job, options), self.dispatched, times)

    def assert_not_dispatched(self, job: Any, /, **options: Unpack[Options]) -> None:
        __tracebackhide__ = True
        self._expect(JobPattern(job, options), self.dispatched, 0)

    def assert_nothing_dispatched(self) -> None:
        __tracebackhide__ = True
        if self.dispatched or self.flows:
            raise AssertionError(f"Expected no dispatch.\n{_listing([*self.flows, *self.dispatched], {})}")

    def assert_chained(
        self,
        *links: Any,
        name: str | None = None,
        then: Any = None,
        catch: Any = None,
        finally_: Any = None,
        times: int | None = None,
    ) -> list[DispatchedFlow]:
        """Assert that a chain of exactly these links was dispatched. An omitted argument matches anything."""
        __tracebackhide__ = True
        members = list(links_of(links)) if links else None
        pattern = FlowPattern(True, members, name, {"then": then, "catch": catch, "finally_": finally_})
        return self._expect(pattern, self.flows, times)

    def assert_batched(
        self,
        jobs: Iterable[Any] | None = None,
        *,
        name: str | None = None,
        then: Any = None,
        catch: Any = None,
        finally_: Any = None,
        times: int | None = None,
    ) -> list[DispatchedFlow]:
        """Assert that a batch had exactly these members, in any order. An omitted argument matches anything."""
        __tracebackhide__ = True
        members = None if jobs is None else list(members_of(jobs))
        pattern = FlowPattern(False, members, name, {"then": then, "catch": catch, "finally_": finally_})
        return self._expect(pattern, self.flows, times)

    def _expect(self, pattern: JobPattern | FlowPattern, records: list[R], times: int | None) -> list[R]:
        __tracebackhide__ = True
        if not isinstance(times, int | None):
            raise InvalidJob(f"times must be a number, not {times!r}. Give a job's arguments as in my_job.job(...).")
        found = [record for record in records if pattern.matches(record)]
        if (times is None and found) or len(found) == times:
            return found
        if isinstance(pattern, JobPattern):
            # List the jobs with the expected name first, because a long listing is truncated.
            listing = _listing(sorted(self.dispatched, key=lambda each: each.name != pattern.name), pattern.options)
        else:
            listing = _listing(self.flows or self.dispatched, {})
        if open_transactions():
            listing += "\nA transaction is still open, and its jobs count only once it commits."
        wanted = "a dispatch" if times is None else f"{times or 'no'} dispatch{'es' * (times > 1)}"
        raise AssertionError(f"Expected {wanted} of {pattern}, and found {len(found)}.\n{listing}")


def _listing(records: Sequence[Record], options: OptionValues) -> str:
    if not records:
        return "Nothing was dispatched."
    lines = [each.describe(options) if isinstance(each, Dispatched) else repr(each) for each in records[:_MOST_SHOWN]]
    lines += [f"and {len(records) - _MOST_SHOWN} more"] * (len(records) > _MOST_SHOWN)
    return "\n  ".join(["Dispatched:", *lines])

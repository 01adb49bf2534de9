"""What happened in a run. Times are those of the one machine's clock."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto

ACK_WITHIN = 0.5  # The promise is 50 ms. The rest is for a machine that is short of cores.


class Effect(Enum):
    NONE = auto()
    EXECUTOR_DIES = auto()
    NODE_DIES = auto()
    OUT_OF_TOUCH = auto()  # With the store, for as long as the fault lasts.
    MESSAGES_LOST = auto()  # By the broker, with their leases.


@dataclass(frozen=True)
class Fault:
    kind: str
    effect: Effect
    began: float
    ended: float
    # A slot such as "w1", one of the nodes that filled it such as "w1.3", or None for everyone.
    target: str | None = None
    pid: int | None = None

    def reaches(self, node):
        return self.target in (None, node, node.partition(".")[0])


@dataclass(slots=True, eq=False)
class Span:
    """A run of a job, a push to a broker, a trip to the store, or a transaction that records successes."""

    node: str
    pid: int
    began: float
    ended: float = math.inf  # Still so if its process died first.
    error: str | None = None
    job_id: str | None = None
    leader_id: str | None = None  # The item whose message brought the call, if the job is a bulk job.
    is_threads_last: bool = False
    has_record: bool = False
    transaction: "Span | None" = None  # That of an atomic job, whose commit may wait for a lock after the run.

    @property
    def succeeded(self):
        return self.ended < math.inf and self.error is None


@dataclass
class History:
    lease: float
    survives_reconnect: bool = field(default=True, kw_only=True)  # Whether the driver's leases do.
    ack_within: float = field(default=ACK_WITHIN, kw_only=True)
    faults: list[Fault] = field(default_factory=list)
    runs: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))  # By key, oldest first.
    pushes: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))  # By job id.
    recordings: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))  # By node, oldest first.
    trips: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))  # Likewise.
    offers: list[dict] = field(default_factory=list)  # Orders dispatched outside a transaction.
    rollbacks: int = 0
    failures: dict[str, str] = field(default_factory=dict)  # "Type: message", by job id.
    leftovers: dict[str, int] = field(default_factory=dict)
    mishaps: list[str] = field(default_factory=list)  # Processes that ended, or lived on, when they should not.

    def read_journal(self, path):
        unended, latest, transactions = {}, {}, {}
        for entry in _entries(path):
            match entry["event"]:
                case "run":
                    span = Span(entry["node"], entry["pid"], entry["at"], job_id=entry["id"])
                    span.has_record, span.leader_id = entry["has_record"], entry.get("leader_id")
                    span.transaction = transactions.get((span.pid, span.leader_id or span.job_id))
                    unended[span.pid, entry["n"]] = latest[span.node, span.pid, entry["thread"]] = span
                    self.runs[entry["key"]].append(span)
                case "push":
                    span = unended[entry["pid"], entry["n"]] = Span(entry["node"], entry["pid"], entry["at"])
                    for job_id in entry["ids"]:
                        self.pushes[job_id].append(span)
                case "transaction":
                    span = unended[entry["pid"], entry["n"]] = Span(entry["node"], entry["pid"], entry["at"])
                    transactions[span.pid, entry["id"]] = span
                case "recording" | "trip" as event:
                    span = unended[entry["pid"], entry["n"]] = Span(entry["node"], entry["pid"], entry["at"])
                    (self.trips if event == "trip" else self.recordings)[span.node].append(span)
                case "end":
                    span = unended.pop((entry["pid"], entry["n"]))
                    span.ended, span.error = entry["at"], entry["error"]
                case "offered":
                    self.offers.append(entry)
                case "rollback":
                    self.rollbacks += 1
        for span in latest.values():
            span.is_threads_last = True


def _entries(path):
    with path.open() as lines:
        for line in lines:
            # A kill can cut a write short, and the next entry then follows on the same line.
            if line.endswith("\n"):
                yield json.loads(line[line.rindex('{"event"') :])

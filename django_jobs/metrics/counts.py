"""Counts of runs, which can be merged in any order, and the report in which a worker stores them."""

import json
from dataclasses import dataclass, field
from typing import Any, TypeVar

from django_jobs.metrics import histogram

MOST_NAMES = 1000  # The most queues, and the most job types, that a report or a bucket counts separately.
OTHER = "(other)"  # The name under which any further ones are counted.


@dataclass(slots=True)
class Counts:
    """Each field is a column of the metrics tables."""

    succeeded: int = 0
    retried: int = 0
    failed: int = 0
    expired: int = field(default=0, kw_only=True)  # These jobs did not run, so they have no run time.

    def add(self, other: Any) -> None:
        self.succeeded += other.succeeded
        self.retried += other.retried
        self.failed += other.failed
        self.expired += other.expired

    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


@dataclass(slots=True)
class QueueCounts(Counts):
    waits: int = 0
    wait_sum: float = 0
    wait_max: float = 0

    def add(self, other: Any) -> None:
        Counts.add(self, other)
        self.waits += other.waits
        self.wait_sum += other.wait_sum
        self.wait_max = max(self.wait_max, other.wait_max)


@dataclass(slots=True)
class JobCounts(Counts):
    run_sum: float = 0
    histogram: int = 0

    def add(self, other: Any) -> None:
        Counts.add(self, other)
        self.run_sum += other.run_sum
        self.histogram += other.histogram if type(other) is JobCounts else histogram.from_bytes(other.histogram)

    def columns(self) -> dict[str, Any]:
        return Counts.columns(self) | {"histogram": histogram.to_bytes(self.histogram)}


C = TypeVar("C", bound=Counts)


def entry(table: dict[str, C], name: str, kind: type[C]) -> C:
    """Return the counts for a name. If the name is new and the table is full, return the counts for OTHER."""
    if name not in table:
        name = name if len(table) < MOST_NAMES else OTHER
        table.setdefault(name, kind())
    return table[name]


@dataclass
class Report:
    queues: dict[str, QueueCounts] = field(default_factory=dict)
    jobs: dict[str, JobCounts] = field(default_factory=dict)

    def add(self, other: "Report") -> None:
        for name, queue in other.queues.items():
            entry(self.queues, name, QueueCounts).add(queue)
        for name, job in other.jobs.items():
            entry(self.jobs, name, JobCounts).add(job)

    def dumps(self) -> str:
        tables = [{name: _to_row(each) for name, each in table.items()} for table in (self.queues, self.jobs)]
        return json.dumps(tables, separators=(",", ":"), default=bytes.hex)

    @classmethod
    def loads(cls, text: str) -> "Report":
        queues, jobs = json.loads(text)
        return cls(
            {name: _from_row(QueueCounts, row) for name, row in queues.items()},
            {name: _from_row(JobCounts, row) for name, row in jobs.items()},
        )


def _to_row(counts: Counts) -> list[Any]:
    columns = counts.columns()
    return [columns[name] for name in (*counts.__match_args__, "expired")]


def _from_row(kind: type[C], row: list[Any]) -> C:
    columns = dict(zip((*kind.__match_args__, "expired"), row, strict=False))  # A stored row may lack the last.
    if "histogram" in columns:
        columns["histogram"] = histogram.from_bytes(bytes.fromhex(columns["histogram"]))
    return kind(**columns)

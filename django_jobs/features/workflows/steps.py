"""Reads and writes the rows of WorkflowStep."""

from dataclasses import dataclass, fields
from operator import attrgetter

from django_jobs.db.sql import execute, query
from django_jobs.exceptions import InvalidWorkflow
from django_jobs.models import WorkflowStep

TABLE = WorkflowStep._meta.db_table
STEP, SLEEP, EVENT, CHILD, FLOW, UNDO = WorkflowStep.Kind.values
WAITING, SUCCEEDED, RETRYABLE, FAILED, CAUGHT, CANCELLED, UNDONE = WorkflowStep.State.values
LONGEST_NAME = 200


@dataclass(slots=True)
class Step:
    """The columns of a WorkflowStep row. Building the model would take longer than the query."""

    workflow_id: str
    kind: str
    name: str
    number: int
    state: str = ""  # Blank if the step has no row yet.
    result: str = ""
    error: str = ""
    has_undo: bool = False
    times_undone: int = 0
    started_at: int = 0
    finished_at: int | None = None
    deadline: int | None = None
    child_id: str | None = None
    waiter_id: str | None = None
    wake_at: int | None = None

    @property
    def key(self) -> tuple[str, str, str, int]:
        return self.workflow_id, self.kind, self.name, self.number

    @property
    def label(self) -> str:
        return self.name if self.number == 1 else f"{self.name} #{self.number}"


_COLUMNS = [field.name for field in fields(Step)]
_values = attrgetter(*_COLUMNS)
_INSERT = f"INSERT INTO {TABLE} ({', '.join(_COLUMNS)}) VALUES ({', '.join(['%s'] * len(_COLUMNS))})"
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM {TABLE}"
_BY_KEY = "workflow_id = %s AND kind = %s AND name = %s AND number = %s"


def select(condition: str, *params: object, suffix: str = "") -> list[Step]:
    """Return the matching steps, oldest first."""
    # With a plain ORDER BY id, PostgreSQL would read the whole table through its primary key, to avoid a sort.
    return query(f"{_SELECT} WHERE {condition} ORDER BY id + 0{suffix}", *params, row_type=Step)


def of_workflow(workflow_id: str) -> list[Step]:
    return select("workflow_id = %s", workflow_id)


def reread(step: Step, suffix: str = "") -> Step | None:
    return next(iter(select(_BY_KEY, *step.key, suffix=suffix)), None)


def insert(step: Step) -> None:
    execute(_INSERT, *_values(step))


def update(step: Step, **columns: object) -> None:
    assignments = ", ".join(f"{column} = %s" for column in columns)
    execute(f"UPDATE {TABLE} SET {assignments} WHERE {_BY_KEY}", *columns.values(), *step.key)


def overwrite(step: Step) -> None:
    update(step, **dict(list(zip(_COLUMNS, _values(step), strict=True))[len(step.key) :]))


def require_name(name: object) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= LONGEST_NAME and name.isprintable()):
        raise InvalidWorkflow(
            f"A step or an event takes its name first: a string of 1 to {LONGEST_NAME} printable characters, "
            "as in flow.step('charge', lambda: ...)."
        )
    return str.__str__(name)  # A member of TextChoices becomes its value.


def due(now: str, limit: int) -> list[Step]:
    """Return the steps whose waiters should wake. `now` is an SQL expression."""
    return query(f"{_SELECT} WHERE wake_at <= {now} ORDER BY wake_at LIMIT {limit}", row_type=Step, on_indexes=True)

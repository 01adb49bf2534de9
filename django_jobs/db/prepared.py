"""PostgreSQL's prepared statements. They need a session to themselves, so behind a pooler the SQL is sent as text.

Several statements share one round trip, so their values are literals and not parameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

from django.db import DatabaseError
from django.db.backends.utils import CursorWrapper

PREPARE_AFTER = 12  # Uses of a connection. One that serves a single request would gain nothing.
NO_SUCH_STATEMENT = "26000"
_MOST_STATEMENTS = 200
_MOST_PARAMETERS = 24  # A statement with more handles many rows, so planning it is a small part of its cost.
_IDLE = 0
_TYPES = {bool: "boolean", int: "bigint", float: "float8", str: "text", datetime: "timestamptz", type(None): ""}


class Statement:
    """SQL that can be prepared, because planning it costs more than running it. `text` has a {field} for each type."""

    def __init__(self, name: str, text: str, /, **types: str) -> None:
        self.name = f"django_jobs_{name}"
        self._text = text.format(**{field: f"{{{position}}}" for position, field in enumerate(types)})
        parameters = [f"${position}::{kind}" for position, kind in enumerate(types.values(), 1)]
        self.preparation = f"PREPARE {self.name} AS {self.inline(parameters)}"

    def inline(self, values: Sequence[object]) -> str:
        return self._text.format(*values)

    def execution(self, values: Sequence[object]) -> str:
        return f"EXECUTE {self.name}({','.join(map(str, values))})" if values else f"EXECUTE {self.name}"


Call = tuple[Statement, Sequence[object]] | str  # A statement with its literals, or SQL that is never prepared.


def literal(value: object) -> str:
    if isinstance(value, int | float):
        return str(value)
    return "NULL" if value is None else "E'" + str(value).replace("\\", "\\\\").replace("'", "''") + "'"


def as_text(sql: str, params: Sequence[object]) -> str:
    return sql % tuple(map(literal, params))


def as_call(sql: str, params: Sequence[object]) -> Call:
    """Turn SQL with %s placeholders into a call. The type of each parameter must be in _TYPES."""
    if len(params) > _MOST_PARAMETERS:
        return as_text(sql, params)
    return _statement(sql, tuple(map(type, params))), [literal(param) for param in params if param is not None]


@lru_cache(maxsize=500)
def _statement(sql: str, kinds: tuple[type, ...]) -> Statement:
    types = {f"p{n}": next(_TYPES[base] for base in kind.__mro__ if base in _TYPES) for n, kind in enumerate(kinds)}
    text = sql % tuple(f"{{{parameter}}}" if name else "NULL" for parameter, name in types.items())
    digest = sha256(f"{text} {types}".encode()).hexdigest()[:16]
    return Statement(digest, text, **{parameter: name for parameter, name in types.items() if name})


def settings_call(name: str, **values: str) -> Call:
    """Return a call that changes settings until the end of the transaction."""
    changes = (f"set_config('{setting}', '{value}', true)" for setting, value in values.items())
    return Statement(name, f"SELECT {', '.join(changes)}"), ()


@dataclass
class _Session:
    uses: int = 0
    keeps_statements: bool = False
    prepared: set[str] = field(default_factory=set)


# The key is the psycopg connection, because Django's pool can pass one between threads.
_sessions: WeakKeyDictionary[Any, _Session] = WeakKeyDictionary()


def sqlstate(error: Exception) -> str | None:
    return getattr(getattr(error.__cause__, "diag", None), "sqlstate", None)


def is_direct(cursor: CursorWrapper) -> bool:
    """Return False behind a pooler, which makes up its own process id."""
    cursor.execute("SELECT pg_backend_pid()")
    return bool(cursor.fetchone()[0] == cursor.db.connection.info.backend_pid)


def is_outside_transaction(cursor: CursorWrapper) -> bool:
    """Ask psycopg too, because Django does not know of a transaction that raw SQL began."""
    return bool(cursor.db.autocommit and cursor.db.connection.info.transaction_status == _IDLE)


def execute(cursor: CursorWrapper, calls: Sequence[Call], params: Sequence[str] | None = None, then: str = "") -> None:
    """Run the calls in one transaction. The SQL in `then` follows them in the same round trip."""
    # In a caller's transaction nothing is prepared, because a missing statement would abort the transaction.
    if is_outside_transaction(cursor):
        try:
            execute_prepared(cursor, calls, params, then)
            return
        except DatabaseError as error:
            if sqlstate(error) != NO_SUCH_STATEMENT:
                raise
    cursor.execute(";".join(map(_inline, calls)) + then, params)


def execute_prepared(
    cursor: CursorWrapper, calls: Sequence[Call], params: Sequence[str] | None = None, then: str = ""
) -> None:
    """Run the calls, prepared if this session allows. The caller must retry after a NO_SUCH_STATEMENT error."""
    session = _sessions.get(cursor.db.connection) or _sessions.setdefault(cursor.db.connection, _Session())
    session.uses += 1
    if session.uses == PREPARE_AFTER:
        session.keeps_statements = is_direct(cursor)
    try:
        cursor.execute(";".join([_sql_for(call, session, cursor) for call in calls]) + then, params)
    except DatabaseError as error:
        if sqlstate(error) == NO_SUCH_STATEMENT:
            session.keeps_statements = False  # Something, such as DISCARD ALL, drops this session's statements.
        raise


def _sql_for(call: Call, session: _Session, cursor: CursorWrapper) -> str:
    if isinstance(call, str) or not session.keeps_statements:
        return _inline(call)
    statement, values = call
    if statement.name not in session.prepared:
        if len(session.prepared) >= _MOST_STATEMENTS:
            return _inline(call)
        session.keeps_statements = False  # If PREPARE is interrupted, the session's state is unknown.
        cursor.execute(statement.preparation)
        session.prepared.add(statement.name)
        session.keeps_statements = True
    return statement.execution(values)


def _inline(call: Call) -> str:
    return call if isinstance(call, str) else call[0].inline(call[1])

"""Stores the last lines that a job has logged, as a note that is kept for as long as the job is."""

import json
import logging

from django_jobs.conf import get_settings
from django_jobs.core.attempt import Attempt
from django_jobs.core.logs import MOST_LINES, LogLine
from django_jobs.db.access import transact
from django_jobs.execution import notes
from django_jobs.execution.errors import storable

logger = logging.getLogger("django_jobs.job")

MOST_CHARACTERS = 20_000


def log_lines(job_id: str) -> list[LogLine]:
    """Return the job's stored lines, oldest first. A message may have line breaks and other control characters."""
    return [LogLine(*line) for line in json.loads(notes.read_text(job_id, "log") or "[]")]


def save_log(attempt: Attempt) -> None:
    """Store the run's lines after those of earlier runs. A second call for the same run repeats no line."""
    if not (log := attempt.log) or not attempt.environment.stores_failures:
        return

    def write() -> None:
        if log.earlier is None:
            log.earlier = log_lines(attempt.id)
        text = json.dumps(_newest([*log.earlier, *log.lines.copy()]))
        notes.write_text(attempt.id, "log", text, get_settings().retention)

    try:
        with log.saving:
            transact(write, savepoint=True)
    except Exception as error:  # The lines are not worth a change to the job's outcome.
        logger.warning("Could not store the log lines of job %s. %s", attempt.id, error)


def _newest(lines: list[LogLine]) -> list[LogLine]:
    kept, room = [], MOST_CHARACTERS
    for line in reversed(lines[-MOST_LINES:]):
        if (room := room - len(line.message)) < 0:
            break
        kept.append(line._replace(message=storable(line.message)))
    return kept[::-1]

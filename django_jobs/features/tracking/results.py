from typing import Any

from django_jobs.core import codec
from django_jobs.exceptions import UnencodableArgument
from django_jobs.features.tracking.notes import parse_stored


def decode_result(text: str, *, rows: bool = True) -> Any:
    """Read the stored result of a job or a step. With rows=False, no model is loaded."""
    if not text:
        return None
    stored = parse_stored(text)
    if "refused" in stored:
        raise UnencodableArgument(stored["refused"])
    return codec.decode_named(stored, rows=rows)["result"]

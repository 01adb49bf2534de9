"""Parsers for settings, options and flags. For a wrong value, each raises a ValueError that says what it expects."""

import math
import re
from collections.abc import Iterable
from datetime import timedelta
from difflib import get_close_matches

LONGEST_DURATION = 1000 * 365 * 86400
MAX_NAME_LENGTH = 255
_QUEUE_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,79}")


def seconds(value: object) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    try:
        number = math.nan if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number <= LONGEST_DURATION:
        raise ValueError("a number of seconds or a timedelta, from 0 to 1,000 years")
    return number


def positive_seconds(value: object) -> float:
    if number := seconds(value):
        return number
    raise ValueError("more than 0 seconds")


def whole_number(value: object, lowest: int = 0, highest: int | None = None) -> int:
    if isinstance(value, str) and re.fullmatch(r"\s*[-+]?\d{1,18}\s*", value):
        value = int(value)
    ceiling = math.inf if highest is None else highest
    if isinstance(value, int) and not isinstance(value, bool) and lowest <= value <= ceiling:
        return int(value)
    bounds = f"of {lowest} or more" if highest is None else f"from {lowest} to {highest}"
    raise ValueError(f"a whole number {bounds}")


def flag(value: object) -> bool:
    if isinstance(value, bool):
        return value
    raise ValueError("True or False")


def queue_name(value: object) -> str:
    if isinstance(value, str) and _QUEUE_NAME.fullmatch(value):
        return str.__str__(value)  # A str enum's text, not its member name.
    raise ValueError("a name of up to 80 letters, digits and _ . : -")


def display_name(value: object) -> str:
    """Parse the name of a job, a limit or a batch."""
    if isinstance(value, str) and 0 < len(value) <= MAX_NAME_LENGTH and value.isprintable():
        return value
    raise ValueError(f"printable text of 1 to {MAX_NAME_LENGTH} characters")


def sequence(value: object) -> tuple[object, ...]:
    if isinstance(value, list | tuple):
        return tuple(value)
    raise ValueError("a list")


def suggestion(wrong: object, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known name, or else lists them all."""
    by_lowercase = {name.lower(): name for name in sorted(known)}
    if close := get_close_matches(str(wrong).lower(), by_lowercase, n=1):
        return f"Did you mean {by_lowercase[close[0]]!r}?"
    return f"Choose from: {', '.join(by_lowercase.values())}."


def needs_extra(extra: str, error: ImportError) -> str:
    """Return the end of a sentence that reports a missing optional package."""
    return (
        f"which needs a package that is not installed ({error}). "
        f"Install django_jobs again with its {extra!r} extra, as in: pip install '.[{extra}]'"
    )

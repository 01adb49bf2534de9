"""Lets a library that is built on jobs validate its input, with errors that name the library's own function."""

from collections.abc import Mapping
from typing import Any

from django_jobs.conf import get_settings
from django_jobs.core import codec
from django_jobs.core.options import parse_options
from django_jobs.exceptions import InvalidOption, InvalidSetting


def check_options(options: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """Raise InvalidOption if a dispatch would. Return the options with their durations as seconds."""
    if not isinstance(options, Mapping):
        raise InvalidOption(f"{owner} must be a dict of job options, not {type(options).__name__}.")
    parsed = parse_options(options, owner)
    if parsed.get("connection"):
        try:
            get_settings().connection(parsed["connection"])
        except InvalidSetting as error:
            raise InvalidOption(f"{owner}: {error}") from None
    return parsed


def check_arguments(values: Mapping[str, Any], owner: str, noun: str = "argument") -> None:
    """Raise UnencodableArgument if a dispatch would."""
    codec.encode_named(values, owner, noun)

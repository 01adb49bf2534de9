"""The ways in which a store's set-up can lose jobs, which workers and queue_check report."""

from collections.abc import Iterable
from typing import Self

from django_jobs.conf import get_settings


class Risk(str):
    """A sentence that states a risk and its fix. JOBS["ACCEPTED_RISKS"] refers to it by `name`."""

    name: str

    def __new__(cls, name: str, text: str) -> Self:
        risk = super().__new__(cls, f"{text} To accept this risk, add {name!r} to JOBS['ACCEPTED_RISKS'].")
        risk.name = name
        return risk


def unaccepted(risks: Iterable[str]) -> list[str]:
    """Return the risks that the settings do not accept. A third-party driver's risk may be a string with no name."""
    return [risk for risk in risks if not (isinstance(risk, Risk) and risk.name in get_settings().accepted_risks)]

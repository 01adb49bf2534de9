"""Formats numbers, times and names for the pages."""

from datetime import datetime
from typing import Any

from django.utils.translation import gettext as _

from django_jobs.operations.phrases import NOTHING, duration, from_timestamp, number, relative

__all__ = ["NOTHING", "compact", "duration", "from_timestamp", "number", "percent", "relative", "split_name", "when"]


def compact(value: float) -> str:
    if value >= 1e6:
        return _("%sM") % number(value / 1e6)
    return _("%sk") % number(value / 1e3) if value >= 1e3 else number(value)


def percent(share: float) -> str:
    return _("%s%%") % number(max(share * 100, 0.01) if share else 0)


def when(moment: datetime | None) -> dict[str, Any] | None:
    """Return the context for the template time.html."""
    return {"at": moment, "words": relative(moment)} if moment else None


def split_name(name: str) -> dict[str, str]:
    """Return the context for the template name.html, which shows a job's module in a fainter colour."""
    module, dot, own = ("", "", name) if " " in name else name.rpartition(".")
    return {"module": module + dot, "own": own}

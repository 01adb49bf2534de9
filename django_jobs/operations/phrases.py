"""Numbers, durations and times as short text, for the admin and for commands."""

from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils.formats import number_format
from django.utils.timezone import get_current_timezone
from django.utils.translation import gettext as _

from django_jobs.core.envelope import timestamp

NOTHING = "\N{EN DASH}"


def number(value: float | None, cap: int = 0) -> str:
    """Format a number. A value above `cap` is shown as the cap with a plus sign."""
    if value is None:
        return NOTHING
    if cap and value > cap:
        return f"{number(cap)}+"
    value = round(value, 0 if value >= 100 else 1 if value >= 1 else 2)
    return number_format(int(value) if value == int(value) else value, force_grouping=True)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    if seconds < 0.9995:
        return _("%s ms") % number(round(seconds * 1000) if seconds >= 0.01 else max(0, seconds) * 1000)
    if seconds < 59.5:
        return _("%s s") % number(round(seconds) if seconds >= 10 else seconds)
    if seconds < 3570:
        return _("%s min") % number(round(seconds / 60) if seconds >= 600 else max(1, seconds / 60))
    return _("%s h") % number(max(1, seconds / 3600)) if seconds < 86400 else _("%s d") % number(seconds / 86400)


def relative(moment: datetime) -> str:
    ahead = moment.timestamp() - timestamp() / 1000
    if abs(ahead) < 1:
        return _("just now")
    unit = next(unit for unit in (86400, 3600, 60, 1) if abs(ahead) >= unit)
    return (_("in %s") if ahead > 0 else _("%s ago")) % duration(round(abs(ahead) / unit) * unit)


def from_timestamp(milliseconds: Any) -> datetime | None:
    try:
        moment = datetime.fromtimestamp(milliseconds / 1000, get_current_timezone())
    except (TypeError, ValueError, OverflowError, OSError):
        return None
    return moment if settings.USE_TZ else moment.replace(tzinfo=None)

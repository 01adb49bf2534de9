from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from django_jobs.core.codec.pydantic_types import family_of


def name_of_zone(zone: tzinfo) -> str | int | None:
    """Return the zone's IANA name or its fixed offset in seconds, or None if it has neither."""
    if isinstance(zone, ZoneInfo):
        return zone.key
    if isinstance(zone, timezone) or family_of(type(zone)) == "zone":
        offset = zone.utcoffset(None)
        return None if offset is None or offset.microseconds else int(offset.total_seconds())
    return None


def zone_from_name(name: str | int) -> tzinfo:
    return ZoneInfo(name) if isinstance(name, str) else timezone(timedelta(seconds=name))

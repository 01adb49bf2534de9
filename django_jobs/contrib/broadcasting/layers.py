"""The job that hands one event to one group."""

from typing import Any

from django_jobs import Fail, current_job, job
from django_jobs.exceptions import InvalidSetting


def get_layer(alias: str) -> Any:
    try:
        from channels.layers import get_channel_layer
    except ImportError as error:
        raise InvalidSetting(
            "Broadcasting needs Django Channels. Install the extra: django-jobs-queue[channels]."
        ) from error
    if (layer := get_channel_layer(alias)) is None:
        raise InvalidSetting(f"CHANNEL_LAYERS has no {alias!r}. Add a layer, such as that of channels-redis.")
    return layer


@job(name="django_jobs.broadcast")
async def send_to_group(group: str, event: str, data: Any, layer: str = "default") -> None:
    found = get_layer(layer)
    from channels.layers import InMemoryChannelLayer

    if isinstance(found, InMemoryChannelLayer) and current_job().environment.is_in_a_worker:
        raise Fail(
            "The in-memory channel layer cannot reach another process, so no client would get this from a worker. "
            "Use channels-redis in CHANNEL_LAYERS, or broadcast with queued=False."
        )
    await found.group_send(group, {"type": "broadcast.event", "event": event, "data": data})

from django.db.models import Q

from django_jobs.db.access import store_now
from django_jobs.models import Marker


def take_turn(task: str, every: float) -> bool:
    """Return whether this worker should do a task that one worker does for all. Call it in a transaction."""
    turn = Marker.objects.filter(kind=Marker.Kind.TURN, key=task)
    # A time in the future is from before the database's clock was set back.
    due = turn.filter(Q(value__lte=store_now(-every)) | Q(value__gt=store_now(60))) if every else turn
    if due.update(value=store_now()):
        return True
    is_first = Marker.objects.get_or_create({"value": store_now()}, kind=Marker.Kind.TURN, key=task)[1]
    return is_first or (not every and bool(turn.update(value=store_now())))

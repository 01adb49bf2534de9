"""Registers listeners, and finds the ones that match an event or a signal."""

import dataclasses
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, Unpack, overload

from asgiref.sync import sync_to_async
from django.apps import apps
from django.db.models import Model
from django.db.models.signals import post_delete, pre_delete
from django.dispatch import Signal

from django_jobs import JobOptions, signals
from django_jobs.contrib.decorator_order import require_outermost
from django_jobs.contrib.events.listener import Listener, Values, run_listeners
from django_jobs.contrib.events.stand_ins import load_for_snapshot
from django_jobs.exceptions import InvalidJob

F = TypeVar("F", bound=Callable[..., Any])
Event: TypeAlias = type | str | Signal
_JOB_SIGNALS = [signal for name, signal in vars(signals).items() if name.startswith("job_")]


class Subscription(NamedTuple):
    listener: Listener
    # Turns a signal's values into the listener's values. It returns None if the listener should not run.
    select: Callable[[Values], Values | None] = dict


# By event and sender.
subscriptions: dict[tuple[Event, Any], list[Subscription]] = {}


@overload
def listen(*events: Event, sender: Any = None, queued: Literal[False] = False) -> Callable[[F], F]: ...
@overload
def listen(
    *events: Event, sender: Any = None, queued: bool, **options: Unpack[JobOptions]
) -> Callable[[Callable[..., Any]], Any]: ...
def listen(*events: Event, sender: Any = None, queued: bool = False, **options: Any) -> Any:
    """Call a function for an event class, a name, a pattern or a Django signal. A queued one becomes a job."""
    if not events or not all(isinstance(event, type | str | Signal) for event in events):
        raise InvalidJob("@listen needs event classes, names or Django signals, as in @listen('order.paid').")
    if sender is not None and not all(isinstance(event, Signal) for event in events):
        raise InvalidJob("@listen takes sender= only with Django signals.")

    def decorate(function: Callable[..., Any]) -> Any:
        listener = Listener(function, queued, options)
        for event in events:
            _require_valid(listener, event)
        for event in events:
            subscribe(event, sender, Subscription(listener))
        require_outermost(listener.job or function, "@listen")
        return listener.job or function

    return decorate


def _require_valid(listener: Listener, event: Event) -> None:
    if isinstance(event, type):
        if not listener.names:
            raise InvalidJob(f"{listener.path} must take the event as its first parameter.")
        if listener.job and not dataclasses.is_dataclass(event):
            raise InvalidJob(f"{event.__name__} must be a dataclass to reach the queued listener {listener.path}.")
    elif isinstance(event, Signal) and listener.job and (unfit := {"signal", "request"} & set(listener.names)):
        raise InvalidJob(
            f"{listener.path} names {min(unfit)!r}, which cannot be queued. Leave it out, or listen inline and "
            "dispatch a job with the values that it needs."
        )


def subscribe(event: Event, sender: Any, subscription: Subscription) -> None:
    if (event, sender) not in subscriptions and isinstance(event, Signal):
        event.connect(_receiver(event, sender), sender, weak=False)
    if event is post_delete and subscription.listener.job:
        pre_delete.connect(load_for_snapshot, sender)
    subscriptions.setdefault((event, sender), []).append(subscription)


def _is_internal_model(sender: Any) -> bool:
    """Return whether the sender is a model of this app, or a historical model in a migration.

    A listener for this app's writes would trigger itself without end, and a worker cannot load a historical model.
    """
    is_model = isinstance(sender, type) and issubclass(sender, Model)
    return is_model and (sender._meta.app_label == "django_jobs" or sender._meta.apps is not apps)


def _listens_to_jobs(job: Any) -> bool:
    """Return whether the job is a queued listener for job signals, which would trigger itself without end."""
    listeners = (each.listener for signal in _JOB_SIGNALS for each in subscriptions.get((signal, None), ()))
    return job is not None and any(listener.job is job for listener in listeners)


def _subscribed_to(signal: Signal, sender: Any) -> list[Subscription]:
    """Leave out a function that also listens to every sender, because the signal's other receiver calls it."""
    if sender is None:
        return subscriptions[signal, None]
    hears_all = {each.listener.function for each in subscriptions.get((signal, None), ())}
    return [each for each in subscriptions[signal, sender] if each.listener.function not in hears_all]


def _receiver(signal: Signal, sender: Any) -> Callable[..., None]:
    def receive(**sent: Any) -> None:
        if sender is None and _is_internal_model(sent["sender"]):
            return
        selected = [(listener, select(sent)) for listener, select in _subscribed_to(signal, sender)]
        matches = [(listener, values) for listener, values in selected if values is not None]
        if sender is None and signal in _JOB_SIGNALS and _listens_to_jobs(sent["sender"]):
            matches = [(listener, values) for listener, values in matches if not listener.job]
        run_listeners(matches, is_signal=True, is_deletion=signal in (pre_delete, post_delete))

    return receive


def emit(event: object, /, **payload: Any) -> None:
    """Run an event's listeners. The event is an instance of an event class, or a name with a payload of keywords."""
    if isinstance(event, type | Signal):
        raise InvalidJob("emit() takes an instance of an event class, or a name. A Django signal has its own send().")
    if payload and not isinstance(event, str):
        raise InvalidJob(f"Only a named event takes a payload. Make these values fields of {type(event).__name__}.")
    if "event" in payload:
        raise InvalidJob("emit(): 'event' is how listeners get the event's name. Use another keyword.")
    matches: dict[Listener, Values] = {}
    for (key, _), subscribed in subscriptions.items():
        if isinstance(event, str):
            if isinstance(key, str) and fnmatchcase(event, key.replace("[", "[[]").replace("?", "[?]")):
                matches |= {listener: {"event": event, **payload} for listener, _ in subscribed}
        elif isinstance(key, type) and isinstance(event, key):
            matches |= {listener: {listener.names[0]: event} for listener, _ in subscribed}
    run_listeners(list(matches.items()))


async def aemit(event: object, /, **payload: Any) -> None:
    await sync_to_async(emit)(event, **payload)

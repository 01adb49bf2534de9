"""Observers: classes whose methods run when a model's rows are created, updated or deleted."""

from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any, TypeVar, Unpack

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.apps import apps
from django.db.models import Model
from django.db.models.signals import post_delete, post_save

from django_jobs import JobOptions
from django_jobs.contrib.decorator_order import require_outermost
from django_jobs.contrib.events.listener import Listener, Values
from django_jobs.contrib.events.listening import Subscription, subscribe
from django_jobs.exceptions import InvalidJob
from django_jobs.introspection import signature_of

C = TypeVar("C", bound=type)
_SIGNALS = {"created": post_save, "updated": post_save, "deleted": post_delete}
_observers: dict[tuple[type, bool], tuple[object, dict[str, Listener], list[type[Model]]]] = {}


def observe(model: type[Model] | str, /, *, queued: bool = True, **options: Unpack[JobOptions]) -> Callable[[C], C]:
    """Call a class's created(), updated() and deleted() with each instance, as one job each."""
    observed = apps.get_model(model) if isinstance(model, str) else model
    if not (isinstance(observed, type) and issubclass(observed, Model)) or observed._meta.abstract:
        raise InvalidJob("@observe needs a model that has a table, as in @observe(Order).")

    def decorate(observer: C) -> C:
        changes = [change for change in _SIGNALS if hasattr(observer, change)]
        if not isinstance(observer, type) or not changes:
            raise InvalidJob("@observe goes on a class with a created(), updated() or deleted() method.")
        # Each method is declared as a job only once, even if the class observes several models.
        first_options, listeners, models = _observers.setdefault((observer, queued), (options, {}, []))
        if first_options != options:
            raise InvalidJob(
                f"Each @observe on {observer.__name__} needs the same options, with the very same functions in them. "
                "Use a subclass for others."
            )
        models.append(observed)
        for change in changes:
            if change not in listeners:
                own = _options_for(change, options) if queued else options
                listeners[change] = Listener(_as_function(observer, change), queued, own)
            listener = listeners[change]
            select = partial(_select, change, listener.names[0], models)
            for sender in dict.fromkeys(_senders(observed, change)):
                subscribe(_SIGNALS[change], sender, Subscription(listener, select))
        require_outermost(observer, "@observe")
        return observer

    return decorate


def _options_for(change: str, options: Values) -> Values:
    # If the row is deleted before its job runs, the job is dropped: deleted() handles that case.
    own = {"delete_when_missing": True, **options}
    if "name" in own:
        own["name"] = f"{own['name']}.{change}"
    if isinstance(aliases := own.get("aliases"), list | tuple):
        own["aliases"] = [f"{alias}.{change}" for alias in aliases]
    return own


def _as_function(observer: type, change: str) -> Callable[..., Any]:
    method = getattr(observer(), change)
    signature = signature_of(method)
    if len(signature.parameters) != 1:
        raise InvalidJob(f"{observer.__name__}.{change}() must be declared as def {change}(self, instance).")

    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(observer(), change)(*args, **kwargs)

    # Name the job after the observer, because two observers may inherit the same method.
    call.__module__, call.__qualname__ = observer.__module__, f"{observer.__qualname__}.{change}"
    return markcoroutinefunction(call) if iscoroutinefunction(method) else call


def _senders(model: type[Model], change: str) -> Iterator[type[Model]]:
    yield model
    for child in model.__subclasses__():
        # Deleting a multi-table child also sends post_delete for its parent. Saving it sends no such signal.
        if child._meta.proxy or change != "deleted":
            yield from _senders(child, change)


def _select(change: str, parameter: str, models: list[type[Model]], sent: Values) -> Values | None:
    table = sent["sender"]._meta.concrete_model
    if change == "deleted" and any(issubclass(table, model) and table is not model for model in models):
        return None  # The row's parent is observed too, and Django sends a signal for each of the two.
    # A raw save is a fixture being loaded.
    if change != "deleted" and (sent["raw"] or sent["created"] != (change == "created")):
        return None
    return {"instance": sent["instance"], parameter: sent["instance"]}

"""For testing jobs and drivers."""

from typing import TYPE_CHECKING

from django_jobs.exporting import on_first_use

if TYPE_CHECKING:
    from django_jobs.testing.contract import DriverContract as DriverContract
    from django_jobs.testing.dispatches import Dispatched as Dispatched
    from django_jobs.testing.dispatches import DispatchedFlow as DispatchedFlow
    from django_jobs.testing.faking import FakeQueue as FakeQueue
    from django_jobs.testing.faking import fake as fake

# The exports are lazy, because pytest imports this package for its plugin even in projects without Django settings.
_EXPORTS = {
    "Dispatched": "dispatches",
    "DispatchedFlow": "dispatches",
    "DriverContract": "contract",
    "FakeQueue": "faking",
    "fake": "faking",
}

if not TYPE_CHECKING:
    __all__ = list(_EXPORTS)
    __getattr__ = on_first_use(__name__, _EXPORTS)

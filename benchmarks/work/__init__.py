"""The kinds of work. A function marked `@work` takes a trial and returns its figure.

It runs in the benchmark's own process; whatever it passes to `trial.call` runs inside the contender's Django project.
One that is marked several times returns a dictionary of figures by name, and its rows share its trials.
Inside the project, `settings.TRIAL["work"]` is the name of the function.
"""

import math
import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple


class Work(NamedTuple):
    title: str
    unit: str
    more_is_better: bool
    measure: Callable
    short_title: str  # What a row calls it, if it is that row's baseline.

    def lead(self, figure, other):
        """How many times better `figure` is."""
        dividend, divisor = (figure, other) if self.more_is_better else (other, figure)
        return dividend / divisor if divisor else math.inf


_kinds = {}


def work(title, unit="jobs/s", *, name=None, more_is_better=None, short_title=None):
    """By default, it is named after the function, and more is better if the unit is a rate."""

    def register(measure):
        better = unit.endswith("/s") if more_is_better is None else more_is_better
        _kinds[name or measure.__name__] = Work(title, unit, better, measure, short_title or title)
        return measure

    return register


def load(name):
    if name not in _kinds:
        for module in pkgutil.iter_modules(__path__):
            import_module(f"{__name__}.{module.name}")
    return _kinds[name]

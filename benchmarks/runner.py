"""Measures one row's contenders in turn, round after round."""

import sys

from benchmarks import work
from benchmarks.contenders import store_of
from benchmarks.rows import PRODUCT
from benchmarks.trial import Trial, TrialFailed

BASELINE = "baseline"  # It takes its turns like a contender, and is django_jobs doing the row's baseline work.
# A peer that is behind the best one by more than this factor runs only one round, unless it is usually the best.
FAR_BEHIND = 1.25


class Runner:
    def __init__(self, stores, scale):
        self.stores = stores
        self.scale = scale
        self._results = {}  # Rows that need the same trial share its result.

    def run(self, row, names, rounds, *, drop_slow_peers):
        """Return each contender's figures, and the reason for each one that could not run."""
        figures, errors = {}, {}
        if row.baseline and PRODUCT in names:
            names = [*names, BASELINE]
        for number in range(rounds):
            # Rotate, so that no contender always runs after the same one.
            shift = number % max(1, len(names))
            for name in names[shift:] + names[:shift]:
                show_progress(f"{row.work} on {row.store}, round {number + 1} of {rounds}: {name}")
                contender, kind = (PRODUCT, row.baseline) if name == BASELINE else (name, row.work)
                try:
                    figures.setdefault(name, []).append(self._measure(contender, kind, row.store, number))
                except TrialFailed as error:
                    errors[name] = str(error)
                    del figures[name]
            names = [name for name in figures if not (drop_slow_peers and _is_far_behind(row, name, figures))]
        show_progress("")
        return figures, errors

    def _measure(self, name, kind, store, number):
        measure, store = work.load(kind).measure, store_of(name, store)
        if (key := (measure, store, name, number)) not in self._results:
            with Trial(name, measure.__name__, store, self.stores, self.scale) as trial:
                self._results[key] = measure(trial)
        result = self._results[key]
        return result[kind] if isinstance(result, dict) else result


def _is_far_behind(row, name, figures):
    if name not in row.others.split():
        return False
    lead, peers = work.load(row.work).lead, figures.keys() - {PRODUCT, BASELINE}
    return any(lead(figures[peer][0], figures[name][0]) > FAR_BEHIND for peer in peers)


def show_progress(text):
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)

"""The geometry of the charts. Shapes stretch with the page. Labels are placed by percentage, and keep their size."""

from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import count, groupby
from typing import Any, NamedTuple

from django.utils.dateformat import format as format_date
from django.utils.timezone import get_current_timezone
from django.utils.translation import gettext as _

from django_jobs.admin import formats
from django_jobs.core.envelope import timestamp
from django_jobs.metrics.queries import Point

Values = Sequence[float | None]

# Minutes between the labels of the time axis, and their format.
_TIME_AXES = {"hour": (15, "H:i"), "day": (360, "H:i"), "week": (1440, "D")}
_DURATION_STEPS: tuple[float, ...] = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30)
_DURATION_STEPS += tuple(60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 240, 360, 720))
_MOST_STEPS = 4


class Layer(NamedTuple):
    label: str
    style: str  # CSS classes.
    path: str


def charts_of(points: Sequence[Point], span: str) -> list[dict[str, Any]]:
    times = [datetime.fromtimestamp(point.at / 1000, get_current_timezone()) for point in points]
    names = [format_date(moment, "H:i" if span == "hour" else "D H:i") for moment in times]
    shared = {"times": _time_axis(times, points[0].seconds, span), "width": f"{100 / len(points):.3f}%"}
    return [
        chart | shared | {"columns": _columns(names, chart["notes"]) if chart["has_data"] else []}
        for chart in (_throughput(points), _failures(points), _waits(points))
    ]


def _throughput(points: Sequence[Point]) -> dict[str, Any]:
    now = timestamp()
    # The last bucket has not ended. Divide by at least a minute, or it would show more jobs than have run.
    minutes = [min(point.seconds, max((now - point.at) / 1000, 60)) / 60 for point in points]
    rates = [point.succeeded / length for point, length in zip(points, minutes, strict=True)]
    top, axis = _value_axis(max(rates), _round_step(max(rates), 0.01), formats.compact)
    return {
        "title": _("Throughput"),
        "figure": _("%s succeeded") % formats.number(sum(point.succeeded for point in points)),
        "has_data": any(rates),
        "nothing": _("No job has succeeded."),
        "axis": axis,
        "layers": [Layer(_("jobs a minute"), "jobs-fill jobs-main", _bars([0] * len(rates), rates, top))],
        "notes": [_("%s jobs a minute") % formats.number(rate) for rate in rates],
    }


def _failures(points: Sequence[Point]) -> dict[str, Any]:
    failed, both = [point.failed for point in points], [point.failed + point.retried for point in points]
    totals = [point.failed + point.retried + point.expired for point in points]
    top, axis = _value_axis(max(totals), _round_step(max(totals), 1), formats.compact)
    words, expired = _("%(failed)s failed, %(retried)s retried"), []
    if totals != both:
        words = _("%(failed)s failed, %(retried)s retried, %(expired)s expired")
        expired = [Layer(_("expired"), "jobs-fill jobs-faint", _bars(both, totals, top))]
    sums = {name: sum(getattr(point, name) for point in points) for name in ("failed", "retried", "expired")}
    return {
        "title": _("Failures"),
        "figure": words % {name: formats.number(total) for name, total in sums.items()},
        "has_data": any(totals),
        "nothing": _("No failures."),
        "axis": axis,
        "unit": _("per %s") % formats.duration(points[0].seconds),
        "layers": [
            *expired,
            Layer(_("retried"), "jobs-fill jobs-warn", _bars(failed, both, top)),
            Layer(_("failed"), "jobs-fill jobs-bad", _bars([0] * len(points), failed, top)),
        ],
        "notes": [words % point._asdict() for point in points],
    }


def _waits(points: Sequence[Point]) -> dict[str, Any]:
    means, longest = [point.wait_mean for point in points], [point.wait_max for point in points]
    highest = max(wait or 0 for wait in longest)
    fitting = (step for step in _DURATION_STEPS if step * _MOST_STEPS >= highest)
    top, axis = _value_axis(highest, next(fitting, 86400 * _round_step(highest / 86400, 1)), formats.duration)
    has_data = any(wait is not None for wait in longest)
    return {
        "title": _("Wait"),
        "figure": _("%s at most") % formats.duration(highest) if has_data else "",
        "has_data": has_data,
        "nothing": _("No job has started."),
        "axis": axis,
        "layers": [
            Layer(_("longest"), "jobs-line jobs-faint", _line(longest, top)),
            Layer(_("mean"), "jobs-line jobs-main", _line(means, top)),
        ],
        "notes": [
            _("mean %(mean)s, longest %(most)s") % {"mean": formats.duration(mean), "most": formats.duration(most)}
            for mean, most in zip(means, longest, strict=True)
        ],
    }


def _round_step(highest: float, smallest: float) -> float:
    steps = (smallest * 10**power * digit for power in count() for digit in (1, 2, 5))
    return float(next(step for step in steps if step * _MOST_STEPS >= highest))


def _value_axis(highest: float, step: float, words: Callable[[float], str]) -> tuple[float, list[tuple[str, str]]]:
    steps = next(steps for steps in count(1) if steps * step >= highest)
    labels = ["0", *(words(index * step) if highest else "" for index in range(1, steps + 1))]
    return steps * step, [(f"{100 - 100 * index / steps:.2f}%", label) for index, label in enumerate(labels)]


def _time_axis(times: Sequence[datetime], seconds: int, span: str) -> list[tuple[str, str]]:
    every, pattern = _TIME_AXES[span]
    return [
        (f"{100 * index / len(times):.2f}%", format_date(moment, pattern))
        for index, moment in enumerate(times)
        if (moment.hour * 60 + moment.minute) % every < seconds / 60
    ]


def _columns(names: Sequence[str], notes: Sequence[str]) -> list[tuple[str, str]]:
    return [(f"{100 * index / len(names):.3f}%", f"{name}: {notes[index]}") for index, name in enumerate(names)]


def _bars(bottoms: Sequence[float], tops: Sequence[float], top: float) -> str:
    """Return an SVG path of bars, in a box of 100 by 100. Even the smallest value gets a visible bar."""
    width = 100 / len(tops)
    return "".join(
        f"M{index * width:.2f} {100 - 100 * low / top:.1f}v-{max(1, 100 * (high - low) / top):.1f}"
        f"h{width * 0.8:.2f}V{100 - 100 * low / top:.1f}z"
        for index, (low, high) in enumerate(zip(bottoms, tops, strict=True))
        if high > low
    )


def _line(values: Values, top: float) -> str:
    """Return an SVG path of a line, with a gap where nothing was measured. A single value becomes a dot."""
    runs = (run for is_gap, run in groupby(enumerate(values), lambda item: item[1] is None) if not is_gap)
    return "".join(
        "M" + "L".join(f"{100 * (x + 0.5) / len(values):.2f} {100 - 100 * (y or 0) / top:.1f}" for x, y in run) + "h0"
        for run in runs
    )

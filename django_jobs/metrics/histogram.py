"""Histograms of run times, on a log scale.

A histogram is one large integer, with 48 bits for the count of each bin. Adding two such integers merges them.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate

_BYTES = 6
_BITS = 8 * _BYTES
_STEP = 2**0.25  # With this ratio, every time in a bin is within 10% of the middle of the bin.
# Each bin's upper edge in seconds, from a microsecond to some days. The last bin has no upper limit.
EDGES = [*(_STEP**power for power in range(-80, 76)), math.inf]


def of(times: Iterable[float]) -> int:
    ordered = sorted(times)
    histogram = start = 0
    while start < len(ordered):
        index = bisect_left(EDGES, ordered[start])
        end = bisect_right(ordered, EDGES[index], start)
        histogram += (end - start) << (index * _BITS)
        start = end
    return histogram


def to_bytes(histogram: int) -> bytes:
    """Return the stored form: one byte for the index of the first bin in use, and then the counts from that bin on."""
    first = max(0, (histogram & -histogram).bit_length() - 1) // _BITS
    rest = histogram >> (first * _BITS)
    return bytes([first]) + rest.to_bytes((rest.bit_length() + 7) // 8, "little")


def from_bytes(stored: bytes | memoryview) -> int:
    stored = bytes(stored)
    return int.from_bytes(stored[1:], "little") << (stored[0] * _BITS) if stored else 0


def _cumulative(histogram: int) -> tuple[int, list[int]]:
    stored = to_bytes(histogram)
    counts = (int.from_bytes(stored[at : at + _BYTES], "little") for at in range(1, len(stored), _BYTES))
    return stored[0], list(accumulate(counts))


def quantiles(histogram: int, *shares: float) -> list[float]:
    """Return the run time at each quantile, such as 0.95. The histogram must not be empty."""
    first, totals = _cumulative(histogram)
    bins = (first + bisect_left(totals, share * totals[-1]) for share in shares)
    return [EDGES[min(index, len(EDGES) - 2)] / math.sqrt(_STEP) for index in bins]


def counts_up_to(histogram: int, edges: Iterable[float]) -> list[int]:
    """Return how many runs took at most each edge. A count is exact if its edge is a power of two."""
    first, totals = _cumulative(histogram)
    bins = (bisect_left(EDGES, edge / math.sqrt(_STEP)) - first for edge in edges)
    return [totals[min(index, len(totals) - 1)] if index >= 0 and totals else 0 for index in bins]

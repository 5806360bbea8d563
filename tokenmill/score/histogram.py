"""A histogram of scores that needs no range beforehand, so that those of separate shards can be added up.

A bin's width is a power of two and its edges are multiples of that. So a coarser histogram's bins are whole unions of a
finer one's, and 2.5, where `int_score` turns, is an edge.
"""

from collections import Counter
from typing import Self

import numpy as np

from tokenmill.job import Frozen

_MOST_BINS = 64
_FINEST = 2.0**-12


class Histogram(Frozen):
    width: float = _FINEST
    # Bin n starts at n x width. Empty ones are left out.
    counts: dict[int, int] = {}

    @classmethod
    def of(cls, scores: np.ndarray) -> Self:
        """Scores that are not finite are left out."""
        scores, width = scores[np.isfinite(scores)], _FINEST
        while len(scores) and not scores.max() // width - scores.min() // width < _MOST_BINS:
            width *= 2
        bins, counts = np.unique(scores // width, return_counts=True)
        return cls(width=width, counts=dict(zip(map(int, bins), map(int, counts), strict=True)))

    def _at(self, width: float) -> Counter[int]:
        counts, factor = Counter[int](), int(width / self.width)
        for number, count in self.counts.items():
            counts[number // factor] += count
        return counts

    def __add__(self, other: "Histogram") -> "Histogram":
        width = max(self.width, other.width)
        while (counts := self._at(width) + other._at(width)) and max(counts) - min(counts) >= _MOST_BINS:
            width *= 2
        return Histogram(width=width, counts=dict(sorted(counts.items())))

    @property
    def total(self) -> int:
        return sum(self.counts.values())

"""Linear maps of arrays on a grid, one axis at a time: cosine transforms, and interpolation between knots."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct, dst, next_fast_len

Array: TypeAlias = NDArray[np.float32]  # a model needs no more digits, and transforms take half the time
Map: TypeAlias = Callable[[Array], Array]  # of each row

SHORT = 100  # up to this length a map is fastest as a matrix; up to thrice that, unless it is a fast transform


class GridMap:
    """Maps each axis of each block of a flat vector."""

    def __init__(self, blocks: list[list[tuple[int, Map]]]) -> None:
        """For each block, the length and the map of each axis."""
        self._blocks = [(math.prod(length for length, _ in axes), axes) for axes in blocks]

    def __call__(self, vector: Array) -> Array:
        parts, first = [], 0
        for size, axes in self._blocks:
            part = vector[first : (first := first + size)]
            for length, along in axes:  # each turn moves the first axis to the end, so at last they are in order
                part = along(part.reshape(length, -1).T)
            parts.append(part.ravel())
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


@lru_cache(64)
def transform(length: int, sine: bool, inverse: bool) -> Map:
    """Orthonormal. A few channels have no edges, so they always get cosines."""
    fast: Map = partial(dst if sine and length > 4 else dct, type=3 if inverse else 2, norm="ortho")
    return _tabulated(fast, length) if length <= SHORT * (1 if length == next_fast_len(length, True) else 3) else fast


class Knots:
    """Linear interpolation along an axis, from knots that are `spacing` apart, or `widening` times their index."""

    def __init__(self, length: int, spacing: int, widening: float) -> None:
        starts = [0]
        while widening and (start := starts[-1] + max(spacing, int(widening * starts[-1]))) < length - 1:
            starts.append(start)
        self._starts = np.array(starts) if widening else np.arange(0, max(length - 1, 1), spacing)
        self._widths, self.count = np.diff(self._starts, append=length), len(self._starts) + 1
        spans = np.diff(self._starts, append=max(length - 1, 1)).astype(np.float32)
        self._shares = (np.arange(length) - np.repeat(self._starts, self._widths)).astype(np.float32)
        self._shares /= np.repeat(spans, self._widths)
        self.spread: Map = _tabulated(self._spread, self.count) if length <= 3 * SHORT else self._spread
        self.gather: Map = _tabulated(self._gather, length) if length <= 3 * SHORT else self._gather

    def _spread(self, rows: Array) -> Array:
        values: Array = np.repeat(rows[:, 1:] - rows[:, :-1], self._widths, axis=1)
        values *= self._shares
        values += np.repeat(rows[:, :-1], self._widths, axis=1)
        return values

    def _gather(self, rows: Array) -> Array:
        """The transpose of `spread`."""
        sums = np.zeros((len(rows), self.count), np.float32)
        sums[:, 1:] = np.add.reduceat(weighted := rows * self._shares, self._starts, axis=1)
        sums[:, :-1] += np.add.reduceat(np.subtract(rows, weighted, out=weighted), self._starts, axis=1)
        return sums


_short_knots = lru_cache(64)(Knots)


def knots(length: int, spacing: int, widening: float) -> Knots:
    """Only short ones are kept, since the rest hold an array as long as their axis."""
    return (_short_knots if length <= 100 * SHORT else Knots)(length, spacing, widening)


def _tabulated(linear: Map, length: int) -> Map:
    matrix = linear(np.eye(length, dtype=np.float32))
    return lambda rows: rows @ matrix

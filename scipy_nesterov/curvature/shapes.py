"""Guessing the shape of a flat vector. A guess only earns a model a trial, so it needs to be cheap rather than sure."""

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.fft import irfft, next_fast_len, rfft

from scipy_nesterov.curvature.kronecker import MOST_ROWS
from scipy_nesterov.curvature.model import Pairs, Shape
from scipy_nesterov.vectors import Matrix

SAMPLE = 2**15  # variables from the middle, or a sixteenth of them, which holds several planes of a volume
CHANCE = 5.0  # standard deviations: more than chance gives
LEAST_ECHO = 0.1
LOW_RANK = 0.2  # half the sum of the squared correlations of one row with the others


class Echoes:
    """How a few vectors resemble themselves at each lag."""

    def __init__(self, vectors: Pairs) -> None:
        self._size = size = vectors.shape[1]
        length = min(size, max(SAMPLE, size // 16))
        sample = vectors[:, (size - length) // 2 :][:, :length].astype(float)
        sample -= sample.sum(axis=1, keepdims=True) / length
        padded = next_fast_len(length, real=True)
        spectrum = rfft(sample, padded)
        covariance = irfft(spectrum.real**2 + spectrum.imag**2, padded)[:, : length // 2 + 3]
        self._correlation: Matrix = covariance / (covariance[:, :1] + 1e-300)
        self._least = max(LEAST_ECHO, 2 * CHANCE / length**0.5)

    def likeness(self, lag: int) -> float:
        return float(abs(self._correlation[:, lag : lag + 1]).max(initial=0))

    def are_repeats(self) -> bool:
        """Whether the vectors are copies of one short piece."""
        return bool(self._correlation[:, 1:MOST_ROWS].min(axis=0).max() > 1 - 1e-9)

    def grids(self) -> list[Shape]:
        """Shapes along whose axes neighbours are related, the likeliest first.

        The differences of an image resemble themselves one row further on, and likewise for the planes of a volume.
        """
        if abs(self._correlation[:, np.append(self._lags(1), 1)]).max() < self._least / 2:
            return []
        found = []
        for first in self._strides(1, self._least)[:2]:
            strides = [first]
            while len(strides) < 3 and (further := self._strides(strides[-1], 2 * self._least)):
                strides.append(further[0])
            for count in range(len(strides), max(len(strides) - 2, 0), -1):  # the last axis found may be spurious
                found.append(tuple(a // b for a, b in pairwise([self._size, *strides[count - 1 :: -1], 1])))
        if self.likeness(1) > self._least / 2:
            found.append((self._size,))
        return found[:3]

    def _lags(self, stride: int) -> NDArray[np.intp]:
        lags = _divisors(self._size)
        return lags.compress((lags > stride) & (lags % stride == 0) & (lags + 2 * stride < self._correlation.shape[1]))

    def _strides(self, stride: int, least: float) -> list[int]:
        """The lags at which differences along `stride` stand out from those beside them, the clearest first."""
        lags = self._lags(stride)
        around = self._correlation[:, np.add.outer(lags, stride * np.arange(-2, 3))]
        variance = 2 * (1 - self._correlation[:, stride : stride + 1]) + 1e-9
        here, echo = around @ [0, -1, 2, -1, 0] / variance, abs(around @ [0.5, -2, 3, -2, 0.5]) / variance
        # Any stencil echoes within a few strides. Only channels, which come last, do so strongly.
        channels = (abs(here) > 0.3) & (echo > 0.45) & (stride == 1)
        echo = np.where((lags > (4 if stride == 1 else 7) * stride) | channels, echo, 0.0).max(axis=0, initial=0)
        # The ends of rows echo at every multiple of their length, so the shortest of equals is the best.
        return [int(lags[k]) for k in np.argsort(-echo / lags**0.1) if echo[k] > least]


def participation(vector: Pairs) -> float:
    """The number of variables over which a vector is spread, in effect."""
    squares = np.square(vector / abs(vector).max())
    return float(squares.sum() ** 2 / np.square(squares).sum())


def matrix(vector: Pairs) -> Shape | None:
    """The shape, if any, in which the signs of a vector are further from full rank than chance would have them."""
    size, best, shape = len(vector), CHANCE, None
    signs = np.sign(vector - np.sort(vector[:255])[min(size, 255) // 2]).astype(np.float32)
    for columns in _divisors(size).tolist():
        rows = size // columns
        if min(rows, columns) <= MOST_ROWS:
            block = signs.reshape(rows, columns)
            block = (block if rows < columns else block.T)[:, : max(4096 // min(rows, columns), 64)]
            (p, q), gram = block.shape, block.dot(block.T).ravel()
            excess = (float(gram.dot(gram)) - p * q * (p + q - 1)) / (2 * p * q)
            if excess > max(best, LOW_RANK * max(p, q)):
                best, shape = excess, (rows, columns)
    return shape


@lru_cache(8)
def _divisors(size: int) -> NDArray[np.intp]:
    """Other than 1 and the size."""
    small = np.arange(2, math.isqrt(size) + 1)
    small = small[size % small == 0]
    return np.union1d(small, size // small)

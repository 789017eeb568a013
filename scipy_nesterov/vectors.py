"""Points, and the vector arithmetic that the hot loop is made of.

NumPy and SciPy each ship a BLAS with its own pool of threads, and waking either costs far more than it gains on
memory-bound work, above all on a busy machine. So BLAS sees long vectors in blocks, for which it seldom wakes them.
SciPy's wrappers do the level-1 work, because a call of one costs a third of a call of NumPy's.
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import ddot, idamax

Vector: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

BLOCK = 10_000  # the longest vector that OpenBLAS does not share among threads; a few of them also fit in cache


@dataclass(slots=True)
class Point:
    """A place with its value and gradient. The arrays are shared freely, so nothing writes to them."""

    x: Vector
    f: float
    g: Vector
    jac: Vector | None = None  # the gradient to report, where g has 0 for a component that is unknown or infinite

    def reported_gradient(self) -> Vector:
        return (self.g if self.jac is None else self.jac).copy()

    def is_finite(self) -> bool:
        return math.isfinite(self.f) and (math.isfinite(dot(self.g, self.g)) or bool(np.isfinite(self.g).all()))


class Secant:
    """A step s between two points, with the slope along s at each."""

    __slots__ = ("curvature", "defect", "end", "end_slope", "s", "start", "start_slope")

    def __init__(self, start: Point, end: Point, s: Vector, start_slope: float, end_slope: float) -> None:
        self.start, self.end, self.s, self.start_slope, self.end_slope = start, end, s, start_slope, end_slope
        self.curvature = end_slope - start_slope  # sᵀy, where y is the change in the gradient
        self.defect = start.f - end.f + 0.5 * (start_slope + end_slope)  # of the trapezoid rule: 0 on a quadratic


def secant(start: Point, end: Point) -> Secant:
    s = end.x - start.x
    return Secant(start, end, s, dot(start.g, s), dot(end.g, s))


def blocks(size: int) -> list[slice]:
    return [slice(first, first + BLOCK) for first in range(0, size, BLOCK)]


def dot(a: Vector, b: Vector) -> float:
    total: float = ddot(a, b) if len(a) <= BLOCK else sum(ddot(a[block], b[block]) for block in blocks(len(a)))
    return total


def is_same(a: Vector, b: Vector) -> bool:
    """One component settles most comparisons."""
    return a is b or (a.item(0) == b.item(0) and not np.count_nonzero(a != b))


def largest(a: Vector) -> float:
    """The largest magnitude in a finite vector."""
    return math.fabs(a.item(idamax(a)))


def length(a: Vector) -> float:
    """The Euclidean norm, safe from overflow and underflow."""
    unit = largest(a)
    scaled = a / (unit or 1.0)
    return float(unit * dot(scaled, scaled) ** 0.5)


def scatter(size: int) -> Vector:
    """A fixed direction with no pattern in it, whose components are between ½ and 1 in magnitude."""
    return _SCATTERED[:size] if size <= len(_SCATTERED) else _draw(size)


def _draw(size: int) -> Vector:
    draws = np.random.default_rng(0).uniform(-0.5, 0.5, size)
    return draws + np.copysign(0.5, draws)


_SCATTERED = _draw(1000)  # seeding a generator takes as long as an iteration on so few

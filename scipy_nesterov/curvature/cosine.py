"""H0 for images, fields and paths: P = W Cᵀ D C W.

C is the cosine transform, which makes a blur or a Laplacian diagonal, or the sine transform, which does so under fixed
edges. D is a factor for each frequency, and W a scaling of the variables, for coefficients that vary from place to
place. Both are smooth, and both are fitted as a diagonal is, by the ratio √(Σs² / Σy²).
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from scipy_nesterov.curvature.grids import Array, GridMap, knots, transform
from scipy_nesterov.curvature.model import Model, Pairs, Shape
from scipy_nesterov.vectors import Vector, largest

DECAY = 0.8  # of the sums: they remember about five pairs
# The weights of the present D and W. A spectrum spans many decades, but a scaling must not take noise for structure.
SPECTRUM_PRIOR, SCALING_PRIOR = 1e-5, 0.2
WIDENING = 0.4  # the distance between knots of the spectrum, relative to the frequency
SPACING, SPACING_ON_A_LINE = 3, 32  # between knots of the scaling


class Cosine(Model):
    kind = "cosine"

    def __init__(self, shapes: Sequence[Shape], units: Vector | None = None) -> None:
        self.shapes, size, sine = shapes, sum(map(math.prod, shapes)), self.kind == "sine"
        self._forward, self._inverse = (
            GridMap([[(length, transform(length, sine, inverse)) for length in shape] for shape in shapes])
            for inverse in (False, True)
        )
        self._root, self._scaling = np.ones((2, size), np.float32)  # √D and W
        self.parameters = [self._root, self._scaling]
        self._scaling[:] = 1.0 if units is None else units
        self._spectrum = _SmoothRatio(shapes, lambda _: 1, WIDENING)
        self._balance = np.zeros(1)  # keeps the pairs within the range of float32, whatever the units

    @cached_property
    def _weights(self) -> "_SmoothRatio":
        def spacing(shape: Shape) -> int:
            return SPACING if sum(length > 4 for length in shape) > 1 else SPACING_ON_A_LINE

        return _SmoothRatio(self.shapes, spacing, 0.0)

    @property
    def workings(self) -> list[Pairs]:
        return [self._balance, self._spectrum.sums, self._weights.sums]

    def apply(self, v: Vector) -> Vector:
        unit = largest(v) or 1.0
        u = self._whitened(v, 1 / unit)
        u *= self._root
        u = self._inverse(u)
        u *= self._scaling
        return np.multiply(u, unit, dtype=float)

    def weigh(self, y: Vector) -> float:
        unit = largest(y) or 1.0
        v = self._whitened(y, 1 / unit)
        return float(np.square(v, out=v).sum()) * unit * unit

    def learn(self, s: Pairs, y: Pairs, leads: bool) -> float:
        if not self._balance[0]:
            self._balance[0] = (float(abs(s / self._scaling).max()) / float(abs(y * self._scaling).max())) ** 0.5
        u = self._forward(_single(s[0], 1 / self._balance.item()) / self._scaling)
        u /= self._root
        v = self._whitened(y[0], self._balance.item())
        sums = self._spectrum.gather(u, v)
        if not 0 < (product := math.prod(sums.sum(axis=1).tolist())) < math.inf:
            return math.inf
        factor = self._spectrum.update(sums, SPECTRUM_PRIOR, 1.0)
        self._root *= factor
        if leads:  # this doubles the cost, so it waits for the spectrum to prove itself
            u /= factor
            v *= factor
            sums = self._weights.gather(self._inverse(u), self._inverse(v))
            self._scaling *= self._weights.update(sums / sums.sum(axis=1, keepdims=True), SCALING_PRIOR, 0.5)
        return math.log(product)

    def _whitened(self, y: Pairs, factor: float) -> Array:
        """√D C W y."""
        v = _single(y, factor)
        v *= self._scaling
        v = self._forward(v)
        v *= self._root
        return v


class Sine(Cosine):
    kind = "sine"


class _SmoothRatio:
    """Running sums of s² and y², at the knots of a coarse grid."""

    def __init__(self, shapes: Sequence[Shape], spacing: Callable[[Shape], int], widening: float) -> None:
        grids = [[(p, knots(p, spacing(shape) if p > 8 else 1, widening)) for p in shape] for shape in shapes]
        self._gather = GridMap([[(length, axis.gather) for length, axis in grid] for grid in grids])
        self._spread = GridMap([[(axis.count, axis.spread) for _, axis in grid] for grid in grids])
        size = sum(map(math.prod, shapes))
        self._shares = self._gather(np.full(size, 1 / size, np.float32)) + np.float32(1e-30)
        self.sums = np.zeros((2, len(self._shares)), np.float32)

    def gather(self, s: Array, y: Array) -> Array:
        return np.array([self._gather(s * s), self._gather(y * y)])

    def update(self, new: Array, prior: float, rate: float) -> Array:
        """The factor by which to divide s and multiply y, so that the two sums agree more closely."""
        sums = self.sums
        sums *= DECAY
        sums += new
        above, below = sums + prior * sums.sum(axis=1, keepdims=True) * self._shares
        ratio = (above / below) ** (rate / 2)
        sums[0] /= ratio
        sums[1] *= ratio
        factor = self._spread(0.5 * np.log(ratio))
        return np.exp(factor, out=factor)


def _single(vector: Pairs, factor: float) -> Array:
    return np.multiply(vector, factor, out=np.empty(len(vector), np.float32), casting="same_kind")

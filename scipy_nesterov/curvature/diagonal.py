"""The diagonal model of H0, against which the others are scored."""

import math

import numpy as np
from scipy.linalg.blas import daxpy, ddot, dscal

from scipy_nesterov.curvature.model import Pairs
from scipy_nesterov.vectors import Matrix, Vector, blocks

DECAY = 0.8  # of the sums and of the score: they remember about five pairs
PRIOR = 0.01  # the weight of the ratio's old value, which is all that an unmoved variable has
CLEAR_LEAD = 6.0  # the ratio misleads on coupled problems, so it is used only while its score is this far ahead
# A refresh costs as much as the rest of an update. Unless the ratio leads, it is done for the first pairs and then
# for every sixth.
EAGER, STRIDE = 4, 6
WIDE = 3.0  # a standard deviation of log D
REMOVED = 0.999  # the share of the BFGS update's negative term that is applied, so that no entry reaches zero


class Diagonal:
    """A diagonal D, and its `weight` yᵀDy for the newest pair.

    As published, the diagonal is constant. Otherwise there are two estimates of it, and the one that has better
    predicted recent pairs is used:

    - `bfgs`, the diagonal of the BFGS update (Gilbert and Lemaréchal, 1989), which is slow and safe;
    - `ratio`, √(Σs² / Σy²) for each variable, which learns a badly scaled problem in a few steps.
    """

    saved = ("table", "bfgs_scale", "lead", "pairs")

    def __init__(self, size: int, learn: bool) -> None:
        self._learn, self._blocks = learn, blocks(size)
        self.table = np.empty((4 if learn else 1, size))  # bfgs, ratio, Σs², Σy²
        self.reset(1.0)

    @property
    def table(self) -> Matrix:
        return self._table

    @table.setter
    def table(self, rows: Matrix) -> None:
        self._table = rows
        self._estimates: list[Vector] = list(rows[:2])

    def reset(self, diagonal: Vector | float) -> None:
        self.table[:2], self.table[2:] = diagonal, 0.0
        self.weight, self.bfgs_scale, self.lead, self.pairs = 1.0, 0.0, 0.0, 0

    @property
    def diagonal(self) -> Vector:
        return self._estimates[self.lead > CLEAR_LEAD]

    def update(self, s: Pairs, y: Pairs, in_use: bool) -> None:
        """Learn from a pair with sᵀy = 1."""
        self.pairs += 1
        if self._learn and (self.pairs <= EAGER or (in_use and self.lead > 0) or self.pairs % STRIDE == 0):
            self.weight = self._refresh(s, y)
        elif in_use:
            self.weight = self.weigh(y)
        if not 0 < self.weight < math.inf:  # the estimates have overflowed
            self.reset(1.0)
            self.weight = self.weigh(y)

    def units(self) -> Vector | None:
        """√D, if it spans so many decades that it would hide any other structure."""
        logarithms = np.log(self.diagonal[:: 1 + self.diagonal.size // 1000])
        logarithms -= (mean := logarithms.sum() / len(logarithms))
        if ddot(logarithms, logarithms) < WIDE**2 * len(logarithms):
            return None
        units: Vector = np.sqrt(self.diagonal / np.exp(mean))
        return units

    def misfit(self, s: Pairs, y: Pairs) -> float:
        """The mean of log(sᵀD⁻¹s · yᵀDy), for the better estimate or for D = I, so that a rival must beat them all."""
        diagonal, s2, y2 = self.table[int(self.lead > 0)], np.square(s, dtype=float), np.square(y, dtype=float)
        learned, plain = np.einsum("ij,j", s2, 1 / diagonal) * np.einsum("ij,j", y2, diagonal), s2.sum(1) * y2.sum(1)
        return min(float(np.log(sizes).sum()) for sizes in (learned, plain)) / len(s)

    def weigh(self, y: Pairs) -> float:
        """yᵀDy."""
        total, diagonal = 0.0, self.diagonal
        for block in self._blocks:
            total += ddot(_squares(y[block]), diagonal[block])
        return total

    def _refresh(self, s: Pairs, y: Pairs) -> float:
        """Update both estimates, in two sweeps over blocks that stay in cache. Returns yᵀDy for the chosen one."""
        s_bfgs = y_bfgs = s_ratio = y_ratio = 0.0  # sᵀD⁻¹s and yᵀDy
        for block in self._blocks:
            table, s2, y2 = self.table[:, block], _squares(s[block]), _squares(y[block])
            bfgs, ratio = table[0], table[1]
            s_bfgs += ddot(s2, np.reciprocal(bfgs))
            y_bfgs += ddot(y2, bfgs)
            s_ratio += ddot(s2, np.reciprocal(ratio))
            y_ratio += ddot(y2, ratio)
            daxpy(s2, dscal(DECAY, table[2]))
            daxpy(y2, dscal(DECAY, table[3]))
        # sᵀD⁻¹s · yᵀDy ≥ 1, with equality when D maps y onto s.
        if not (0 < s_bfgs * y_bfgs < math.inf and 0 < s_ratio * y_ratio < math.inf):
            return math.nan
        self.lead = DECAY * self.lead + math.log(s_bfgs * y_bfgs) - math.log(s_ratio * y_ratio)

        unscale = self.bfgs_scale or y_bfgs
        s_prior, y_prior = PRIOR * s_ratio / len(s), PRIOR * y_ratio / len(s)
        y_bfgs = y_ratio = 0.0
        for block in self._blocks:
            table, y2 = self.table[:, block], _squares(y[block])
            bfgs, ratio, width = table[0], table[1], len(y2)
            # b₊ = b − (bs)² / sᵀbs + y², where b = 1 / bfgs
            b = np.reciprocal(bfgs)
            bs = b * s[block]
            dscal(unscale, daxpy(np.square(bs, out=bs), b, width, -REMOVED / s_bfgs))
            y_bfgs += ddot(y2, np.reciprocal(daxpy(y2, b), out=bfgs))
            below = daxpy(table[3], dscal(y_prior, np.reciprocal(ratio, out=b)))
            above = daxpy(table[2], dscal(s_prior, ratio))
            y_ratio += ddot(y2, np.sqrt(np.divide(above, below, out=ratio), out=ratio))
        self.bfgs_scale = y_bfgs
        return y_ratio if self.lead > CLEAR_LEAD else y_bfgs


def _squares(vector: Pairs) -> Vector:
    """In float64, since the squares of a float32 pair may be out of its range."""
    return np.square(vector, dtype=float)

"""The diagonal H0 under the limited-memory pairs."""

import math

import numpy as np
from scipy.linalg.blas import daxpy, ddot, dscal

from scipy_nesterov.vectors import Vector, blocks

DECAY = 0.8  # of the sums and of the score: they remember about five pairs
PRIOR = 0.01  # the weight of the ratio's old value, which is all that an unmoved variable has
CLEAR_LEAD = 6.0  # the ratio misleads on coupled problems, so it is used only while its score is this far ahead
# A refresh costs as much as the rest of an update. Unless the ratio leads, it is done for the first pairs and then
# for every sixth.
EAGER, STRIDE = 4, 6
REMOVED = 0.999  # the share of the BFGS update's negative term that is applied, so that no entry reaches zero


class Diagonal:
    """H0 = scale · diag(diagonal), scaled so that yᵀH0y = sᵀy for the newest pair.

    As published, the diagonal is constant. Otherwise there are two estimates of it, and the one that has better
    predicted recent pairs is used:

    - `bfgs`, the diagonal of the BFGS update (Gilbert and Lemaréchal, 1989), which is slow and safe;
    - `ratio`, √(Σs² / Σy²) for each variable, which learns a badly scaled problem in a few steps.
    """

    saved = ("table", "scale", "bfgs_scale", "lead", "pairs")

    def __init__(self, size: int, learn: bool) -> None:
        self._learn, self._blocks = learn, blocks(size)
        self._watched_lead = 0.0 if len(self._blocks) == 1 else CLEAR_LEAD  # out of cache, a refresh costs more still
        self.table = np.empty((4 if learn else 1, size))  # bfgs, ratio, Σs², Σy²
        self.reset(1.0)

    @property
    def diagonal(self) -> Vector:
        row: Vector = self.table[1 if self.lead > CLEAR_LEAD else 0]
        return row

    def reset(self, diagonal: Vector | float) -> None:
        self.table[:2], self.table[2:] = diagonal, 0.0
        self.scale, self.bfgs_scale, self.lead, self.pairs = 1.0, 0.0, 0.0, 0

    def update(self, s: Vector, y: Vector) -> None:
        """Learn from a pair with sᵀy = 1."""
        self.pairs += 1
        if self._learn and (self.pairs <= EAGER or self.lead > self._watched_lead or self.pairs % STRIDE == 0):
            y_h0_y = self._refresh(s, y)
        else:
            y_h0_y = self._weigh(y)
        if not 0 < y_h0_y < math.inf:  # the estimates have overflowed
            self.reset(1.0)
            y_h0_y = self._weigh(y)
        self.scale = 1 / y_h0_y if y_h0_y else 1.0

    def _weigh(self, y: Vector) -> float:
        """yᵀDy."""
        total, diagonal = 0.0, self.diagonal
        for block in self._blocks:
            total += ddot(_squares(y[block]), diagonal[block])
        return total

    def _refresh(self, s: Vector, y: Vector) -> float:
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


def _squares(vector: Vector) -> Vector:
    """In float64, since the squares of a float32 pair may be out of its range."""
    vector = np.asarray(vector, float)
    return vector * vector

"""H0 for matrices of weights, and for repeated blocks: P = A ⊗ B for each block.

A pair of p × q matrices is q observations of A and p of B, so the factors learn quickly. Each is the one that
minimises Σ (sᵀP⁻¹s + yᵀPy) given the other, which is the criterion of Xi-Lin Li's PSGD (arXiv 1512.04202).
"""

import math
from collections.abc import Sequence

import numpy as np

from scipy_nesterov.curvature.model import Model, Pairs, Shape
from scipy_nesterov.vectors import Matrix, Vector

MOST_ROWS = 128  # of a dense factor; a longer one is diagonal. Stored runs depend on this.
DECAY = 0.95  # of the sums, for each pair
PRIOR = 0.15  # the weight of a factor's present value
OPTIMISM = 10.0  # gradients show the stiffest directions first, so the others are taken to be this much softer


class Kronecker(Model):
    kind, batch = "kronecker", 16

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.shapes, self._blocks, first = shapes, [], 0
        for shape in shapes:
            p, q = shape[0], math.prod(shape[1:])
            self._blocks.append((slice(first, first := first + p * q), _Factor(p), _Factor(q)))
        self._factors = [factor for _, a, b in self._blocks for factor in (a, b)]
        self._level = np.zeros(1)  # the running sum of a pair's size in the metric of P, for one variable
        self.parameters = [factor.matrix for factor in self._factors]

    @property
    def workings(self) -> list[Pairs]:
        return [self._level, *(part for factor in self._factors for part in (factor.inverse, factor.sums))]

    def apply(self, v: Vector) -> Vector:
        parts = [_right(_left(a.matrix, v[block].reshape(a.size, -1)), b.matrix) for block, a, b in self._blocks]
        return np.concatenate(parts, axis=None)

    def learn(self, s: Pairs, y: Pairs, leads: bool) -> float:
        count = len(s)
        if not self._level[0]:
            scale = OPTIMISM * math.sqrt(np.square(s, dtype=float).sum() / np.square(y, dtype=float).sum())
            for _, a, _ in self._blocks:
                a.matrix *= scale
                a.inverse /= scale
        sizes, lessons = np.zeros((2, count)), []
        for block, a, b in self._blocks:
            u, v = (_stacked(part[:, block], a.size) for part in (s, y))
            ub, vb = _right(u, b.inverse), _right(v, b.matrix)
            sizes[0] += (_left(a.inverse, u) * ub).sum(axis=(0, 2))
            sizes[1] += (_left(a.matrix, v) * vb).sum(axis=(0, 2))
            lessons.append((a, b, u, v, ub, vb))
        if not np.all((sizes > 0) & (sizes < math.inf)):
            return math.inf
        decay = DECAY**count
        self._level[0] = decay * self._level[0] + np.sqrt(sizes[0] * sizes[1]).sum() / s.shape[1]
        prior = PRIOR * self._level.item()
        try:
            for a, b, u, v, ub, vb in lessons:
                a.learn([part.reshape(a.size, -1) for part in (ub, u, vb, v)], decay, prior * b.size)
                if b.size > 1:
                    parts = _left(a.inverse, u), u, _left(a.matrix, v), v
                    b.learn([part.reshape(-1, b.size).T for part in parts], decay, prior * a.size)
        except np.linalg.LinAlgError:
            return math.inf
        return float(np.log(sizes).sum()) / count

    def after_loading(self) -> None:
        self._level[0] = 1 / (1 - DECAY) / sum(map(math.prod, self.shapes))
        for factor in self._factors:
            factor.inverse[:] = np.linalg.pinv(factor.matrix, 0) if factor.matrix.ndim == 2 else 1 / factor.matrix


class _Factor:
    def __init__(self, size: int) -> None:
        self.size = size
        self.matrix, self.inverse = (np.eye(size) if 1 < size <= MOST_ROWS else np.ones(size) for _ in range(2))
        self.sums = np.zeros((2, *self.matrix.shape))

    def learn(self, parts: list[Matrix], decay: float, prior: float) -> None:
        """`parts` are s in the metric of the other factor, s itself, and the same for y."""
        dense, sums = self.matrix.ndim == 2, self.sums
        sums *= decay
        for total, weighted, plain in zip(sums, parts[::2], parts[1::2], strict=True):
            total += weighted @ plain.T if dense else np.einsum("ij,ij->i", weighted, plain)
        above, below = sums[0] + prior * self.matrix, sums[1] + prior * self.inverse
        if not dense:
            self.matrix[:], self.inverse[:] = np.sqrt(above / below), np.sqrt(below / above)
            return
        # The geometric mean, which solves A · below · A = above.
        root = np.linalg.cholesky(below)
        values, vectors = np.linalg.eigh(root.T @ above @ root)
        quarter = np.maximum(values, 1e-14 * values[-1]) ** 0.25
        left, right = np.linalg.solve(root.T, vectors) * quarter, root @ vectors / quarter
        self.matrix[:], self.inverse[:] = left @ left.T, right @ right.T


def _stacked(pairs: Pairs, rows: int) -> Matrix:
    """With the pairs as the middle axis, every product with a factor is one of two matrices."""
    return np.ascontiguousarray(pairs.reshape(len(pairs), rows, -1).swapaxes(0, 1), float)


def _left(factor: Matrix, block: Matrix) -> Matrix:
    rows = block.reshape(len(factor), -1)
    return (factor @ rows if factor.ndim == 2 else factor[:, None] * rows).reshape(block.shape)


def _right(block: Matrix, factor: Matrix) -> Matrix:
    return (block.reshape(-1, len(factor)) @ factor).reshape(block.shape) if factor.ndim == 2 else block * factor

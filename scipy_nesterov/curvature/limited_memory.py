"""The inverse Hessian as the last m curvature pairs over a diagonal H0."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.blas import daxpy, dscal
from scipy.sparse.linalg import LinearOperator

from scipy_nesterov.curvature.given import Unpickled
from scipy_nesterov.curvature.h0 import InitialHessian
from scipy_nesterov.curvature.model import Pairs
from scipy_nesterov.stored.snapshot import Fields
from scipy_nesterov.vectors import Matrix, Secant, Vector, blocks

# The user's H0 may be blind to some directions, and a run would converge in the others alone. So it is given this share
# of the most cautious scalar H0 as well.
FLOOR = 0.01


class LimitedMemory:
    """The two-loop recursion, in the compact form of Byrd, Nocedal and Schnabel (1994).

    Pairs are the rows of S and Y, scaled so that sᵀy = 1. With R the upper triangle of SYᵀ, oldest pair first,

        u = R⁻¹Sg,   q = H0(g − Yᵀu),   Hg = q + SᵀR⁻ᵀ(u − Yq).

    The rows form a ring buffer. R⁻¹ is kept in the ring's order, so nothing is ever shifted or permuted: dropping
    the oldest pair clears one row of it, and adding a pair fills one column.
    """

    saved = ("h0",)

    def __init__(self, size: int, capacity: int, h0: InitialHessian, single: bool) -> None:
        self._dtype = np.dtype(np.float32 if single else np.float64)
        try:
            self._ring, self._r_inverse = np.zeros((2, capacity, size), self._dtype), np.zeros((capacity, capacity))
        except (MemoryError, ValueError) as error:
            gigabytes = 1e-9 * capacity * (2 * size * self._dtype.itemsize + 8 * capacity)
            raise ValueError(
                f"`maxcor`={capacity} with {size} variables needs {gigabytes:,.0f} GB, which does not fit in memory."
            ) from error
        self._capacity, self._blocks = capacity, blocks(size)
        # `dot` is the cheaper call, but it would copy a block that is not contiguous.
        self._times: Callable[..., Vector] = np.ndarray.dot if len(self._blocks) == 1 else np.matmul
        self.h0, self.newest = h0, -1
        self._use(0)

    @property
    def empty(self) -> bool:
        return not self.count and not self.h0.contest.leader

    def clear(self, diagonal: Vector | float) -> None:
        self.h0.reset(diagonal)
        self._r_inverse[:] = 0.0
        self.newest = -1
        self._use(0)

    def adopt(self, axes: Matrix) -> None:
        """Begin again from a measured Hessian, given by its conjugate axes."""
        self.clear(1.0)
        self.h0.adopt(axes)

    def add(self, move: Secant, y: Vector, correction: float = 1.0) -> None:
        """Store the pair (s, correction · y)."""
        row = self.newest = (self.newest + 1) % self._capacity
        if row == self.count:
            self._use(row + 1)
        unit, r_inverse = (correction * move.curvature) ** -0.5, self.r_inverse
        s, y = np.multiply(move.s, unit, self.s[row]), np.multiply(y, correction * unit, self.y[row])
        r_inverse[row] = 0.0
        r_inverse[:, row] = dscal(-1.0, r_inverse.dot(self._s_times(y)))
        r_inverse[row, row] = 1.0
        self.h0.update(s, y, self._newest)

    def apply(self, g: Vector, factor: float = 1.0) -> Vector:
        """factor · Hg."""
        count, scale, model, times, dtype = self.count, self.h0.scale, self.h0.model, self._times, self._dtype
        diagonal = self.h0.diagonal.diagonal
        if not count:
            return factor * scale * (model.apply(g) if model else diagonal * g)
        remainder = self.r_inverse.dot(self._s_times(g))  # u, and then u − Yq
        product, weights = np.empty(len(g)), remainder.astype(dtype)
        for block, _, y in self._panels:  # so far q is −q
            q = np.subtract(times(weights, y), g[block], product[block])
            if not model:  # both products with Y, while its block is in cache
                q *= diagonal[block]
                daxpy(times(y, np.asarray(dscal(scale, q), dtype)), remainder)
        if model:
            rest, product = product, dscal(scale, model.apply(product))
            if model is self.h0.given:
                product += FLOOR / np.einsum("ij,ij->i", self.y, self.y, dtype=float).max() * rest
            for block, _, y in self._panels:
                daxpy(times(y, np.asarray(product[block], dtype)), remainder)
        weights = np.asarray(remainder.dot(self.r_inverse), dtype)
        for block, s, _ in self._panels:
            q = dscal(-factor, product[block])
            daxpy(times(weights, s), q, len(q), factor)
        return product

    def _newest(self, count: int) -> tuple[Pairs, Pairs]:
        first = self.newest + 1 - min(count, self.count)
        rows = slice(first, self.newest + 1) if first >= 0 else np.arange(first, self.newest + 1)
        return self.s[rows], self.y[rows]

    def inverse_hessian(self) -> "InverseHessian":
        return InverseHessian(self)

    def core(self) -> Fields:
        pairs = {"s": self.s, "y": self.y, "newest": self.newest, "r_inverse": self.r_inverse}
        return {f"curvature.{key}": value for key, value in pairs.items()} | self.h0.core()

    def take(self, core: Fields, extra: Fields) -> None:
        self._load(core)
        self.h0.go_on(extra, self._newest)

    def _load(self, core: Fields) -> None:
        """The ring may be of another size than the one that the pairs came from."""
        s, y, r_inverse, self.newest = (core[f"curvature.{key}"] for key in ("s", "y", "r_inverse", "newest"))
        rows = np.arange(len(s))
        if len(s) != self._capacity:
            rows = np.roll(rows, -1 - self.newest)[-self._capacity :]
            self.newest = len(rows) - 1
        self._use(len(rows))
        self.s[:], self.y[:], self.r_inverse[:] = s[rows], y[rows], r_inverse[np.ix_(rows, rows)]
        self.h0.take(core)

    @classmethod
    def of(cls, core: Fields, preconditioner: bytes | None = None) -> "LimitedMemory":
        count, size = core["curvature.s"].shape
        h0 = InitialHessian(size, "auto")
        h0.given = None if preconditioner is None else Unpickled(preconditioner)
        store = cls(size, max(count, 1), h0, single=core["curvature.s"].dtype == np.float32)
        store._load(core)
        return store

    def _use(self, count: int) -> None:
        self.count = count
        self.s, self.y = self._ring[0, :count], self._ring[1, :count]
        self.r_inverse = self._r_inverse[:count, :count]
        self._panels = [(block, self.s[:, block], self.y[:, block]) for block in self._blocks]

    def _s_times(self, vector: Vector) -> Vector:
        total: Vector | None = None
        for block, s, _ in self._panels:
            part = self._times(s, np.asarray(vector[block], self._dtype))
            total = part if total is None else daxpy(part, total)
        assert total is not None
        return total


class InverseHessian(LinearOperator):
    """The solver's final model of the inverse Hessian. For standard errors use `scipy_nesterov.covariance`."""

    def __init__(self, store: LimitedMemory) -> None:
        super().__init__(np.float64, 2 * store.s.shape[1:])
        self.store = store

    def _matvec(self, x: ArrayLike) -> Vector:
        return self.store.apply(np.asarray(x, dtype=float).ravel())

    def _adjoint(self) -> "InverseHessian":
        return self

    def todense(self) -> Vector:
        """The n × n array."""
        return np.array([self.store.apply(column) for column in np.eye(self.shape[0])])

"""The inverse Hessian as a matrix, updated in place in O(n²)."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.blas import daxpy, dsymv, dsyr2k

from scipy_nesterov.stored.snapshot import Fields
from scipy_nesterov.vectors import Matrix, Secant, Vector, dot

MOST_VARIABLES = 10_000  # 800 MB
FLAT = 1e-8  # below this, Hy is as good as parallel to s, and all of Broyden's updates agree


class DenseMemory:
    """H = scale · matrix, of which only the upper triangle is kept.

    As published, the update is BFGS. Otherwise it is the self-scaled Broyden update of Al-Baali (1998):

        H₊ = (H − HyyᵀH / yᵀHy + φ · yᵀHy · vvᵀ) / τ + ssᵀ / sᵀy,   v = s / sᵀy − Hy / yᵀHy.
    """

    saved = ()

    def __init__(self, size: int, self_scaled: bool, initial: ArrayLike | None = None) -> None:
        if size > MOST_VARIABLES:
            raise ValueError(
                f"`x0` has {size:,} variables, and the dense methods take at most {MOST_VARIABLES:,}. Use `lmoq`."
            )
        self._self_scaled = self_scaled
        self.matrix = np.eye(size, order="F") if initial is None else _checked(initial, size)
        self.scale, self.empty = 1.0, initial is None

    def clear(self, diagonal: Vector | float) -> None:
        self.matrix[:] = 0.0
        np.fill_diagonal(self.matrix, diagonal)
        self.scale, self.empty = 1.0, True

    def adopt(self, axes: Matrix) -> None:
        """Begin again from a measured Hessian, given by its conjugate axes."""
        self.matrix[:] = axes.T @ axes
        self.scale, self.empty = 1.0, False

    def add(self, move: Secant, y: Vector, correction: float = 1.0) -> None:
        """Update by the pair (s, correction · y)."""
        s, y, sy = move.s, correction * y, correction * move.curvature
        hy = self.apply(y)
        yhy = dot(y, hy)
        if not 0 < yhy / sy < math.inf:
            return
        tau, phi = 1.0, 1.0
        if self._self_scaled and self.empty:
            tau = yhy / sy
        elif self._self_scaled:
            # sᵀH⁻¹s, without a solve: exact when s is along Hg, and a lower bound when the box has bent it.
            g = move.start.g * (s != 0)
            ghg = dot(g, self.apply(g))
            if ghg > 0:
                tau, phi = _self_scaling(move.start_slope / ghg * move.start_slope / sy, yhy / sy, len(s))
        if not (tau > 0 and 0 < (scale := self.scale / tau) < math.inf):
            return
        # H₊ − H / τ = a·ssᵀ + b·(s·uᵀ + u·sᵀ) + c·uuᵀ with u = Hy / τ, applied in one pass over the matrix.
        a, b, c = (1 + phi * (yhy / sy) / tau) / sy, -phi / sy, (phi - 1) * tau / yhy
        u = hy / tau
        partners = np.array([daxpy(u, 0.5 * a * s, len(s), b), 0.5 * c * u])
        self.matrix = dsyr2k(1 / scale, np.array([s, u]).T, partners.T, 1.0, self.matrix, overwrite_c=True)
        self.scale, self.empty = scale, False
        if not 1e-50 < scale < 1e50:  # folded in long before it could overflow
            self.matrix *= scale
            self.scale = 1.0

    def apply(self, g: Vector, factor: float = 1.0) -> Vector:
        """factor · Hg."""
        product: Vector = dsymv(factor * self.scale, self.matrix, g)
        return product

    def core(self) -> Fields:
        return {"curvature.upper": self.matrix, "curvature.scale": self.scale, "curvature.learned": not self.empty}

    def take(self, core: Fields, extra: Fields) -> None:
        self.matrix[:] = core["curvature.upper"]
        self.scale, self.empty = core["curvature.scale"], not core["curvature.learned"]

    def inverse_hessian(self) -> Vector:
        full = np.where(np.tri(len(self.matrix), dtype=bool), self.matrix.T, self.matrix)
        full *= self.scale
        return full


def _self_scaling(b: float, h: float, size: int) -> tuple[float, float]:
    """τ and φ, from b = sᵀH⁻¹s / sᵀy and h = yᵀHy / sᵀy."""
    a = b * h - 1
    if not FLAT < a < 1 / FLAT**2 or size == 1:
        return min(1.0, h), 1.0
    # h·(1 − √(a / (1 + a))), without the cancellation
    least = min(1.0, h / (1 + a + math.sqrt(a * (1 + a))))
    theta = max((least - 1) / a, min(1 / least, (1 - b) / b))
    sigma = max(1 + a * theta, least)
    shrink, spread = min(1.0, 1 / b), sigma ** (1 / (1 - size))
    tau = min(shrink * spread, sigma) if theta <= 0 else shrink * min(spread, 1 / theta)
    return tau, (1 - theta) / sigma


def _checked(initial: ArrayLike, size: int) -> Vector:
    matrix = np.array(initial, dtype=float, order="F", ndmin=2)
    if matrix.shape != (size, size):
        raise ValueError(f"`hess_inv0` must have shape {(size, size)}, not {matrix.shape}.")
    matrix = np.asfortranarray(0.5 * (matrix + matrix.T))
    try:
        np.linalg.cholesky(np.asarray_chkfinite(matrix))
    except ValueError as error:
        raise ValueError("`hess_inv0` must be finite and positive definite.") from error
    return matrix

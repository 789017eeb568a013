"""The inverse Hessian at a minimum, for standard errors."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeWarning

from scipy_nesterov.diagnostics.neighbourhood import RADIUS, Neighbourhood, halving_steps, quiet_numdifftools
from scipy_nesterov.vectors import Vector

STEPS = 4
BEND = 0.05  # the second difference of f over a probe: about a fifth of a standard error, over which f is quadratic
ON_BOUND = 1e-8  # relative
# Scaled to a unit diagonal, a Hessian with a smaller eigenvalue than this cannot be told from a singular one.
SINGULAR = 1e-13
NOISE_MARGIN = 1e3  # a curvature must stand this far above the rounding of f, when it comes from values of f


def covariance(
    fun: Callable[..., Any],
    x: ArrayLike,
    jac: Callable[..., Any] | bool | None = None,
    args: Any = (),
    bounds: Any = None,
) -> Vector:
    """The inverse Hessian of a negative log-likelihood at its minimum.

    Use this for standard errors, and not ``result.hess_inv``, which can be wrong by orders of magnitude. It takes
    about 20n calls with `jac`, and 16n² without.

    Parameters
    ----------
    fun : callable
        The negative log-likelihood, ``fun(x, *args) -> float``, summed over the data and not averaged.
    x : array_like, shape (n,)
        Its minimiser.
    jac : callable or True, optional
        The gradient, ``jac(x, *args)``, or True if `fun` returns ``(f, gradient)``.
    args : tuple, optional
        Extra arguments for `fun` and `jac`.
    bounds : sequence of (min, max) pairs, or `~scipy.optimize.Bounds`, optional
        No probe leaves them.

    Returns
    -------
    ndarray, shape (n, n)
        The square roots of its diagonal are the standard errors.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the Hessian is not positive definite.

    Warns
    -----
    OptimizeWarning
        If a variable sits on a bound. Its row and column are NaN, and the rest treats it as known.

    Examples
    --------
    >>> covariance(lambda x: 0.5 * ((x[0] - 5) / 2) ** 2, [5.0]).round(6)
    array([[4.]])
    """
    around = Neighbourhood(fun, jac, x, args, bounds)
    room = np.minimum(around.up, around.down)
    on_bound = room <= ON_BOUND * abs(around.x)
    if on_bound.any():
        warnings.warn(
            f"Variables {np.flatnonzero(on_bound).tolist()} sit on a bound, where a standard error has no meaning. "
            "Their entries are NaN, and the others treat them as known.",
            OptimizeWarning,
            stacklevel=2,
        )
    result = np.full((room.size, room.size), np.nan)
    free = np.flatnonzero(~on_bound)
    if free.size:
        with quiet_numdifftools():
            # A probe adds two steps, so each may use half of the room.
            result[np.ix_(free, free)] = _inverse_hessian(around, free.tolist(), room / 2)[np.ix_(free, free)]
    return result


def _inverse_hessian(around: Neighbourhood, free: list[int], room: Vector) -> Vector:
    """Twice: along the variables, and then along the axes that this shows, in which correlation costs no digits."""
    radii = np.zeros(room.size)
    radii[free] = [around.radius(index, room[index], partial(_bend, around, index), BEND) for index in free]
    basis = np.diag(radii)[:, free]
    hessian = _hessian(around, basis)
    diagonal = hessian.diagonal()
    if not np.all(diagonal > 0):
        raise _not_positive_definite()
    curvatures, axes = np.linalg.eigh(hessian / np.sqrt(np.outer(diagonal, diagonal)))
    unit_axes = basis / np.sqrt(diagonal) @ axes
    lengths = np.sqrt(BEND / np.maximum(abs(curvatures), SINGULAR))
    limits = np.minimum(np.maximum(radii, RADIUS * abs(around.x)), room)
    lengths = np.minimum(lengths, (limits[free, None] / abs(unit_axes[free])).min(axis=0))
    basis = unit_axes * lengths

    hessian = _hessian(around, basis)
    rounding = NOISE_MARGIN * around.noise if around.objective.differences else 0.0
    if np.linalg.eigvalsh((hessian - rounding * np.eye(len(free))) / np.outer(lengths, lengths))[0] <= SINGULAR:
        raise _not_positive_definite()
    inverse: Vector = basis @ np.linalg.solve(hessian, basis.T)
    return 0.5 * (inverse + inverse.T)


def _bend(around: Neighbourhood, index: int, step: float) -> float:
    return around.rise_along(index, step) + around.rise_along(index, -step)


def _hessian(around: Neighbourhood, basis: Vector) -> Vector:
    """Of u ↦ f(x + basis·u), at 0."""
    import numdifftools

    objective, origin = around.objective, np.zeros(basis.shape[1])

    def gradient(u: Vector) -> Vector:
        return objective.evaluate(objective.admit(around.x + basis @ u)).g @ basis

    if objective.differences:
        derivative = numdifftools.Hessian(lambda u: around.rise(basis @ u), step=halving_steps(STEPS))
    else:
        derivative = numdifftools.Jacobian(gradient, step=halving_steps(STEPS))
    hessian: Vector = np.reshape(derivative(origin), (origin.size, origin.size))
    if not np.isfinite(hessian).all():
        raise ValueError("`fun` or `jac` is not finite beside `x`. State its domain with `bounds`.")
    return 0.5 * (hessian + hessian.T)


def _not_positive_definite() -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(
        "The Hessian is not positive definite: `x` is not a minimum, or the data do not determine every parameter."
    )

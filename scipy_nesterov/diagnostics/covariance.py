"""The inverse Hessian at a minimum, for standard errors."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeWarning

from scipy_nesterov.diagnostics.neighbourhood import RADIUS, Neighbourhood, halving_steps, quiet_numdifftools, too_rough
from scipy_nesterov.problem.noise import DOUBLE
from scipy_nesterov.vectors import Vector


class Reach(NamedTuple):
    """How far the probes go."""

    bend: float  # the second difference of f over one, which is the square of its length in standard errors
    share: float  # the most that it moves a variable, relative to itself
    steps: int  # to extrapolate from, which gains digits but magnifies any roughness
    roughness: float  # the most that this can bear, as a share of the second difference


# Over a fifth of a standard error f is quadratic. Longer probes are less exact, but see past more roughness.
REACHES = (Reach(0.05, RADIUS, 4, 1e-4), Reach(1.0, 0.1, 1, 0.03), Reach(9.0, 0.25, 1, 0.03))
SPAN, BEARABLE = 3.0, 0.1  # over this many standard errors, a log-likelihood may scatter by this much
FLAT = 1e-6  # of the largest second difference: an axis with less is not judged rough by its own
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
    about 40n calls with `jac`, and 16n² without.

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
        If the Hessian is not positive definite, or f is too rough to have one.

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
    for reach in REACHES:
        basis, lengths, slack = _principal_axes(around, free, room, reach)
        hessian = _hessian(around, basis, reach.steps)
        roughness = np.array([around.roughness(axis) for axis in basis.T])
        bends = np.maximum(abs(hessian.diagonal()), FLAT * abs(hessian).max())
        if np.all(roughness <= reach.roughness * bends + NOISE_MARGIN * DOUBLE * abs(around.f)):
            # Smooth between two jumps is not enough: a standard error speaks of a wider span.
            roughness = np.array(
                [around.roughness(axis) for axis in (basis * slack.clip(max=SPAN / reach.bend**0.5)).T]
            )
            if roughness.max() <= BEARABLE:
                break
    else:
        raise np.linalg.LinAlgError(too_rough("a Hessian", roughness.max()))
    rounding = NOISE_MARGIN * around.noise if around.objective.differences and reach is REACHES[0] else 0.0
    if np.linalg.eigvalsh((hessian - rounding * np.eye(len(free))) / np.outer(lengths, lengths))[0] <= SINGULAR:
        raise np.linalg.LinAlgError(
            "The Hessian is not positive definite: `x` is not a minimum, or the data do not determine every parameter."
        )
    inverse: Vector = basis @ np.linalg.solve(hessian, basis.T)
    return 0.5 * (inverse + inverse.T)


def _principal_axes(
    around: Neighbourhood, free: list[int], room: Vector, reach: Reach
) -> tuple[Vector, Vector, Vector]:
    """Probes along which correlation costs no digits.

    Also their lengths where the Hessian has a unit diagonal, and the factors by which they could grow.
    """
    radii = np.zeros(room.size)
    radii[free] = [around.radius(i, room[i], partial(_bend, around, i), reach.bend, reach.share) for i in free]
    basis = np.diag(radii)[:, free]
    hessian = _hessian(around, basis, reach.steps)
    units = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), reach.bend))
    curvatures, axes = np.linalg.eigh(hessian / np.outer(units, units))
    unit_axes = basis / units @ axes
    limits = np.minimum(np.maximum(radii, reach.share * abs(around.x)), room)
    longest = (limits[free, None] / abs(unit_axes[free])).min(axis=0)
    lengths = np.minimum(np.sqrt(reach.bend / np.maximum(abs(curvatures), SINGULAR)), longest)
    return unit_axes * lengths, lengths, longest / lengths


def _bend(around: Neighbourhood, index: int, step: float) -> float:
    return around.rise_along(index, step) + around.rise_along(index, -step)


def _hessian(around: Neighbourhood, basis: Vector, steps: int) -> Vector:
    """Of u ↦ f(x + basis·u), at 0."""
    import numdifftools

    objective, origin = around.objective, np.zeros(basis.shape[1])

    def gradient(u: Vector) -> Vector:
        return objective.evaluate(objective.box.admit(around.x + basis @ u)).g @ basis

    if objective.differences:
        derivative = numdifftools.Hessian(lambda u: around.rise(basis @ u), step=halving_steps(steps))
    else:
        derivative = numdifftools.Jacobian(gradient, step=halving_steps(steps))
    hessian: Vector = np.reshape(derivative(origin), (origin.size, origin.size))
    if not np.isfinite(hessian).all():
        raise ValueError("`fun` or `jac` is not finite beside `x`. State its domain with `bounds`.")
    return 0.5 * (hessian + hessian.T)

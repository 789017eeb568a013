"""Gauss–Newton steps onto the constraints, and the multipliers that fit there. The steps never call f."""

from typing import Any

import numpy as np
from scipy.sparse import diags_array, issparse
from scipy.sparse.linalg import lsmr

from scipy_nesterov.constraints.forms import Rows
from scipy_nesterov.constraints.problem import Sample
from scipy_nesterov.problem.noise import NOISE_MARGIN, SUM_ROUNDING
from scipy_nesterov.vectors import Mask, Matrix, Vector

# What is left of a violation that no step removes, if it is to pass: of the row's size, and in the user's units.
RELATIVE, ABSOLUTE = 1e-8, 1e-7
VANISHED, LOST = 1e-13, 1e-3  # of its size at the start
SMALLEST = 1e-3  # the share of its unit at which a variable counts, however small it is
STEPS = 20
DIRECT = 1e8  # operations: the most that a dense factorisation may take
ITERATIONS, PRECISION = 1000, 1e-10  # of a least-squares solution
MOST_FACTORED = 200  # variables


def row_sizes(sample: Sample, units: Vector) -> Vector:
    """How much each row changes if every variable does, by its own size."""
    sizes: Vector = abs(sample.jacobian) @ np.maximum(abs(sample.x), SMALLEST * units)
    return np.maximum(sizes, np.finfo(float).tiny)


def tolerance_limits(start: Sample, units: Vector) -> Matrix:
    """A row's terms may all vanish at the answer, or grow until their rounding would excuse anything."""
    least = VANISHED * row_sizes(start, units)
    return np.array([least, LOST * (row_sizes(start, np.maximum(units, 1.0) / SMALLEST) + start.violations)])


def tolerances(sample: Sample, sizes: Vector) -> Vector:
    least, most = sample.problem.tolerance_limits
    rounding = max(SUM_ROUNDING, NOISE_MARGIN * sample.problem.noise.precision) * sizes
    allowed: Vector = np.maximum(np.minimum(np.maximum(RELATIVE * sizes, least), ABSOLUTE), np.minimum(rounding, most))
    return allowed


def is_feasible(sample: Sample, units: Vector) -> bool:
    return bool(np.all(sample.violations <= tolerances(sample, row_sizes(sample, units))))


def project(sample: Sample, multipliers: Vector, units: Vector, hess_inv: Any = None) -> Sample | None:
    """A feasible point nearby, at which rows with a multiplier are at their limits. None if the steps find none."""
    problem, box, sizes = sample.problem, sample.problem.box, row_sizes(sample, units)
    lower, upper, tolerance = problem.lower, problem.upper, tolerances(sample, sizes)
    held, goals = (multipliers != 0) | (lower == upper), np.where(multipliers > 0, lower, upper)
    best, error, origin = None, np.inf, sample.x
    for turn in range(STEPS):
        best = sample if np.all(sample.violations <= tolerance) else best
        nearest = np.clip(sample.values, lower, upper)
        left = (abs(goals - sample.values) / sizes).max(initial=0.0, where=held)  # by the last step, on its own rows
        if best is sample and left > 0.5 * error:
            break
        if left > 0.9 * error:  # they conflict
            held = lower == upper
        goals, held = np.where(held, goals, nearest), held | (nearest != sample.values)
        if not np.inf > (error := (abs(goals - sample.values) / sizes).max(initial=0.0)) > problem.noise.precision:
            break
        step = _step(sample, held, goals - sample.values, units, None if turn else hess_inv)
        sample = problem.at(box.admit(sample.x + step, origin))
    return best


def _step(sample: Sample, held: Mask, misses: Vector, units: Vector, hess_inv: Any) -> Vector:
    """The shortest step. In the norm of the Hessian, that is Newton's step on the conditions of optimality."""
    weights = _weights(sample, units)
    if hess_inv is None or len(weights) > MOST_FACTORED:
        root = diags_array(weights)
    else:
        values, vectors = np.linalg.eigh(hess_inv @ np.diag(1.0 * (weights > 0)) * (weights > 0)[:, None])
        root = (weights > 0)[:, None] * vectors * np.sqrt(np.maximum(values, 0.0))
    rows, norms = _normalised(sample.jacobian[np.flatnonzero(held)] @ root)
    step: Vector = root @ _least_squares(rows, misses[held] / norms)
    return step


def fitted_multipliers(sample: Sample, estimates: Vector, units: Vector) -> Vector:
    """The estimates, corrected by least squares to leave the least gradient on the free variables."""
    problem, weights = sample.problem, _weights(sample, units)
    equal, slack = problem.lower == problem.upper, sample.values - np.where(estimates > 0, problem.lower, problem.upper)
    held = equal | ((estimates != 0) & (abs(slack) <= 100 * tolerances(sample, row_sizes(sample, units))))
    fitted = np.where(held, estimates, 0.0)
    rows, norms = _normalised(sample.jacobian[np.flatnonzero(held)] @ diags_array(weights))
    remainder = np.where(weights, weights * (sample.point.g - sample.pull(fitted)), 0.0)
    fitted[held] += _least_squares(rows.T, remainder) / norms
    return np.where(equal | (fitted * estimates > 0), fitted, 0.0)


def _weights(sample: Sample, units: Vector) -> Vector:
    """How freely each variable moves: by its size, or by the room that is left to a bound."""
    box, x = sample.problem.box, sample.x
    return np.minimum(np.minimum(x - box.lower, box.upper - x), np.maximum(abs(x), units))


def _normalised(rows: Rows) -> tuple[Rows, Vector]:
    norms = np.sqrt((rows * rows).sum(axis=1))
    norms[norms == 0] = 1.0
    return diags_array(1 / norms) @ rows, norms


def _least_squares(matrix: Rows, target: Vector) -> Vector:
    """The shortest solution."""
    if not (scale := abs(target).max(initial=0.0)) or not min(matrix.shape):
        return np.zeros(matrix.shape[1])
    if issparse(matrix) or matrix.size * min(matrix.shape) > DIRECT:
        found = lsmr(matrix, target / scale, atol=PRECISION, btol=PRECISION, conlim=1 / PRECISION, maxiter=ITERATIONS)
    else:
        found = np.linalg.lstsq(matrix, target / scale, rcond=PRECISION)
    solution: Vector = scale * found[0]
    return solution

"""The penalties. Each has the units of f over those of its row squared, so that neither matters.

A stiffness of 1 makes a penalty as curved, across its row, as an f whose gradient turns over the length of x.
"""

import math

import numpy as np

from scipy_nesterov.constraints.problem import Sample
from scipy_nesterov.vectors import Mask, Vector, length, scatter

STIFFNESS = 30.0  # the least
LEEWAY, MOST_CHANGE = 5.0, 100.0  # a penalty stays within the first factor of its goal, so that the curvature holds
SMALLEST = 0.1  # of the typical variable: one that is smaller may be so by chance
SHRINKS = 0.3  # the least share of its unit that a variable keeps from one subproblem to the next


def units_of(x: Vector, earlier: Vector | None = None) -> Vector:
    """The size of each variable, which does not follow it down to 0 at once."""
    typical = length(x) / len(x) ** 0.5
    sizes = np.maximum(abs(x), SMALLEST * typical)
    return np.where(x, sizes, typical or 1.0) if earlier is None else np.maximum(sizes, SHRINKS * earlier)


def first_penalties(sample: Sample, units: Vector) -> Vector:
    """What is flat at the start, such as x·x at 0, is measured a little way off."""
    change, squares = _change(sample, units), row_squares(sample, units)
    if not (change and squares.all()):
        box, x = sample.problem.box, sample.x
        near = sample.problem.at(box.admit(x + box.turn_inward(x, SMALLEST * units * scatter(len(x))), x))
        if np.isfinite(near.values).all():
            change, squares = change or _change(near, units), np.where(squares, squares, row_squares(near, units))
    penalties: Vector = STIFFNESS * (change or abs(sample.f) or 1.0) / np.where(_is_usable(squares), squares, 1.0)
    return penalties


def next_penalties(sample: Sample, units: Vector, penalties: Vector, stiffness: float, growth: float = 1.0) -> Vector:
    """They follow the sizes of f and of the rows, up to the least stiffness and down to this one, or grow as asked."""
    unit_factors = _change(sample, units) / row_squares(sample, units) / penalties
    factors = np.clip(1.0, STIFFNESS * unit_factors, stiffness * unit_factors)
    is_off = _is_usable(factors) & ((factors > LEEWAY) | (factors < 1 / LEEWAY))
    factors = np.where(is_off, np.clip(factors, 1 / MOST_CHANGE, MOST_CHANGE), 1.0)
    return penalties * (np.maximum(factors, growth) if growth > 1 else factors)


def _change(sample: Sample, units: Vector) -> float:
    """In f, as a typical variable changes by its own size."""
    return length(np.nan_to_num(sample.point.g) * units * sample.problem.box.movable) / math.sqrt(len(units))


def row_squares(sample: Sample, units: Vector) -> Vector:
    """The squared lengths of the rows' gradients. Where a row is flat, its distance from its limit shows its size."""
    problem, rows = sample.problem, sample.jacobian
    distances = np.minimum(abs(sample.values - problem.lower), abs(sample.values - problem.upper))
    least = np.square(np.nan_to_num(distances, posinf=0.0)) / len(units)
    squares: Vector = np.maximum((rows * rows) @ np.square(units * problem.box.movable), least)
    return squares


def _is_usable(values: Vector) -> Mask:
    return (values > 0) & (values < np.inf)

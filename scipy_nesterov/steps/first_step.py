"""How to begin, when nothing is known about the curvature."""

import math

import numpy as np

from scipy_nesterov.problem.box import Box
from scipy_nesterov.vectors import Point, Vector, dot, largest, length

FIRST_C1 = 0.1  # a first step that gains less than this share of what its slope promised has leapt onto a plateau
SHORTEST = 1e-3  # f may be near zero by chance, so it cuts the step to no less than this share
UNROUND = 0.9  # a whole step from 1 lands on exactly 0, where a variance or a scale is singular
UNITS_EVIDENCE = 0.3  # decades: a factor of two
BOLD = 4.0  # times the length of x
NOMINAL = 100.0  # bounds this many times wider than their variable say nothing about its size


def units_of(point: Point) -> Vector | None:
    """|x|, if the variables are evidently in different units.

    Then the gradient is small where x is large, so their product spreads over fewer decades than the gradient does.
    """
    known = (point.x != 0) & (point.g != 0)
    if np.count_nonzero(known) < 2:
        return None
    x, g = np.log10(abs(point.x[known])), np.log10(abs(point.g[known]))
    if _spread(g) - _spread(g + x) < UNITS_EVIDENCE:
        return None
    return np.where(point.x != 0, abs(point.x), 10 ** x.mean())


def _spread(values: Vector) -> float:
    deviations = values - values.sum() / len(values)
    return math.sqrt(dot(deviations, deviations) / len(values))


def first_step(point: Point, direction: Vector, units: Vector | None, box: Box) -> Vector:
    """The direction, scaled so that no variable moves by more than 1, however many variables there are.

    In a box it is long enough to reach the faces, which shows early which bounds hold. A positive f is often a loss,
    so the step goes no further than the bottom of a parabola whose minimum is 0.
    """
    unit = 1.0 if units is None else units
    step = direction / largest(direction / unit)
    if box.bounded:
        x, widths = point.x / unit, (box.upper - box.lower) / unit
        reach = max(BOLD * length(x), length(np.where(widths < NOMINAL * np.maximum(abs(x), 1), widths, 0)))
        step *= max(reach / length(step / unit), 1.0)
    promised = -dot(point.g, step)
    if 0 < 2 * point.f <= promised:
        step *= max(2 * point.f / promised, SHORTEST)
    elif np.count_nonzero(abs(point.x + step) < box.spacing * abs(point.x)):
        step *= UNROUND
    return step

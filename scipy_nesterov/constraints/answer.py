"""Whether the minimum of a subproblem gives the answer.

That minimum, L, is a lower bound on f at feasible points nearby, and f at the nearest of them is an upper bound. The
gap between the two has the units of f, whatever those of the constraints are.
"""

from typing import Any, NamedTuple

import numpy as np

from scipy_nesterov.constraints.lagrangian import Lagrangian
from scipy_nesterov.constraints.problem import Sample
from scipy_nesterov.constraints.projection import fitted_multipliers, project, row_sizes
from scipy_nesterov.control.verdict import NEGLIGIBLE
from scipy_nesterov.problem.noise import NOISE_MARGIN
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.vectors import Point, Vector

DEPTH = 1e-4  # how far the scale of f follows it toward zero


class Answer(NamedTuple):
    sample: Sample  # which is feasible
    multipliers: Vector
    gap: float

    @property
    def stationary(self) -> Point:
        """The point, with the gradient of the Lagrangian."""
        point = self.sample.point
        return Point(point.x, point.f, np.nan_to_num(point.g - self.sample.pull(self.multipliers)))


def scale(inner: Objective, value: float) -> float:
    return inner.scale(value, DEPTH)


def negligible_gap(sample: Sample, lagrangian: Lagrangian, inner: Objective, units: Vector) -> float:
    """The rounding of a row reaches L through its multiplier."""
    value, worth = lagrangian.value(sample), (abs(lagrangian.estimates(sample)) * row_sizes(sample, units)).sum()
    return max(NEGLIGIBLE * scale(inner, value), NOISE_MARGIN * inner.noise.level(abs(value) + worth))


def nearest_answer(sample: Sample, lagrangian: Lagrangian, units: Vector, hess_inv: Any) -> Answer | None:
    estimates = lagrangian.estimates(sample)
    feasible = project(sample, estimates, units, hess_inv)
    if not (feasible and feasible.point.is_finite()):
        return None
    return Answer(feasible, fitted_multipliers(feasible, estimates, units), abs(feasible.f - lagrangian.value(sample)))

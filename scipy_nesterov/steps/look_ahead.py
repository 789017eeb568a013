"""Momentum for the quasi-Newton family: where the look-ahead point z = w + μv lies."""

import math
from typing import Literal, TypeAlias

from scipy_nesterov.vectors import Point, Secant, Vector, secant

Rule: TypeAlias = Literal["adaptive", "nesterov"] | float

GAMMA = 1e-5  # γ of the paper's equation (4)
QUADRATIC = 0.003  # the largest defect, relative to sᵀy, at which an extrapolated gradient is as good as a real one
FARTHEST = 1000.0  # extrapolation multiplies the errors in the gradient by μ


class LookAhead:
    """Extrapolates the point, its value and its gradient, all of which is exact on a quadratic.

    The rule is a constant μ, the paper's schedule, or "adaptive": the minimiser along the last step, whenever f was
    quadratic along it. That is an exact line search which costs no call.
    """

    def __init__(self, rule: Rule, least: float = 0.0) -> None:
        self._rule, self._least = rule, least
        self.reset()

    def reset(self) -> None:
        """Make this iteration the first of the schedule, the one with μ = 0."""
        self.theta = THETA_1

    def beyond(self, previous: Point, move: Secant, y: Vector, quadratic: bool) -> Point | None:
        """z for the iterate that `move` reached, or None if μ = 0. y is the change in the gradient over `move`."""
        if self._rule == "adaptive":
            mu = -move.end_slope / move.curvature if quadratic else 0.0
            return _extrapolate(move, y, mu) if self._least < abs(mu) < FARTHEST else None
        if self._rule == "nesterov":
            theta, self.theta = self.theta, _next_theta(self.theta)
            mu = theta * (1 - theta) / (theta**2 + self.theta)  # equation (3)
        else:
            mu = float(self._rule)
        return _extrapolate(secant(previous, move.end), move.end.g - previous.g, mu) if mu else None


def is_quadratic(move: Secant, rounding: float) -> bool:
    curvature = move.curvature
    return 0 < curvature < math.inf and abs(move.defect) <= QUADRATIC * curvature + rounding


def _next_theta(theta: float) -> float:
    """The positive root of equation (4), mended: θ₊² = (1 − θ₊)θ² + γθ₊."""
    half = 0.5 * (theta**2 - GAMMA)
    return math.sqrt(half**2 + theta**2) - half


THETA_1 = _next_theta(1.0)


def _extrapolate(along: Secant, y: Vector, mu: float) -> Point:
    x, g = mu * along.s, mu * y
    x += along.end.x
    g += along.end.g  # equation (2)
    return Point(x, along.end.f + mu * (along.end_slope + 0.5 * mu * along.curvature), g)

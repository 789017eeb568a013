"""When to leave a subproblem, and which to pose next."""

import math

import numpy as np

from scipy_nesterov.constraints.lagrangian import Lagrangian
from scipy_nesterov.constraints.penalties import STIFFNESS, first_penalties, next_penalties, row_squares, units_of
from scipy_nesterov.constraints.problem import Sample
from scipy_nesterov.control.trend import Trend
from scipy_nesterov.stops import Stop
from scipy_nesterov.vectors import Point, Vector, largest, length

GROWTH = 10.0
SLOW, STUCK = 0.25, 0.5  # shares of the strain that a subproblem leaves
# A subproblem is solved far enough once moving the multipliers is worth more (Rockafellar, 1976): its last few falls,
# or its next, are this share of the strain, and its gradient is this share of the next subproblem's.
LAST_FALLS, NEXT_FALL, GRADIENT = 0.1, 0.01, 0.3
LEASH = 0.5  # times the length of x: how much farther from its constraints a subproblem may stray
FIRST_REVIEW = 8  # iterations into a subproblem, and then at each doubling, its penalties are checked
MOST_RETREATS, MOST_GROWTHS = 8, 24
UPHILL = 4.0  # the margin by which a retreat makes the place that it leaves higher

# Why a subproblem is interrupted. No user sees these.
INTERRUPTED = -1
FAR_ENOUGH, TOO_STIFF, ASTRAY = (Stop(INTERRUPTED, why) for why in ("far enough", "too stiff", "astray"))


class Schedule:
    saved = ("units", "stiffness", "strain", "stuck", "growths", "retreats", "departure", "leash")

    def __init__(self, x: Vector, lagrangian: Lagrangian) -> None:
        self.lagrangian, self.units, self.stiffness = lagrangian, units_of(x), STIFFNESS
        self.strain = math.inf  # that the last subproblem left, under the present penalties
        self.stuck = self.growths = self.retreats = 0
        # Where the present subproblem began, and the violations beyond which it has gone astray.
        self.departure, self.leash = x, np.full(len(lagrangian.penalties), np.inf)

    def start(self, sample: Sample, multipliers: Vector) -> None:
        self.units, self.stiffness, self.strain, self.stuck = units_of(sample.x), STIFFNESS, math.inf, 0
        self._pose(sample, multipliers, first_penalties(sample, self.units))

    def interruption(self, sample: Sample, point: Point, trend: Trend, least_strain: float) -> Stop | None:
        """Why to leave the subproblem at this iterate, where it has the value and gradient of `point`."""
        lagrangian, steps = self.lagrangian, trend.steps
        if np.any(sample.violations > self.leash):
            return ASTRAY
        strain = lagrangian.strain(sample)
        if strain > least_strain and (trend.fall() < LAST_FALLS * strain or trend.expected < NEXT_FALL * strain):
            # Small falls alone may only mean that the method has jammed.
            jump = sample.pull(lagrangian.penalties * lagrangian.residuals(sample))
            if self._slope(sample, point.g) <= GRADIENT * self._slope(sample, point.g + jump):
                return FAR_ENOUGH
        if steps and largest(sample.x) > GROWTH * largest(self.units):  # the start was small by chance
            return TOO_STIFF
        if steps >= FIRST_REVIEW and steps.bit_count() == 1:
            penalties = next_penalties(sample, units_of(sample.x, self.units), lagrangian.penalties, self.stiffness)
            if np.any((GROWTH * penalties < lagrangian.penalties) & (lagrangian.estimates(sample) != 0)):
                return TOO_STIFF
        return None

    def advance(self, sample: Sample) -> None:
        """Move the multipliers, and stiffen the penalties if the last move did too little."""
        strain, residuals = self.lagrangian.strain(sample), self.lagrangian.residuals(sample)
        self.stuck = self.stuck + 1 if strain >= STUCK * self.strain else 0
        self.growths += (is_slow := strain >= SLOW * self.strain)
        self.rescale(sample, self.lagrangian.estimates(sample), GROWTH if is_slow else 1.0)
        self.strain = 0.5 * float((self.lagrangian.penalties * residuals * residuals).sum())

    def rescale(self, sample: Sample, multipliers: Vector, growth: float = 1.0) -> None:
        self.units, self.stiffness, self.strain = units_of(sample.x, self.units), self.stiffness * growth, math.inf
        penalties = next_penalties(sample, self.units, self.lagrangian.penalties, self.stiffness, growth)
        self._pose(sample, multipliers, penalties)

    def retreat(self, departure: Sample, astray: Sample) -> None:
        """f has drawn x away from the constraints. Pose the subproblem again, so stiff that no descent leads there."""
        lagrangian = self.lagrangian
        fall, strain = lagrangian.value(departure) - lagrangian.value(astray), lagrangian.strain(astray)
        growth = max(GROWTH, UPHILL * fall / strain if strain else 0.0)
        self.stiffness, self.strain, self.retreats = growth * self.stiffness, math.inf, self.retreats + 1
        self._pose(departure, lagrangian.multipliers, growth * lagrangian.penalties)

    def _pose(self, sample: Sample, multipliers: Vector, penalties: Vector) -> None:
        self.lagrangian, self.departure = Lagrangian(multipliers, penalties), sample.x
        reach = LEASH * np.sqrt(len(sample.x) * row_squares(sample, self.units))
        self.leash = np.where((reach > 0) & (self.retreats < MOST_RETREATS), 2 * sample.violations + reach, np.inf)

    def _slope(self, sample: Sample, g: Vector) -> float:
        return length(g * self.units * ~sample.problem.box.held(Point(sample.x, 0.0, g)))

"""Rules for the step η of MAG and LAG: the user's constant, or one that keeps itself stable."""

import math
from dataclasses import dataclass
from typing import ClassVar

from scipy_nesterov import stops
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.steps.heavy_ball import Rate
from scipy_nesterov.stops import Stop
from scipy_nesterov.vectors import Point, Secant, Vector, length

BLOW_UP = 1e12  # times the gain that the first step promised; a stable run overshoots by at most the condition number
UNSETTLED = 1e-3  # an iterate this share of the descent above the best one is not converging on it
FIRST_STEP = 0.01  # relative to x
GROWTH, BACK_OFF = 1.2, 0.5
STEEPEST_CUT = 0.01  # a step into an exponential wall overstates the curvature at its start without limit


@dataclass
class ConstantRate(Rate):
    saved: ClassVar[tuple[str, ...]] = ("best_f", "f", "promise", "since_best")

    objective: Objective
    given: float
    patience: float  # iterations without a new low, after which a run that is far above it has diverged
    best_f: float = math.nan
    f: float = math.nan
    promise: float = 0.0
    since_best: int = 0

    def start(self, point: Point) -> None:
        self.best_f = self.f = point.f
        self.promise, self.since_best = 0.0, 0

    def eta(self, f: float, m: Vector) -> float:
        return self.given

    def observe(self, move: Secant, m: Vector) -> None:
        self.f, self.promise = move.end.f, self.promise or -move.start_slope
        self.since_best = 0 if self.f < self.best_f else self.since_best + 1
        self.best_f = min(self.best_f, self.f)

    def verdict(self) -> Stop | None:
        excess, descent = self.f - self.best_f, self.objective.first_f - self.best_f
        blown_up = excess > BLOW_UP * max(self.promise, descent) > 0
        wandering = self.since_best > self.patience and excess > UNSETTLED * descent
        return stops.diverged(self.f, self.best_f) if blown_up or wandering else None

    def explain(self, stop: Stop, f: float) -> Stop:
        if stop.status != stops.NO_PROGRESS:
            return stop
        return stop.plus(f"`eta`={self.given:g} may not suit this problem; the default variant can choose it.")


@dataclass
class StableRate(Rate):
    """η grows slowly, and is held below 1 / L for the L seen over the last step (after Malitsky and Mishchenko, 2020).

    A step that goes uphill is taken back, and the momentum with it.
    """

    saved: ClassVar[tuple[str, ...]] = ("current",)

    objective: Objective
    beta1: float
    current: float = math.nan

    def start(self, point: Point) -> None:
        self.restart(point)

    def restart(self, point: Point) -> None:
        self.current = FIRST_STEP * max(length(point.x), 1.0) / (self.beta1 * length(point.g) or 1.0)

    def eta(self, f: float, m: Vector) -> float:
        return self.current

    def observe(self, move: Secant, m: Vector) -> Point | None:
        uphill = move.end.f > move.start.f + self.objective.noise.slack(move.start.f)
        change = self.beta1 * length(move.end.g - move.start.g)
        stable = length(move.s) / change if change else math.inf
        limit = (BACK_OFF if uphill else GROWTH) * self.current
        self.current = max(min(limit, stable), STEEPEST_CUT * self.current)
        return move.start if uphill else None

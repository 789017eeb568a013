"""Polyak's rule for η as published, for a whole objective and for batches."""

import math
from dataclasses import dataclass
from typing import ClassVar

from scipy_nesterov.control import stops
from scipy_nesterov.control.stops import Stop
from scipy_nesterov.steps.momentum import Rate
from scipy_nesterov.vectors import Point, Secant, Vector, dot

FIRST_WINDOW = 4  # batches
PLATEAU = 0.9  # a loss that keeps this share of itself while the count of batches doubles has stopped falling
FALSE_PLATEAU = 0.5  # removing the noise alone seldom cuts the loss to this share
DECAY_SPAN = 0.9  # the last share of the run; the rest has full steps, so that an early false alarm is free
BELOW_BOUND = 1e-9  # relative to the first loss: further below `f_star` than rounding can explain


def polyak_step(gap: float, m: Vector) -> float:
    """gap / ‖m‖², or 0 if there is no direction."""
    square = dot(m, m)
    return gap / square if square else 0.0


@dataclass
class Polyak(Rate):
    """η = β₁(f − f*) / ‖m‖²."""

    f_star: float
    beta1: float

    def eta(self, f: float, m: Vector) -> float:
        return polyak_step(self.beta1 * (f - self.f_star), m)

    def explain(self, stop: Stop, f: float) -> Stop:
        if stop.status != stops.NO_PROGRESS:
            return stop
        return stop.plus(f"The paper variant needs `f_star`={self.f_star:g} to be the true minimum.")


@dataclass
class BatchPolyak(Polyak):
    """η = min(β₁(f_S − f*) / c‖m‖², η_max)."""

    c: float
    eta_max: float

    def eta(self, f: float, m: Vector) -> float:
        return min(super().eta(f, m) / self.c, self.eta_max)


@dataclass
class DecayingBatchPolyak(BatchPolyak):
    """Scaled by (1 − k/K)² once the loss has reached a plateau.

    Polyak steps shrink by themselves only if the data can be fitted exactly. Otherwise they leave the noise floor of
    the paper's Theorem 2, which the decay removes.
    """

    saved: ClassVar[tuple[str, ...]] = ("count", "total", "earlier", "plateau", "first_gap", "gap")

    batches: int  # K
    count: int = 0
    total: float = 0.0  # of the gaps since the count was last a power of two
    earlier: float = math.inf  # their mean in the window before
    plateau: float = 0.0  # their mean when they stopped falling; 0 while they fall
    first_gap: float = math.nan
    gap: float = math.nan

    def start(self, point: Point) -> None:
        self.count, self.total, self.earlier, self.plateau = 0, 0.0, math.inf, 0.0
        self.first_gap = self.gap = point.f - self.f_star

    def eta(self, f: float, m: Vector) -> float:
        remaining = (1 - self.count / self.batches) / DECAY_SPAN if self.plateau else 1.0
        return max(super().eta(f, m), 0.0) * min(remaining, 1.0) ** 2

    def observe(self, move: Secant) -> None:
        self.gap = move.end.f - self.f_star
        self.count += 1
        self.total += self.gap
        if self.count & (self.count - 1):
            return
        mean, self.total = self.total / max(self.count // 2, 1), 0.0
        if mean < FALSE_PLATEAU * self.plateau:
            self.plateau = 0.0
        elif not self.plateau and self.count >= 2 * FIRST_WINDOW and mean > PLATEAU * self.earlier:
            self.plateau = mean
        self.earlier = mean

    def verdict(self) -> Stop | None:
        if self.gap < -BELOW_BOUND * abs(self.first_gap):
            return stops.not_a_lower_bound(self.f_star, self.f_star + self.gap)
        return None

    def explain(self, stop: Stop, f: float) -> Stop:
        return stop

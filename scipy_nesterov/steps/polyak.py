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
DECAY_POWER = 4  # the noise floor falls only in proportion to η, so most of the run should be spent on small steps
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
    """The default: the gap includes what earlier steps left open, and η decays once the loss stops falling.

    The paper bounds ⟨m, x − x*⟩ below by the newest gap alone, although each step closes only 1/c of it. Carrying the
    rest forward, as m carries the gradients, is a tighter bound (as in MoMo: Schaipp and others, 2024).

    Polyak steps shrink by themselves only if the data can be fitted exactly. Otherwise they leave the noise floor of
    the paper's Theorem 2, which scaling by (1 − k/K)⁴ removes.
    """

    saved: ClassVar[tuple[str, ...]] = ("count", "total", "earlier", "plateau", "first_gap", "gap", "bound")

    beta2: float
    batches: int  # K
    count: int = 0
    total: float = 0.0  # of the gaps since the count was last a power of two
    earlier: float = math.inf  # their mean in the window before
    plateau: float = 0.0  # their mean when they stopped falling; 0 while they fall
    first_gap: float = math.nan
    gap: float = math.nan
    bound: float = math.nan  # on ⟨m, x − x*⟩

    def start(self, point: Point) -> None:
        self.count, self.total, self.earlier, self.plateau = 0, 0.0, math.inf, 0.0
        self.first_gap = self.gap = point.f - self.f_star
        self.bound = self.beta1 * self.gap

    def eta(self, f: float, m: Vector) -> float:
        remaining = (1 - self.count / self.batches) / DECAY_SPAN if self.plateau else 1.0
        return min(polyak_step(max(self.bound, 0.0), m) / self.c, self.eta_max) * min(remaining, 1.0) ** DECAY_POWER

    def observe(self, move: Secant, m: Vector) -> None:
        self.gap = move.end.f - self.f_star
        self.bound = self.beta1 * self.gap + self.beta2 * max(self.bound + dot(m, move.s), 0.0)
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

"""Polyak's rule for η as published, for a whole objective and for batches."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from scipy_nesterov import stops
from scipy_nesterov.problem.batches import BatchObjective
from scipy_nesterov.steps.heavy_ball import Rate
from scipy_nesterov.stops import Stop
from scipy_nesterov.vectors import Point, Secant, Vector, dot

FIRST_WINDOW = 4  # batches
PLATEAU = 0.9  # a loss that keeps this share of itself while the count of batches doubles has stopped falling
FALSE_PLATEAU, EARLY = 0.5, 0.25  # a loss that halves again before the decay has taken hold was on no plateau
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
class DecayingBatchPolyak(Rate):
    """The default: the gap includes what earlier steps left open, and η decays once the loss stops falling.

    The paper bounds ⟨m, x − x*⟩ below by the newest gap alone, although each step closes only 1/c of it. Carrying the
    rest forward, as m carries the gradients, is a tighter bound (as in MoMo: Schaipp and others, 2024).

    Polyak steps shrink by themselves only if the data can be fitted exactly. Otherwise they leave the noise floor of
    the paper's Theorem 2, and a bias, since each batch sets its own step. So on a plateau η is the mean step there,
    the same for every batch, times (1 − k/K)⁴.
    """

    saved: ClassVar[tuple[str, ...]] = ("count", "gap", "bound", "sums", "earlier", "plateau", "steady")

    objective: BatchObjective
    published: BatchPolyak
    beta2: float
    batches: int  # K
    count: int = 0
    gap: float = math.nan
    bound: float = math.nan  # on ⟨m, x − x*⟩
    sums: Vector = field(default_factory=lambda: np.zeros(3))  # of gap, bound and ‖m‖², since k was a power of two
    earlier: float = math.inf  # the mean gap in the window before
    plateau: float = 0.0  # the mean gap when it stopped falling; 0 while it falls
    steady: float = math.nan  # η on the plateau

    def start(self, point: Point) -> None:
        self.count, self.sums, self.earlier, self.plateau = 0, np.zeros(3), math.inf, 0.0
        self.gap = point.f - self.published.f_star
        self.bound = self.published.beta1 * self.gap

    def eta(self, f: float, m: Vector) -> float:
        eta = min(polyak_step(max(self.bound, 0.0), m) / self.published.c, self.published.eta_max)
        remaining = (1 - self.objective.position / self.batches) / DECAY_SPAN
        return min(eta, self.steady * remaining**DECAY_POWER) if self.plateau and remaining < 1 else eta

    def observe(self, move: Secant, m: Vector) -> None:
        self.count += 1
        self.sums += self.gap, self.bound, dot(m, m)
        self.gap = move.end.f - self.published.f_star
        self.bound = self.published.beta1 * self.gap + self.beta2 * max(self.bound + dot(m, move.s), 0.0)
        if self.count & (self.count - 1):
            return
        gap, bound, square = (self.sums / max(self.count // 2, 1)).tolist()
        if gap < FALSE_PLATEAU * self.plateau and self.count <= EARLY * self.batches:
            self.plateau = 0.0
        elif not self.plateau and self.count >= 2 * FIRST_WINDOW and gap > PLATEAU * self.earlier and square:
            self.plateau, self.steady = gap, min(bound / square / self.published.c, self.published.eta_max)
        self.earlier, self.sums = gap, np.zeros(3)

    def verdict(self) -> Stop | None:
        if self.gap < -BELOW_BOUND * abs(self.objective.first_f - self.published.f_star):
            return stops.not_a_lower_bound(self.published.f_star, self.published.f_star + self.gap)
        return None

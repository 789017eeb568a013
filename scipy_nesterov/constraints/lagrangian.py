"""The augmented Lagrangian of Powell, Hestenes and Rockafellar, for lower ≤ c ≤ upper:

    L = f − λᵀr + ½ Σ ρr²,   r = clip(λ/ρ, c − upper, c − lower),   ∇L = ∇f − Jᵀλ₊,   λ₊ = λ − ρr.

r is the distance from the limit where a row is in play. Where it is not, λ₊ = 0.
"""

import math
from dataclasses import dataclass

import numpy as np

from scipy_nesterov.constraints.problem import Sample
from scipy_nesterov.vectors import Vector


@dataclass(frozen=True)
class Lagrangian:
    multipliers: Vector  # λ
    penalties: Vector  # ρ
    has_objective: bool = True

    def residuals(self, sample: Sample) -> Vector:
        least, most = sample.values - sample.problem.upper, sample.values - sample.problem.lower
        residuals: Vector = np.minimum(np.maximum(self.multipliers / self.penalties, least), most)
        return residuals

    def estimates(self, sample: Sample) -> Vector:
        """λ₊, in a form that is exactly 0 for a row that is not in play."""
        return self.penalties * (self.multipliers / self.penalties - self.residuals(sample))

    def strain(self, sample: Sample) -> float:
        """½ Σ ρr², the least by which the minimum of L rises when λ₊ replaces λ."""
        r = self.residuals(sample)
        return 0.5 * float((self.penalties * r * r).sum())

    def value(self, sample: Sample) -> float:
        r = self.residuals(sample)
        term = float((r * (0.5 * self.penalties * r - self.multipliers)).sum())
        return term + sample.f if self.has_objective and math.isfinite(term) else term

    def gradient(self, sample: Sample) -> Vector:
        pull = sample.pull(self.estimates(sample))
        if not self.has_objective:
            return -pull
        return np.subtract(sample.point.g if sample.point.jac is None else sample.point.jac, pull, out=pull)

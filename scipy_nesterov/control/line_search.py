"""Searches along a ray, bent by the box: weak Wolfe for the defaults, Armijo for the paper."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.vectors import Point, Secant, Vector, dot, secant

ARMIJO = 1e-3  # as in the first author's code for L-MoQ
# Once f is down to its rounding, a step is lower if it ends with less than this share of its starting slope, reversed
# (the approximate Wolfe test of Hager and Zhang, 2005).
OVERSHOOT = 0.8
GROWTH, LEAST_GROWTH, MOST_GROWTH = 10.0, 2.0, 100.0  # the first with no model to go by, the others as limits on one
RETREAT = 0.1  # from a value that is not finite
# A trial keeps this share of the bracket from either end, so that the bracket shrinks. Only the origin may be
# approached much faster, since a first trial can be too long by orders of magnitude.
MARGIN, ORIGIN_MARGIN = 0.1, 1e-3


class _Sample(NamedTuple):
    step: float
    f: float
    slope: float  # NaN where it is not known


@dataclass(frozen=True)
class LineSearch:
    objective: Objective
    maxls: int = 20
    c1: float = 1e-4
    c2: float = 0.9

    def armijo(self, origin: Point, direction: Vector) -> Secant | None:
        """Halve the unit step until f falls enough. Only the accepted point has its gradient taken."""
        for halvings in range(self.maxls):
            x = self.objective.admit(origin.x + 0.5**halvings * direction)
            promised = dot(origin.g, x - origin.x)
            if promised < 0 and -math.inf < self.objective.value(x) <= origin.f + ARMIJO * promised:
                move = secant(origin, self.objective.evaluate(x))
                if math.isfinite(move.end_slope):
                    return move
        return None

    def wolfe(self, origin: Point, direction: Vector, c1: float = 0.0) -> Secant | None:
        """A step, from 1, that lowers f enough and flattens the slope; failing that the lowest seen, or None."""
        objective, c1 = self.objective, max(c1, self.c1)
        slack = objective.noise.slack(origin.f)
        low, high = _Sample(0.0, origin.f, math.nan), None
        step = 1.0
        for _ in range(self.maxls):
            x = objective.admit(origin.x + (direction if step == 1 else step * direction))
            s = x - origin.x
            promised = dot(origin.g, s)
            if not low.step:
                low = _Sample(0.0, origin.f, promised / step)
            if not -math.inf < promised < 0:
                # Either the step is lost in the rounding of x, or it has overflowed, or the box has bent it uphill.
                lost = promised == 0 and not s.any()
                if lost and high:
                    break
                step, high = (step * MOST_GROWTH, None) if lost else (step * RETREAT, _Sample(step, math.inf, math.nan))
                continue

            f = objective.value(x)
            lower = -math.inf < f <= origin.f + c1 * promised and f < origin.f
            slope = math.nan
            if lower or not objective.differences:  # n calls are too many to spend on a point that is too high
                end = objective.evaluate(x)
                end_slope = dot(end.g, s)
                lower = math.isfinite(end_slope) and (
                    lower or (-slack <= f - origin.f <= slack and end_slope <= -OVERSHOOT * promised)
                )
                slope = end_slope / step
                if lower and end_slope < self.c2 * promised and objective.box.bounded:
                    slope = dot(end.g, direction * ((x > objective.box.lower) & (x < objective.box.upper)))
                if lower and slope * step >= self.c2 * promised:
                    return Secant(origin, end, s, promised, end_slope)
                del end
            elif -promised < objective.differences.resolution(origin, s):
                break

            sample = _Sample(step, f, slope)
            if not lower or f > low.f + slack:
                high = sample
            elif high:
                low = sample
            else:
                step, low = _extrapolate(low, sample), sample
                continue
            step = _interpolate(low, high)
        if low.f < origin.f - slack:
            return secant(origin, objective.evaluate(objective.admit(origin.x + low.step * direction)))
        return None


def _extrapolate(behind: _Sample, here: _Sample) -> float:
    minimum = _cubic_minimum(behind, here)
    if not minimum > here.step:
        return GROWTH * here.step
    return min(max(minimum, LEAST_GROWTH * here.step), MOST_GROWTH * here.step)


def _interpolate(low: _Sample, high: _Sample) -> float:
    width = high.step - low.step
    if not math.isfinite(high.f):
        return low.step + (0.5 if low.step else RETREAT) * width
    minimum = _cubic_minimum(low, high)
    bend = high.f - low.f - low.slope * width
    if bend > 0 and (high.f > low.f or math.isnan(minimum)):
        # On a steep rise the cubic stays too far out. The remedy is that of Moré and Thuente (1994).
        parabola = low.step - low.slope * width * width / (2 * bend)
        minimum = parabola if math.isnan(minimum) else min(minimum, 0.5 * (minimum + parabola))
    share = (minimum - low.step) / width if width and math.isfinite(minimum) else 0.5
    return low.step + width * min(max(share, MARGIN if low.step else ORIGIN_MARGIN), 1 - MARGIN)


def _cubic_minimum(a: _Sample, b: _Sample) -> float:
    """Of the cubic through two samples (Nocedal and Wright, equation 3.59); NaN if there is none."""
    try:
        d1 = a.slope + b.slope - 3 * (a.f - b.f) / (a.step - b.step)
        d2 = math.copysign(math.sqrt(d1 * d1 - a.slope * b.slope), b.step - a.step)
        return b.step - (b.step - a.step) * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    except (ValueError, ZeroDivisionError):
        return math.nan

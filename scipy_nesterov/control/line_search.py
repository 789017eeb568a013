"""Searches along a ray, bent by the box: weak Wolfe for the defaults, Armijo for the paper."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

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
NEAR_ENOUGH = 1.3  # by values alone, a step within this factor of the minimum is not worth another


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
        first = min(self.objective.box.longest_step(direction), 1.0)
        for halvings in range(self.maxls):
            x = self.objective.box.admit(origin.x + first * 0.5**halvings * direction)
            promised = dot(origin.g, x - origin.x)
            if promised < 0 and -math.inf < self.objective.value(x) <= origin.f + ARMIJO * promised:
                move = secant(origin, self.objective.evaluate(x))
                if math.isfinite(move.end_slope):
                    return move
        return None

    def search(self, origin: Point, direction: Vector, c1: float = 0.0) -> Secant | None:
        """A step, from 1, that lowers f enough and is not needlessly short; failing that the lowest seen, or None."""
        search = self._by_values if self.objective.differences else self._wolfe
        return search(origin, direction, max(c1, self.c1))

    def _wolfe(self, origin: Point, direction: Vector, c1: float) -> Secant | None:
        objective, box = self.objective, self.objective.box
        slack = objective.noise.slack(origin.f)
        low = high = None
        step, longest = 1.0, box.longest_step(direction)
        for _ in range(self.maxls):
            if not (trial := self._trial(origin, direction, min(step, longest), may_grow=not high)):
                break
            step, x, s, promised = trial
            end = objective.evaluate(x)
            end_slope, rise = dot(end.g, s), end.f - origin.f
            lower = math.isfinite(end_slope) and (
                -math.inf < rise <= c1 * promised or (abs(rise) <= slack and end_slope <= -OVERSHOOT * promised)
            )
            slope = end_slope
            if lower and slope < self.c2 * promised and box.bounded:  # what has reached a bound can go no further
                slope = step * dot(end.g, direction * ((x > box.lower) & (x < box.upper)))
            if lower and (slope >= self.c2 * promised or step >= longest):
                return Secant(origin, end, s, promised, end_slope)

            sample = _Sample(step, end.f, slope / step)
            del end, trial, x, s  # at large n, the objective needs the room
            low = low if low and low.step else _Sample(0.0, origin.f, promised / step)
            if not lower or sample.f > low.f + slack:
                high = sample
            elif high:
                low = sample
            else:
                step, low = _extrapolate(low, sample), sample
                continue
            step = _interpolate(low, high)
        if low and low.f < origin.f - slack:
            return secant(origin, objective.evaluate(objective.box.admit(origin.x + low.step * direction, origin.x)))
        return None

    def _by_values(self, origin: Point, direction: Vector, c1: float) -> Secant | None:
        """A value costs one call and a difference gradient n, so values alone bring the step near the minimum."""
        objective, differences = self.objective, self.objective.differences
        assert differences
        slack = objective.noise.slack(origin.f)
        best_x, best_f, best_step, stretch = None, origin.f, 0.0, 1.0
        longest, near_enough = objective.box.longest_step(direction), min(NEAR_ENOUGH, 1 + self.c2)
        step, too_long = min(longest, 1.0), math.inf
        for _ in range(self.maxls):
            if not (trial := self._trial(origin, direction, step, may_grow=too_long == math.inf)):
                break
            step, x, s, promised = trial
            f = objective.value(x)
            if -math.inf < f < min(best_f, origin.f + c1 * promised):
                best_x, best_f, best_step = x, f, step
                bend = f - origin.f - promised
                stretch = min(-0.5 * promised / bend, GROWTH) if bend > 0 else GROWTH  # to the parabola's minimum
            elif step < best_step or (
                best_x is None
                and (-promised < slack or (differences.axes is None and np.all(abs(s) < differences.steps(x))))
            ):
                break
            else:
                too_long = step
            if best_x is None:
                step = _interpolate(_Sample(0.0, origin.f, promised / step), _Sample(step, f, math.nan))
                continue
            step = min(stretch * best_step, math.sqrt(best_step * too_long), longest)
            if 1 / near_enough < step / best_step < near_enough or origin.f - best_f <= slack:
                break
        if best_x is None:
            return None
        move = secant(origin, objective.differentiate(best_x, best_f))
        return move if math.isfinite(move.end_slope) else None

    def _trial(
        self, origin: Point, direction: Vector, step: float, may_grow: bool
    ) -> tuple[float, Vector, Vector, float] | None:
        """The step, the point, the displacement, and the fall that the slope promises over it. This makes no call."""
        for _ in range(self.maxls):
            x = self.objective.box.admit(origin.x + (direction if step == 1 else step * direction), origin.x)
            s = x - origin.x
            promised = dot(origin.g, s)
            if -math.inf < promised < 0:
                return step, x, s, promised
            if s.any():  # the step has overflowed, or the box has bent it uphill
                step, may_grow = step * RETREAT, False
            elif may_grow:  # it is lost in the rounding of x
                step *= MOST_GROWTH
            else:
                break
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

"""Experiments around a point at which a run is about to end."""

import math
from functools import cached_property, partial

import numpy as np

from scipy_nesterov import stops
from scipy_nesterov.control.line_search import LineSearch
from scipy_nesterov.control.yardstick import TRIFLE
from scipy_nesterov.problem.noise import NOISE_MARGIN, measure
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.stops import Stop
from scipy_nesterov.vectors import Mask, Point, Vector, dot, largest, scatter, secant

LEAST_NUDGE, MOST_NUDGE = 1e-4, 0.05  # relative to the size of each variable
LEVEL = 1e-6  # ε in relative terms: a gradient that meets it too needs no nudge downhill
FIT = 0.002  # over a nudge, the defect of a smooth function is far below this share of its curvature
NOISIER = 4.0  # a run goes on if the measured noise differs from the assumed one by this factor
MUCH_NOISIER = 1e3  # forward differences that underrated the noise by this much get another chance
RUNGS = (1.0, 0.1, 0.01)  # shares of a nudge, at which the slope of f is measured
AGREEMENT = 0.2  # between two measurements of a slope
LEAST_SHIFT = 0.003  # an error in the slope matters if it moves the minimiser by this share of a nudge
BIAS = 10.0  # times gtol; the curvature behind it is only an average over the variables
ROUNDED = 1e-7  # a rounding error in the gradient that is well below ε
BENT = 0.1  # a larger one is harmless if the curvature over a step shows at this share of the noise
UNREALISED = 100.0  # a line search on a smooth f gains more than this fraction of what a parabola offers
TIERS, HIDDEN = 3, 0.01  # a variable with under this share of a step's promise was not really tried by it
JUMP = 100.0  # times the slack: a rise that is no noise


class Inquest:
    def __init__(self, objective: Objective, point: Point, sizes: Vector, scale: float) -> None:
        self._objective, self._point, self._sizes, self._scale = objective, point, sizes, scale

    @property
    def _slack(self) -> float:
        return self._objective.noise.slack(self._point.f)

    @property
    def _blur(self) -> float:
        """The slack, and what the rounding of x adds to it."""
        point = self._point
        return self._slack + NOISE_MARGIN * self._objective.noise.precision * dot(abs(point.g), abs(point.x))

    @property
    def _slope(self) -> float:
        """The steepest, in relative terms."""
        return largest(self._objective.box.free_gradient(self._point) * self._sizes)

    @cached_property
    def _reach(self) -> float:
        """The relative length of a nudge. The fourth root leaves its effect on f well clear of the noise."""
        f = self._point.f
        precision = self._objective.noise.level(f) / (self._scale or abs(f) or 1.0)
        return float(min(max(precision**0.25, LEAST_NUDGE), MOST_NUDGE))

    @cached_property
    def _direction(self) -> Vector:
        """As large as x, with no pattern, and leaving alone what the gradient presses against a bound."""
        point, box = self._point, self._objective.box
        direction = self._sizes * scatter(len(point.x))
        if box.bounded:
            direction *= ~box.held(point) | ((point.g == 0) & (point.jac is None))
        return box.turn_inward(point.x, self._reach * direction) / self._reach

    @cached_property
    def _scattered_rise(self) -> float:
        return self._rise(self._reach * self._direction)

    def distance(self) -> float:
        """One call, shared with the next two tests: how far x is from a zero of the gradient, in relative terms."""
        curvature = 2 * self._scattered_rise / self._reach**2 / len(self._sizes)
        return self._slope / curvature if curvature > 0 else math.inf

    def gradient_fits(self) -> bool:
        """One call: whether f and the gradient agree over a nudge."""
        move = secant(self._point, self._objective.evaluate(self._shifted(self._reach * self._direction)))
        return not abs(move.defect) > FIT * abs(move.curvature) + self._slack

    def differences_suffice(self, gtol: float) -> bool:
        """One call, for the curvature: whether both errors of forward differences are small enough to stop on."""
        differences = self._objective.differences
        assert differences
        if not self._point.g.any():  # f may be too coarse for the steps to have moved it
            return False
        if not differences.can_turn_central:
            return True
        nudge = self._reach * self._direction
        if not nudge.any() or self._scattered_rise < -self._slack:
            return not nudge.any()
        unit = min(self._scale, 1.0) or 1.0  # so that small units of f do not pass for small errors
        steps, noise = differences.steps(self._point.x), self._objective.noise.level(self._point.f)
        moved = nudge != 0
        bends = self._scattered_rise / moved.sum() * (steps[moved] / nudge[moved]) ** 2  # of f, over each step
        unbiased = largest(bends / steps[moved]) <= BIAS * gtol * unit
        return bool(unbiased and (noise / steps.min() <= ROUNDED * unit or bends.min() >= BENT * noise))

    def offers_more(self, stuck: Mask | None, at_floor: bool) -> bool:
        """One call: whether f keeps falling over a whole nudge downhill, or, `at_floor`, could fall measurably."""
        if (stuck is None and self._slope <= LEVEL * self._scale) or (nudge := self._downhill(stuck)) is None:
            return False
        rise = self._rise(nudge)
        keeps_falling = -math.inf < rise < min(0.5 * dot(self._point.g, nudge), -self._slack)
        return keeps_falling or (at_floor and not self._is_floor(nudge, rise, 0.0))

    def descend(self, stuck: Mask | None) -> Point | None:
        """A clearly lower point, by steepest descent in relative terms.

        Among stuck variables, the steepest can hide the rest. So if they yield nothing, the others get a turn.
        """
        for _ in range(TIERS):
            if (nudge := self._downhill(stuck)) is None:
                break
            move = LineSearch(self._objective).search(self._point, nudge)
            if move and move.end.f < self._point.f - self._slack:
                return move.end
            if stuck is None:
                break
            shares = abs(self._point.g * nudge)
            stuck = stuck & (shares < HIDDEN * shares.max())
        return None

    def sharpen(self, remeasure: bool) -> Point | None:
        """Measure the noise and refit the differences. Returns the point anew, if that has changed anything."""
        objective, point = self._objective, self._point
        noise, differences = objective.noise, objective.differences
        can_turn_central = differences is not None and differences.can_turn_central
        level, slack = noise.level(point.f), self._slack
        if remeasure:
            noise.measured = measure(self._rise, self._direction)
        if differences is None:
            return point if self._slack > NOISIER * slack or NOISIER * noise.level(point.f) < level else None
        if not (remeasure or can_turn_central):
            return None
        central = differences.central or (can_turn_central and noise.level(point.f) <= MUCH_NOISIER * level)
        refit = partial(differences.refit, central=central, scale=self._scale)
        sharper = objective.differentiate(point.x, point.f, refit)
        return sharper if sharper.is_finite() and (can_turn_central or not np.array_equal(sharper.g, point.g)) else None

    def wrong_gradient(self) -> Stop | None:
        """A wrong gradient errs by opposite amounts in opposite directions, which a kink does not."""
        if self._objective.differences or not (ahead := self._slope_error(self._direction)):
            return None
        if abs(ahead + self._slope_error(-self._direction)) > AGREEMENT * abs(ahead):
            return None
        claimed = dot(self._point.g, self._direction)
        return stops.wrong_gradient(claimed, claimed + ahead)

    def fault(self, gnorm: float, gtol: float, gained: float) -> Stop | None:
        """What keeps the run from going on, unless that is the precision of f. `gained` is what `descend` found."""
        if stop := self.wrong_gradient():
            return stop
        if (nudge := self._downhill(None)) is None:
            return None
        far, near = self._rise(nudge), self._rise(RUNGS[-1] * nudge)
        if not math.isfinite(near) or near > max(0.5 * far, JUMP * self._blur):
            return stops.edge(gnorm) if gnorm > gtol else None
        return None if self._is_floor(nudge, far, gained) else stops.kink(gnorm)

    def _is_floor(self, nudge: Vector, rise: float, gained: float) -> bool:
        """At the floor, the parabola through a nudge has nothing to offer. Beside a kink it offers much, in vain."""
        promised = -dot(self._point.g, self._shifted(nudge) - self._point.x)
        offer = promised * (promised / (4 * (rise + promised))) if rise > -0.5 * promised else promised
        return offer <= UNREALISED * (self._blur + gained) + TRIFLE * self._scale

    def _slope_error(self, direction: Vector) -> float:
        """The one-sided slope of f less what the gradient says; 0 unless that is steady and matters."""
        errors = []
        for step in (self._reach * rung for rung in RUNGS):
            x = self._shifted(step * direction)
            if not (rise := self._objective.value(x) - self._point.f):  # f is too coarse to have a slope here
                return 0.0
            errors.append((rise - dot(self._point.g, x - self._point.x)) / step)
        # Curvature adds a term in proportion to the step, which each pair of rungs cancels.
        coarse, fine = ((errors[k + 1] - RUNGS[1] * errors[k]) / (1 - RUNGS[1]) for k in (0, 1))
        steady = abs(coarse - fine) <= AGREEMENT * abs(fine) and abs(fine) * step > self._slack
        return fine if steady and abs(fine) > LEAST_SHIFT * abs(errors[0] - fine) else 0.0

    def _downhill(self, stuck: Mask | None) -> Vector | None:
        g, sizes = self._objective.box.free_gradient(self._point), self._sizes
        if stuck is not None:
            # A variable that has hardly moved has not shown its size. Take 1, unless its slope says much less.
            sizes = np.where(stuck, np.maximum(sizes, np.fmin((self._scale or math.inf) / abs(g), 1.0)), 0.0)
        relative = g * sizes
        steepest = largest(relative)
        return -self._reach * sizes * (relative / steepest) if 0 < steepest < math.inf else None

    def _shifted(self, offset: Vector) -> Vector:
        return self._objective.admit(self._point.x + offset)

    def _rise(self, offset: Vector) -> float:
        x = self._shifted(offset)
        return 0.0 if np.array_equal(x, self._point.x) else self._objective.value(x) - self._point.f

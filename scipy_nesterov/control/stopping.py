"""When a run ends, and with which verdict. ε and k_max are enforced here and nowhere else."""

import math

import numpy as np

from scipy_nesterov import stops
from scipy_nesterov.control.verdict import Finding
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.problem.options import Options
from scipy_nesterov.stops import Stop
from scipy_nesterov.vectors import Point, Secant, largest, length

GTOL = 1e-6
MAXITER = 10_000
DIVERGED = 1e15  # times the size of x0: by then x0 is lost in the rounding of x
BOTTOMLESS = 1e50  # times the size of f or its gradient at x0, for an f that overflows long before x is large
SENTINEL = 1e30  # what objectives return for "not defined here"


def relative_change(before: float, after: float) -> float:
    """What `ftol` bounds, as in L-BFGS-B."""
    return abs(before - after) / max(abs(before), abs(after), 1.0)


class PlainStopping:
    """The tests that users set, taken at their word. This is the papers' rule."""

    saved: tuple[str, ...] = ("gnorm", "fall", "stride", "most_x", "least_f", "restarted_at")

    def __init__(self, options: Options, objective: Objective, norm: float = math.inf, xrtol: float = 0.0) -> None:
        self.objective = objective
        self.given_gtol = options.tol if options.gtol is None else options.gtol
        self.gtol = GTOL if self.given_gtol is None else self.given_gtol
        self.maxiter = MAXITER if options.maxiter is None else options.maxiter
        self._ftol, self._xrtol, self._norm = options.ftol, xrtol, norm
        self.gnorm = self.fall = self.stride = self.most_x = self.least_f = math.nan
        self.restarted_at = math.inf

    @property
    def goal(self) -> float | None:
        """The gradient that the run has to reach, if any."""
        return self.gtol

    def start(self, point: Point) -> None:
        if not point.is_finite() or (point.f >= SENTINEL and not point.g.any()):
            raise stops.Halt(stops.not_finite(point.f))
        self.gnorm, self.most_x = self.gradient_norm(point), DIVERGED * max(largest(point.x), 1.0)
        self.least_f = -BOTTOMLESS * max(abs(self.objective.first_f), self.gnorm, 1.0)

    def record(self, previous: Point, point: Point, nit: int, move: Secant | None) -> None:
        """Take note of an iteration, or of a new gradient for the same x. This never calls the objective."""
        self.gnorm = self.gradient_norm(point)
        if point.x is not previous.x:
            if self._ftol:
                self.fall = relative_change(previous.f, point.f)
            if self._xrtol:
                self.stride = length(point.x - previous.x) / (self._xrtol + length(point.x))

    def review(self, point: Point, best: Point, nit: int, stalled: bool) -> Stop | Finding | None:
        """Why to stop, or how to go on, or None to take the next step. `stalled` says that no step was found."""
        if self.objective.box.all_fixed:
            return stops.ALL_FIXED
        if stop := self._met() or self._runaway(point):
            return stop
        return stops.MAXITER if nit >= self.maxiter else self._judge(point, nit, stalled)

    def _met(self) -> Stop | None:
        return stops.GTOL if self.gnorm <= self.gtol else self._met_by_steps()

    def _met_by_steps(self) -> Stop | None:
        if self._ftol and self.fall <= self._ftol:
            return stops.FTOL
        return stops.XRTOL if self._xrtol and self.stride <= self._xrtol else None

    def conclude(self, last: Point, best: Point, stop: Stop) -> tuple[Point, Stop]:
        """The point to report: the one that passed a test, or else the best."""
        return last if stop.status == stops.CONVERGED and stop is not stops.REACHED_F_STAR else best, stop

    def gradient_norm(self, point: Point) -> float:
        projected = self.objective.box.projected_gradient(point)
        return largest(projected) if self._norm == math.inf else float(np.linalg.norm(projected, self._norm))

    def _runaway(self, point: Point) -> Stop | None:
        """Only a variable with no bound ahead of it can run away."""
        if largest(point.x) <= self.most_x and point.f >= self.least_f:
            return None
        box, first_f = self.objective.box, self.objective.first_f
        open_ended = np.where(point.g > 0, box.lower == -np.inf, box.upper == np.inf)
        if not open_ended.any() or (
            (reach := largest(point.x * open_ended)) <= self.most_x and point.f >= self.least_f
        ):
            return None
        return stops.unbounded(point.f, reach) if point.f < first_f else stops.diverged(point.f, first_f)

    def _judge(self, point: Point, nit: int, stalled: bool) -> Stop | Finding | None:
        if not stalled:
            return None
        if point.f >= self.restarted_at:
            return stops.stalled(self.gnorm, self.gtol)
        better = self.objective.refine(point, 0.0) or point
        self.restarted_at = point.f
        return Finding(better)

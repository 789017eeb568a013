"""When a run ends, and with which verdict. ε and k_max are enforced here and nowhere else."""

import math
from typing import NamedTuple

import numpy as np

from scipy_nesterov.control import stops
from scipy_nesterov.control.inquest import Inquest
from scipy_nesterov.control.stops import Stop
from scipy_nesterov.control.yardstick import Yardstick
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.problem.options import Options
from scipy_nesterov.vectors import Point, Vector, largest, length

GTOL = 1e-6
MAXITER = 10_000
DIVERGED = 1e15  # times the size of x0: by then x0 is lost in the rounding of x
SENTINEL = 1e30  # what objectives return for "not defined here"
# The relative distance to the minimiser at which x has settled. Where the gradient is far below ε, or still above it,
# ε has no say in these units, and the second figure applies.
SETTLED, SETTLED_ALONE = 1e-5, 1e-7
FAR_BELOW = 0.01
AT_FLOOR = 2  # iterations in a row that change f by no more than its rounding
STALE = 1e3  # the noise is measured again once f has fallen by this many times its slack
MOST_DETOURS = 40
WORTH_A_FAULT = 1e-4  # the share of the scale of f that a detour must gain, for a run to go on past a fault


class Remedy(NamedTuple):
    """Go on from `point`, which is a better gradient for the same x, or a lower x. With `sizes`, start afresh."""

    point: Point
    sizes: Vector | None = None


class PlainStopping:
    """The tests that users set, taken at their word. This is the papers' rule."""

    saved: tuple[str, ...] = ("gnorm", "fall", "stride", "first_size", "remedied_at")

    def __init__(self, options: Options, objective: Objective, norm: float = math.inf, xrtol: float = 0.0) -> None:
        self.objective = objective
        self.given_gtol = options.tol if options.gtol is None else options.gtol
        self.gtol = GTOL if self.given_gtol is None else self.given_gtol
        self.maxiter = MAXITER if options.maxiter is None else options.maxiter
        self._ftol, self._xrtol, self._norm = options.ftol, xrtol, norm
        self._trusts_gtol = True
        self.gnorm = self.fall = self.stride = self.first_size = math.nan
        self.remedied_at = math.inf

    def start(self, point: Point) -> None:
        self.first_size = max(largest(point.x), 1.0)
        self.gnorm = self.gradient_norm(point)

    def record(self, previous: Point, point: Point, nit: int) -> None:
        """Take note of an iteration, or of a new gradient for the same x. This never calls the objective."""
        self.gnorm = self.gradient_norm(point)
        if point.x is not previous.x:
            self.fall = abs(previous.f - point.f) / max(abs(previous.f), abs(point.f), 1.0)
            if self._xrtol:
                self.stride = length(point.x - previous.x) / (self._xrtol + length(point.x))

    def review(self, point: Point, nit: int, stalled: bool) -> Stop | Remedy | None:
        """Why to stop, or how to go on, or None to take the next step. `stalled` says that no step was found."""
        if not nit and (stop := self._review_start(point)):
            return stop
        if self._trusts_gtol and self.gnorm <= self.gtol:
            return stops.GTOL
        if self._ftol and self.fall <= self._ftol:
            return stops.FTOL
        if self._xrtol and self.stride <= self._xrtol:
            return stops.XRTOL
        if nit >= self.maxiter:
            return stops.MAXITER
        if (reach := largest(point.x)) > DIVERGED * self.first_size:
            return stops.unbounded(point.f, reach)
        return self._judge(point, nit, stalled)

    def conclude(self, last: Point, best: Point, stop: Stop) -> tuple[Point, Stop]:
        """The point to report: the one that passed a test, or else the best."""
        return last if stop.status == stops.CONVERGED and stop is not stops.REACHED_F_STAR else best, stop

    def gradient_norm(self, point: Point) -> float:
        projected = self.objective.box.projected_gradient(point)
        return largest(projected) if self._norm == math.inf else float(np.linalg.norm(projected, self._norm))

    def _review_start(self, point: Point) -> Stop | None:
        if not point.is_finite() or (point.f >= SENTINEL and not point.g.any()):
            return stops.not_finite(point.f)
        return stops.ALL_FIXED if self.objective.box.all_fixed else None

    def _judge(self, point: Point, nit: int, stalled: bool) -> Stop | Remedy | None:
        if not stalled:
            return None
        sizes = np.maximum(abs(point.x), 1.0)
        if self.objective.differences and (sharper := Inquest(self.objective, point, sizes, 0.0).sharpen(False)):
            return Remedy(sharper)
        if point.f < self.remedied_at:
            self.remedied_at = point.f
            return Remedy(point, sizes)
        return stops.stalled(self.gnorm, self.gtol)


class GuardedStopping(PlainStopping):
    """The default rule: a small gradient is only a claim, and a stall is examined for its cause."""

    saved = (*PlainStopping.saved, "yardstick", "settled", "unresolved", "idle", "marks", "detours")

    def __init__(
        self, options: Options, objective: Objective, patience: int, norm: float = math.inf, xrtol: float = 0.0
    ) -> None:
        super().__init__(options, objective, norm, xrtol)
        self._trusts_gtol = self.given_gtol is not None
        self._patience = patience
        self.yardstick = Yardstick(objective.size)
        self.settled = False
        self.unresolved = 0  # iterations in a row over which f changed by less than it can resolve
        self.idle = 0  # iterations since f or the gradient last passed its mark
        self.marks = np.full(2, np.inf)
        self.detours = 0

    def start(self, point: Point) -> None:
        super().start(point)
        self.yardstick.start(point)
        self.marks = np.array([point.f, self.gnorm])
        self.settled = self.gnorm <= GTOL  # no step has suggested otherwise

    def record(self, previous: Point, point: Point, nit: int) -> None:
        super().record(previous, point, nit)
        if point.x is previous.x:
            self.settled = self.settled and self.gnorm <= GTOL
            self.idle = self.unresolved = 0
            return
        self.yardstick.record(point, nit)
        noise = self.objective.noise
        f_mark, gnorm_mark = self.marks.tolist()
        self.idle += 1
        if (
            point.f < f_mark - max(noise.level(point.f), self.yardstick.trifle(point.f))
            or self.gnorm < 0.5 * gnorm_mark
        ):
            self.marks, self.idle = np.array([min(point.f, f_mark), min(self.gnorm, gnorm_mark)]), 0
        self.unresolved = self.unresolved + 1 if abs(previous.f - point.f) <= noise.slack(point.f) else 0
        self.settled = (self.gnorm <= GTOL or self.unresolved >= AT_FLOOR) and self.yardstick.has_settled(
            previous, point, self.objective.box, SETTLED if FAR_BELOW * GTOL <= self.gnorm <= GTOL else SETTLED_ALONE
        )

    def _judge(self, point: Point, nit: int, stalled: bool) -> Stop | Remedy | None:
        claimed = not self._trusts_gtol and (self.settled or not self.gnorm)
        stalled = stalled or self.idle > self._patience or (self.unresolved >= AT_FLOOR and self._doubts_floor(point))
        if not (claimed or stalled):
            return None
        inquest = Inquest(self.objective, point, self.yardstick.sizes(point), self.yardstick.scale(point.f))
        return self._after_stall(inquest, point) if stalled else self._after_claim(inquest, point)

    def _doubts_floor(self, point: Point) -> bool:
        """Differences cannot go on where f has stopped changing, and a noise measured higher up may no longer hold."""
        noise = self.objective.noise
        stale = noise.measured > 0 and point.f < self.remedied_at - STALE * noise.slack(point.f)
        return stale or (self.objective.differences is not None and not self.settled)

    def _after_claim(self, inquest: Inquest, point: Point) -> Stop | Remedy:
        """Two calls, unless one of them finds something amiss."""
        if self.objective.differences:
            if not inquest.differences_suffice(max(self.gnorm, GTOL)) and (sharper := self._sharpen(inquest, point)):
                return sharper
        elif not inquest.gradient_fits() and (fault := inquest.wrong_gradient()):
            return fault
        stuck = self.yardstick.stuck(point, self.objective.box)
        if inquest.slope_holds(stuck, self.yardstick.trifle(point.f)) and (lower := inquest.descend(stuck)):
            return self._detour(lower, point)
        return self._success(point)

    def _after_stall(self, inquest: Inquest, point: Point) -> Stop | Remedy:
        if sharper := self._sharpen(inquest, point):
            return sharper
        stuck = self.yardstick.stuck(point, self.objective.box)
        lower = inquest.descend(None) or (inquest.descend(stuck) if stuck is not None else None)
        if lower and point.f - lower.f > WORTH_A_FAULT * self.yardstick.scale(point.f):
            return self._detour(lower, point)
        if fault := inquest.fault(self.gnorm, self.gtol):
            return fault
        return self._detour(lower, point) if lower else self._success(point)

    def _sharpen(self, inquest: Inquest, point: Point) -> Remedy | None:
        differences, noise = self.objective.differences, self.objective.noise
        # Forward differences that have brought the gradient down were not misled by noise: they have had their day.
        served = (
            differences and differences.can_turn_central and self.yardstick.stuck(point, self.objective.box) is None
        )
        remeasure = not served and point.f < self.remedied_at - noise.slack(point.f)
        sharper = inquest.sharpen(remeasure)
        if remeasure:
            self.remedied_at = point.f
        return Remedy(sharper) if sharper else None

    def _detour(self, lower: Point, point: Point) -> Stop | Remedy:
        if point.f - lower.f <= self.yardstick.trifle(point.f) and self.gnorm <= self.gtol:
            return self._success(point)
        self.detours += 1
        if self.detours > MOST_DETOURS:
            return stops.stalled(self.gnorm, self.gtol)
        self.idle = 0
        return Remedy(lower, self.yardstick.sizes(lower))

    def _success(self, point: Point) -> Stop:
        return stops.GTOL if self.gnorm <= self.gtol else stops.floor(self.gnorm, self.objective.noise.level(point.f))

"""The stopping rule for batches, where a small gradient means nothing until it is taken over all samples."""

import math

import numpy as np

from scipy_nesterov import stops
from scipy_nesterov.control.stopping import PlainStopping, relative_change
from scipy_nesterov.problem.batches import BatchObjective
from scipy_nesterov.problem.options import Options
from scipy_nesterov.stops import Stop
from scipy_nesterov.vectors import Point, Secant, largest

SETTLED, STUCK = 1e-5, 1e-3


class EpochStopping(PlainStopping):
    saved = (*PlainStopping.saved, "first", "epoch_loss", "last_epoch_loss")
    objective: BatchObjective

    def __init__(self, options: Options, objective: BatchObjective, batches: int, f_star: float) -> None:
        super().__init__(options, objective)
        self._batches, self._f_star = batches, f_star
        self._guarded = self.given_gtol is None and not options.as_published
        self.maxiter = math.inf if options.maxiter is None else options.maxiter
        self.first: Point | None = None
        self.epoch_loss, self.last_epoch_loss = 0.0, math.nan

        self._cap, per_pass = objective.maxfun, objective.per_epoch
        per_batch = 1 + (objective.size * (1 + objective.differences.central) if objective.differences else 0)
        if self._cap < per_pass + 1:
            raise ValueError(f"`maxfun` must be at least {per_pass + 1}, to cover a final pass over all batches.")
        # A tight budget goes to the final pass and to training, before it goes to valuing the start.
        final_pass = per_pass * per_batch if self._cap >= (per_pass + 1) * per_batch else per_pass
        self._values_start = self._cap >= 2 * (final_pass + per_pass)
        objective.maxfun -= final_pass + self._values_start * per_pass

    def start(self, point: Point) -> None:
        super().start(point)
        self.first = point

    def record(self, previous: Point, point: Point, nit: int, move: Secant | None) -> None:
        self.gnorm = self.gradient_norm(point)
        self.epoch_loss += previous.f / self.objective.per_epoch
        if nit % self.objective.per_epoch == 0:
            self.fall = relative_change(self.last_epoch_loss, self.epoch_loss)
            self.last_epoch_loss, self.epoch_loss = self.epoch_loss, 0.0

    def conclude(self, last: Point, best: Point, stop: Stop) -> tuple[Point, Stop]:
        objective, first = self.objective, self.first or last
        # A resumed run may have spent the cap already, and still owes the values of the final pass.
        objective.maxfun, objective.maxtime = max(self._cap, objective.nfev + objective.per_epoch), None
        affordable = self._values_start and objective.nfev + 2 * objective.per_epoch <= self._cap
        first_f = first.f
        if affordable and not np.array_equal(first.x, last.x):
            first_f = objective.over_all_samples(first.x, with_gradient=False).f
        point = objective.over_all_samples(last.x, with_gradient=True)
        gnorm = self.gradient_norm(point) if point.is_finite() else math.nan

        if stop.status in (stops.INTERRUPTED, stops.NOT_FINITE) or stop is stops.ALL_FIXED:
            return point, stop
        if gnorm <= self.gtol and not (self._guarded and self._is_faked(first, point, gnorm)):
            return point, stops.GTOL
        if stop in (stops.EPOCHS, stops.FTOL):
            stop, remedy = (stop, "Raise `epochs`") if stop is stops.EPOCHS else (stops.EPOCH_FTOL, "Lower `ftol`")
            stop = stop.plus(
                f"The gradient over all samples is {gnorm:.1e}, against a goal of {self.gtol:.1e}. "
                f"{remedy}, or finish with `lmoq` on all samples."
            )
        if stop not in (stops.MAXITER, stops.MAXFUN) and point.f > first_f and not np.array_equal(first.x, last.x):
            stop = stop.plus(
                f"The run ended above its start, at {point.f:.6g} from {first_f:.6g}: lower `eta_max` or raise `c`."
            )
        return point, stop

    def _met(self) -> Stop | None:
        return self._met_by_steps()

    def _judge(self, point: Point, nit: int, stalled: bool) -> Stop | None:
        if stalled:
            return stops.EDGE
        return stops.EPOCHS if nit >= self._batches else None

    def _is_faked(self, first: Point, point: Point, gnorm: float) -> bool:
        """Whether the gradient is small only through the units of f: it has not come down, and f* is far off."""
        far_off = point.f - self._f_star > SETTLED * gnorm * largest(point.x)
        return far_off and gnorm > STUCK * self.gradient_norm(first)

"""The outer loop: minimise the augmented Lagrangian, move the multipliers, and stiffen the penalties if need be.

The model is Birgin and Martínez's ALGENCAN.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from scipy_nesterov import stops
from scipy_nesterov.constraints.answer import nearest_answer, negligible_gap, scale
from scipy_nesterov.constraints.forms import parse_constraints
from scipy_nesterov.constraints.lagrangian import Lagrangian
from scipy_nesterov.constraints.penalties import STIFFNESS
from scipy_nesterov.constraints.problem import Problem, Sample
from scipy_nesterov.constraints.projection import is_feasible, tolerance_limits
from scipy_nesterov.constraints.schedule import (
    ASTRAY,
    INTERRUPTED,
    MOST_GROWTHS,
    MOST_RETREATS,
    STUCK,
    TOO_STIFF,
    Schedule,
)
from scipy_nesterov.constraints.subproblem import Subproblems
from scipy_nesterov.control.measured import FEW, MeasuredStopping
from scipy_nesterov.control.stopping import DIVERGED, GTOL, PlainStopping
from scipy_nesterov.control.trend import Trend
from scipy_nesterov.control.verdict import NEGLIGIBLE
from scipy_nesterov.problem.options import Options
from scipy_nesterov.run.driver import Observer, result_of, solve
from scipy_nesterov.run.history import COLUMNS, CONSTRAINED, History
from scipy_nesterov.run.resume import begin, checksum, take_snapshot
from scipy_nesterov.run.run import Run
from scipy_nesterov.stops import CONVERGED, NO_PROGRESS, NOT_FINITE, Halt, Stop
from scipy_nesterov.stored.snapshot import NOTHING, Snapshot, extras, restore
from scipy_nesterov.vectors import Point, Vector, largest

PATIENCE = 3  # subproblems in a row that are stuck, or that fail
SHARE = 20  # a trend is taken over at least one in so many of the whole run's iterations


class ConstrainedRun:
    """A series of runs on subproblems, which observers and `resume` see as one."""

    saved = ("problem", "schedule", "origin", "posed_at", "first_f", "first_value", "span", "failures", "answer_gnorm")

    def __init__(self, recipe: Callable[[Any], Run], options: Options, plain: Run) -> None:
        """`plain` is the run that the method would make without constraints. Its objective is the user's."""
        self.method, self.objective, self.nit = plain.method, plain.objective, 0
        self._recipe, self._options, self._constraints = recipe, options, parse_constraints(options.constraints)
        self._inner = plain  # the run on the present subproblem
        self._held: Snapshot | None = None  # the state to save, from the end of one subproblem until the next is on
        self._observers: Sequence[Observer] = ()
        self._shown, self._start_checksum, self._finished = -1, checksum(options.start), False
        self._history = History(columns=CONSTRAINED) if options.history else None
        self._fitted: Vector | None = None  # the multipliers at the answer

    @property
    def lagrangian(self) -> Lagrangian:
        return self.schedule.lagrangian

    @property
    def sample(self) -> Sample:
        return self.problem.iterate

    @property
    def stopping(self) -> PlainStopping:
        return self._inner.stopping

    @property
    def maxcv(self) -> float:
        return self.sample.maxcv

    @property
    def consistent(self) -> bool:
        return self._held is not None or self._inner.consistent

    def solve(self, resumed: Snapshot | None, observers: Sequence[Observer]) -> OptimizeResult:
        self._observers = observers
        try:
            state = self._begin(resumed)
            while True:
                state, self.posed_at = self._after(self._descend(state)), self.nit
        except Halt as halt:
            stop = halt.stop
        self._finished = stop.status in (CONVERGED, NO_PROGRESS)
        multipliers = self.lagrangian.estimates(self.sample) if self._fitted is None else self._fitted
        result = result_of(self, self.point, stop, maxcv=self.maxcv, multipliers=self.problem.split(multipliers))
        result.update(self._inner.step.report())
        result.state = self.snapshot() if self.consistent else resumed or take_snapshot(self._inner)
        if self._options.history and self._history:
            self._record()
            result.history = self._history.columns()
        return result

    def snapshot(self) -> Snapshot:
        """The subproblem's, with the counts of the whole run."""
        state, objective = self._held or self._with_outer(take_snapshot(self._inner)), self.objective
        table = (self._history or History(columns=CONSTRAINED)).table
        core = {
            "method": self.method,
            "start.checksum": self._start_checksum,
            "nfev": objective.nfev,
            "ngev": objective.ngev,
            "finished": self._finished,
            "history": table[:, : len(COLUMNS)],
            "constraints.history": table[:, -1],
            "constraints.x": self.point.x,
        }
        return Snapshot(state.core | core, state.extra)

    def _with_outer(self, state: Snapshot) -> Snapshot:
        core = {
            "constraints.multipliers": self.lagrangian.multipliers,
            "constraints.penalties": self.lagrangian.penalties,
        }
        return Snapshot(state.core | core, state.extra | dict(extras(self, "constraints.")))

    def _begin(self, resumed: Snapshot | None) -> Snapshot | None:
        """Returns the state from which the first subproblem goes on. Of another problem's, that is the curvature."""
        options, core = self._options, resumed.core if resumed else {}
        x = core.get("point.x", options.start)
        if resumed and "constraints.multipliers" in core:
            self.objective.reset(options, core)
            if state := self._go_on(resumed):
                return state
            self.objective.reset(options)
        self._set_up(x)
        sample = self._move(self.sample)
        if not np.isfinite(sample.values).all():
            raise Halt(stops.constraint_not_finite(sample.worst))
        if not sample.point.is_finite():
            raise Halt(stops.not_finite(sample.f))
        multipliers = core.get("constraints.multipliers", NOTHING)
        if len(multipliers) != len(sample.values):
            multipliers = np.zeros(len(sample.values))
        self.schedule.start(sample, multipliers)
        self.problem.tolerance_limits = tolerance_limits(sample, self.schedule.units)
        self.first_value = self.lagrangian.value(sample)
        return resumed and resumed.at(sample.x)

    def _set_up(self, x: Vector) -> None:
        x = self.objective.box.admit(x.astype(float))
        self.problem = Problem(self.objective, self._constraints, x)
        self._subproblems = Subproblems(self._recipe, self._options, self.problem)
        self.point = Point(x, self.sample.f, np.broadcast_to(np.nan, x.size))  # in case the budget ends here
        self._inner.point = self._inner.best = self.point
        self.schedule = Schedule(x, Lagrangian(np.zeros(len(self.sample.values)), np.ones(len(self.sample.values))))
        self.origin, self.posed_at, self.failures = x, 0, 0
        self.first_f = self.first_value = self.sample.f  # f and L at the start
        self.span = 0.0  # the farthest that either has moved, which gives a subproblem the scale of f
        self.answer_gnorm = math.inf  # at the last answer that fell short of `gtol`

    def _go_on(self, resumed: Snapshot) -> Snapshot | None:
        """If the stored subproblem is one of this problem's, take up its run."""
        core = resumed.core
        self._set_up(core["point.x"])
        if len(core["constraints.multipliers"]) != len(self.sample.values):
            return None
        self.schedule.lagrangian = Lagrangian(core["constraints.multipliers"], core["constraints.penalties"])
        # Differences come out the same again only with the steps that gave them. Without those, values must decide,
        # and the subproblem goes on from its core, with its verdict still to be measured.
        states = [Snapshot(core | {"gradient": ""}, {})]
        if resumed.extra.get("constraints.problem.gradient_source") == self.problem.gradient_source:
            restore(self, resumed.extra, "constraints.")
            states = [resumed] if core["gradient"] == "jac" else [resumed, *states]
        posed = partial(self._subproblems.pose, self.lagrangian, self.sample)
        if not (state := next((state for state in states if begin(*posed(), state)), None)):
            return None
        self.objective.nfev += core["nfev"]
        self.objective.ngev += core["ngev"]
        self.nit, self._start_checksum = core["nit"], core["start.checksum"]
        if len(table := np.column_stack([core["history"], core["constraints.history"]])):
            self._history = History(table[table[:, 0] <= self.nit], CONSTRAINED)
        return state

    def _descend(self, state: Snapshot | None) -> OptimizeResult:
        run, options = self._subproblems.pose(self.lagrangian, self.sample, self.schedule.leash)
        run.nit, run.descent = self.nit, max(self.span, self.first_value - self.lagrangian.value(self.sample))
        if self.objective.size > FEW and self.answer_gnorm == math.inf:  # a few iterations are no ground for a verdict
            _trend(run).window = max(_trend(run).window, self.posed_at // SHARE)
        result = solve(run, options, state, [lambda: self._watch(run)])
        if (stop := Stop(result.status, result.message)).status not in (CONVERGED, NO_PROGRESS, INTERRUPTED):
            raise Halt(stops.of_lagrangian(stop) if stop.status == NOT_FINITE else stop)
        self._held = self._with_outer(result.state)
        return result

    def _watch(self, run: Run) -> None:
        self._inner, self._held, self.nit = run, None, run.nit
        self._move(self.problem.at(run.point.x))
        self._show()
        run.stopping.most_x = DIVERGED * max(largest(self.origin), 1.0)  # a runaway may span many subproblems
        if largest(run.point.x) > run.stopping.most_x:
            return
        least_strain = 0.1 * NEGLIGIBLE * scale(run.objective, run.point.f)
        if why := self.schedule.interruption(self.sample, run.point, _trend(run), least_strain):
            raise Halt(why)

    def _after(self, result: OptimizeResult) -> Snapshot | None:
        """End the run, or pose the next subproblem and return the state from which it starts."""
        stop, schedule = Stop(result.status, result.message), self.schedule
        state: Snapshot = result.state
        if stop == ASTRAY or stop.message.startswith(stops.UNBOUNDED):
            if stop != ASTRAY and (schedule.retreats >= MOST_RETREATS or is_feasible(self.sample, schedule.units)):
                raise Halt(stop)
            self._retreat(self.problem.at(schedule.departure))
            return None
        if stop == TOO_STIFF:
            schedule.rescale(self.sample, self.lagrangian.multipliers)
            return state.at(self.sample.x)
        if stop.status != INTERRUPTED:
            self._move(self.problem.at(result.x))
            if self.problem.takes_differences and not self.problem.is_refined:  # no verdict rests on the first ones
                self.problem.refine()
                return state.at(self.sample.x)
            if stop.status == CONVERGED or self.failures:  # one failure may be the subproblem's own
                self._conclude(stop, result.get("hess_inv"))
            if self.nit >= self.stopping.maxiter:
                raise Halt(stops.MAXITER)

        self.span = max(self.span, abs(result.fun - self.first_value), abs(self.sample.f - self.first_f))
        self.failures = self.failures + 1 if stop.status == NO_PROGRESS else 0
        is_last = self.failures >= PATIENCE or schedule.growths >= MOST_GROWTHS
        if not is_last:
            schedule.advance(self.sample)
        if (is_last or schedule.stuck % (PATIENCE + 1) == PATIENCE) and (elsewhere := self._way_out()):
            schedule.start(elsewhere, np.zeros(len(elsewhere.values)))
            self._retreat(elsewhere)
            return None
        if is_last:
            unsettled = stops.unsettled(self.sample.worst, self.maxcv)
            raise Halt(stops.of_lagrangian(stop) if self.failures else unsettled)
        return state.at(self.sample.x)

    def _retreat(self, departure: Sample) -> None:
        self.schedule.retreat(departure, self.sample)
        self._move(departure)

    def _conclude(self, stop: Stop, hess_inv: Any) -> None:
        """A subproblem has its verdict. End the run if that is the whole problem's."""
        sample, lagrangian, units, stopping = self.sample, self.lagrangian, self.schedule.units, self.stopping
        enough = negligible_gap(sample, lagrangian, self._inner.objective, units)
        if stop == stops.FTOL:
            enough = max(enough, (self._options.ftol or 0.0) * max(abs(sample.f), 1.0))
        may_stop_early = stop == stops.GTOL and stopping.gtol > GTOL
        is_close = may_stop_early or lagrangian.strain(sample) <= enough
        if not (is_close and (answer := nearest_answer(sample, lagrangian, units, hess_inv))):
            return
        gnorm = stopping.gradient_norm(answer.stationary)
        is_met = gnorm <= stopping.gtol
        if answer.gap > enough and not (is_met and may_stop_early):
            return
        if stop.status == CONVERGED and stop not in (stops.FTOL, stops.XRTOL):
            has_gtol, earlier, self.answer_gnorm = stopping.given_gtol is not None, self.answer_gnorm, gnorm
            if has_gtol and not is_met and gnorm < 0.5 * earlier:
                return
            stop = stops.retitled(stop, stops.GTOL if is_met else stops.floor(gnorm) if has_gtol else stops.SETTLED)
        stopping.gnorm = gnorm
        self._end_at(answer.sample, answer.multipliers)
        raise Halt(stops.of_lagrangian(stop))

    def _way_out(self) -> Sample | None:
        """If the violation is at a local minimum, a better place to go on from. If there is none, the run ends."""
        sample, schedule = self.sample, self.schedule
        if is_feasible(sample, schedule.units):
            return None
        penalties = self.lagrangian.penalties * (STIFFNESS / schedule.stiffness)
        violation = Lagrangian(np.zeros(len(penalties)), penalties, has_objective=False)
        least, is_minimum = self._subproblems.least_violation(sample, violation)
        if not is_minimum or violation.value(least) < STUCK * violation.value(sample):
            return None
        if schedule.retreats < MOST_RETREATS:
            elsewhere, _ = self._subproblems.least_violation(self.problem.at(self.origin), violation)
            if violation.value(elsewhere) < STUCK * violation.value(least) and elsewhere.point.is_finite():
                return elsewhere
        self._end_at(least if least.point.is_finite() else sample, None)
        raise Halt(stops.infeasible(self.sample.worst, self.maxcv))

    def _end_at(self, sample: Sample, multipliers: Vector | None) -> None:
        """The last iteration, which the outer loop makes itself."""
        if sample.x is not self.sample.x:
            if self.nit >= self.stopping.maxiter:
                raise Halt(stops.MAXITER)
            self._move(sample)
            self.nit += 1
        self._fitted = multipliers
        self._show()

    def _move(self, sample: Sample) -> Sample:
        self.point, self.problem.iterate = sample.point, sample
        return sample

    def _show(self) -> None:
        """The start of a later subproblem is no new iteration."""
        if self.nit > self._shown:
            self._shown = self.nit
            self._record()
            for observer in self._observers:
                observer()

    def _record(self) -> None:
        if self._history:
            calls = self.objective.nfev, self.objective.ngev
            self._history.record(self.nit, self.point.f, self.stopping.gnorm, *calls, self.maxcv)


def _trend(run: Run) -> Trend:
    assert isinstance(run.stopping, MeasuredStopping)
    return run.stopping.trend

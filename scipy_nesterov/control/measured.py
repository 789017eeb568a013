"""The default stopping rule: descend until little seems left to gain, then measure whether that is so."""

import math
from collections.abc import Callable
from typing import Protocol

from scipy_nesterov import stops
from scipy_nesterov.control.stopping import GTOL, PlainStopping
from scipy_nesterov.control.trend import Trend
from scipy_nesterov.control.verdict import COSTLY, NEGLIGIBLE, Finding, examine, retreat
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.problem.options import Options
from scipy_nesterov.stops import CONVERGED, Stop
from scipy_nesterov.stored.snapshot import NOTHING, extras, restore
from scipy_nesterov.survey.survey import DEEP, RISE, SHALLOW, Survey
from scipy_nesterov.vectors import Point, Secant, Vector

TIGHT_FTOL = 1e-10  # above this, or above GTOL, a tolerance asks to stop early
FEW, MOST = 20, 200  # variables: up to the first the whole Hessian is always measured, and beyond the second never
EARLY = 1e-3  # how far down the scale of f follows f, in timing the first survey
CREEP = 5e-9  # of the scale of f: a mean gain for each iteration at which a long run is not worth prolonging


class Curvature(Protocol):
    @property
    def empty(self) -> bool: ...

    def apply(self, g: Vector) -> Vector: ...


class MeasuredStopping(PlainStopping):
    saved = (*PlainStopping.saved, "x0", "trend", "examined", "examined_f", "status", "message", "final")

    def __init__(
        self, options: Options, objective: Objective, curvature: Curvature | None, window: int, **tests: float
    ) -> None:
        super().__init__(options, objective, **tests)
        self._has_tolerance = self.given_gtol is not None or options.ftol is not None or bool(self._xrtol)
        self._curvature, self.trend, self.x0 = curvature, Trend(objective, window), NOTHING
        # The last examination: when, where it ended, any verdict, and whether no tolerance could get more.
        self.examined, self.examined_f = -1, math.nan
        self.status, self.message, self.final = CONVERGED, "", False

    @property
    def goal(self) -> float | None:
        return self.given_gtol

    def start(self, point: Point) -> None:
        super().start(point)
        self.x0 = point.x
        self.trend.start(point)

    def record(self, previous: Point, point: Point, nit: int, move: Secant | None) -> None:
        gnorm = self.gnorm
        super().record(previous, point, nit, move)
        if point.x is not previous.x:
            self.trend.record(point, move, self.gnorm, gnorm)
        if move and self.examined >= 0 and self.objective.follows_axes and self._model:  # a valley turns
            Survey(self.objective, point, self.x0, self._model).follow_solver()

    def review(self, point: Point, best: Point, nit: int, stalled: bool) -> Stop | Finding | None:
        objective, trend, met = self.objective, self.trend, self._met() if self._has_tolerance else None
        if objective.box.all_fixed:
            return stops.ALL_FIXED
        if met and self._asks_to_stop_early(met, point):
            return met
        stalled = stalled or not self.gnorm or trend.is_at_floor()
        final = self.final or not self._has_tolerance
        if self.message and (final or self.examined_f - point.f <= 10 * self._negligible(point)):
            if final or met or stalled:
                return self._verdict(met)
        elif stop := self._runaway(point):
            return stop
        elif stalled or (trend.steps > self.examined and (met or self._is_due(point))):
            lowest = best if best.f < point.f - objective.noise.slack(point.f) else point
            return self._examine(lowest, nit, stalled, met)
        return stops.MAXITER if nit >= self.maxiter else None

    def _met(self) -> Stop | None:
        return self._met_by_steps() if self.given_gtol is None else super()._met()

    def _asks_to_stop_early(self, met: Stop, point: Point) -> bool:
        if met is stops.GTOL:  # a difference of exactly 0 may only mean that f is coarse
            return self.gtol > GTOL and not (self.objective.differences and 0 in point.reported_gradient())
        return met is stops.XRTOL or (self._ftol or 0.0) > TIGHT_FTOL

    @property
    def _model(self) -> Callable[[Vector], Vector] | None:
        return self._curvature.apply if self._curvature and not self._curvature.empty else None

    def _negligible(self, point: Point) -> float:
        return max(NEGLIGIBLE * self.objective.scale(point.f, DEEP), self.objective.noise.level(point.f))

    def _not_worth_having(self, point: Point) -> float:
        """Among many variables a run may creep on for ever, as when a network's loss nears zero."""
        return min(CREEP * self.trend.steps / 10 * self.objective.scale(point.f, 1.0), 0.05 * abs(point.f))

    def _is_due(self, point: Point) -> bool:
        """The first rule: whether little seems left to gain, or else measuring is now the cheapest way on."""
        trend, size, scale = self.trend, self.objective.size, self.objective.scale(point.f, SHALLOW)
        if self._curvature and size <= MOST and trend.steps > 2 * self.examined + 10 * (size + 3):
            return True
        if size <= FEW and self.examined < 0 and self.objective.differences and trend.is_rough:
            return True  # their bias can make a run crawl
        if size > FEW or not self._curvature:
            if trend.is_rough:
                return self._has_crept_to_a_halt(point)
            if self._curvature and trend.expected <= RISE * NEGLIGIBLE * scale:
                return True
            return trend.has_waned(NEGLIGIBLE * scale, self._not_worth_having(point))
        if self.examined >= 0:
            return min(trend.fall(), trend.expected) <= self._negligible(point)
        # The first time, measuring early is the cheapest way to the last digits, unless even more are wanted.
        return trend.expected <= (RISE if self._has_tolerance else 1.0) * RISE * self.objective.scale(point.f, EARLY)

    def _has_crept_to_a_halt(self, point: Point) -> bool:
        """Among kinks progress comes in fits, so it takes a long window to show that."""
        trend, scale = self.trend, self.objective.scale(point.f, SHALLOW)
        if self._curvature and trend.fall() <= NEGLIGIBLE * scale:
            return True
        return trend.fall(20 * trend.window) <= (COSTLY if self.objective.size > FEW else NEGLIGIBLE) * scale

    def _examine(self, point: Point, nit: int, stalled: bool, met: Stop | None) -> Stop | Finding:
        """Changes nothing unless it returns a finding, so that a run that is cut short can be resumed exactly."""
        objective, trend, before = self.objective, self.trend, dict(extras(self.objective))
        try:
            finding = self._measure(point, nit, stalled)
            earlier = retreat(objective, finding, trend.trail) if finding.stop else None
        except BaseException:
            restore(objective, before)
            raise
        end, _, stop = finding = earlier or finding
        moves = end.x is not point.x
        final = stop is not None and (stop.status != CONVERGED or bool(earlier) or (stalled and not moves))
        if nit >= self.maxiter:
            restore(objective, before)
            is_there = abs(point.f - end.f) <= self._negligible(end)
            return stop if stop and (final or met or not self._has_tolerance) and is_there else stops.MAXITER
        if not (moves or stop) and self.examined == trend.steps:
            return stops.stalled(self.gnorm, self.gtol)
        self.examined, self.examined_f, self.final, trend.idle = trend.steps + moves, end.f, final, 0
        self.status, self.message = stop or (CONVERGED, "")
        return finding

    def _measure(self, point: Point, nit: int, stalled: bool) -> Finding:
        """The second rule: in all directions if that costs at most half the calls so far, and else in a few."""
        objective, trend, size = self.objective, self.trend, self.objective.size
        if knows_noise := (stalled and self.gnorm > 0) or objective.noise.measured > 0:
            objective.noise.measured = objective.noise_at(point.x, point.f)
        directions, scale = 0, objective.scale(point.f, SHALLOW)
        affordable = nit + 2 * FEW if objective.differences else nit / 2  # by values, it costs n / 2 gradients
        has_kinks = trend.is_rough and not objective.differences  # their bias makes any f look rough
        if size > FEW and (has_kinks or size > min(affordable, MOST)):
            directions = min(6 + nit // 20, FEW) if scale else FEW
            better = objective.refine(point, RISE * scale / size)
            if better and stalled and self.examined < 0:
                return Finding(better)
            point = better or point
        least_gain = max(self._not_worth_having(point), NEGLIGIBLE * scale) if size > FEW else 0.0
        survey = Survey(objective, point, self.x0, self._model, directions, knows_noise)
        return examine(survey, least_gain, has_settled=trend.fall() <= COSTLY * scale)

    def _verdict(self, met: Stop | None) -> Stop:
        stop = Stop(self.status, self.message)
        if stop.status != CONVERGED:
            return stop
        if met or self.gnorm <= self.gtol:
            return stops.retitled(stop, met or stops.GTOL)
        return stops.retitled(stop, stops.floor(self.gnorm)) if self._has_tolerance else stop

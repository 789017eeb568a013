"""The iteration of (L-)MoQ, (L-)NAQ and (L-)BFGS.

With z = w + μv the look-ahead point and q the gradient there,

    d = −Hq,   w₊ = z + αd,   s = w₊ − z,   y = ∇E(w₊) − q,   v₊ = w₊ − w.

NAQ evaluates q, MoQ extrapolates it from the last two gradients, and BFGS has μ = 0. H is a curvature store.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from scipy_nesterov.control.line_search import LineSearch
from scipy_nesterov.curvature.dense import DenseMemory
from scipy_nesterov.curvature.limited_memory import LimitedMemory
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.steps.first_step import FIRST_C1, first_step, units_of
from scipy_nesterov.steps.look_ahead import LookAhead, is_quadratic
from scipy_nesterov.stops import Stop
from scipy_nesterov.stored.snapshot import Fields, Snapshot, extras, point_fields, read_point
from scipy_nesterov.vectors import Matrix, Point, Secant, Vector, secant

LEAST_CURVATURE = 1e-6  # relative to the slope; a flatter pair would make H enormous
MOST_CURVATURE = 1e3  # likewise; beyond it, a step from z was so short that y is all error of extrapolation
# A cubic along s has curvature sᵀy + 6·defect at its end (Zhang, Deng and Chen, 1999). y is scaled to match, in limits.
CORRECTION, LEAST_CORRECTION, MOST_CORRECTION = 6.0, 0.3, 4.0
CORRECTION_MARGIN = 100.0  # how far a defect must stand out from rounding before it corrects y
MOST_MISSES = 3  # look-ahead steps in a row that may end higher, before falling back to the iterate


@dataclass
class QuasiNewton:
    """As published."""

    saved: ClassVar[tuple[str, ...]] = ()

    objective: Objective
    line_search: LineSearch
    store: LimitedMemory | DenseMemory
    look_ahead: LookAhead
    evaluates_z: bool
    z: Point | None = None  # with f and g extrapolated; None when μ = 0

    def start(self, point: Point) -> None:
        self.z = None
        self.look_ahead.reset()

    def restart(self, point: Point, axes: Matrix | None, stalled: bool) -> None:
        self.store.clear(1.0)
        self.start(point)

    def search(self, point: Point) -> Secant | None:
        if self.z:
            x = self.objective.box.admit(self.z.x.copy(), point.x)
            z = self.objective.evaluate(x) if self.evaluates_z else Point(x, self.objective.value(x), self.z.g)
            if math.isfinite(z.f) and (move := self.line_search.armijo(z, self._direction(z))):
                return move
        # An extrapolated gradient can point uphill. Then the iteration is redone with μ = 0.
        return self.line_search.armijo(point, self._direction(point))

    def advance(self, point: Point, move: Secant) -> Point | None:
        y = self._gradient_change(move)
        if 0 < move.curvature < math.inf:
            self.store.add(move, y)
        if move.start is point:
            self.look_ahead.reset()
        self.z = self.look_ahead.beyond(point, move, y, is_quadratic(move, 0.0))
        return move.end

    def explain(self, stop: Stop, f: float) -> Stop:
        return stop

    def report(self) -> dict[str, Any]:
        return {"hess_inv": self.store.inverse_hessian()}

    def core(self) -> Fields:
        return self.store.core() | point_fields("momentum.origin", self.z) | {"momentum.theta": self.look_ahead.theta}

    def take_curvature(self, snapshot: Snapshot) -> None:
        self.store.take(snapshot.core, snapshot.extra)

    def curvature_extras(self) -> Fields:
        return dict(extras(self.store, "curvature."))

    def take_momentum(self, core: Fields) -> None:
        self.z, self.look_ahead.theta = read_point(core, "momentum.origin"), core["momentum.theta"]

    def _direction(self, z: Point) -> Vector:
        """−Hq, over the variables that no bound holds."""
        free = self.objective.box.free(z)
        if free is None:
            return self.store.apply(z.g, -1.0)
        direction = self.store.apply(z.g * free, -1.0)
        direction *= free
        return direction

    def _gradient_change(self, move: Secant) -> Vector:
        y = move.end.g - move.start.g
        if self.objective.box.bounded:
            y *= move.s != 0  # so that the pair describes the face of the box on which the step was taken
        return y


@dataclass
class SafeguardedQuasiNewton(QuasiNewton):
    """The default: z is never evaluated for MoQ, iterates go downhill, and values of f sharpen the curvature."""

    saved: ClassVar[tuple[str, ...]] = (*QuasiNewton.saved, "misses", "units")

    misses: int = 0
    units: Vector | None = None  # of the variables, kept only until there is a pair

    def start(self, point: Point) -> None:
        super().start(point)
        self.misses = 0
        if self.store.empty:
            self._set_units(units_of(point))

    def restart(self, point: Point, axes: Matrix | None, stalled: bool) -> None:
        super().start(point)
        if axes is not None:
            self.units = None
            self.store.adopt(axes)
        elif stalled:
            self._set_units(units_of(point))

    def search(self, point: Point) -> Secant | None:
        if self.z and self.evaluates_z:
            z = self.objective.evaluate(self.objective.box.admit(self.z.x.copy(), point.x))
            if -math.inf < z.f <= point.f and (move := self._line_search(z)):
                return move
        elif self.z:
            # f(z) is a guess, so there is nothing to search against: the unit step gets one try.
            x = self._direction(self.z)
            x += self.z.x
            move = secant(self.z, self.objective.evaluate(self.objective.box.admit(x, point.x)))
            lower = -math.inf < move.end.f <= point.f and math.isfinite(move.end_slope)
            if move.start_slope < 0 and (lower or is_quadratic(move, self._rounding(move))):
                return move
            del move, x  # at large n, the objective needs the room
        return self._line_search(point)

    def advance(self, point: Point, move: Secant) -> Point | None:
        y, rounding = self._gradient_change(move), self._rounding(move)
        curvature, extrapolated = move.curvature, move.start is self.z
        most = -MOST_CURVATURE * move.start_slope if extrapolated else math.inf
        if -LEAST_CURVATURE * move.start_slope < curvature < most:
            correction = 1.0
            if not extrapolated and abs(move.defect) > CORRECTION_MARGIN * rounding:
                correction = min(max(1 + CORRECTION * move.defect / curvature, LEAST_CORRECTION), MOST_CORRECTION)
            self.store.add(move, y, correction)
            self.units = None
        if move.start is point:
            self.look_ahead.reset()
        # A step that ends higher is no iterate, but along a quadratic it still shows where to go on from.
        missed = extrapolated and move.end.f > point.f + rounding
        self.misses = self.misses + 1 if missed else 0
        z = self.look_ahead.beyond(point, move, y, is_quadratic(move, rounding))
        box = self.objective.box
        within_reach = z and box.contains(z.x) and (box.max_step is None or box.longest_step(z.x - move.end.x) > 2)
        self.z = z if within_reach and self.misses < MOST_MISSES else None
        return None if missed else move.end

    def _line_search(self, origin: Point) -> Secant | None:
        direction = self._direction(origin)
        if not self.store.empty:
            return self.line_search.search(origin, direction)
        return self.line_search.search(origin, first_step(origin, direction, self.units, self.objective.box), FIRST_C1)

    def _rounding(self, move: Secant) -> float:
        return self.objective.noise.slack(move.end.f)

    def _set_units(self, units: Vector | None) -> None:
        self.units = units
        self.store.clear(1.0 if units is None else np.square(units))

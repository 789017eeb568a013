"""The iteration of MAG, LAG, LAGP and SLAGP:

    m = β₁g + β₂m,   x₊ = x − ηm.

The four differ only in the rule that gives η.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from scipy_nesterov.problem.batches import BatchObjective
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.stops import Halt, Stop
from scipy_nesterov.stored.snapshot import NOTHING, Fields, Snapshot, point_fields, read_point
from scipy_nesterov.vectors import Matrix, Point, Secant, Vector, secant

RETREAT, RETREATS = 0.25, 30  # from a step that is not finite
WALL = 1e20  # times the size of f: a sentinel, which counts as not finite


class Rate(Protocol):
    """A rule for η. All but `eta` have a default, which is to do nothing."""

    saved: ClassVar[tuple[str, ...]] = ()

    def eta(self, f: float, m: Vector) -> float: ...

    def start(self, point: Point) -> None:
        return None

    def restart(self, point: Point) -> None:
        """Go on from a point that the stopping rule found, after a stall."""
        return

    def beta(self, g: Vector, m: Vector, given: float) -> float:
        """β₂."""
        return given

    def observe(self, move: Secant, m: Vector) -> Point | None:
        """Learn from a step along m. A returned point is the one to go on from, without momentum."""
        return None

    def verdict(self) -> Stop | None:
        return None

    def explain(self, stop: Stop, f: float) -> Stop:
        """The stop, with what it shows about the user's options."""
        return stop


@dataclass
class Momentum:
    saved: ClassVar[tuple[str, ...]] = ("rate",)

    objective: Objective
    rate: Rate
    beta1: float
    beta2: float
    retreats: bool  # as published, a step that is not finite ends the run
    m: Vector | None = None
    origin: Point | None = None  # where the next step starts; the iterate, unless the rate has gone back

    def start(self, point: Point) -> None:
        self.rate.start(point)
        self._aim(point, None)

    def restart(self, point: Point, axes: Matrix | None, stalled: bool) -> None:
        self.rate.restart(point)
        self._aim(point, None)

    def search(self, point: Point) -> Secant | None:
        if stop := self.rate.verdict():
            raise Halt(stop)
        origin, m = self.origin, self.m
        assert origin is not None and m is not None
        eta = self.rate.eta(origin.f, m)
        for _ in range(RETREATS if self.retreats else 1):
            x = -eta * m
            x += origin.x
            if (end := self._evaluate(self.objective.box.admit(x), origin)) is None:
                return None
            if end.is_finite() and not (self.retreats and end.f > WALL * max(abs(origin.f), 1.0)):
                return secant(origin, end)
            eta *= RETREAT
        return None

    def advance(self, point: Point, move: Secant) -> Point:
        assert self.m is not None
        fresh_start = self.rate.observe(move, self.m)
        self._aim(fresh_start or move.end, None if fresh_start else self.m)
        return move.end

    def explain(self, stop: Stop, f: float) -> Stop:
        return self.rate.explain(stop, f)

    def report(self) -> dict[str, Any]:
        return {}

    def core(self) -> Fields:
        return point_fields("momentum.origin", self.origin) | {
            "momentum.direction": NOTHING if self.m is None else self.m
        }

    def take_curvature(self, snapshot: Snapshot) -> None:
        """A first-order method has none."""

    def curvature_extras(self) -> Fields:
        return {}

    def take_momentum(self, core: Fields) -> None:
        if origin := read_point(core, "momentum.origin"):
            self.origin, self.m = origin, core["momentum.direction"]

    def _evaluate(self, x: Vector, origin: Point) -> Point | None:
        return self.objective.evaluate(x) if np.count_nonzero(x != origin.x) else None

    def _aim(self, origin: Point, m: Vector | None) -> None:
        g = self.beta1 * origin.g
        if (free := self.objective.box.free(origin)) is not None:
            g *= free
            m = None if m is None else m * free
        if m is not None:
            g += self.rate.beta(g, m, self.beta2) * m
        self.origin, self.m = origin, g


@dataclass
class BatchMomentum(Momentum):
    """Each iterate is evaluated on a new batch, even if it has not moved."""

    objective: BatchObjective

    def advance(self, point: Point, move: Secant) -> Point:
        self.objective.position += 1
        return super().advance(point, move)

    def _evaluate(self, x: Vector, origin: Point) -> Point:
        return self.objective.evaluate_next(x)

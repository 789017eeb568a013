"""The only caller of the user's objective: arguments, copies, counts and caps."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scipy_nesterov import stops
from scipy_nesterov.problem.box import Box, parse_bounds
from scipy_nesterov.problem.differences import Differences, rises_at
from scipy_nesterov.problem.noise import Noise, measure
from scipy_nesterov.problem.options import Options
from scipy_nesterov.problem.returns import as_gradient, as_pair, as_value
from scipy_nesterov.problem.workers import Map, Probe, open_map
from scipy_nesterov.stored.snapshot import NOTHING, Fields
from scipy_nesterov.vectors import Matrix, Point, Vector, dot, is_same, scatter


@dataclass(slots=True)
class _Visit:
    """What is known of the point at which the objective was last called."""

    x: Vector
    f: float
    g: Vector | None = None
    returned: Any = None  # f as it came, whose type shows its precision


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def unmemoized(fun: Any, jac: Any) -> tuple[Any, Any]:
    """`minimize` hides jac=True behind a cache that ignores `args`, and would make our counts wrong."""
    is_cached = getattr(jac, "__self__", None) is fun and type(fun).__name__ == "MemoizeJac"
    return (fun.fun, True) if is_cached else (fun, jac)


class Objective:
    """f and its gradient over a box. A call that would break a budget raises `Halt` instead."""

    saved: tuple[str, ...] = ("noise", "differences")

    def __init__(self, options: Options, max_step: Vector | None = None) -> None:
        fun, jac = unmemoized(options.fun, options.jac)
        self._fun, self._jac = fun, jac if callable(jac) else None
        self._fused = self._jac is None and bool(jac)
        self.args = options.arguments

        self.size = options.size
        self.nfev = self.ngev = 0
        self.first_f = math.nan
        self.maxfun = math.inf if options.maxfun is None else options.maxfun
        self.maxtime, self._began = options.maxtime, time.perf_counter()
        self._workers = options.workers
        self._map: Map | None = None
        self._last: _Visit | None = None
        # The solver runs with floating-point warnings off. The user's code gets the settings that it came with.
        self.as_user: Callable[..., Any] = np.errstate(**np.geterr())(_call)
        self._bounds, self._max_step = parse_bounds(options.bounds, self.size), max_step
        self.dtype: type[np.floating[Any]] = np.float64
        self.reset(options)

    def reset(self, options: Options, core: Fields | None = None) -> None:
        """Forget what was learned of f. Given the core of a snapshot, call f as that run did."""
        single = core["float32"] if core else options.start.dtype == np.float32
        if single != (self.dtype is np.float32):
            self.dtype, self._last = np.float32 if single else np.float64, None
        self.box = Box(*self._bounds, self.size, self.dtype, self._max_step)
        self.noise = Noise(self.dtype)
        if self._last:
            self.noise.allow_for(self._last.returned)
        self.differences, self.gradient_source = None, "jac"
        if not (self._fused or self._jac):
            self.differences = Differences(
                options, self.box, self.noise, self.box.admit(options.start.astype(float)), self.values_at
            )
            self.gradient_source = self.differences.settings

    def core(self) -> Fields:
        lower, upper = (self.box.lower, self.box.upper) if self.box.bounded else (NOTHING, NOTHING)
        problem = {
            "float32": self.dtype is np.float32,
            "gradient": self.gradient_source,
            "lower": lower,
            "upper": upper,
        }
        return problem | {"start.f": self.first_f, "nfev": self.nfev, "ngev": self.ngev}

    def open(self, resources: ExitStack) -> None:
        if self.differences:
            self._map = open_map(self._workers, self._fun, resources)

    def scale(self, f: float, depth: float) -> float:
        """What a change in f is measured against: the descent so far, or |f| if that is less.

        Where f heads for zero, the scale follows it down to `depth`.
        """
        descent = self.first_f - f
        return min(descent, max(abs(f), depth * min(descent, 1.0))) if descent > 0 else 0.0

    def rises(self, point: Point, offsets: Matrix) -> tuple[Matrix, Vector]:
        """The offsets that can be taken, and the change in f at each."""
        return rises_at(self.values_at, self.box, point.x, point.f, offsets)

    def noise_at(self, x: Vector, f: float) -> float:
        """Measured, in about ten calls."""
        axis = self.box.turn_inward(x, scatter(len(x)) * np.where(x, abs(x), 1.0))[None] * self.box.movable
        longest = min(self.box.room(x, axis)[0], 1.0)
        return measure(lambda steps: rises_at(self.values_at, self.box, x, f, steps[:, None] * axis)[1], longest)

    @property
    def follows_axes(self) -> bool:
        return self.differences is not None and self.differences.axes is not None

    def follow(self, point: Point, axes: Matrix, rise: float) -> None:
        """From now on take differences along these axes, over which f changes by `rise`."""
        if self.differences:
            self.differences.follow(axes, rise, point.f)

    def refine(self, point: Point, rise: float) -> Point | None:
        """The point with a better gradient, if one can be had, from probes over which f changes by `rise`."""
        if not self.differences or (g := self.differences.refine(point.x, point.f, rise)) is None:
            return None
        self.ngev += 1
        better = self._point(point.x, point.f, g)
        return better if better.is_finite() else None

    def value(self, x: Vector) -> float:
        return self._visit(x).f

    def evaluate(self, x: Vector) -> Point:
        """The value and the gradient. Where the value is not finite, no gradient is asked for."""
        visit = self._visit(x)
        if visit.g is None:
            if not math.isfinite(visit.f):
                return Point(x, visit.f, np.full(self.size, np.nan))
            if self.differences:
                return self.differentiate(x, visit.f)
            assert self._jac
            self.check_budgets(calls=0)
            self.ngev += 1
            visit.g = as_gradient(self.as_user(self._jac, x.astype(self.dtype), *self.args), self.size)
        return self._point(x, visit.f, visit.g)

    def differentiate(self, x: Vector, f: float) -> Point:
        assert self.differences
        g = self.differences.gradient(x, f)
        self.ngev += 1
        return self._point(x, f, g)

    def check_budgets(self, calls: int) -> None:
        if self.nfev + calls > self.maxfun:
            raise stops.Halt(stops.MAXFUN)
        if self.maxtime is not None and self.nfev and time.perf_counter() - self._began >= self.maxtime:
            raise stops.Halt(stops.maxtime(self.maxtime))

    def _visit(self, x: Vector) -> _Visit:
        last = self._last
        if last and is_same(last.x, x):
            return last
        if not math.isfinite(dot(x, x)):  # a step has overflowed
            return _Visit(x, math.nan)
        self.check_budgets(1)
        last = self._last = None  # frees two vectors for the objective to use
        self.nfev += 1
        self.ngev += self._fused
        value, g = self.as_user(self._fun, x.astype(self.dtype), *self.args), None
        if self._fused:
            value, gradient = as_pair(value)
        if not isinstance(value, float):
            self.noise.allow_for(value)
        f = as_value(value)
        if self._fused and math.isfinite(f):
            g = as_gradient(gradient, self.size)
        self._last = _Visit(x, f, g, value)
        return self._last

    def values_at(self, x: NDArray[Any], changes: list[tuple[Any, Any]]) -> list[Any]:
        """What `fun` returns at x after each change in turn. None is tried unless all can be afforded."""
        if not self.differences:
            return [self.value(target) for _, target in changes]
        probe = Probe(self._fun, self.args, x if x.dtype.kind == "c" else x.astype(self.dtype, copy=False))
        if (last := self._last) and is_same(last.x, probe.at(changes[0])):
            return [last.f, *self.values_at(x, changes[1:])] if changes[1:] else [last.f]
        self.check_budgets(calls=len(changes))
        returned: list[Any] = self.as_user(self._run_probes, probe, changes)
        if x.dtype.kind == "f":
            self._last = _Visit(probe.at(changes[-1]), as_value(returned[-1]))
        return returned

    def _run_probes(self, probe: Probe, changes: list[tuple[int, Any]]) -> list[Any]:
        if self._map:
            self.nfev += len(changes)
            return list(self._map(probe, changes))
        returned = []
        for change in changes:
            if self.maxtime is not None:
                self.check_budgets(calls=1)
            self.nfev += 1
            returned.append(probe(change))
        return returned

    def _point(self, x: Vector, f: float, g: Vector) -> Point:
        """A gradient component that is not finite does no harm if a bound holds its variable."""
        box = self.box
        if not box.bounded or math.isfinite(dot(g, g)):
            return Point(x, f, g)
        harmless = (np.isinf(g) & box.held(Point(x, f, g))) | (~np.isfinite(g) & ~box.movable)
        return Point(x, f, np.where(harmless, 0.0, g), jac=g)

"""The user's method, set to work on an augmented Lagrangian."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import Bounds

from scipy_nesterov import stops
from scipy_nesterov.constraints.lagrangian import Lagrangian
from scipy_nesterov.constraints.problem import Problem, Sample
from scipy_nesterov.problem.noise import SINGLE
from scipy_nesterov.problem.options import Options
from scipy_nesterov.problem.returns import as_value
from scipy_nesterov.problem.workers import Change, Probe
from scipy_nesterov.run.driver import solve
from scipy_nesterov.run.run import Run
from scipy_nesterov.vectors import Vector

WALL = 10.0  # times the leash
RESTORATION = 2000  # iterations at most


@dataclass(frozen=True)
class Subproblems:
    recipe: Callable[[Any], Run]
    options: Options
    problem: Problem

    def pose(
        self, lagrangian: Lagrangian, start: Sample, leash: Vector | None = None, **changes: Any
    ) -> tuple[Run, Options]:
        """Well beyond the leash its value is infinite, so that a search which has gone astray ends nearby."""
        problem, objective = self.problem, self.problem.objective
        wall = None if leash is None else WALL * leash

        def fun(x: Vector) -> Any:
            sample = problem.at(x)
            value = np.inf if wall is not None and np.any(sample.violations > wall) else lagrangian.value(sample)
            is_single = SINGLE in (objective.noise.precision, problem.noise.precision)
            return np.float32(value) if is_single else value  # which is how a method learns the precision

        def gradient(x: Vector) -> Vector:
            return lagrangian.gradient(problem.at(x))

        def in_parallel(probe: Probe, changes: list[Change]) -> Iterator[Any]:
            for change, f in zip(changes, objective.values_at(probe.x.astype(float), changes), strict=True):
                problem.at(x := probe.at(change)).f = as_value(f)
                yield fun(x)

        # Differences of f alone serve a descent best. But a verdict needs those that the method takes along its axes.
        by_values = problem.is_refined and objective.differences and self.options.diff != "cs"
        by_values = by_values and lagrangian.has_objective
        options = self.options.for_subproblem(
            fun=fun,
            jac=None if by_values else gradient,
            workers=in_parallel if self.options.workers else None,
            x0=start.x.astype(objective.dtype),
            bounds=Bounds(problem.box.lower, problem.box.upper) if problem.box.bounded else None,
            **changes,
        )
        run = self.recipe(options)
        run.objective.open(ExitStack())  # a map holds no resource
        return run, options

    def least_violation(self, start: Sample, violation: Lagrangian) -> tuple[Sample, bool]:
        """Where a descent on the violation alone ends, and whether that is a minimum. It makes no call of f."""
        result = solve(*self.pose(violation, start, gtol=None, tol=None, ftol=None, maxiter=RESTORATION), None, [])
        self.problem.objective.check_budgets(calls=0)
        return self.problem.at(result.x), result.success or result.message == stops.FLAT.message

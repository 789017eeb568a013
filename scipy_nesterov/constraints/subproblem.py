"""The user's method, set to work on an augmented Lagrangian."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import Bounds

from scipy_nesterov import stops
from scipy_nesterov.constraints.lagrangian import Lagrangian
from scipy_nesterov.constraints.problem import Problem, Sample
from scipy_nesterov.problem.noise import SINGLE
from scipy_nesterov.problem.options import Options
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

        options = self.options.for_subproblem(
            fun=fun,
            jac=lambda x: lagrangian.gradient(problem.at(x)),
            x0=start.x.astype(objective.dtype),
            bounds=Bounds(problem.box.lower, problem.box.upper) if problem.box.bounded else None,
            **changes,
        )
        return self.recipe(options), options

    def least_violation(self, start: Sample, violation: Lagrangian) -> tuple[Sample, bool]:
        """Where a descent on the violation alone ends, and whether that is a minimum. It makes no call of f."""
        result = solve(*self.pose(violation, start, gtol=None, tol=None, ftol=None, maxiter=RESTORATION), None, [])
        self.problem.objective.check_budgets(calls=0)
        return self.problem.at(result.x), result.success or result.message == stops.FLAT.message

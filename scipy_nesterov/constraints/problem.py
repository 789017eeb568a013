"""The only caller of the user's constraints. It stacks them, and keeps them beside the objective."""

from collections import deque
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse, vstack

from scipy_nesterov.constraints.differences import JacobianDifferences
from scipy_nesterov.constraints.forms import Constraint, Rows, as_rows
from scipy_nesterov.problem.noise import Noise
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.problem.returns import as_array
from scipy_nesterov.vectors import Point, Vector, is_same


class Problem:
    """Minimise f over the box, subject to lower ≤ c ≤ upper. Making one checks every shape, and does not call f."""

    saved = ("objective", "noise", "typical", "is_refined", "gradient_source", "tolerance_limits")

    def __init__(self, objective: Objective, constraints: Sequence[Constraint], x: Vector) -> None:
        self.objective, self.box, self._constraints = objective, objective.box, constraints
        self.noise, self.is_refined = Noise(objective.dtype), False
        self.typical = np.where(x == 0, 1.0, np.minimum(abs(x), 1.0))
        for each in constraints:
            if each.fun is None and each.matrix.shape[1] != len(x):
                raise ValueError(f"The matrix of {each.name} has shape {each.matrix.shape}, but x has length {len(x)}.")
        values = [self._call(each, None, x) for each in constraints]
        self._counts = [len(part) for part in values]
        self._ends = np.cumsum(self._counts).tolist()
        self.lower, self.upper = np.hstack(list(map(_limits, constraints, self._counts)))
        self._differences = {
            each.name: JacobianDifferences(each, partial(self._call, each, count), self.box, (count, len(x)))
            for each, count in zip(constraints, self._counts, strict=True)
            if each.fun and not each.jac
        }
        for each, part in zip(constraints, values, strict=True):
            if each.jac and np.isfinite(part).all():
                self._jacobian(each, x, part)
        self.tolerance_limits = np.array([[0.0], [np.inf]])  # the least and the most, once the rows are measured
        self.gradient_source = f"{objective.gradient_source}; {', '.join(self._differences)}"
        self._recent = deque([Sample(self, x, np.concatenate(values))], maxlen=2)
        self.iterate = self._recent[0]  # which is kept, however many calls come after it

    def at(self, x: Vector) -> "Sample":
        for sample in (self.iterate, *self._recent):
            if is_same(sample.x, x):
                return sample
        self.objective.check_budgets(calls=0)
        x = x.astype(float, copy=False)
        parts = [self._call(each, count, x) for each, count in zip(self._constraints, self._counts, strict=True)]
        self._recent.append(Sample(self, x, np.concatenate(parts)))
        return self._recent[-1]

    def blocks(self, x: Vector, values: Vector) -> list[Rows]:
        """The Jacobian of each constraint."""
        return [self._jacobian(each, x, part) for each, part in zip(self._constraints, self.split(values), strict=True)]

    def split(self, rows: Vector) -> list[Vector]:
        return [rows[end - count : end] for count, end in zip(self._counts, self._ends, strict=True)]

    def name(self, row: int) -> str:
        index = int(np.searchsorted(self._ends, row, "right"))
        name, count = self._constraints[index].name, self._counts[index]
        return name if count == 1 else f"row {row - self._ends[index] + count} of {name}"

    @property
    def takes_differences(self) -> bool:
        return bool(self._differences or self.objective.differences)

    def refine(self) -> None:
        """From now on the constraints' differences are central, and any of f are the method's own."""
        self.is_refined, self.iterate = True, copy(self.iterate)
        vars(self.iterate).pop("blocks", None)
        self._recent.clear()

    def _call(self, constraint: Constraint, count: int | None, x: NDArray[Any]) -> NDArray[Any]:
        if constraint.fun is None:
            return np.asarray(constraint.matrix @ x)
        self.objective.check_budgets(calls=0)
        given = x.astype(self.objective.dtype if x.dtype.kind == "f" else complex)
        returned = self.objective.as_user(constraint.fun, given, *constraint.args)
        if isinstance(returned, float) and count == 1:  # the usual case, n times over for each Jacobian by differences
            return np.array([returned])
        try:
            values = as_array(returned)
            self.noise.allow_for(values)
            if returned is None or values.dtype.kind not in "iufO" + x.dtype.kind:
                raise TypeError
            values = values.astype(complex if values.dtype.kind == "c" else float).ravel()
        except (TypeError, ValueError):
            raise ValueError(f"{constraint.name} must return real numbers, but returned {returned!r}.") from None
        if count not in (None, len(values)):
            raise ValueError(f"{constraint.name} returned {len(values)} values, but {count} at the start.")
        return values

    def _jacobian(self, constraint: Constraint, x: Vector, values: Vector) -> Rows:
        if constraint.fun is None:
            return constraint.matrix
        if constraint.jac is None:
            return self._differences[constraint.name].jacobian(
                x, values, self.typical, self.noise.precision, self.is_refined
            )
        name, shape = f"The Jacobian of {constraint.name}", (len(values), len(x))
        returned = self.objective.as_user(constraint.jac, x.astype(self.objective.dtype), *constraint.args)
        rows = as_rows(name, returned, copy=True)
        if [length for length in rows.shape if length != 1] != [length for length in shape if length != 1]:
            raise ValueError(f"{name} has shape {rows.shape}, but must have {shape}: a row for each value.")
        return csr_array(rows.reshape(shape)) if issparse(rows) else rows.reshape(shape)


@dataclass(eq=False)
class Sample:
    """The problem at one x. Whatever costs a call is fetched when it is first wanted."""

    problem: Problem
    x: Vector
    values: Vector

    @cached_property
    def f(self) -> float:
        return self.problem.objective.value(self.x)

    @cached_property
    def point(self) -> Point:
        return self.problem.objective.evaluate(self.x)

    @cached_property
    def blocks(self) -> list[Rows]:
        return self.problem.blocks(self.x, self.values)

    @property
    def jacobian(self) -> Rows:
        """A slope that is not finite counts as 0."""
        if any(map(issparse, self.blocks)):
            rows = csr_array(vstack(list(map(csr_array, self.blocks)), format="csr"), copy=len(self.blocks) == 1)
            rows.data[~np.isfinite(rows.data)] = 0.0
            return rows
        return np.nan_to_num(np.vstack(self.blocks), copy=False, posinf=0.0, neginf=0.0)

    @cached_property
    def violations(self) -> Vector:
        return abs(self.values - np.clip(self.values, self.problem.lower, self.problem.upper))

    @property
    def maxcv(self) -> float:
        return float(self.violations.max(initial=0.0))

    @property
    def worst(self) -> str:
        """The name of the row that is violated most, or is not finite."""
        return self.problem.name(int(np.where(np.isfinite(self.values), self.violations, np.inf).argmax()))

    def pull(self, multipliers: Vector) -> Vector:
        """Jᵀλ, to which a row with no multiplier adds nothing, even if it is not finite."""
        total = np.zeros(len(self.x))
        if np.count_nonzero(multipliers):
            for rows, weights in zip(self.blocks, self.problem.split(multipliers), strict=True):
                product = weights @ rows
                if np.isnan(product.sum()):
                    product = weights[weights != 0] @ rows[np.flatnonzero(weights)]
                total += product
        return total


def _limits(constraint: Constraint, count: int) -> NDArray[np.float64]:
    if len(constraint.lower) not in (1, count):
        raise ValueError(f"{constraint.name} has {count} values, but {len(constraint.lower)} pairs of limits.")
    return np.broadcast_to([constraint.lower, constraint.upper], (2, count))

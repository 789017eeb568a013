"""The forms of constraint that SLSQP and trust-constr take, as one: lower ≤ fun(x) ≤ upper."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy.optimize import LinearConstraint, NonlinearConstraint
from scipy.sparse import csr_array, issparse

from scipy_nesterov.problem.options import listed
from scipy_nesterov.problem.returns import as_array
from scipy_nesterov.vectors import Vector

Rows: TypeAlias = Any  # a matrix of floats, as an ndarray or a csr_array
SCHEMES = ("2-point", "3-point", "cs")


@dataclass(frozen=True)
class Constraint:
    name: str  # for messages
    lower: Vector
    upper: Vector
    fun: Callable[..., Any] | None = None  # None if it is linear
    jac: Callable[..., Any] | None = None
    args: tuple[Any, ...] = ()
    matrix: Rows = None
    # For differences.
    scheme: str | None = None
    relative_step: Any = None
    sparsity: Any = None


def parse_constraints(given: Any) -> list[Constraint]:
    return [_parse(f"`constraints`[{index}]", each) for index, each in enumerate(listed(given))]


def as_rows(name: str, given: Any, copy: bool) -> Rows:
    matrix = given if issparse(given) else as_array(given)
    try:
        if given is None or matrix.dtype.kind not in "biufO":
            raise TypeError
        if issparse(matrix):
            return csr_array(matrix.reshape(1, -1) if matrix.ndim == 1 else matrix, dtype=float, copy=copy)
        return matrix.astype(float, copy=copy)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold real numbers, but is {given!r}.") from None


def _parse(name: str, given: Any) -> Constraint:
    if isinstance(given, Constraint):
        return given
    if isinstance(given, Mapping):
        return _parse_dict(name, given)
    if not isinstance(given, LinearConstraint | NonlinearConstraint):
        raise TypeError(f"{name} must be a dict, a LinearConstraint or a NonlinearConstraint, not {given!r}.")
    if np.any(given.keep_feasible):
        raise ValueError(f"{name} has `keep_feasible`, which only `bounds` can honour. Others hold at the answer.")
    limits = _limits(name, given.lb, given.ub)
    if isinstance(given, LinearConstraint):
        matrix = as_rows(f"The matrix of {name}", given.A, copy=False)
        if not np.isfinite(matrix.data if issparse(matrix) else matrix).all():
            raise ValueError(f"The matrix of {name} must be finite.")
        return Constraint(name, *limits, matrix=matrix)
    scheme = given.jac if isinstance(given.jac, str) and given.jac in SCHEMES else None
    return Constraint(
        name,
        *limits,
        *_functions(name, given.fun, None if scheme else given.jac),
        scheme=None if scheme == "2-point" else scheme,  # which is SciPy's default, and so may not be a choice
        relative_step=given.finite_diff_rel_step,
        sparsity=given.finite_diff_jac_sparsity,
    )


def _parse_dict(name: str, given: Mapping[str, Any]) -> Constraint:
    kind = given.get("type")
    if not (isinstance(kind, str) and kind.lower() in ("eq", "ineq")):
        raise ValueError(f"The `type` of {name} must be 'eq' or 'ineq', not {kind!r}.")
    args = given.get("args", ())
    return Constraint(
        name,
        *_limits(name, 0.0, 0.0 if kind.lower() == "eq" else np.inf),
        *_functions(name, given.get("fun"), given.get("jac")),
        args=tuple(args) if np.iterable(args) else (args,),  # SLSQP unpacks a list or an array too
    )


def _functions(name: str, fun: Any, jac: Any) -> tuple[Callable[..., Any], Callable[..., Any] | None]:
    if not callable(fun):
        raise TypeError(f"The `fun` of {name} must be callable, not {fun!r}.")
    if not (jac is None or callable(jac)):
        raise TypeError(f"The `jac` of {name} must be callable, or left out for differences, not {jac!r}.")
    return fun, jac


def _limits(name: str, lows: Any, highs: Any) -> tuple[Vector, Vector]:
    try:
        lower, upper = np.broadcast_arrays(*(as_array(side).astype(float).ravel() for side in (lows, highs)))
    except (TypeError, ValueError):
        raise ValueError(f"The limits of {name} must be numbers, or arrays of one length.") from None
    if (wrong := ~(lower <= upper) | (lower == np.inf) | (upper == -np.inf)).any():
        row = wrong.argmax()
        raise ValueError(f"Row {row} of {name} has the limits ({lower[row]}, {upper[row]}), which admit no value.")
    return lower, upper

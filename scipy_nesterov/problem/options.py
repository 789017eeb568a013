"""The arguments of a method, frozen and validated.

Each class documents its own fields in numpydoc form, and a method's docstring is assembled from them.
"""

import difflib
import inspect
import math
import numbers
import operator
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import OptimizeResult

from scipy_nesterov.problem.returns import as_array

# What the papers, and SciPy's other solvers, call our options.
SYNONYMS = {
    "k_max": "maxiter",
    "kmax": "maxiter",
    "epsilon": "gtol",
    "pgtol": "gtol",
    "m": "maxcor",
    "mu": "momentum",
    "maxfev": "maxfun",
    "hess_inv0": "preconditioner",
}


@dataclass(frozen=True, eq=False)
class Options:
    """
    fun : callable
        The objective, ``fun(x, *args) -> float``.
    x0 : array_like
        The start. `fun` gets its precision and, in a direct call, its shape. If it is complex, the gradient is
        ∂f/∂Re + i ∂f/∂Im.
    args : tuple, optional
        Extra arguments for `fun` and `jac`.
    jac : callable or bool, optional
        The gradient, ``jac(x, *args)``, or True if `fun` returns ``(f, gradient)``. Default: finite differences.
    hess, hessp, iprint : optional
        Accepted and ignored.
    bounds : sequence of (min, max) pairs, or `~scipy.optimize.Bounds`, optional
        None in a pair means no bound. `fun` is never called outside the box.
    constraints : dict, `~scipy.optimize.LinearConstraint`, `~scipy.optimize.NonlinearConstraint`, or a list, optional
        As SLSQP and trust-constr take them. They hold at the answer, and not at every call. Not for `slagp` or the
        paper variants.
    callback : callable, optional
        ``callback(x)`` or ``callback(intermediate_result)``, called after each iteration. It may raise
        `StopIteration` to end the run.
    gtol : float, optional
        ε: stop once no component of the projected gradient exceeds it. By default a run stops instead when it has
        measured that little is left to gain. A value of 1e-6 or less asks for both.
    tol : float, optional
        `gtol`, if that is not given.
    ftol : float, optional
        Stop once an iteration lowers f by at most ``ftol * max(|f|, 1)``. Off by default.
    maxiter : float, optional
        k_max, the most iterations. Default 10,000.
    maxfun : float, optional
        A hard cap on calls of `fun`, difference probes included. No cap by default.
    maxtime : float, optional
        A limit in seconds, checked between calls. No limit by default.
    variant : {"default", "paper"}
        "paper" is the published algorithm, with the plain gradient test.
    diff : {"2-point", "3-point", "cs"}, optional
        The difference scheme, when there is no `jac`. Default: forward while that serves, then central.
    eps : float or array_like, optional
        Absolute difference steps. Default: fitted to each variable and to the noise in f.
    finite_diff_rel_step : float or array_like, optional
        Difference steps relative to ``|x|``.
    workers : int, map-like callable, executor or Dask client, optional
        Evaluates difference probes in parallel. An int is a number of processes, -1 for one per core.
    disp : bool
        Show a progress line, then print a summary.
    history : bool
        Record each iteration in ``result.history``.
    checkpoint : path, optional
        A new ``.npz`` file, to which the run is saved periodically, at its end and on an exception.
    resume : OptimizeResult or path, optional
        An earlier result or a checkpoint, to go on from.
    """

    fun: Callable[..., Any]
    x0: ArrayLike
    args: Any = ()
    jac: Callable[..., Any] | bool | None = None
    hess: object = None
    hessp: object = None
    bounds: Any = None
    constraints: Any = ()
    callback: Callable[..., object] | None = None
    _: KW_ONLY
    gtol: float | None = None
    tol: float | None = None
    ftol: float | None = None
    maxiter: float | None = None
    maxfun: float | None = None
    maxtime: float | None = None
    variant: Literal["default", "paper"] = "default"
    diff: Literal["2-point", "3-point", "cs"] | None = None
    eps: ArrayLike | None = None
    finite_diff_rel_step: ArrayLike | None = None
    workers: Any = None
    disp: bool | int | None = False
    iprint: object = None
    history: bool = False
    checkpoint: str | os.PathLike[str] | Literal[False] | None = None
    resume: OptimizeResult | str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        check_point("x0", self.start)
        if not callable(self.fun):
            raise TypeError(f"`fun` must be callable, not {self.fun!r}.")
        if not (self.callback is None or callable(self.callback)):
            raise TypeError(f"`callback` must be callable, not {self.callback!r}.")
        if isinstance(self.jac, str):
            raise ValueError(f"`jac` must be a callable or a bool. For differences, pass diff={self.jac!r}.")
        object.__setattr__(self, "constraints", listed(self.constraints))
        if self.constraints and self.as_published:
            raise ValueError("The paper variant takes no `constraints`. The default variant does.")
        if not (self.checkpoint in (None, False) or isinstance(self.checkpoint, str | os.PathLike)):
            raise TypeError(f"`checkpoint` must be a path, such as 'run.npz', not {self.checkpoint!r}.")
        for name in ("disp", "history"):
            check_flag(name, getattr(self, name))
        for name in ("gtol", "tol", "ftol"):
            check_number(name, getattr(self, name))
        for name in ("maxiter", "maxtime"):
            check_number(name, getattr(self, name), at_least=0)
        check_number("maxfun", self.maxfun, at_least=1)
        check_choice("variant", self.variant, ("default", "paper"))
        check_choice("diff", self.diff, (None, "2-point", "3-point", "cs"))

    @cached_property
    def start(self) -> NDArray[Any]:
        """`x0` as an array."""
        return np.atleast_1d(as_array(self.x0))

    @property
    def size(self) -> int:
        return self.start.size

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.args if isinstance(self.args, tuple) else (self.args,)

    @property
    def displays(self) -> bool:
        return self.disp is not None and self.disp > 0

    @property
    def resumes_own_checkpoint(self) -> bool:
        paths = [path for path in (self.resume, self.checkpoint) if isinstance(path, str | os.PathLike)]
        return len(paths) == 2 and len({Path(path).expanduser().resolve() for path in paths}) == 1

    @property
    def as_published(self) -> bool:
        return self.variant == "paper"

    def for_subproblem(self, **changes: Any) -> "Options":
        """Without what belongs to the user's function, or to the run as a whole."""
        whole = ("constraints", "callback", "maxfun", "maxtime", "workers", "disp", "history", "checkpoint", "resume")
        changes = dict.fromkeys(whole) | {"args": ()} | changes
        return replace(self, **changes)


def listed(constraints: Any) -> tuple[Any, ...]:
    """None, one or several, as a tuple."""
    if constraints is None or isinstance(constraints, Mapping | str):
        return (constraints,) if constraints else ()
    return tuple(constraints) if isinstance(constraints, Iterable) else (constraints,)


def check_point(name: str, point: ArrayLike) -> None:
    x = np.asarray(point)
    if x.dtype.kind not in "biufO":
        raise ValueError(f"`{name}` must hold real numbers, not {x.dtype.name}.")
    if x.ndim > 1 or not x.size:
        raise ValueError(f"`{name}` must be one-dimensional and not empty, but its shape is {x.shape}.")
    finite = np.isfinite(x.astype(float, copy=False))
    if not finite.all():
        index = finite.argmin()
        raise ValueError(f"`{name}` must be finite, but {name}[{index}] is {x.flat[index]}.")


def check_number(
    name: str, value: Any, *, at_least: float = -math.inf, above: float | None = None, below: float | None = None
) -> None:
    """Refuse anything but None or a real number in the given range."""
    if value is None:
        return
    if not isinstance(value, numbers.Real) and not (np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf"):
        raise TypeError(f"`{name}` must be a number, not {value!r}.")
    if math.isnan(value):
        raise ValueError(f"`{name}` must be a number, not NaN.")
    if value < at_least:
        raise ValueError(f"`{name}` must be at least {at_least:g}, not {value}.")
    if above is not None and value <= above:
        raise ValueError(f"`{name}` must be above {above:g}, not {value}.")
    if below is not None and value >= below:
        raise ValueError(f"`{name}` must be below {below:g}, not {value}.")


def check_flag(name: str, value: object) -> None:
    if not (value is None or isinstance(value, numbers.Real | np.bool_)):
        raise TypeError(f"`{name}` must be True or False, not {value!r}.")


def check_count(name: str, value: Any) -> None:
    check_number(name, value, at_least=1, below=math.inf)
    if value is None or value != int(value):
        raise ValueError(f"`{name}` must be a whole number, not {value}.")


def check_choice(name: str, value: object, choices: tuple[str | None, ...]) -> None:
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_method(method: Any) -> None:
    """For the ways in, whose objectives take no batch."""
    if not callable(method) or "n_samples" in inspect.signature(method).parameters:
        raise TypeError(f"`method` must be a method of scipy_nesterov other than `slagp`, not {method!r}.")


def parse_steps(name: str, steps: ArrayLike | None, size: int) -> NDArray[np.float64] | None:
    if steps is None:
        return None
    try:
        given = as_array(steps).astype(float).ravel()
    except ValueError:
        given = np.empty(0)
    if given.size not in (1, size) or not np.all(given > 0):
        raise ValueError(f"`{name}` must be one positive step, or one for each of {size} variables, not {steps!r}.")
    return np.broadcast_to(given, size)


def parse_shapes(shapes: Any, size: int) -> list[tuple[int, ...]]:
    """One shape, or several, as a list of shapes with no axis of length 1."""
    try:
        several = np.iterable(shapes) and any(map(np.iterable, shapes))
        blocks = [tuple(map(operator.index, np.atleast_1d(part))) for part in (shapes if several else [shapes])]
    except (TypeError, ValueError):
        raise TypeError(f"`shapes` must be a shape or a list of shapes, not {shapes!r}.") from None
    if sum(block.count(-1) for block in blocks) == 1:  # as in `reshape`, it takes up the rest
        known = sum(math.prod(block) for block in blocks if -1 not in block)
        stride = next(-math.prod(block) for block in blocks if -1 in block)
        rest = max(size - known, 0) // (stride or 1)
        blocks = [tuple(rest if length == -1 else length for length in block) for block in blocks]
    if (total := sum(map(math.prod, blocks))) != size or any(min(block, default=0) < 0 for block in blocks):
        raise ValueError(f"`shapes`={shapes!r} holds {total} variables, but `x0` has {size}.")
    return [tuple(length for length in block if length > 1) or (1,) for block in blocks if math.prod(block)]


def unknown_option_message(name: str, known: Collection[str]) -> str:
    meant = SYNONYMS.get(name.lower(), name.lower())
    nearest = difflib.get_close_matches(meant, known, n=1)
    return f"Unknown solver option `{name}` is ignored." + (f" Did you mean `{nearest[0]}`?" if nearest else "")

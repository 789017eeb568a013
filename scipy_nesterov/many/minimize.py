"""`minimize_many`: its arguments, restated for each problem's own run."""

import inspect
import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import Bounds, OptimizeResult, OptimizeWarning

from scipy_nesterov.control.measured import MOST
from scipy_nesterov.many.calls import Caller
from scipy_nesterov.many.lockstep import Lockstep, Problem
from scipy_nesterov.many.progress import progress, summary
from scipy_nesterov.many.table import BAD_START, LATE, Table
from scipy_nesterov.methods.quasi_newton import PAIRS, bfgs, lmoq, moq, naq
from scipy_nesterov.methods.shaped import layout_of
from scipy_nesterov.observers.callback import wants_result
from scipy_nesterov.problem.box import parse_bounds
from scipy_nesterov.problem.options import check_count, check_flag, check_method, check_number, unknown_option_message
from scipy_nesterov.problem.returns import as_array
from scipy_nesterov.stored.snapshot import NOTHING

WIDTH = 1024  # runs at a time, each of which takes at least 35 kB
MOST_ROWS = 4096  # in one call
IN_RUNS, IN_A_CALL = 2**25, 2**21  # numbers: about the most that all runs hold, and that x does
REFUSED = {
    "constraints": "Use `bounds`, or solve the problems one at a time.",
    "workers": "Difference probes go to `fun` together already.",
    "checkpoint": "Solve the problems in parts, and save each part's result.",
    "resume": "To go on, pass the result's `x` as `starts`.",
}


def minimize_many(
    fun: Callable[..., Any],
    starts: ArrayLike,
    args: Any = (),
    jac: Callable[..., Any] | bool | None = None,
    *,
    method: Callable[..., OptimizeResult] = lmoq,
    bounds: Any = None,
    callback: Callable[..., object] | None = None,
    maxtime: float | None = None,
    max_rows: int | None = None,
    disp: bool | int | None = False,
    **options: Any,
) -> OptimizeResult:
    """Solve many independent problems, or one from many starts, with one vectorised call of `fun` a round.

    Each problem has an ordinary run of `method`, with its own verdict. If each row of what `fun` returns depends on
    that row of x alone, each result is the one that the run gives on its own.

    Parameters
    ----------
    fun : callable
        ``fun(x, which, *args)``, which returns a value for each row of x. ``which[i]`` is the index of the problem
        that ``x[i]`` belongs to. The rows change from call to call, and a problem may have several.
    starts : array_like, shape (k, n)
        A row for each problem. x has its precision. A start may also be complex, or have more axes.
    args : tuple, optional
        Extra arguments for `fun` and `jac`, passed whole.
    jac : callable or bool, optional
        ``jac(x, which, *args)``, which returns a gradient for each row, or True if `fun` returns
        ``(values, gradients)``. Default: finite differences, whose probes are further rows of x.
    method : callable, optional
        Any method of this package but `slagp`. Default `lmoq`.
    bounds : sequence of (min, max) pairs, or `~scipy.optimize.Bounds`, optional
        Shared by all problems, unless they are a `Bounds` of shape (k, n) or pairs of shape (k, n, 2).
    callback : callable, optional
        Called after each iteration of each problem, as `method` does. ``intermediate_result.which`` is the problem's
        index, and `StopIteration` ends only that problem.
    maxtime : float, optional
        A limit in seconds for all problems together. One that has not begun by then keeps its start.
    max_rows : int, optional
        The most rows in one call. Default 4,096, or fewer if x would exceed two million numbers.
    disp : bool
        Show a progress bar, then print how many problems ended in each way.
    **options
        For each run of `method`, such as `gtol`, `maxiter` or `history`. `constraints`, `workers`, `checkpoint` and
        `resume` are refused.

    Returns
    -------
    OptimizeResult
        The fields of `method`, each with a leading axis of length k, but without ``state`` and ``hess_inv``.

    Warns
    -----
    RuntimeWarning
        If `fun` or `jac` raised an exception for some problems. Those end at their best points, and the rest go on.

    Notes
    -----
    An exception that ends the whole call, such as `KeyboardInterrupt`, has the results so far as ``partial_result``.

    Examples
    --------
    >>> import numpy as np
    >>> targets = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    >>> result = minimize_many(lambda x, which: np.sum((x - targets[which]) ** 2, axis=1), np.zeros((3, 2)))
    >>> result.x.round(4)
    array([[1., 2.],
           [3., 4.],
           [5., 6.]])
    >>> result.success
    array([ True,  True,  True])
    """
    if nested := options.pop("options", None):  # as `minimize` takes them
        own = {"bounds": bounds, "callback": callback, "maxtime": maxtime, "max_rows": max_rows, "disp": disp}
        return minimize_many(fun, starts, args, jac, method=method, **(own | options | nested))
    starts = _parse_starts(starts)
    options = _options_of_a_run(method, options)
    bounds_of, layout = _parse_bounds(bounds, starts.shape), layout_of(np.zeros(starts.shape[1:], starts.dtype))
    if not callable(fun):
        raise TypeError(f"`fun` must be callable, not {fun!r}.")
    check_number("maxtime", maxtime, at_least=0)
    check_count("max_rows", 1 if max_rows is None else max_rows)
    check_flag("disp", disp)
    is_told_which = callable(callback) and wants_result(callback)
    size = math.prod(starts.shape[1:])
    rows = int(max_rows or max(min(MOST_ROWS, IN_A_CALL // size), 1))
    deadline = time.perf_counter() + (math.inf if maxtime is None else maxtime)
    caller, table = Caller(fun, jac, args if isinstance(args, tuple) else (args,)), Table(starts)

    def solve(problem: Problem) -> OptimizeResult:
        return method(
            problem.fun,
            starts[problem.index],
            jac=problem.jac if callable(jac) else jac,
            bounds=bounds_of(problem.index),
            callback=_callback_for(problem.index, callback) if is_told_which else callback,
            maxtime=None if maxtime is None else max(deadline - time.perf_counter(), 0.0),
            workers=problem.workers,
            **options,
        )

    def problems() -> Iterator[Problem]:
        for index, is_finite in enumerate(np.isfinite(starts).reshape(len(starts), size).all(axis=1)):
            if is_finite and time.perf_counter() < deadline:
                yield Problem(index, solve, layout, rows)
            else:
                table.record(index, None, LATE if is_finite else BAD_START)

    lockstep = Lockstep(problems(), caller, table, _width(method, size, options), rows)
    displays = disp is not None and disp > 0
    try:
        with progress(table, caller) if displays else nullcontext(lambda: None) as update:
            while lockstep.play_round():
                update()
        table.report_failures()
    except BaseException as error:
        lockstep.abort()
        vars(error)["partial_result"] = table.result
        raise
    if displays:
        print(summary(table, caller))
    return table.result


def _parse_starts(given: ArrayLike) -> NDArray[Any]:
    starts = as_array(given)
    if starts.dtype.kind not in "biufcO":
        raise ValueError(f"`starts` must hold numbers, not {starts.dtype.name}.")
    if starts.ndim < 2 or 0 in starts.shape[1:]:
        hint = " For problems of one variable, pass `starts[:, None]`." * (starts.ndim == 1)
        raise ValueError(f"`starts` must have shape (k, n), a row for each problem, not {starts.shape}.{hint}")
    # A copy, since each row is read only when its turn comes.
    return starts.astype(float if starts.dtype.kind == "O" else starts.dtype)


def _options_of_a_run(method: Any, options: dict[str, Any]) -> dict[str, Any]:
    check_method(method)
    for name, remedy in REFUSED.items():
        if (given := options.pop(name, None)) and (name, given) != ("workers", 1):
            raise ValueError(f"`minimize_many` does not support `{name}`. {remedy}")
    known = inspect.signature(method).parameters.keys()
    for unknown in sorted(options.keys() - known):  # once, and not for each problem
        warnings.warn(unknown_option_message(unknown, known), OptimizeWarning, stacklevel=3)
        del options[unknown]
    return options


def _parse_bounds(bounds: Any, shape: tuple[int, ...]) -> Callable[[int], Any]:
    """Each problem's bounds, by its index. All are checked now, and not once other problems have been solved."""
    if isinstance(bounds, Bounds):
        sides = bounds.lb, bounds.ub
    else:
        bounds = list(bounds) if isinstance(bounds, Iterator) else bounds
        pairs = bounds if isinstance(bounds, np.ndarray) else np.array(bounds, object)
        sides = tuple(np.moveaxis(pairs, -1, 0)) if pairs.shape[-1:] == (2,) else (NOTHING,)
    if sides[0].ndim < len(shape):
        return lambda index: bounds
    try:
        each = np.stack([np.broadcast_to(side, shape) for side in sides], axis=-1)
    except ValueError:
        raise ValueError(f"`bounds` has shape {sides[0].shape}, but `starts` has shape {shape}.") from None
    for index, its_pairs in enumerate(each):
        try:
            parse_bounds(its_pairs.reshape(-1, 2), its_pairs.size // 2)
        except ValueError as error:
            raise ValueError(f"In problem {index}: {error}") from None
    return lambda index: each[index]


def _callback_for(index: int, callback: Any) -> Callable[..., object]:
    return lambda intermediate_result: callback(intermediate_result=OptimizeResult(intermediate_result, which=index))


def _width(method: Any, size: int, options: dict[str, Any]) -> int:
    """A run holds its pairs or its matrix, some vectors, and a few matrices if it measures the whole Hessian."""
    check_count("maxcor", pairs := options.get("maxcor") or PAIRS)
    curvature = size if getattr(method, "func", method) in (moq, naq, bfgs) else 2 * pairs
    return int(max(min(WIDTH, IN_RUNS // (size * (curvature + 32) + 8 * min(size, MOST) ** 2)), 1))

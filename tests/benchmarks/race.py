"""Solvers with their stopping tests off, and the measure by which they are compared.

Each runs on the same budget of calls of one fused (f, g) function. The finish line for two solvers is the higher of
their final values, so both cross it and no problem is left out. Giving up early hardly moves a ratio of calls to
that line, so it is to be read with the count of who ends lower.
"""

import contextlib
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import Bounds, minimize

from scipy_nesterov import lmoq

BUDGET = 3000
HARD = 100  # calls, for the slower of the two
NO_STOPPING = {"gtol": 0.0, "ftol": 0.0, "maxiter": 10**7, "maxfun": 10**7}


@dataclass(frozen=True)
class Problem:
    name: str
    fun: Callable
    x0: np.ndarray
    bounds: tuple[np.ndarray, np.ndarray] | None = None


class Spent(Exception):
    """The budget is used, or the gradient has vanished."""


def solve(method, problem, fun, jac=True, **options):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        bounds = problem.bounds and Bounds(*problem.bounds)
        return minimize(fun, problem.x0.copy(), jac=jac, method=method, bounds=bounds, options=options)


def unstopped(method, **options):
    return partial(solve, method, **NO_STOPPING, **options)


def nlopt_lbfgs(problem, fun):
    import nlopt

    def objective(x, gradient):
        f, gradient[:] = fun(x)
        return f

    solver = nlopt.opt(nlopt.LD_LBFGS, problem.x0.size)
    solver.set_min_objective(objective)
    solver.set_vector_storage(16)  # by default it fills 10 MB with pairs
    solver.set_maxtime(20)
    if problem.bounds:
        solver.set_lower_bounds(problem.bounds[0])
        solver.set_upper_bounds(problem.bounds[1])
    # How it reports a stall, and our own stop.
    with contextlib.suppress(RuntimeError, nlopt.runtime_error, nlopt.RoundoffLimited, nlopt.ForcedStop):
        solver.optimize(problem.x0)


def cg_descent(problem, fun):
    """Every request counts as a call, although it sometimes wants the value or the gradient alone."""
    import pycgdescent

    def both(gradient, x):
        f, gradient[:] = fun(x)
        return f

    pycgdescent.minimize(lambda x: fun(x)[0], problem.x0.copy(), jac=both, funjac=both, tol=0.0)


SOLVERS = {
    "lmoq": unstopped(lmoq),
    "L-BFGS-B": unstopped("L-BFGS-B"),
    "L-BFGS-B, m = 30": unstopped("L-BFGS-B", maxcor=30),
    "NLopt L-BFGS": nlopt_lbfgs,
    "CG_DESCENT": cg_descent,
}


def descend(solver, problem, budget=BUDGET, flat=1e-7):
    """The lowest value after each call, and the seconds up to it, until the budget is used or the gradient is flat."""
    rows, lowest, began = [], np.inf, time.perf_counter()

    def counted(x):
        nonlocal lowest
        f, g = problem.fun(x)
        lowest = min(lowest, f) if np.isfinite(f) else lowest
        rows.append((lowest, time.perf_counter() - began))
        slope = g if problem.bounds is None else x - np.clip(x - g, *problem.bounds)
        if len(rows) >= budget or (abs(slope).max() <= flat and f <= lowest + 1e-10 * abs(f)):
            raise Spent
        return f, g

    with contextlib.suppress(Spent):
        solver(problem, counted)
    return np.transpose(rows)


def resolution(start, best):
    """The size against which differences in f are judged."""
    return min(start - best, max(1.0, abs(best)))


def calls_to(values, line):
    return int(np.argmax(values <= line)) + 1 if values[-1] <= line else np.inf


def heat(ours, theirs):
    """The calls of each to the finish line, and +1 if ours ends lower or −1 if higher. None if there is no race."""
    best, worst = sorted((ours[-1], theirs[-1]))
    if not -1e20 < best < theirs[0] < np.inf:
        return None
    tolerance = 1e-6 * resolution(theirs[0], best)
    lower = int(ours[-1] < theirs[-1] - tolerance) - int(theirs[-1] < ours[-1] - tolerance)
    return calls_to(ours, worst + tolerance), calls_to(theirs, worst + tolerance), lower


def geometric_mean(ratios):
    return float(np.exp(np.mean(np.log(ratios))))


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)

"""Small everyday fits with known minima, in seeded families: is `success` true to the facts, on default options?"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from race import Problem, solve
from scipy.optimize import least_squares, minimize


@dataclass
class Case:
    """A success is false if the gap is above `wrong`, and a failure is false if it is below `right`."""

    fun: Callable  # returns (f, g)
    x0: np.ndarray
    gap: Callable  # the true excess over the minimum, in the family's own unit
    bounds: tuple | None = None
    wrong: float = 1e-3
    right: float = 1e-6
    value: Callable | None = None  # f for runs with no gradient, where that is cheaper than fun(x)[0]


def register(table, name=None, modes=(True, False), **settings):
    """Each family runs with its gradient and without."""

    def decorate(build):
        for jac in modes:
            table[(name or build.__name__) + ("" if jac else ", no jac")] = partial(build, **settings), jac
        return build

    return decorate


def rotation(rng, n):
    return np.linalg.qr(rng.standard_normal((n, n)))[0]


def with_gradient(value):
    """By complex steps."""
    return lambda x: (value(x), 1e30 * np.array([value(x + 1e-30j * e).imag for e in np.eye(len(x))]))


def least_sum(residuals, x0, best, bounds=None):
    """A sum of squares. The gap is relative to the least sum near `best`."""

    def value(x):
        r = residuals(x)
        return r @ r

    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    least = (
        2
        * least_squares(
            residuals, best, lambda x: with_gradient(residuals)(x)[1].T, method="lm", x_scale="jac", **tight
        ).cost
    )
    return Case(with_gradient(value), np.array(x0, float), lambda x: value(x) / least - 1, bounds, value=value)


def likelihood(value, x0, best, bounds=None):
    """The gap is in units of log-likelihood, above the least value near `best`."""
    unit = np.where(best, best, 1.0)
    box = bounds and np.sort(np.transpose(bounds) / unit[:, None])
    least = minimize(lambda z: value(z * unit), best / unit, jac="cs", bounds=box, tol=1e-15).fun
    return Case(with_gradient(value), np.array(x0, float), lambda x: value(x) - least, bounds, value=value)


def judge(build, jac, method, seed, **options):
    """The verdict's truth, and the result."""
    case = build(np.random.default_rng(seed))
    fun = case.fun if jac else case.value or (lambda x: case.fun(x)[0])
    result = solve(method, Problem("", case.fun, case.x0, case.bounds), fun, jac or None, **options)
    with np.errstate(all="ignore"):
        gap = case.gap(result.x)
    if result.success:
        return ("Solved" if gap <= case.wrong else "False success"), result
    return ("False failure" if gap < case.right else "Honest failure"), result

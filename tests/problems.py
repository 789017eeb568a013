"""Problems with known minima, and the helpers that the tests share."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.optimize import minimize, rosen, rosen_der

from scipy_nesterov import bfgs, lag, lagp, lbfgs, lmoq, lnaq, mag, moq, naq, slagp

LIMITED = [lmoq, lnaq, lbfgs]
QUASI_NEWTON = [*LIMITED, moq, naq, bfgs]
DETERMINISTIC = [*QUASI_NEWTON, mag, lag, lagp]
ALL = [*DETERMINISTIC, slagp]
with_and_without_gradient = pytest.mark.parametrize("has_jac", [True, False], ids=["gradient", "differences"])


def each(methods):
    return pytest.mark.parametrize("method", methods, ids=lambda method: method.__name__)


@dataclass(frozen=True)
class Problem:
    fun: Callable
    jac: Callable
    x0: np.ndarray
    minimiser: np.ndarray
    bounds: list | None = None

    @property
    def minimum(self):
        return self.fun(self.minimiser)

    def solve(self, method, *, jac=True, callback=None, **options):
        return solve(method, self.fun, self.x0, jac and self.jac, self.bounds, callback, **options)


def solve(method, fun, x0, jac=None, bounds=None, callback=None, **options):
    """`minimize`. For `slagp`, every batch is the whole function."""
    if method is slagp:
        options = {"n_samples": 6, "batch_size": 2, "rng": 0, **options}
        fun, jac = _ignoring_batch(fun), _ignoring_batch(jac) if callable(jac) else jac
    return minimize(fun, x0, jac=jac, method=method, bounds=bounds, callback=callback, options=options)


def _ignoring_batch(function):
    return lambda x, batch: function(x)


def iterates(method, problem, **options):
    seen = []
    problem.solve(method, callback=seen.append, **options)
    return np.array(seen)


def quadratic(size=12, kappa=100.0, offset=0.0, seed=0):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.standard_normal((size, size)))[0]
    hessian = rotation * np.geomspace(1 / kappa, 1, size) @ rotation.T
    centre = rng.uniform(1, 2, size)
    return Problem(
        lambda x: 0.5 * (x - centre) @ hessian @ (x - centre) + offset,
        lambda x: hessian @ (x - centre),
        centre + rng.standard_normal(size),
        centre,
    )


def rosenbrock(size=4):
    return Problem(rosen, rosen_der, np.linspace(-0.5, 0.8, size), np.ones(size))


def exponential():
    c = np.array([0.3, 1.7, 6.0, 21.0])
    return Problem(lambda x: np.sum(np.exp(x) - c * x), lambda x: np.exp(x) - c, np.zeros(4), np.log(c))


def boxed():
    """The minimiser has one variable on each bound, one fixed, and two free."""
    base, x = quadratic(5), np.array([0.0, 1.0, 2.0, 0.5, -0.5])
    push = np.array([1.0, -2.0, 3.0, 0.0, 0.0]) - base.jac(x)
    bounds = [(0, None), (-3, 1), (2, 2), (None, None), (-1, 1)]
    return Problem(lambda x: base.fun(x) + push @ x, lambda x: base.jac(x) + push, np.full(5, 0.7), x, bounds)


GRID = {
    "quadratic": quadratic(),
    "high": quadratic(offset=1e4),
    "low": quadratic(offset=-1e4),
    "rosenbrock": rosenbrock(),
    "exponential": exponential(),
    "boxed": boxed(),
}


class Spy:
    """A function that remembers where it was called."""

    def __init__(self, function):
        self.function, self.points = function, []

    def __call__(self, x, *args):
        self.points.append(x.copy())
        return self.function(x, *args)

    @property
    def calls(self):
        return len(self.points)


def quiet(function):
    """For objectives that overflow or leave their domain on purpose."""
    return np.errstate(all="ignore")(function)


def jitter(x):
    """Repeatable noise in [−1, 1]."""
    return zlib.crc32(np.asarray(x, float).tobytes()) / 2**31 - 1

"""Five large convex problems with constraints, at any size."""

import contextlib
import signal
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from race import Spent
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, minimize
from scipy.special import expit

FEASIBLE = 1e-6


@dataclass(frozen=True)
class Problem:
    fun: Callable  # f and its gradient
    x0: np.ndarray
    bounds: Bounds | None
    constraints: list

    def solve(self, method, seconds=np.inf, callback=None, **options):
        """The result, with the calls of `fun` as `calls`. Raises `Spent` after so many seconds of CPU time."""
        calls, deadline = 0, time.process_time() + seconds

        def counted(x):
            nonlocal calls
            calls += 1
            if time.process_time() > deadline:
                raise Spent
            return self.fun(x)

        arguments = {"jac": True, "bounds": self.bounds, "constraints": self.constraints, "callback": callback}
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            result = minimize(counted, self.x0.copy(), method=method, **arguments, options=options)
        result.calls = calls
        return result

    def violation(self, x):
        ranges = [(c.fun(x) if hasattr(c, "fun") else c.A @ x, c) for c in self.constraints]
        ranges += [(x, self.bounds)] if self.bounds else []
        with np.errstate(invalid="ignore"):
            return np.max([np.max(np.maximum(c.lb - values, values - c.ub), initial=0) for values, c in ranges])


def portfolio(n):
    """The least variance under a model of 20 factors: long only, fully invested, a return, and limits on 10 sectors."""
    rng = np.random.default_rng(0)
    loadings = rng.normal(0, 0.04, (n, 20))
    loadings[:, 0] += 0.15
    specific, returns = rng.uniform(0.1, 0.4, n) ** 2, rng.normal(0.06, 0.03, n)

    def variance(w):
        slope = loadings @ (w @ loadings) + specific * w
        return w @ slope, 2 * slope

    constraints = [
        LinearConstraint(np.ones(n), 1, 1),
        LinearConstraint(returns, 0.09),
        LinearConstraint(1.0 * (rng.integers(10, size=n) == np.arange(10)[:, None]), 0.08, 0.11),
    ]
    return Problem(variance, np.full(n, 1 / n), Bounds(0, 0.05), constraints)


def moments(n):
    """The distribution of greatest entropy that has the first six moments of a mixture."""
    t = np.linspace(-3, 3, n)
    mixture = np.exp(-2 * (t + 1) ** 2) + 0.5 * np.exp(-((t - 1.2) ** 2))
    powers = t ** np.arange(7)[:, None]
    goals = powers @ mixture / mixture.sum()

    def negative_entropy(p):
        logarithms = np.log(p)
        return p @ logarithms, logarithms + 1

    return Problem(negative_entropy, np.full(n, 1 / n), Bounds(1e-15, np.inf), [LinearConstraint(powers, goals, goals)])


def membrane(n):
    """The surface of least area that encloses a given volume, over a floor with a bump in it and under a ceiling."""
    side = int(np.ceil(n**0.5))
    h, (a, b) = 1 / (side + 1), np.meshgrid(*2 * [np.linspace(0, 1, side + 2)[1:-1]])
    floor = (0.2 * np.exp(-60 * ((a - 0.3) ** 2 + (b - 0.35) ** 2))).ravel()

    def area(x):
        u = np.pad(x.reshape(side, side), 1)
        down, across = np.diff(u, axis=0)[:, :-1] / h, np.diff(u, axis=1)[:-1] / h
        stretch = np.sqrt(1 + down**2 + across**2)
        g = -np.diff(down / stretch, axis=0)[:, 1:] - np.diff(across / stretch, axis=1)[1:]
        return h * h * stretch.sum(), h * g.ravel()

    return Problem(area, floor, Bounds(floor, 0.22), [LinearConstraint(np.full(side**2, h * h), 0.12, 0.12)])


def ball(n):
    """Logistic regression on sparse features of unequal sizes, with a limit on the norm of the weights."""
    rng = np.random.default_rng(0)
    rows, columns = np.arange(2 * n).repeat(10), rng.integers(n, size=20 * n)
    features = sparse.csr_array((rng.normal(size=20 * n) * rng.lognormal(size=n)[columns], (rows, columns)), (2 * n, n))
    signs = np.sign(features @ rng.normal(size=n) + rng.normal(size=2 * n))

    def loss(w):
        margins = signs * (features @ w)
        return np.logaddexp(0, -margins).mean(), -(signs * expit(-margins)) @ features / len(signs)

    return Problem(
        loss, np.zeros(n), None, [NonlinearConstraint(lambda w: w @ w, -np.inf, n / 4, lambda w: 2 * w[None])]
    )


def monotone(n):
    """A weighted fit to a noisy image, which may not fall along either axis: two sparse inequalities for each pixel."""
    rng, side = np.random.default_rng(0), int(np.ceil(n**0.5))
    a, b = np.meshgrid(*2 * [np.linspace(0, 1, side)])
    data, weights = (a * b + np.tanh(8 * a - 4) + rng.normal(0, 0.2, a.shape)).ravel(), rng.uniform(0.5, 2, side**2)
    rise, same = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side)), sparse.eye_array(side)
    rises = sparse.vstack([sparse.kron(rise, same, "csr"), sparse.kron(same, rise, "csr")], "csr")

    def misfit(x):
        slope = weights * (x - data)
        return slope @ (x - data), 2 * slope

    return Problem(misfit, np.zeros(side**2), None, [LinearConstraint(rises, 0)])


LARGE = {
    "Portfolio": portfolio,
    "Moments": moments,
    "Volume under a membrane": membrane,
    "Norm of the weights": ball,
    "Monotone image": monotone,
}


def time_rival(name, size, rival, line, seconds):
    """Print the CPU time to the first feasible iterate below the line. The timer ends the process if there is none."""
    problem = LARGE[name](int(size))

    def check(x, *state):
        if problem.violation(x) <= FEASIBLE and problem.fun(x)[0] <= float(line):
            print(time.process_time() - began)
            sys.exit()

    unstopped = {"ftol": 0} if rival == "SLSQP" else {"gtol": 0, "xtol": 0}
    began = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, float(seconds))
    with contextlib.suppress(ValueError):  # how trust-constr ends on a value that is not finite
        problem.solve(rival, callback=check, maxiter=10**6, **unstopped)


if __name__ == "__main__":
    time_rival(*sys.argv[1:])

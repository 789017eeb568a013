"""Random problems, boxes, options and faults, against every promise made of a result.

python tests/test_stress.py 10000
"""

import sys
import warnings

import numpy as np
import pytest
from problems import ALL, QUASI_NEWTON, exponential, jitter, quadratic, quiet, rosenbrock
from scipy.optimize import minimize

from scipy_nesterov import lag, lagp, mag, slagp


class Injected(Exception):
    pass


class Hostile:
    """An objective whose faults depend on x alone, so that a result can be checked against it afterwards."""

    def __init__(self, rng):
        size = int(rng.integers(1, 7))
        self.problem = [quadratic(size, 1e3, seed=size), rosenbrock(size + 1), exponential()][rng.integers(3)]
        self.factor = 10 ** rng.choice([0, 0, rng.uniform(-12, 12), rng.uniform(-300, 300)])
        self.bad = rng.choice([np.nan, np.inf, -np.inf, 1e30, 1e308])
        self.value_faults, self.gradient_faults = rng.choice([0, 0, 0.05, 0.5], 2)
        self.noise = rng.choice([0, 0, 1e-9, 1e-3])
        self.raises_at = rng.integers(1, 60) if rng.random() < 0.1 else None
        self.calls, self.gradients = [], 0

    @quiet
    def value(self, x):
        x = x.astype(float)
        if abs(jitter(x + 1)) < self.value_faults:
            return self.bad
        return self.factor * (self.problem.fun(x) + self.noise * jitter(x))

    @quiet
    def gradient(self, x):
        g = self.factor * self.problem.jac(x.astype(float))
        if abs(jitter(x.astype(float) + 2)) < self.gradient_faults:
            g[0] = self.bad
        return g

    def fun(self, x, *batch):
        self.calls.append((x.copy(), *batch))
        if len(self.calls) == self.raises_at:
            raise Injected
        assert len(self.calls) < 100_000, "a hang"
        return self.value(x)

    def jac(self, x, *batch):
        self.gradients += 1
        return self.gradient(x)

    def fused(self, x, *batch):
        return self.fun(x, *batch), self.jac(x)


def draw_options(rng, method):
    options = {"maxiter": int(rng.choice([0, 3, 40, 200]))}
    for name, values in {
        "maxfun": [5, 17, 90],
        "gtol": [0, 1e-3],
        "ftol": [1e-9],
        "diff": ["2-point", "3-point"],
    }.items():
        if rng.random() < 0.25:
            options[name] = rng.choice(values).item()
    paper = rng.random() < 0.25
    if method in (mag, lag) and (paper or rng.random() < 0.5):
        options["eta"] = 10 ** rng.uniform(-4, 1)
    if method is lagp and (paper or rng.random() < 0.5):
        options["f_star"] = rng.choice([0.0, -1.0, 1.0])
    if method in QUASI_NEWTON and rng.random() < 0.2:
        options["maxls"] = 2
    if method is slagp:
        options |= {"n_samples": 4, "batch_size": 2, "rng": 0}
    return options | {"variant": "paper" if paper else "default"}


def check(seed):
    rng, method = np.random.default_rng(seed), ALL[seed % len(ALL)]
    hostile, options = Hostile(rng), draw_options(rng, method)
    x0 = hostile.problem.x0.astype(np.float32 if rng.random() < 0.1 else float)
    lower, upper = np.full((2, x0.size), [[-np.inf], [np.inf]])
    if rng.random() < 0.5:
        lower = rng.choice([-np.inf, -1, 0, 0.5], x0.size)
        upper = np.maximum(lower, 0) + rng.choice([np.inf, 2, 0.25, 2**-20, 0], x0.size)
    fun, jac = [(hostile.fun, hostile.jac), (hostile.fused, True), (hostile.fun, None)][rng.integers(3)]
    values = []
    try:
        result = minimize(
            fun,
            x0,
            jac=jac,
            method=method,
            bounds=np.column_stack([lower, upper]),
            callback=lambda intermediate_result: values.append(intermediate_result.fun),
            options=options,
        )
    except Injected:
        assert len(hostile.calls) == hostile.raises_at
        result = None

    for call, following in zip(hostile.calls, [*hostile.calls[1:], None], strict=True):
        assert np.all((lower <= call[0]) & (call[0] <= upper)) and np.isfinite(call[0]).all(), "a call outside the box"
        assert following is None or not all(map(np.array_equal, call, following)), "the same call twice in a row"
    if result is None:
        return
    assert result.nfev == len(hostile.calls) <= options.get("maxfun", np.inf)
    assert result.njev == result.ngev and (jac is None or result.ngev == hostile.gradients)
    assert result.nit == len(values) <= options["maxiter"]
    assert result.status in (0, 1, 2, 3) and result.success == (result.status == 0) and result.message
    assert result.x.dtype == np.float64 and np.all((lower <= result.x) & (result.x <= upper))
    np.testing.assert_allclose(result.fun, hostile.value(result.x), rtol=1e-15 if method is slagp else 0)
    if result.status == 3:
        return
    assert np.isfinite(result.fun)
    if jac and not np.isnan(result.jac).all():
        np.testing.assert_allclose(result.jac, hostile.gradient(result.x), rtol=1e-15 if method is slagp else 0)
    if not result.success and method is not slagp:
        assert result.fun == min([hostile.value(hostile.calls[0][0]), *values])


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_no_promise_is_broken(first):
    for seed in range(first, first + 100):
        check(seed)


if __name__ == "__main__":
    warnings.simplefilter("error")
    failures = 0
    for seed in range(int(sys.argv[1])):
        try:
            check(seed)
        except Exception as error:
            failures += 1
            print(f"seed {seed}, {ALL[seed % len(ALL)].__name__}: {error!r}"[:200])
    sys.exit(f"{failures} runs failed" if failures else 0)

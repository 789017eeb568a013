"""Families that were built to provoke wrong verdicts. The stopping rule was tuned on them."""

from functools import partial

import numpy as np
from fits import Case, least_sum, register, rotation
from scipy.integrate import solve_ivp
from scipy.optimize import minimize, rosen, rosen_der

FAMILIES = {}
family = partial(register, FAMILIES)


@family("easy quadratic", low=0, high=2)
@family("normalised quadratic", low=-8, high=0)
@family("stiff quadratic", low=0, high=12)
@family("offset 1e9", low=0, high=3, offset=1e9)
@family("tiny f", low=-20, high=-17)
@family("mixed units", low=0, high=2, decades=7)
def quadratic(rng, low, high, offset=0.0, decades=0):
    n = int(rng.integers(2, 11))
    axes, bends, centre, units = (
        rotation(rng, n),
        np.logspace(low, high, n),
        rng.standard_normal(n),
        10 ** rng.uniform(-decades, decades, n),
    )

    def exact(x):
        z = (x / units - centre) @ axes
        return 0.5 * z @ (bends * z), axes @ (bends * z) / units

    return Case(lambda x: (exact(x)[0] + offset, exact(x)[1]), np.zeros(n), lambda x: exact(x)[0] / bends[0])


@family()
def normal_from_zeros(rng):
    y = rng.normal(5, 2, 50)

    def fun(p):
        z = (y - p[0]) / p[1]
        return 50 * np.log(p[1]) + 0.5 * z @ z, np.array([-z.sum(), 50 - z @ z]) / p[1]

    return Case(fun, np.zeros(2), lambda p: fun(p)[0] - fun([y.mean(), y.std()])[0], ([-np.inf, 1e-8], [np.inf] * 2))


@family("line on day numbers", degree=1, low=738_000, high=738_365)
@family("parabola on years", degree=2, low=1990, high=2025)
def polynomial(rng, degree, low, high):
    t = rng.uniform(low, high, 60)
    u = (t - t.mean()) / t.std()
    y, a = np.polyval(1 + rng.random(degree + 1), u) + 10 + 0.3 * rng.standard_normal(60), np.vander(t, degree + 1)
    least = np.sum((np.polyval(np.polyfit(u, y, degree), u) - y) ** 2)
    return Case(
        lambda p: ((r := a @ p - y) @ r, 2 * r @ a),
        np.zeros(degree + 1),
        lambda p: np.sum((a @ p - y) ** 2) / least - 1,
        wrong=1e-2,
    )


@family("three close decays", rates=(0.8, 2.5, 6), noise=1e-5, start=(0.9, 0.6, 3, 0.4, 3.5, 8))
@family("two decays from ones", rates=(0.3, 3), noise=1e-2, start=(1, 1, 1, 1))
def decays(rng, rates, noise, start):
    t, k = np.linspace(0, 1.5 / rates[0], 40), len(rates)
    truth = np.r_[rng.uniform(0.5, 2, k), rates * rng.uniform(0.9, 1.1, k)]
    y = np.exp(-np.outer(t, truth[k:])) @ truth[:k] + noise * rng.standard_normal(40)
    return least_sum(lambda p: np.exp(-np.outer(t, p[k:])) @ p[:k] - y, start, truth)


@family()
def rate_runs_onto_plateau(rng):
    t, truth = np.arange(1.0, 9), [rng.uniform(300, 500), rng.uniform(0.3, 0.6)]
    y = truth[0] * (1 - np.exp(-truth[1] * t)) + rng.normal(0, 10, 8)
    return least_sum(lambda p: p[0] * (1 - np.exp(-p[1] * t)) - y, [rng.uniform(1, 150), 1], truth)


@family()
def peak_out_of_sight(rng):
    t, truth = np.linspace(400, 700, 100), [2, rng.uniform(500, 600), 10]
    y = 2 * np.exp(-(((t - truth[1]) / 10) ** 2)) + 0.01 * rng.standard_normal(100)
    return least_sum(lambda p: p[0] * np.exp(-(((t - p[1]) / p[2]) ** 2)) - y, np.ones(3), truth)


@family("factors from zeros", start=0.0)
def factors(rng, start):
    table = 3 * rng.random((5, 2)) @ rng.random((2, 4))

    def fun(x):
        u, v = x[:10].reshape(5, 2), x[10:].reshape(2, 4)
        r = u @ v - table
        return np.sum(r * r), 2 * np.append(r @ v.T, u.T @ r)

    return Case(fun, np.full(18, start), lambda x: fun(x)[0])


@family()
def maximum_on_the_bound(rng):
    y = rng.normal(0, 0.5, (14, 1)) + rng.standard_normal((14, 6))
    within, between = 84 * y.var(1).mean(), 84 * y.mean(1).var()

    def deviance(sd):
        return 84 * np.log(within + between / (1 + 6 * sd**2)) + 14 * np.log(1 + 6 * sd**2)

    least = deviance(max((5 * between / within - 1) / 6, 0) ** 0.5)
    return Case(
        lambda x: (deviance(x[0]), 1e30 * deviance(x + 1e-30j).imag),
        np.ones(1),
        lambda x: deviance(x[0]) - least,
        ([0], [np.inf]),
    )


@family("variable near 1e16", size=1e16)
def huge_variable(rng, size):
    centre = rng.uniform(1.5, 3)
    return Case(
        lambda x: ((x[0] / size - centre) ** 2, 2 * (x / size - centre) / size),
        np.array([size]),
        lambda x: (x[0] / size - centre) ** 2,
    )


@family()
def start_on_a_penalty(rng):
    inside = normal_from_zeros(rng)
    return Case(
        lambda p: inside.fun(p) if p[1] > 0 else (1e10, np.zeros(2)),
        np.zeros(2),
        lambda p: inside.gap(p) if p[1] > 0 else np.inf,
    )


@family("noisy bowl from zeros", f_noise=1e-4)
@family("noisy valley", f_noise=1e-6, valley=True)
@family("noisy gradient", modes=(True,), g_noise=1e-4)
def noisy(rng, f_noise=0.0, g_noise=0.0, valley=False):
    centre = rng.standard_normal(3)
    exact = (
        (lambda x: (rosen(x), rosen_der(x))) if valley else (lambda x: (np.sum((x - centre) ** 2), 2 * (x - centre)))
    )

    def fun(x):
        f, g = exact(x)
        return 3 + f + f_noise * rng.standard_normal(), g + g_noise * rng.standard_normal(len(x))

    x0 = rng.uniform(-1.5, 0.5, 2) if valley else np.zeros(3)
    return Case(fun, x0, lambda x: exact(x)[0], wrong=max(100 * f_noise, 1e-4), right=max(3 * f_noise, 1e-6))


@family()
def ode_at_default_tolerance(rng):
    t = np.linspace(0, 10, 20)

    def exact(p):
        return p[1] / (1 + (2 * p[1] - 1) * np.exp(-p[0] * t))

    def growth(_, z, p):
        spare = 1 - z[0] / p[1]
        return np.r_[
            p[0] * z[0] * spare,
            p[0] * (2 * spare - 1) * z[1:] + [z[0] * spare, p[0] * (z[0] / p[1]) ** 2][: len(z) - 1],
        ]

    def fun(p, width=3):
        z = solve_ivp(growth, (0, 10), [0.5, 0, 0][:width], t_eval=t, args=(p,)).y
        return np.sum((z[0] - y) ** 2), 2 * z[1:] @ (z[0] - y)

    y = exact([rng.uniform(0.7, 1.3), rng.uniform(5, 10)]) + 0.2 * rng.standard_normal(20)
    gap = least_sum(lambda p: exact(p) - y, [1, 7], [1, 7]).gap
    return Case(fun, np.array([0.5, 4]), gap, ([0.1, 1], [3, 20]), wrong=0.05, right=1e-3, value=lambda p: fun(p, 1)[0])


@family()
def lasso(rng):
    a = rng.standard_normal((100, 6))
    y = a @ rng.standard_normal(6) + rng.standard_normal(100)

    def split(w):
        r = a @ (w[:6] - w[6:]) - y
        return 0.5 * r @ r + 50 * w.sum(), 50 + np.r_[r @ a, -r @ a]

    def fun(x):
        r = a @ x - y
        return 0.5 * r @ r + 50 * abs(x).sum(), r @ a + 50 * np.sign(x)

    least = minimize(split, np.zeros(12), jac=True, bounds=[(0, None)] * 12, tol=1e-15).fun
    return Case(fun, np.zeros(6), lambda x: fun(x)[0] / least - 1)


@family()
def cone(rng):
    tip = rng.standard_normal(3)
    return Case(
        lambda x: (d := np.linalg.norm(x - tip), (x - tip) / (d or 1)), np.ones(3), lambda x: np.linalg.norm(x - tip)
    )

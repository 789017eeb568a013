"""More families. The stopping rule was tuned on the first half, and then mended for faults that the second showed."""

from functools import partial

import numpy as np
from fits import Case, least_sum, likelihood, register, rotation, with_gradient
from scipy.optimize import brentq, linprog, minimize
from scipy.special import expit, loggamma

TUNED, SECOND_HALF = {}, {}
tuned, second_half = partial(register, TUNED), partial(register, SECOND_HALF)


def positive(n, least=1e-10):
    return np.full(n, least), np.full(n, np.inf)


@tuned()
def gamma_incomes(rng):
    y = rng.gamma(3, 2e4, 200)

    def value(p):
        return 200 * (loggamma(p[0]) + p[0] * np.log(p[1])) - (p[0] - 1) * np.log(y).sum() + y.sum() / p[1]

    return likelihood(value, [1, 1], np.array([3, 2e4]), positive(2))


@second_half()
def weibull_lifetimes(rng):
    y = 5e3 * rng.weibull(1.7, 150)

    def value(p):
        return np.sum((y / p[1]) ** p[0] - np.log(p[0] / p[1]) - (p[0] - 1) * np.log(y / p[1]))

    return likelihood(value, [1, 100], np.array([1.7, 5e3]), positive(2))


@tuned()
def enzyme_in_molar_units(rng):
    s, truth = np.geomspace(1e-7, 1e-4, 12), [2e-8, rng.uniform(2e-6, 2e-5)]
    y = truth[0] * s / (truth[1] + s) * (1 + 0.03 * rng.standard_normal(12))
    return least_sum(lambda p: p[0] * s / (p[1] + s) - y, [1e-7, 1e-4], truth)


@second_half()
def arrhenius(rng):
    t, truth = np.linspace(300, 360, 15), [1e9, rng.uniform(6000, 7000)]
    y = truth[0] * np.exp(-truth[1] / t) * (1 + 0.02 * rng.standard_normal(15))
    return least_sum(lambda p: p[0] * np.exp(-p[1] / t) - y, [1e7, 5000], truth)


def softplus(z):
    return np.where(z.real > 30, z, np.log(1 + np.exp(np.where(z.real > 30, 0, z))))


@tuned()
def unscaled_logistic(rng):
    z, units, centres = rng.standard_normal((300, 7)), 10 ** rng.uniform(-3, 4, 7), rng.uniform(0, 20, 7)
    signs = np.where(rng.random(300) < expit(z @ rng.normal(0, 0.5, 7)), 1, -1)
    a = np.c_[(z + centres) * units, np.ones(300)] * signs[:, None]
    q = np.linalg.qr(a)[0]
    least = minimize(lambda w: softplus(-q @ w).sum(), np.zeros(8), jac="cs", tol=1e-10).fun

    def fun(w):
        return np.logaddexp(0, -a @ w).sum(), -expit(-a @ w) @ a

    return Case(fun, np.zeros(8), lambda w: fun(w)[0] - least)


@second_half()
def redundant_softmax(rng):
    a = np.c_[rng.normal(50, 10, (200, 2)), np.ones(200)]
    labels = np.eye(3)[np.argmax((a - a.mean(0)) @ rng.normal(0, 0.1, (3, 3)) + rng.gumbel(size=(200, 3)), 1)]

    def value(w, a=a):
        z = a @ w.reshape(3, 3)
        z = z - z.real.max(1, keepdims=True)
        return np.log(np.exp(z).sum(1)).sum() - np.sum(z * labels)

    least = minimize(value, np.zeros(9), (np.linalg.qr(a)[0],), jac="cs", tol=1e-10).fun
    return Case(with_gradient(value), np.zeros(9), lambda w: value(w) - least, value=value)


@tuned("least deviations", n=5, quantile=0.5)
@second_half("quantile regression", n=8, quantile=0.9)
def quantile_regression(rng, n, quantile):
    a = np.c_[rng.standard_normal((80, n - 1)), np.ones(80)]
    y = a @ rng.standard_normal(n) + rng.laplace(size=80)
    costs = np.r_[np.zeros(n), np.full(80, quantile), np.full(80, 1 - quantile)]
    least = linprog(
        costs, A_eq=np.c_[a, np.eye(80), -np.eye(80)], b_eq=y, bounds=[(None, None)] * n + [(0, None)] * 160
    )

    def fun(w):
        weights = quantile - (y < a @ w)
        return weights @ (y - a @ w), -weights @ a

    return Case(fun, np.zeros(n), lambda w: fun(w)[0] / least.fun - 1)


@tuned("degree 7 on [0, 1]", degree=7, low=0, high=1)
@tuned("rising line on Unix seconds", degree=1, low=1.7e9, high=1.73e9, bounds=([0, -np.inf], [np.inf] * 2))
@second_half("cubic on temperatures", degree=3, low=280, high=320)
def polynomial(rng, degree, low, high, bounds=None):
    t = rng.uniform(low, high, 60)
    u = (t - t.mean()) / t.std()
    y, a = np.polyval(1 + rng.random(degree + 1), u) + 10 + 0.3 * rng.standard_normal(60), np.vander(t, degree + 1)
    least = np.sum((np.polyval(np.polyfit(u, y, degree), u) - y) ** 2)

    def fun(p):
        r = a @ p - y
        return r @ r, 2 * r @ a

    return Case(fun, np.zeros(degree + 1), lambda p: fun(p)[0] / least - 1, bounds)


@second_half()
def rational_curve(rng):
    t, truth = np.linspace(20, 800, 60), np.array([1, 0.1, 2e-4, 5e-3, 1e-5]) * rng.uniform(0.8, 1.2, 5)

    def curve(p):
        return (p[0] + p[1] * t + p[2] * t**2) / (1 + p[3] * t + p[4] * t**2)

    y = curve(truth) + 0.02 * rng.standard_normal(60)
    return least_sum(lambda p: curve(p) - y, 2 * truth, truth)


@tuned("60 features in mixed units", n=60, decades=5, spread=1)
@tuned("30 collinear features", n=30, decades=0, spread=4)
@second_half("200 features in mixed units", modes=(True,), n=200, decades=4, spread=1)
@second_half("45 collinear features", n=45, decades=1, spread=3)
def regression(rng, n, decades, spread):
    z = rng.standard_normal((3 * n, n)) * np.logspace(0, -spread, n) @ rotation(rng, n)
    q = np.linalg.qr(z)[0]
    a, y = z * 10 ** rng.uniform(-decades, decades, n), z @ rng.normal(0, 3, n) + rng.normal(0, 0.1, 3 * n)
    least = np.sum((y - q @ (y @ q)) ** 2)

    def fun(w):
        r = a @ w - y
        return r @ r, 2 * r @ a

    return Case(fun, np.zeros(n), lambda w: fun(w)[0] / least - 1)


@tuned()
def redundant_product(rng):
    t = np.linspace(0, 4, 25)
    y = 6 * np.exp(-0.8 * t) + 0.05 * rng.standard_normal(25)
    return least_sum(lambda p: p[0] * p[1] * np.exp(-p[2] * t) - y, rng.uniform(0.5, 2, 3), [2, 3, 0.8])


@second_half()
def dose_response(rng):
    dose, truth = np.geomspace(0.01, 1000, 24), [5, 100, rng.uniform(2, 30), 1.3]

    def curve(p):
        return p[0] + (p[1] - p[0]) / (1 + (p[2] / dose) ** p[3])

    y = curve(truth) + rng.normal(0, 2, 24)
    return least_sum(lambda p: curve(p) - y, np.ones(4), truth, ([-np.inf, -np.inf, 1e-9, 0.1], [np.inf] * 4))


@tuned("single precision inside", coarsen=lambda f: float(np.float32(f)))
@tuned("six printed digits", coarsen=lambda f: float(f"{f:.6g}"))
def coarse_decay(rng, coarsen):
    t = np.linspace(0, 10, 30)
    y = 4 * np.exp(-0.4 * t) + 1 + 0.1 * rng.standard_normal(30)
    case = least_sum(lambda p: p[0] * np.exp(-p[1] * t) + p[2] - y, [1, 1, 0], [4, 0.4, 1])

    def value(p):
        return coarsen(case.value(p))

    return Case(lambda p: (value(p), case.fun(p)[1]), case.x0, case.gap, value=value)


@second_half(modes=(False,))
def loose_root_finder(rng):
    t = np.linspace(0.3, 6, 15)

    def anomaly(p, xtol):
        return p[1] * np.array([brentq(lambda e, m=m: e - p[0] * np.sin(e) - m, -1, 8, xtol=xtol) for m in t])

    def value(p, xtol=1e-3):
        return np.sum((anomaly(p, xtol) - y) ** 2)

    y = anomaly([rng.uniform(0.3, 0.7), 2], 1e-14) + 0.1 * rng.standard_normal(15)
    least = minimize(value, [0.5, 2], (1e-14,), tol=1e-7).fun
    box = [0, 0], [0.95, 10]
    return Case(None, np.array([0.1, 1]), lambda p: value(p, 1e-14) / least - 1, box, 0.05, 1e-3, value)


@tuned()
def two_peaks(rng):
    t, truth = np.linspace(0, 200, 120), np.array([90, 80, 12, 60, 115, 18]) * rng.uniform(0.95, 1.05, 6)

    def curve(p):
        return p[0] * np.exp(-(((t - p[1]) / p[2]) ** 2)) + p[3] * np.exp(-(((t - p[4]) / p[5]) ** 2))

    y = curve(truth) + rng.normal(0, 2, 120)
    return least_sum(lambda p: curve(p) - y, [70, 75, 20, 70, 120, 20], truth)


@second_half()
def ringing(rng):
    t, truth = np.linspace(0, 2e-3, 100), [3, 800, rng.uniform(9500, 10_500), 0.4]

    def curve(p):
        return p[0] * np.exp(-p[1] * t) * np.cos(p[2] * t + p[3])

    y = curve(truth) + rng.normal(0, 0.05, 100)
    return least_sum(lambda p: curve(p) - y, [1, 500, 10_000, 0], truth)


@tuned()
def additive_rates(rng):
    a, truth = rng.exponential(1, (150, 6)), np.array([3, 0, 1, 0, 0.05, 2.0])
    counts = rng.poisson(a @ truth + 0.1)

    def value(p):
        return np.sum(a @ p + 0.1 - counts * np.log(a @ p + 0.1))

    return likelihood(value, np.ones(6), truth + 0.01, positive(6, 0.0))


@second_half()
def power_law(rng):
    mass, truth = np.geomspace(20, 4e6, 30), [rng.uniform(0.01, 0.05), 0.75]
    y = truth[0] * mass ** truth[1] * (1 + 0.05 * rng.standard_normal(30))
    return least_sum(lambda p: p[0] * mass ** p[1] - y, [1, 1], truth)


@tuned()
def minimax_fit(rng):
    t = np.linspace(-1, 1, 40)
    a, y, one = np.vander(t, 4), np.exp(rng.uniform(1, 2) * t), np.ones((40, 1))
    least = linprog(np.eye(5)[4], np.block([[a, -one], [-a, -one]]), np.r_[y, -y], bounds=(None, None)).fun

    def fun(w):
        r = a @ w - y
        return abs(r).max(), np.sign(r[abs(r).argmax()]) * a[abs(r).argmax()]

    return Case(fun, np.zeros(4), lambda w: fun(w)[0] / least - 1)


@second_half()
def hinge_loss(rng):
    a = rng.standard_normal((60, 4))
    a *= np.sign(a @ rng.standard_normal(4) + 0.5 * rng.standard_normal(60))[:, None]
    dual = minimize(
        lambda u: (0.5 * np.sum((u @ a) ** 2) - u.sum(), a @ (u @ a) - 1),
        np.zeros(60),
        jac=True,
        bounds=[(0, 1)],
        tol=1e-15,
    )

    def fun(w):
        return np.maximum(1 - a @ w, 0).sum() + 0.5 * w @ w, w - (a @ w < 1) @ a

    return Case(fun, np.zeros(4), lambda w: fun(w)[0] / -dual.fun - 1)


@tuned("100 factors from zeros", rows=30, columns=20, bounded=False)
@second_half("non-negative factors from zeros", rows=6, columns=4, bounded=True)
def factors(rng, rows, columns, bounded):
    table, n = (0.2 + rng.random((rows, 2))) @ rng.random((2, columns)), 2 * (rows + columns)

    def fun(x):
        u, v = x[: 2 * rows].reshape(rows, 2), x[2 * rows :].reshape(2, columns)
        r = u @ v - table
        return np.sum(r * r), 2 * np.append(r @ v.T, u.T @ r)

    return Case(fun, np.zeros(n), lambda x: fun(x)[0], positive(n, 0.0) if bounded else None)


@second_half()
def mixture_from_equal_means(rng):
    y = np.r_[rng.normal(-1.5, 1, 100), rng.normal(1.5, 1, 100)] + 7

    def value(p):
        return -np.log(np.exp(-0.5 * ((y[:, None] - p[:2]) / p[2]) ** 2).sum(1) / p[2]).sum()

    return likelihood(value, [y.mean(), y.mean(), 2], np.array([5.5, 8.5, 1]), ([-np.inf] * 2 + [0.3], [np.inf] * 3))


@tuned("lasso of 60", modes=(True,), n=60)
@second_half("lasso of 25", modes=(True,), n=25)
def lasso(rng, n):
    a = rng.standard_normal((3 * n, n)) + 0.3
    y, weight = a @ (rng.standard_normal(n) * (rng.random(n) < 0.3)) + rng.standard_normal(3 * n), 0.5 * n

    def split(w):
        r = a @ (w[:n] - w[n:]) - y
        return 0.5 * r @ r + weight * w.sum(), weight + np.r_[r @ a, -r @ a]

    def fun(x):
        r = a @ x - y
        return 0.5 * r @ r + weight * abs(x).sum(), r @ a + weight * np.sign(x)

    least = minimize(split, np.zeros(2 * n), jac=True, bounds=[(0, None)], tol=1e-15).fun
    return Case(fun, np.zeros(n), lambda x: fun(x)[0] / least - 1)


@tuned()
def separable_classes(rng):
    a = rng.standard_normal((40, 3))
    a *= np.sign(a @ rng.standard_normal(3))[:, None]

    def fun(w):
        return np.logaddexp(0, -a @ w).sum(), -expit(-a @ w) @ a

    return Case(fun, np.zeros(3), lambda w: fun(w)[0])


@second_half(modes=(False,))
def simulated_moments(rng):
    def value(p):
        sample = p[0] + p[1] * rng.standard_normal(10_000)
        return 1 + (sample.mean() - 3) ** 2 + (sample.std() - 0.5) ** 2

    return Case(None, np.ones(2), lambda p: (p[0] - 3) ** 2 + (abs(p[1]) - 0.5) ** 2, None, 0.02, 1e-4, value)


@tuned()
def singular_minimum(rng):
    axes, centre = rotation(rng, 4), rng.standard_normal(4)

    def value(x):
        return np.sum(((x - centre) @ axes) ** np.array([2, 2, 4, 4]))

    return Case(with_gradient(value), np.zeros(4), value, wrong=1e-8, right=1e-12, value=value)


@second_half()
def volatility(rng):
    returns, variance = np.empty(150), 1e-4
    for k in range(150):
        returns[k] = rng.normal(0, variance**0.5)
        variance = 5e-5 + 0.5 * returns[k] ** 2

    def value(p):
        variances = p[1] + p[2] * (returns[:-1] - p[0]) ** 2
        return 0.5 * np.sum(np.log(variances) + (returns[1:] - p[0]) ** 2 / variances)

    return likelihood(value, [0, 0.01, 0.1], np.array([1e-4, 5e-5, 0.5]), ([-np.inf, 1e-12, 0], [np.inf, np.inf, 1]))

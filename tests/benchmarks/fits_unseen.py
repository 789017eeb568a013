"""Families that were written after the stopping rule was fixed. Only confirm on them."""

from functools import partial

import numpy as np
from fits import Case, least_sum, likelihood, register
from scipy.optimize import nnls
from scipy.special import loggamma

UNSEEN = {}
family = partial(register, UNSEEN)


def curve(rng, model, truth, start, noise):
    truth = truth * rng.uniform(0.9, 1.1, len(truth))
    y = model(truth) + noise * rng.standard_normal(len(model(truth)))
    return least_sum(lambda p: model(p) - y, start, truth)


@family()
def gompertz_growth(rng):
    days = np.linspace(0, 120, 40)
    return curve(rng, lambda p: p[0] * np.exp(-p[1] * np.exp(-p[2] * days)), [4e4, 6, 0.05], [2e4, 1, 0.1], 400)


@family()
def resonance_in_hertz(rng):
    hertz = np.linspace(4.0e9, 6.0e9, 120)

    def lorentzian(p):
        return p[3] + p[0] / (1 + ((hertz - p[1]) / p[2]) ** 2)

    return curve(rng, lorentzian, [2e-6, 5e9, 2e8, 1e-7], [1e-6, 5e9, 5e8, 0], 5e-8)


@family()
def vapour_pressure(rng):
    kelvin = np.linspace(280, 420, 30)
    return curve(rng, lambda p: p[0] - p[1] / (kelvin + p[2]), [5, 1700, -40], [1, 1000, 0], 1e-3)


@family()
def diode(rng):
    amperes = np.geomspace(1e-6, 0.1, 30)
    return curve(
        rng, lambda p: p[0] * (np.log(amperes) - p[1]) + p[2] * amperes, [0.045, -21, 0.8], [0.03, -10, 0], 1e-3
    )


@family()
def circle_from_a_short_arc(rng):
    angles, centre = rng.uniform(0, 0.5, 30), rng.uniform(900, 1100, 2)
    points = centre + 50 * np.c_[np.cos(angles), np.sin(angles)] + 0.05 * rng.standard_normal((30, 2))
    start = [*(centre + rng.normal(0, 10, 2)), 1]
    return least_sum(lambda p: np.sqrt(np.sum((points - p[:2]) ** 2, axis=1)) - p[2], start, [*centre, 50])


@family()
def position_from_ranges(rng):
    satellites = np.array([0, 0, 2e7]) + 1e7 * rng.standard_normal((8, 3)) * [1, 1, 0.2]

    def ranges(p):
        return np.sqrt(np.sum((satellites - p[:3]) ** 2, axis=1)) + 3e8 * p[3]

    return curve(rng, ranges, [1e6, -2e6, 6e6, 1e-4], np.zeros(4), 5)


@family()
def poisson_regression_on_years(rng):
    design = np.c_[np.ones(80), rng.uniform(1995, 2025, 80), rng.uniform(2e4, 9e4, 80)]
    truth = np.array([-58.0, 0.03, 1e-5])
    counts = rng.poisson(np.exp(design @ truth))
    centred = np.c_[design[:, 0], (design[:, 1:] - design[:, 1:].mean(0)) / design[:, 1:].std(0)]

    def loss(scores):
        return np.sum(np.exp(scores) - counts * scores)

    exact = likelihood(lambda p: loss(centred @ p), np.zeros(3), np.array([3, 0.3, 0.2]))
    return Case(
        lambda p: (loss(design @ p), (np.exp(design @ p) - counts) @ design),
        np.zeros(3),
        lambda p: exact.gap(np.linalg.lstsq(centred, design @ p, rcond=None)[0]),
    )


@family()
def student_returns(rng):
    y = 4e-4 + 0.01 * rng.standard_t(4, 500)

    def value(p):
        constant = loggamma(p[2] / 2) - loggamma((p[2] + 1) / 2) + np.log(p[1] * p[2] ** 0.5)
        return 500 * constant + (p[2] + 1) / 2 * np.log(1 + ((y - p[0]) / p[1]) ** 2 / p[2]).sum()

    return likelihood(value, [0, 1, 10], np.array([4e-4, 0.01, 4]), ([-np.inf, 1e-9, 0.5], [np.inf, np.inf, 200]))


@family()
def beta_proportions(rng):
    y = rng.beta(0.6, 300, 200)

    def value(p):
        constant = loggamma(p[0]) + loggamma(p[1]) - loggamma(p[0] + p[1])
        return 200 * constant - (p[0] - 1) * np.log(y).sum() - (p[1] - 1) * np.log1p(-y).sum()

    return likelihood(value, [1, 1], np.array([0.6, 300]), ([1e-8] * 2, [np.inf] * 2))


@family()
def gumbel_floods(rng):
    y = rng.gumbel(3000, 800, 60)

    def value(p):
        z = (y - p[0]) / p[1]
        return 60 * np.log(p[1]) + np.sum(z + np.exp(-z))

    return likelihood(value, [0, 100], np.array([3000.0, 800]), ([-np.inf, 1e-3], [np.inf] * 2))


@family()
def ranking_with_a_free_origin(rng):
    first, second = np.repeat(np.triu_indices(9, 1), 6, axis=1)
    skill = 0.5 * rng.standard_normal(9)
    sign = np.sign(skill[first] - skill[second] + rng.logistic(size=len(first)))
    return likelihood(lambda p: np.log(1 + np.exp(sign * (p[second] - p[first]))).sum(), np.zeros(9), skill)


@family("unmixing 12 spectra", n=12)
@family("unmixing 40 spectra", n=40)
def unmixing(rng, n):
    spectra = np.exp(-(((np.linspace(0, 1, 150)[:, None] - rng.random(n)) / 0.08) ** 2)) * 10 ** rng.uniform(-2, 2, n)
    y = spectra @ (rng.random(n) < 0.3) + 0.05 * rng.standard_normal(150)
    least = nnls(spectra, y, maxiter=10_000)[1] ** 2
    return Case(
        lambda x: ((r := spectra @ x - y) @ r, 2 * r @ spectra),
        np.zeros(n),
        lambda x: np.sum((spectra @ x - y) ** 2) / least - 1,
        (np.zeros(n), np.full(n, np.inf)),
    )


@family()
def depot_at_a_heavy_customer(rng):
    places, weights = rng.uniform(0, 1e5, (8, 2)), np.append(7.5, np.ones(7))

    def fun(x):
        distances = np.hypot(*(x - places).T)
        return weights @ distances, weights / np.where(distances, distances, 1) @ (x - places)

    return Case(fun, np.zeros(2), lambda x: fun(x)[0] / fun(places[0])[0] - 1)

"""Held-out workloads from statistics and machine learning. Nothing is ever tuned on them."""

import numpy as np
from race import Problem
from scipy.linalg import cho_factor, cho_solve
from scipy.signal import lfilter
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import expit, logsumexp
from sklearn import datasets
from workloads_parts import between, cross_entropy, with_intercept


def logistic_regression():
    features, labels = datasets.load_breast_cancer(return_X_y=True)
    a = with_intercept(features) * (2 * labels - 1)[:, None]

    def fun(w):
        margin = a @ w
        return np.logaddexp(0, -margin).sum() + 0.5 * w @ w, w - expit(-margin) @ a

    return Problem("Logistic regression, unscaled (breast cancer)", fun, np.zeros(31))


def softmax_regression():
    features, labels = datasets.load_digits(return_X_y=True)
    a = with_intercept(features / 16)

    def fun(w):
        loss, slope = cross_entropy(a @ w.reshape(65, 10), labels)
        return loss + 0.5 * w @ w, (a.T @ slope).ravel() + w

    return Problem("Softmax regression (digits)", fun, np.zeros(650))


def robust_regression():
    features, target = datasets.load_diabetes(return_X_y=True, scaled=False)
    a = with_intercept(features)

    def fun(w):
        residual = a @ w - target
        root = np.hypot(residual, 10)
        return root.sum(), residual / root @ a

    return Problem("Robust regression, unscaled (diabetes)", fun, np.zeros(11))


def network():
    features, labels = datasets.load_digits(return_X_y=True)
    a = with_intercept(features / 16)

    def fun(w):
        first, second = w[: 65 * 20].reshape(65, 20), w[65 * 20 :].reshape(20, 10)
        hidden = np.tanh(a @ first)
        loss, slope = cross_entropy(hidden @ second, labels)
        back = a.T @ (slope @ second.T * (1 - hidden**2))
        return loss + 0.5 * w @ w, np.append(back, hidden.T @ slope) + w

    return Problem("64-20-10 network (digits)", fun, np.random.default_rng(0).normal(0, 0.1, 1500))


def gaussian_process():
    features, target = datasets.load_diabetes(return_X_y=True)
    x, y = features[:200] / features.std(0), (target[:200] - target.mean()) / target.std()
    squares = (x[:, None] - x) ** 2

    def fun(theta):
        rates, signal, noise = np.exp(-2 * theta[:-2]), *np.exp(theta[-2:])
        kernel = signal * np.exp(-0.5 * squares @ rates)
        factor = cho_factor(kernel + noise * np.eye(200))
        alpha = cho_solve(factor, y)
        weights = 0.5 * (cho_solve(factor, np.eye(200)) - np.outer(alpha, alpha))
        gradient = [*np.tensordot(weights * kernel, squares) * rates, np.vdot(weights, kernel), noise * weights.trace()]
        return 0.5 * y @ alpha + np.log(factor[0].diagonal()).sum(), np.array(gradient)

    return Problem("Gaussian process, bounded (diabetes)", fun, np.zeros(12), (np.full(12, -5.0), np.full(12, 5.0)))


def factorisation():
    images = datasets.load_digits().data[:500] / 16

    def fun(v):
        left, right = v[:4000].reshape(500, 8), v[4000:].reshape(8, 64)
        residual = left @ right - images
        return 0.5 * np.sum(residual**2), np.append(residual @ right.T, left.T @ residual)

    x0 = np.random.default_rng(0).uniform(0, 0.4, 4512)
    return Problem("Non-negative factorisation (digits)", fun, x0, between(0, np.inf, 4512))


def stochastic_volatility():
    rng, size = np.random.default_rng(2), 5003
    truth = lfilter([0.15], [1, -0.99], rng.standard_normal(size))
    squares = np.exp(truth) * rng.standard_normal(size) ** 2

    def fun(h):
        shocks, surprise = (h[1:] - 0.99 * h[:-1]) / 0.15, squares * np.exp(-h)
        prior = (np.append(0, shocks) - 0.99 * np.append(shocks, 0)) / 0.15
        return 0.5 * (np.sum(h + surprise) + shocks @ shocks), 0.5 * (1 - surprise) + prior

    return Problem("Stochastic volatility", fun, np.zeros(size))


def embedding():
    wanted = pdist(datasets.load_digits().data[:250] / 16)

    def fun(v):
        points = v.reshape(-1, 2)
        distances = pdist(points)
        pull = squareform(1 - wanted / distances)
        return 0.5 * np.sum((distances - wanted) ** 2), (pull.sum(1)[:, None] * points - pull @ points).ravel()

    return Problem("Multidimensional scaling (digits)", fun, np.random.default_rng(2).standard_normal(500))


def tensor_decomposition():
    rng = np.random.default_rng(2)
    truth = np.einsum("ir,jr,kr", *(rng.standard_normal((length, 5)) + 1 for length in (30, 40, 21)))
    seen = (truth + rng.normal(0, 0.3, truth.shape)).reshape(30, -1)

    def fun(v):
        a, b, c = np.split(v.reshape(-1, 5), [30, 70])
        pairs = (b[:, None] * c).reshape(-1, 5)
        misfit = a @ pairs.T - seen
        by_pairs = (misfit.T @ a).reshape(40, 21, 5)
        gradient = np.vstack([misfit @ pairs, np.sum(by_pairs * c, 1), np.sum(by_pairs * b[:, None], 0)])
        return 0.5 * (np.sum(misfit**2) + 0.1 * v @ v), gradient.ravel() + 0.1 * v

    return Problem("CP decomposition of a tensor", fun, rng.standard_normal(91 * 5))


def ranking():
    rng, size = np.random.default_rng(2), 1800
    skill, activity = rng.standard_normal(size), rng.lognormal(size=size)
    home, away = rng.choice(size, (2, 20_000), p=activity / activity.sum())
    winners, losers = np.where(rng.random(20_000) < expit(skill[home] - skill[away]), [home, away], [away, home])

    def fun(x):
        upset = x[losers] - x[winners]
        slope = expit(upset)
        gradient = np.bincount(losers, slope, size) - np.bincount(winners, slope, size)
        return np.logaddexp(0, upset).sum() + 0.05 * x @ x, gradient + 0.1 * x

    return Problem("Bradley-Terry ranking", fun, np.zeros(size))


def optimal_transport():
    rng, blur = np.random.default_rng(2), 0.005
    costs = cdist(rng.beta(2, 5, (300, 2)), rng.random((220, 2)), "sqeuclidean")

    def fun(prices):
        scores = (prices - costs) / blur
        totals = logsumexp(scores, axis=1, keepdims=True)
        return blur * totals.mean() - prices.mean(), np.exp(scores - totals).mean(0) - 1 / 220

    return Problem("Entropic optimal transport", fun, np.zeros(220))


def portfolio():
    rng, size = np.random.default_rng(2), 1200
    loadings = rng.normal(0.3, 1, (size, 15)) * np.geomspace(0.15, 0.02, 15)
    variances, returns = rng.uniform(0.1, 0.5, size) ** 2, rng.normal(0.02, 0.02, size)

    def fun(w):
        risk = loadings @ (w @ loadings) + variances * w
        return w @ (0.5 * risk - returns), risk - returns

    return Problem("Portfolio with position limits", fun, np.zeros(size), between(-0.2, 0.5, size))


WORKLOADS = [
    *(logistic_regression, softmax_regression, robust_regression, network, gaussian_process, factorisation),
    *(stochastic_volatility, embedding, tensor_decomposition, ranking, optimal_transport, portfolio),
]

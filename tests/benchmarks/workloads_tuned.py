"""The workloads on which the learning of H0 was tuned: images, fields, paths, matrices, and four with no structure."""

from functools import partial

import numpy as np
from race import Problem
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import splu
from scipy.special import expit
from sklearn.neighbors import kneighbors_graph
from workloads_parts import between, cross_entropy, laplacian, picture, shuffled, variation


def deblurring():
    blur = partial(gaussian_filter, sigma=2)
    seen = blur(picture(128, 128)) + np.random.default_rng(1).normal(0, 0.003, (128, 128))

    def fun(x):
        u = x.reshape(seen.shape)
        misfit, rough = blur(u) - seen, 1e-4 * laplacian(u)
        return 0.5 * np.sum(misfit**2 + u * rough), (blur(misfit) + rough).ravel()

    return Problem("Deblurring", fun, seen.ravel())


def denoising():
    seen = picture(128, 128) + np.random.default_rng(1).normal(0, 0.1, (128, 128))

    def fun(x):
        u = x.reshape(seen.shape)
        misfit, (total, slope) = u - seen, variation(u, 1e-5)
        return 0.5 * np.sum(misfit**2) + 0.1 * total, (misfit + 0.1 * slope).ravel()

    return Problem("Total-variation denoising", fun, seen.ravel())


def inpainting():
    truth, known = picture(128, 128), np.random.default_rng(1).random((128, 128)) < 0.03

    def fun(x):
        u = x.reshape(known.shape)
        misfit, bend = known * (u - truth), laplacian(u)
        return 0.5 * np.sum(misfit**2 + bend**2), (misfit + laplacian(bend)).ravel()

    return Problem("Inpainting", fun, np.full(known.size, 0.5))


def minimal_surface(side=100):
    t, rim, h = np.linspace(0, np.pi, side + 2), np.zeros((side + 2, side + 2)), 1 / (side + 1)
    rim[0], rim[:, 0], rim[-1] = 0.5 * np.sin(2 * t), 0.5 * np.sin(t), 0.3 * np.sin(3 * t)

    def fun(x):
        area, slope = variation(rim + np.pad(x.reshape(side, side), 1), h * h)
        return h * area, h * slope[1:-1, 1:-1].ravel()

    return Problem("Minimal surface", fun, np.zeros(side**2))


def obstacle():
    i, j = (np.indices((100, 100)) + 1) / 101
    floor = (0.3 - 3 * ((j - 0.4) ** 2 + (i - 0.5) ** 2)).ravel()

    def fun(x):
        pull = laplacian(np.pad(x.reshape(100, 100), 1))[1:-1, 1:-1].ravel()
        return 0.5 * x @ pull + x.mean(), pull + 1e-4

    return Problem("Membrane over an obstacle", fun, np.maximum(floor, 0), (floor, np.full(floor.size, np.inf)))


def phase_field():
    field = 3 * gaussian_filter(np.random.default_rng(1).standard_normal((128, 128)), 4, mode="wrap").ravel()

    def fun(x):
        pull = 4 * laplacian(x.reshape(128, 128)).ravel()
        return np.sum(0.5 * x * pull + 0.25 * (x * x - 1) ** 2 - field * x), pull + x * (x * x - 1) - field

    return Problem("Ginzburg-Landau energy", fun, field)


def count_smoothing():
    t = np.linspace(0, 1, 3000)
    counts = np.random.default_rng(1).poisson(np.exp(1 + np.sin(9 * t) + t))
    second = sparse.diags([1.0, -2, 1], [0, 1, 2], (2998, 3000)).tocsr()

    def fun(x):
        bend, rate = second @ x, np.exp(x)
        return np.sum(rate - counts * x) + 0.5e6 * bend @ bend, rate - counts + 1e6 * (bend @ second)

    return Problem("Smoothing of counts", fun, np.zeros(3000))


def path_planning():
    posts = np.random.default_rng(1).uniform(0.1, 0.9, (12, 2))

    def fun(x):
        path = x.reshape(500, 2)
        legs, away = np.diff(np.r_[[[0, 0]], path, [[1, 1]]], axis=0), path[:, None] - posts
        risk = np.exp(-100 * np.sum(away * away, 2))
        gradient = -500 * np.diff(legs, axis=0) - 0.4 * np.sum(risk[..., None] * away, 1)
        return 250 * np.sum(legs * legs) + risk.sum() / 500, gradient.ravel()

    return Problem("Path planning", fun, np.linspace([0, 0], [1, 1], 502)[1:-1].ravel())


def pendulum_control():
    dt = 0.015

    def fun(u):
        q, v, g = np.full(401, 2.5), np.zeros(401), np.zeros(400)
        for k in range(400):
            v[k + 1] = v[k] + dt * (u[k] - np.sin(q[k]))
            q[k + 1] = q[k] + dt * v[k + 1]
        by_q = by_v = 0.0
        for k in reversed(range(400)):
            by_q += dt * q[k + 1]
            by_v += dt * (0.1 * v[k + 1] + by_q)
            g[k] = dt * (by_v + 1e-4 * u[k])
            by_q -= dt * np.cos(q[k]) * by_v
        return 0.5 * dt * (q[1:] @ q[1:] + 0.1 * v @ v + 1e-4 * u @ u), g

    return Problem("Control of a pendulum", fun, np.zeros(400))


def tomography():
    (i, j), pixels, views = np.indices((48, 48)) - 24, np.tile(np.arange(48**2), 2), []
    for angle in np.linspace(0, np.pi, 45, endpoint=False):
        share, ray = np.modf((i * np.cos(angle) + j * np.sin(angle) + 36).ravel())
        views.append(
            sparse.csr_matrix((np.r_[1 - share, share], (np.r_[ray, ray + 1].astype(int), pixels)), (74, 48**2))
        )
    scan = sparse.vstack(views).tocsr()
    seen = scan @ picture(96, 96)[::2, ::2].ravel() + np.random.default_rng(1).normal(0, 0.05, scan.shape[0])

    def fun(x):
        misfit, rough = scan @ x - seen, 0.1 * laplacian(x.reshape(48, 48)).ravel()
        return 0.5 * (misfit @ misfit + x @ rough), scan.T @ misfit + rough

    return Problem("Tomography", fun, np.zeros(48**2))


def groundwater():
    rng, step, eye = np.random.default_rng(1), sparse.diags([1.0, -1], [0, -1], (33, 32)), sparse.identity(32)
    edges = sparse.vstack([sparse.kron(step, eye), sparse.kron(eye, step)]).tocsr()
    mean, wells, gauges = 0.5 * abs(edges), np.eye(1024)[:, rng.choice(1024, 6)], rng.choice(1024, 100, replace=False)

    def flow(m):
        conductance = np.exp(mean @ m.clip(-30, 30))
        solve = splu((edges.T @ sparse.diags(conductance) @ edges).tocsc()).solve
        return conductance, solve, solve(wells)

    seen = flow(8 * gaussian_filter(rng.standard_normal((32, 32)), 3).ravel())[2][gauges]

    def fun(m):
        (conductance, solve, head), misfit = flow(m), np.zeros((1024, 6))
        misfit[gauges] = head[gauges] - seen
        prior = 0.1 * laplacian(m.reshape(32, 32)).ravel() + 1e-3 * m
        by_edge = conductance * np.sum((edges @ head) * (edges @ solve(misfit)), 1)
        return 0.5e4 * np.sum(misfit**2) + 0.5 * m @ prior, prior - 1e4 * by_edge @ mean

    return Problem("Groundwater inversion", fun, np.zeros(1024))


def matrix_completion():
    rng = np.random.default_rng(1)
    full = rng.standard_normal((300, 6)) * [10, 5, 3, 2, 1, 0.5] @ rng.standard_normal((6, 200))
    known, seen = rng.random(full.shape) < 0.2, full + rng.normal(0, 0.1, full.shape)

    def fun(x):
        u, v = x[:1800].reshape(300, 6), x[1800:].reshape(200, 6)
        misfit = known * (u @ v.T - seen)
        return 0.5 * np.sum(misfit**2) + 0.25 * x @ x, np.append(misfit @ v, misfit.T @ u) + 0.5 * x

    return Problem("Matrix completion", fun, rng.normal(0, 0.3, 3000))


def curve_network():
    rng, t = np.random.default_rng(1), np.linspace(-1, 1, 200)[:, None]

    def fun(w):
        a, b, c, d, e = np.split(w, [20, 40, 440, 460])
        first = np.tanh(t * a + b)
        second = np.tanh(first @ c.reshape(20, 20) + d)
        misfit = (second @ e)[:, None] - np.sin(6 * t) * np.exp(t)
        by_second = misfit * e * (1 - second**2) / 200
        by_first = by_second @ c.reshape(20, 20).T * (1 - first**2)
        parts = np.sum(by_first * t, 0), by_first.sum(0), first.T @ by_second, by_second.sum(0)
        gradient = np.concatenate([*parts, np.mean(second * misfit, 0)], axis=None)
        return 0.5 * np.mean(misfit**2) + 0.5e-7 * w @ w, gradient + 1e-7 * w

    return Problem("1-20-20-1 network", fun, np.r_[rng.uniform(-1, 1, 40), rng.uniform(-0.25, 0.25, 440)])


def multinomial():
    rng = np.random.default_rng(1)
    features = rng.standard_normal((2000, 40)) * np.logspace(0, -2, 40) @ rng.standard_normal((40, 40))
    features /= features.std(0)
    labels = np.argmax(features @ rng.standard_normal((40, 8)) + rng.gumbel(size=(2000, 8)), 1)

    def fun(w):
        loss, slope = cross_entropy(features @ w.reshape(40, 8), labels)
        return loss + 0.05 * w @ w, (features.T @ slope).ravel() + 0.1 * w

    return Problem("Multinomial regression", fun, np.zeros(320))


def spin_couplings():
    rng, apart = np.random.default_rng(1), 1 - np.eye(30)
    spins = np.sign(rng.standard_normal((1500, 4)) @ rng.standard_normal((4, 30)) + rng.normal(0, 0.7, (1500, 30)))

    def fun(x):
        w = x.reshape(30, 30)
        margin = spins * (spins @ (w * apart) + w.diagonal())
        slope = -spins * expit(-margin)
        gradient = spins.T @ slope * apart + np.diag(slope.sum(0))
        return np.logaddexp(0, -margin).sum() + 0.05 * x @ x, gradient.ravel() + 0.1 * x

    return Problem("Ising couplings", fun, np.zeros(900))


def shuffled_surface():
    return shuffled(minimal_surface())


def sparse_logistic():
    rng = np.random.default_rng(1)
    a = sparse.random(6000, 3000, 0.004, "csr", random_state=rng)
    a = sparse.diags(np.sign(a @ rng.standard_normal(3000) + rng.normal(0, 0.3, 6000))) @ a

    def fun(w):
        margin = a @ w
        return np.logaddexp(0, -margin).sum() + 0.005 * w @ w, 0.01 * w - a.T @ expit(-margin)

    return Problem("Sparse logistic regression", fun, np.zeros(3000))


def sensor_network():
    rng = np.random.default_rng(1)
    graph = sparse.csgraph.laplacian(kneighbors_graph(rng.random((2500, 3)), 4), symmetrized=True).tocsr()
    known, seen = rng.random(2500) < 0.03, rng.random(2500)

    def fun(x):
        pull, misfit = graph @ x, known * (x - seen)
        return 0.5 * (x @ pull + misfit @ misfit), pull + misfit

    return Problem("Interpolation on a graph", fun, np.zeros(2500))


def non_negative_least_squares():
    rng = np.random.default_rng(1)
    a, b = rng.standard_normal((700, 600)) + 0.1, rng.standard_normal(700)
    b += a @ np.maximum(rng.standard_normal(600), 0)

    def fun(x):
        misfit = a @ x - b
        return 0.5 * misfit @ misfit, misfit @ a

    return Problem("Non-negative least squares", fun, np.zeros(600), between(0, np.inf, 600))


UNSTRUCTURED = [shuffled_surface, sparse_logistic, sensor_network, non_negative_least_squares]
WORKLOADS = [
    *(deblurring, denoising, inpainting, minimal_surface, obstacle, phase_field, tomography, groundwater),
    *(count_smoothing, path_planning, pendulum_control, matrix_completion, curve_network, multinomial, spin_couplings),
    *UNSTRUCTURED,
]

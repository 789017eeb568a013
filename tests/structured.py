"""Problems whose variables form an image, a field or a matrix. Each is a pair: a fused (f, gradient), and a start."""

import numpy as np
from problems import solve
from scipy.ndimage import gaussian_filter
from scipy.sparse import diags_array

from scipy_nesterov import lmoq


def run(problem, method=lmoq, **options):
    return solve(method, *problem, True, **options)


def laplacian(u, axes):
    return sum(-np.diff(np.diff(u, axis=k, append=u.take([-1], k)), axis=k, prepend=0) for k in axes)


def smoothing(shape, axes=None, fidelity=1e-3, conductivity=1.0):
    rng, axes = np.random.default_rng(0), axes or range(len(shape))
    seen = gaussian_filter(rng.standard_normal(shape), 3, axes=axes) + 0.1 * rng.standard_normal(shape)

    def fun(x):
        u = x.reshape(shape)
        pull, misfit = conductivity * laplacian(conductivity * u, axes), u - seen
        return 0.5 * np.sum(u * pull + fidelity * misfit**2), (pull + fidelity * misfit).ravel()

    return fun, seen.ravel()


def deblurring(shape, axes=None):
    rng, axes = np.random.default_rng(0), axes or range(len(shape))
    shared = rng.standard_normal([length if k in axes else 1 for k, length in enumerate(shape)])
    truth = gaussian_filter(shared + 0.2 * rng.standard_normal(shape), 1, axes=axes)
    seen = gaussian_filter(truth, 1.5, axes=axes) + 1e-3 * rng.standard_normal(shape)

    def fun(x):
        misfit = gaussian_filter(x.reshape(shape), 1.5, axes=axes) - seen
        return 0.5 * (np.sum(misfit**2) + 1e-4 * x @ x), gaussian_filter(misfit, 1.5, axes=axes).ravel() + 1e-4 * x

    return fun, seen.ravel()


def membrane(shape):
    """Under a random load, with its edges fixed."""
    load = np.random.default_rng(0).standard_normal(shape).ravel()

    def fun(x):
        pull = laplacian(np.pad(x.reshape(shape), 1), range(len(shape)))[(slice(1, -1),) * len(shape)].ravel()
        return x @ (0.5 * pull - load), pull - load

    return fun, np.zeros(load.size)


def repeated_blocks(count, width):
    """One ill-conditioned block, with a weight and a centre for each copy."""
    rng = np.random.default_rng(0)
    root = np.linalg.qr(rng.standard_normal((width, width)))[0] * np.logspace(0, 2, width)
    centres, weights = rng.standard_normal((count, width)), rng.uniform(0.5, 2, (count, 1))

    def fun(x):
        z = (x.reshape(count, width) - centres) @ root
        lengths = np.sqrt(1 + z * z / 1e3)
        return 1e3 * np.sum(weights * lengths), (weights * z / lengths @ root.T).ravel()

    return fun, np.zeros(count * width)


def regression(features, outputs):
    """Least squares for a matrix, with correlated features and correlated outputs."""
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.standard_normal((k, k)))[0] * np.logspace(0, 1, k) for k in (features, outputs))
    truth = rng.standard_normal((features, outputs))

    def fun(x):
        misfit = left.T @ (x.reshape(truth.shape) - truth) @ right
        return 1 + 0.5 * np.sum(misfit**2), (left @ misfit @ right.T).ravel()

    return fun, np.zeros(truth.size)


def extended_rosenbrock(size, steepness=100.0):
    def fun(x):
        a, b = x.reshape(-1, 2).T
        pull = 2 * steepness * (b - a * a)
        return np.sum(0.5 * pull * (b - a * a) + (1 - a) ** 2), np.c_[2 * (a - 1 - a * pull), pull].ravel()

    return fun, np.tile([-1.2, 1.0], size // 2)


def chain(size):
    """A quadratic, and its Hessian."""
    hessian = diags_array([-1.0, 2.001, -1.0], offsets=[-1, 0, 1], shape=(size, size)).tocsc()
    load = np.random.default_rng(0).standard_normal(size)
    return ((lambda x: (x @ (0.5 * (hessian @ x) - load), hessian @ x - load)), np.zeros(size)), hessian


def in_units(problem, units, f_unit=1.0):
    fun, x0 = problem

    def scaled(z):
        f, g = fun(z / units)
        return f_unit * f, f_unit * g / units

    return scaled, (x0 + 1) * units


def shuffled(problem):
    fun, x0 = problem
    order = np.random.default_rng(0).permutation(x0.size)
    back = np.argsort(order)

    def mixed(z):
        f, g = fun(z[back])
        return f, g[order]

    return mixed, x0[order]


def joined(first, second):
    def fun(x):
        (f, g), (e, h) = first[0](x[: first[1].size]), second[0](x[first[1].size :])
        return f + e, np.append(g, h)

    return fun, np.append(first[1], second[1])

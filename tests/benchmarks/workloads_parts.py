"""What the workloads are built from. Each is a function that returns a `Problem`, with seeded or bundled data."""

import numpy as np
from race import Problem
from scipy.special import logsumexp, softmax
from sklearn import datasets


def picture(rows, columns, channel=1, name="china.jpg"):
    return datasets.load_sample_image(name)[100 : 100 + rows, 200 : 200 + columns, channel] / 255


def slopes(u, axes=None):
    """Forward differences along each axis, which are zero at its far end."""
    return [np.diff(u, axis=k, append=u.take([-1], k)) for k in range(axes or u.ndim)]


def slopes_adjoint(*parts):
    return -sum(np.diff(part, axis=k, prepend=0) for k, part in enumerate(parts))


def laplacian(u, axes=None):
    return slopes_adjoint(*slopes(u, axes))


def variation(u, rounding, axes=None):
    """Total variation with its corner rounded, and its gradient."""
    parts = slopes(u, axes)
    edges = np.sqrt(sum(part * part for part in parts) + rounding)
    return edges.sum(), slopes_adjoint(*(part / edges for part in parts))


def with_intercept(features):
    return np.column_stack([features, np.ones(len(features))])


def cross_entropy(scores, labels):
    rows, slope = np.arange(len(labels)), softmax(scores, axis=1)
    slope[rows, labels] -= 1
    return (logsumexp(scores, axis=1) - scores[rows, labels]).sum(), slope


def between(lower, upper, size):
    return np.full(size, lower, float), np.full(size, upper, float)


def shuffled(problem):
    """The same problem with its variables in random order, which hides any structure."""
    order = np.random.default_rng(1).permutation(problem.x0.size)
    back = np.argsort(order)

    def fun(x):
        f, g = problem.fun(x[back])
        return f, g[order]

    bounds = problem.bounds and tuple(side[order] for side in problem.bounds)
    return Problem(f"{problem.name}, shuffled", fun, problem.x0[order], bounds)

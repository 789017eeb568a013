"""Problems of the kinds that users bring, on data bundled with scikit-learn. Nothing was tuned on them."""

import numdifftools
import numpy as np
from race import SOLVERS, Problem, descend, geometric_mean, heat, solve, table
from scipy.linalg import cho_factor, cho_solve
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import pdist, squareform
from scipy.special import expit, logsumexp, softmax
from sklearn import datasets

from scipy_nesterov import lmoq


def with_intercept(features):
    return np.column_stack([features, np.ones(len(features))])


def non_negative(size):
    return np.zeros(size), np.full(size, np.inf)


def logistic_regression():
    features, labels = datasets.load_breast_cancer(return_X_y=True)
    a = with_intercept(features) * (2 * labels - 1)[:, None]

    def fun(w):
        margin = a @ w
        return np.logaddexp(0, -margin).sum() + 0.5 * w @ w, w - expit(-margin) @ a

    return Problem("Logistic regression, unscaled (breast cancer)", fun, np.zeros(31))


def cross_entropy(scores, labels):
    rows, slope = np.arange(len(labels)), softmax(scores, axis=1)
    slope[rows, labels] -= 1
    return (logsumexp(scores, axis=1) - scores[rows, labels]).sum(), slope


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
    return Problem("Non-negative factorisation (digits)", fun, x0, non_negative(4512))


def differences_of(image):
    return np.roll(image, -1, 0) - image, np.roll(image, -1, 1) - image


def divergence(down, across):
    return np.roll(down, 1, 0) - down + np.roll(across, 1, 1) - across


def deblurring():
    def blur(image):
        return gaussian_filter(image, 2, mode="wrap")

    truth = datasets.load_sample_image("flower.jpg")[100:356, 200:456, 0] / 255
    seen = blur(truth) + np.random.default_rng(0).normal(0, 0.01, truth.shape)

    def fun(v):
        image = v.reshape(seen.shape)
        residual, (down, across) = blur(image) - seen, differences_of(image)
        edges = np.sqrt(down**2 + across**2 + 1e-4)
        gradient = blur(residual) + 1e-3 * divergence(down / edges, across / edges)
        return 0.5 * np.sum(residual**2) + 1e-3 * edges.sum(), gradient.ravel()

    box = np.zeros(seen.size), np.ones(seen.size)
    return Problem("Total-variation deblurring in [0, 1]", fun, seen.clip(0, 1).ravel(), box)


def emission_imaging():
    rng = np.random.default_rng(0)
    sources = 3000 * rng.random((128, 128)) * (rng.random((128, 128)) < 0.01)
    counts = rng.poisson(gaussian_filter(sources, 1.5, mode="wrap") + 1)

    def fun(v):
        rate = gaussian_filter(v.reshape(counts.shape), 1.5, mode="wrap") + 1
        return np.sum(rate - counts * np.log(rate)), gaussian_filter(1 - counts / rate, 1.5, mode="wrap").ravel()

    return Problem("Poisson deconvolution, non-negative", fun, np.full(128**2, counts.mean()), non_negative(128**2))


def lennard_jones():
    def fun(v):
        atoms = v.reshape(-1, 3)
        squares = pdist(atoms, "sqeuclidean")
        sixth = squares**-3
        pull = squareform((24 * sixth - 48 * sixth**2) / squares)
        return 4 * np.sum(sixth**2 - sixth), (pull.sum(1)[:, None] * atoms - pull @ atoms).ravel()

    lattice = 1.1 * np.indices((5, 5, 5)).reshape(3, -1).T
    return Problem("Lennard-Jones cluster", fun, lattice.ravel() + np.random.default_rng(0).normal(0, 0.05, 375))


def phase_field():
    def fun(v):
        u = v.reshape(300, 300)
        down, across = differences_of(u)
        energy = np.sum(2 * (down**2 + across**2) + 0.25 * (u**2 - 1) ** 2 - field * u)
        return energy, (4 * divergence(down, across) + u * (u**2 - 1) - field).ravel()

    field = 3 * gaussian_filter(np.random.default_rng(0).standard_normal((300, 300)), 4, mode="wrap")
    return Problem("Ginzburg-Landau energy in a random field", fun, field.ravel())


WORKLOADS = [
    *(logistic_regression, softmax_regression, robust_regression, network, gaussian_process),
    *(factorisation, deblurring, emission_imaging, lennard_jones, phase_field),
]


def check_gradient_along_a_line(problem):
    direction = 1e-3 * np.random.default_rng(0).uniform(0, 1, problem.x0.size)
    slope = numdifftools.Derivative(lambda t: problem.fun(problem.x0 + t * direction)[0], step=1e-3)(0.0)
    np.testing.assert_allclose(problem.fun(problem.x0)[1] @ direction, slope, rtol=1e-4, err_msg=problem.name)


def workloads(folder):
    rows, ratios = [], []
    for problem in (make() for make in WORKLOADS):
        check_gradient_along_a_line(problem)
        (ours, our_seconds), (theirs, their_seconds) = (
            descend(SOLVERS[name], problem) for name in ("lmoq", "L-BFGS-B")
        )
        calls, peer_calls, lower = heat(ours, theirs)
        seconds, peer_seconds = our_seconds[calls - 1], their_seconds[peer_calls - 1]
        ratios.append((peer_calls / calls, peer_seconds / seconds))
        finished, peer_finished = (solve(method, problem, problem.fun) for method in (lmoq, "L-BFGS-B"))
        excess = (peer_finished.fun - finished.fun) / abs(finished.fun)
        race = [f"{calls} / {peer_calls}", f"{seconds:.3f} / {peer_seconds:.3f}", ("level", "lower", "higher")[lower]]
        assert finished.success and peer_finished.success, problem.name
        defaults = [f"{finished.nfev} / {peer_finished.nfev}", f"{excess:.0e}"]
        rows.append([problem.name, f"{problem.x0.size:,}", *race, *defaults])
    for name, average in (("geometric mean", geometric_mean), ("median", np.median)):
        rows.append(
            [f"**Ratio, {name}**", "", *(f"{average(column):.2f}" for column in np.transpose(ratios)), "", "", ""]
        )
    header = ["Workload", "n", "Calls", "Seconds", "`lmoq` ends", "Calls on defaults", "L-BFGS-B's excess on defaults"]
    return table(header, rows)

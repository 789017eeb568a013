"""The paper variants against literal transcriptions, and the identities and theorems that they must obey."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import GRID, Problem, Spy, each, iterates, quadratic, rosenbrock
from scipy.optimize import minimize

from scipy_nesterov import bfgs, lag, lagp, lbfgs, lmoq, lnaq, mag, moq, naq, slagp


def two_loop(pairs, q):
    q, alphas = q.copy(), []
    for s, y in reversed(pairs):
        alphas.append(s @ q / (s @ y))
        q -= alphas[-1] * y
    if pairs:
        s, y = pairs[-1]
        q *= s @ y / (y @ y)
    for (s, y), alpha in zip(pairs, reversed(alphas), strict=True):
        q += (alpha - y @ q / (s @ y)) * s
    return q


def dense_product(pairs, q):
    h = identity = np.eye(len(q))
    for s, y in pairs:
        v = identity - np.outer(s, y) / (s @ y)
        h = v @ h @ v.T + np.outer(s, s) / (s @ y)
    return h @ q


def transcribed_quasi_newton(problem, look_ahead, m, steps, maxls=20):
    """Equations (1) to (5). Returns the iterates, and how many iterations were redone with μ = 0."""
    fun, jac = problem.fun, problem.jac
    w = w_before = problem.x0
    theta, pairs, path, redone = 1.0, [], [], 0
    while len(path) < steps:
        theta_next = max(np.roots([1, theta**2 - 1e-5, -(theta**2)]))
        mu = theta * (1 - theta) / (theta**2 + theta_next) if look_ahead else 0.0
        z = w + mu * (w - w_before)
        q = jac(z) if look_ahead == "evaluated" else (1 + mu) * jac(w) - mu * jac(w_before)
        d = -(two_loop(pairs[-m:], q) if m else dense_product(pairs, q))
        alpha = next((a for a in 0.5 ** np.arange(maxls) if fun(z + a * d) <= fun(z) + 1e-3 * a * q @ d), None)
        if alpha is None:
            assert mu
            theta, redone = 1.0, redone + 1
            continue
        w_before, w, theta = w, z + alpha * d, theta_next
        if (w - z) @ (jac(w) - q) > 0:
            pairs.append((w - z, jac(w) - q))
        path.append(w)
    return np.array(path), redone


@pytest.mark.parametrize(
    ("method", "look_ahead", "m"),
    [
        (lbfgs, None, 3),
        (lnaq, "evaluated", 3),
        (lmoq, "extrapolated", 3),
        (lmoq, "extrapolated", 16),
        (bfgs, None, None),
        (naq, "evaluated", None),
        (moq, "extrapolated", None),
    ],
)
@pytest.mark.parametrize("problem", [quadratic(30, 1e3), rosenbrock(8)], ids=["quadratic", "rosenbrock"])
def test_quasi_newton_follows_the_paper(method, look_ahead, m, problem):
    ours = iterates(method, problem, variant="paper", maxiter=22, gtol=0, **({"maxcor": m} if m else {}))
    assert_allclose(ours, transcribed_quasi_newton(problem, look_ahead, m, 22)[0], atol=1e-7)


def test_an_uphill_extrapolated_gradient_restarts_the_schedule():
    problem = Problem(rosenbrock().fun, rosenbrock().jac, np.array([2.0, -1.0]), np.ones(2))
    expected, redone = transcribed_quasi_newton(problem, "extrapolated", 16, 20)
    assert redone
    assert_allclose(iterates(lmoq, problem, variant="paper", maxiter=20), expected, atol=1e-6)


@pytest.mark.parametrize(("method", "gradients"), [(lmoq, 1), (lnaq, 2)])
def test_the_cost_of_an_iteration_is_as_published(method, gradients):
    early, late = (quadratic(30).solve(method, variant="paper", maxiter=k) for k in (5, 15))
    assert (late.nfev - early.nfev, late.ngev - early.ngev) == (20, 10 * gradients)


@pytest.mark.parametrize("variant", ["default", "paper"])
@pytest.mark.parametrize(("method", "plain"), [(lmoq, lbfgs), (lnaq, lbfgs), (moq, bfgs), (naq, bfgs)])
def test_zero_momentum_is_bfgs(method, plain, variant):
    problem = rosenbrock()
    assert_array_equal(
        iterates(method, problem, variant=variant, momentum=0), iterates(plain, problem, variant=variant)
    )


@pytest.mark.parametrize(("extrapolated", "evaluated"), [(lmoq, lnaq), (moq, naq)])
def test_moq_is_naq_on_a_quadratic(extrapolated, evaluated):
    paths = (iterates(method, quadratic(30), variant="paper", maxiter=20) for method in (extrapolated, evaluated))
    assert_allclose(*paths, atol=1e-9)


@pytest.mark.parametrize("variant", ["default", "paper"])
def test_limited_memory_is_dense_bfgs_from_the_same_h0_until_a_pair_drops(variant):
    problem = quadratic()
    result = problem.solve(lbfgs, variant=variant, maxiter=5)
    path = np.vstack([problem.x0, iterates(lbfgs, problem, variant=variant, maxiter=5)])
    h = np.diag(result.state.core["curvature.scale"] * result.state.core["curvature.diagonal"])
    for s, y in zip(np.diff(path, axis=0), np.diff([problem.jac(x) for x in path], axis=0), strict=True):
        v = np.eye(len(s)) - np.outer(s, y) / (s @ y)
        h = v @ h @ v.T + np.outer(s, s) / (s @ y)
    assert_allclose(result.hess_inv.todense(), h, atol=1e-9)


@pytest.mark.parametrize(
    ("method", "options", "beta1", "beta2"),
    [
        (mag, {"eta": 0.3, "beta": 0.8}, 1.0, 0.8),
        (lag, {"eta": 0.3, "beta1": 0.5}, 0.5, 0.9),
        (lagp, {"f_star": 7.0, "beta1": 2.0, "beta2": 0.7}, 2.0, 0.7),
    ],
)
def test_momentum_follows_the_paper(method, options, beta1, beta2):
    problem = quadratic(offset=7.0)
    x, m, expected = problem.x0, 0.0, []
    for _ in range(25):
        m = beta1 * problem.jac(x) + beta2 * m
        x = x - options.get("eta", beta1 * (problem.fun(x) - 7.0) / (m @ m)) * m
        expected.append(x)
    assert_allclose(iterates(method, problem, variant="paper", maxiter=25, **options), expected, atol=1e-9)


def test_slagp_follows_the_paper():
    rng = np.random.default_rng(0)
    a, b, batches, seen = rng.standard_normal((50, 4)), rng.standard_normal(50), [], []

    def loss(x, batch):
        residual = a[batch] @ x - b[batch]
        return np.mean(residual**2), 2 * residual @ a[batch] / len(batch)

    def recording(x, batch):
        batches.append(batch)
        return loss(x, batch)

    options = {
        "n_samples": 50,
        "batch_size": 8,
        "epochs": 4,
        "beta1": 0.5,
        "eta_max": 0.05,
        "variant": "paper",
        "rng": 0,
    }
    minimize(recording, np.ones(4), jac=True, method=slagp, callback=seen.append, options=options)
    x, m, etas = np.ones(4), 0.0, []
    for batch, ours in zip(batches, seen, strict=False):
        f, g = loss(x, batch)
        m = 0.5 * g + 0.9 * m
        etas.append(min(0.5 * f / (5 * m @ m), 0.05))
        x = x - etas[-1] * m
        assert_allclose(ours, x, atol=1e-12)
    assert len(etas) == 28 and min(etas) < max(etas) == 0.05


@pytest.mark.parametrize("beta2", [0.3, 0.9])
def test_lagp_obeys_lemma_2_and_theorem_1(beta2):
    problem, kappa = quadratic(kappa=50), 50
    path = np.vstack([problem.x0, iterates(lagp, problem, variant="paper", f_star=0, beta2=beta2, maxiter=100)])
    m = np.zeros(path.shape[1])
    for k, x in enumerate(path):
        error = x - problem.minimiser
        assert m @ error >= -1e-14
        assert (
            error @ error
            <= (1 - (1 - beta2) / (2 * kappa)) ** k * np.sum((problem.x0 - problem.minimiser) ** 2) + 1e-14
        )
        m = problem.jac(x) + beta2 * m


@each([lmoq, lnaq])
def test_the_paper_variant_stays_in_the_box(method):
    problem = GRID["boxed"]
    spy = Spy(problem.fun)
    minimize(spy, problem.x0, jac=problem.jac, method=method, bounds=problem.bounds, options={"variant": "paper"})
    points = np.array(spy.points)
    assert points[:, 0].min() == 0 and points[:, 1].max() == 1

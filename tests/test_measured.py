"""What the default rule measures, what it says of that, and what a given tolerance changes."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import QUASI_NEWTON, each, jitter, quadratic, quiet, rosenbrock, solve, with_and_without_gradient
from scipy.optimize import basinhopping, minimize
from sklearn.datasets import load_diabetes

from scipy_nesterov import lmoq


@each(QUASI_NEWTON)
@with_and_without_gradient
def test_hess_inv_is_the_inverse_of_the_measured_hessian(method, has_jac):
    problem = quadratic(6, 1e4, offset=1.0)
    hessian = np.array([problem.jac(problem.minimiser + unit) for unit in np.eye(6)])
    assert_allclose(problem.solve(method, jac=has_jac).hess_inv @ hessian, np.eye(6), atol=0.01)


@with_and_without_gradient
def test_variables_that_f_leaves_open_are_named(has_jac):
    def jac(x):
        return 2 * np.array([x[0] - 1, x[1] + x[3] - 2, 0, x[1] + x[3] - 2])

    result = solve(lmoq, lambda x: 1 + (x[0] - 1) ** 2 + (x[1] + x[3] - 2) ** 2, np.zeros(4), has_jac and jac)
    assert result.success and "not determined: x[1], x[2], x[3]." in result.message


@with_and_without_gradient
@pytest.mark.parametrize("size", [2, 30])
def test_a_constant_is_not_solved(has_jac, size):
    result = solve(lmoq, lambda x: 3.0, np.ones(size), has_jac and np.zeros_like)
    assert result.status == 2 and "FLAT" in result.message


@with_and_without_gradient
def test_noise_is_reported_with_its_size(has_jac):
    problem = quadratic(3, 10, offset=1.0)
    result = solve(lmoq, lambda x: problem.fun(x) + 1e-5 * jitter(x), problem.x0, has_jac and problem.jac)
    size = float(result.message.partition("jumps of about ")[2][:5])
    assert result.success and 1e-6 < size < 3e-5 and "inner solver" in result.message


@with_and_without_gradient
@pytest.mark.parametrize("size", [2, 30, 300])
@pytest.mark.parametrize("tolerance", [{}, {"gtol": 1e-6}, {"tol": 1e-9}, {"ftol": 1e-12}])
def test_a_tight_tolerance_does_not_stop_on_a_saddle(has_jac, size, tolerance):
    def jac(x):
        return np.append(4 * x[0] * (x[0] ** 2 - 1), 2 * (x[1:] - 1))

    result = solve(
        lmoq, lambda x: (x[0] ** 2 - 1) ** 2 + np.sum((x[1:] - 1) ** 2), np.zeros(size), has_jac and jac, **tolerance
    )
    assert result.success and result.fun < 1e-6


def test_a_tight_tolerance_is_met_and_a_loose_one_stops_early():
    problem = quadratic(60, 1e3)
    loose, default, tight = (problem.solve(lmoq, **given) for given in ({"gtol": 1e-3}, {}, {"gtol": 1e-12}))
    assert loose.success and tight.success and loose.nfev < default.nfev < tight.nfev
    assert abs(loose.jac).max() <= 1e-3 and abs(tight.jac).max() <= 1e-12 < abs(default.jac).max()


def test_with_no_tolerance_at_all_a_run_goes_on_while_it_can():
    result = rosenbrock(30).solve(lmoq, gtol=0, ftol=0)
    assert result.success and result.fun < 1e-22


def test_basinhopping_keeps_a_minimum_at_a_kink():
    def ackley(x):
        radius, ripple = np.sqrt(np.mean(x * x)), np.exp(np.mean(np.cos(2 * np.pi * x)))
        slope = 4 * np.exp(-0.2 * radius) * x / (radius or 1) + 2 * np.pi * ripple * np.sin(2 * np.pi * x)
        return 20 - 20 * np.exp(-0.2 * radius) + np.e - ripple, slope / len(x)

    local = {"method": lmoq, "jac": True}
    assert basinhopping(ackley, [2.0, 2.0], niter=40, stepsize=1, minimizer_kwargs=local, seed=0).fun <= 1e-8


def test_a_relu_network_stops_creeping():
    features, target = load_diabetes(return_X_y=True)
    features, target = features / features.std(0), (target - target.mean()) / target.std()

    def loss(w):
        hidden = np.maximum(features @ w[:100].reshape(10, 10) + w[100:110], 0)
        residual = hidden @ w[110:120] + w[120] - target
        back = np.outer(residual, w[110:120]) * (hidden > 0)
        slope = np.r_[(features.T @ back).ravel(), back.sum(0), residual @ hidden, residual.sum()] / len(target)
        return 0.5 * np.mean(residual**2) + 0.5e-4 * w @ w, slope + 1e-4 * w

    starts = np.random.default_rng(0).normal(0, 0.3, (3, 121))
    ours, theirs = ([minimize(loss, x0, jac=True, method=method) for x0 in starts] for method in (lmoq, "L-BFGS-B"))
    assert all(result.success for result in ours)
    assert sum(result.nfev for result in ours) <= 2 * sum(result.nfev for result in theirs)


@with_and_without_gradient
@pytest.mark.parametrize("seed", range(6))
def test_a_run_does_not_end_in_rounding_error(has_jac, seed):
    """On Poisson data the dispersion heads for zero, where this likelihood cancels to nonsense."""
    rng = np.random.default_rng(seed)
    design = sm.add_constant(rng.standard_normal((300, 2)))
    counts = rng.poisson(np.exp(design @ [1, 0.3, -0.2]))
    poisson, model = sm.Poisson(counts, design).fit(disp=False), sm.NegativeBinomial(counts, design)

    def fun(p):
        return -model.loglike(np.append(p[:3], np.exp(p[3])))

    def jac(p):
        return -model.score(np.append(p[:3], np.exp(p[3]))) * [1, 1, 1, np.exp(p[3])]

    model._transparams = False
    result = solve(lmoq, quiet(fun), [*poisson.params, -2], has_jac and quiet(jac))
    assert result.success and -0.01 < -result.fun - poisson.llf < 3


@each(QUASI_NEWTON)
def test_the_first_step_from_one_does_not_land_on_zero(method):
    result = solve(method, lambda x: (9 + x[0] + 0.25 / x.item(), 1 - 0.25 / x**2, "ignored"), [1.0], True)
    assert_allclose(result.x, 0.5, rtol=1e-4)


def test_a_finished_run_goes_on_under_a_tighter_tolerance():
    problem = quadratic(60, 1e3)
    result = problem.solve(lmoq, resume=problem.solve(lmoq), gtol=1e-12)
    assert result.success and abs(result.jac).max() <= 1e-12


@pytest.mark.parametrize("x0", [[1, 0, 1], [1, 0.014, 1]])
def test_a_slope_that_ends_in_a_jump_is_no_minimum(x0):
    result = solve(lmoq, lambda x: (x[0] - 3) ** 2 + (x[2] - 3) ** 2 - 100 * x[1] + 1e5 * (x[1] > 0.0141), x0)
    assert "EDGE OF THE DOMAIN" in result.message or np.allclose(result.x, [3, 0.0141, 3], atol=1e-3)

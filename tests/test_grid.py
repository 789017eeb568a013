import numdifftools
import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import DETERMINISTIC, GRID, LIMITED, QUASI_NEWTON, each, quadratic, rosenbrock
from scipy.optimize import minimize

from scipy_nesterov import lmoq, lnaq
from scipy_nesterov.methods import quasi_newton
from scipy_nesterov.vectors import BLOCK

each_problem = pytest.mark.parametrize("problem", GRID.values(), ids=GRID)


@each_problem
def test_the_analytic_gradients_are_right(problem):
    assert_allclose(problem.jac(problem.x0), numdifftools.Gradient(problem.fun)(problem.x0), rtol=1e-6, atol=1e-8)


@each(DETERMINISTIC)
@each_problem
@pytest.mark.parametrize("jac", [True, False], ids=["gradient", "differences"])
def test_defaults_find_the_minimum(method, problem, jac):
    result = problem.solve(method, jac=jac)
    assert result.success, result.message
    assert_allclose(result.x, problem.minimiser, atol=2e-4 if jac else 1e-3)
    assert result.fun == problem.fun(result.x)


@each(QUASI_NEWTON)
@pytest.mark.parametrize("name", ["quadratic", "exponential", "boxed"])
def test_paper_variants_find_the_minimum(method, name):
    result = GRID[name].solve(method, variant="paper")
    assert result.success, result.message
    assert_allclose(result.x, GRID[name].minimiser, atol=2e-4)


@pytest.mark.parametrize("momentum", ["adaptive", "nesterov", 0.5])
@pytest.mark.parametrize("variant", ["default", "paper"])
@each(LIMITED[:2])
def test_every_momentum_rule_converges(method, variant, momentum):
    result = GRID["exponential"].solve(method, variant=variant, momentum=momentum)
    assert result.success
    assert_allclose(result.x, GRID["exponential"].minimiser, atol=1e-4)


def test_published_naq_has_no_guard_against_divergence_and_says_so():
    result = rosenbrock().solve(lnaq, variant="paper")
    assert result.status == 2 and "DIVERGE" in result.message and result.fun < 1e3


@pytest.mark.parametrize("bounds", [None, [(0.5, None)]])
def test_a_problem_of_several_blocks_needs_far_fewer_calls_than_l_bfgs_b(bounds):
    size = 2 * BLOCK + 7
    weights, centre = np.geomspace(1, 1e4, size), np.linspace(0, 2, size)

    def fun(x):
        return 0.5 * weights @ (x - centre) ** 2, weights * (x - centre)

    ours = minimize(fun, np.ones(size), jac=True, method=lmoq, bounds=bounds)
    theirs = minimize(fun, np.ones(size), jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": 2 * ours.nfev})
    assert ours.success and ours.fun < theirs.fun
    assert_allclose(ours.x, centre if bounds is None else centre.clip(0.5), atol=1e-6)


def test_lmoq_ends_like_conjugate_gradients_on_a_quadratic():
    assert quadratic(size=10, kappa=1e4).solve(lmoq, gtol=2e-6).nfev <= 15


@pytest.mark.parametrize(("factor", "unit"), [(1e-12, 1e6), (1e12, 1e-9), (1, 1)])
def test_float32_pairs_do_as_well_as_float64_in_any_units(factor, unit, monkeypatch):
    centre = np.random.default_rng(0).uniform(1, 2, BLOCK + 1)

    def fun(x):
        error = x / unit - centre
        pull = error + 100 * (2 * error - np.roll(error, 1) - np.roll(error, -1))
        return 0.5 * factor * error @ pull, factor / unit * pull

    single = minimize(fun, np.full(centre.size, unit), jac=True, method=lmoq)
    monkeypatch.setattr(quasi_newton, "SINGLE", centre.size)
    double = minimize(fun, np.full(centre.size, unit), jac=True, method=lmoq)
    assert [result.state.core["curvature.s"].itemsize for result in (single, double)] == [4, 8]
    assert single.success and single.nfev <= 1.1 * double.nfev
    assert abs(single.x / unit - centre).max() <= max(2 * abs(double.x / unit - centre).max(), 1e-12)

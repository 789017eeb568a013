import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import GRID, Spy, jitter, quiet, solve
from scipy.integrate import solve_ivp
from scipy.optimize import OptimizeWarning, rosen, rosen_der

from scipy_nesterov import check_gradient, covariance, lmoq

with_and_without_gradient = pytest.mark.parametrize("has_jac", [True, False], ids=["gradient", "values"])


@pytest.mark.parametrize("problem", GRID.values(), ids=GRID)
def test_right_gradients_pass_at_the_start_and_at_the_minimum(problem):
    assert check_gradient(problem.fun, problem.jac, problem.x0)
    assert check_gradient(problem.fun, problem.jac, problem.minimiser, bounds=problem.bounds)
    assert check_gradient(lambda x: (problem.fun(x), np.float32(problem.jac(x))), True, problem.x0)


@pytest.mark.parametrize("factor", [1e-12, 1, 1e12])
@pytest.mark.parametrize("fault", [0, -1, 1.001, np.nan])
def test_wrong_components_are_named(factor, fault):
    x = np.array([-1.2, 1e-14, 0.0, 2.0, 0.7])
    report = check_gradient(
        lambda x, k: k * rosen(x), lambda x, k: k * rosen_der(x) * [1, fault, 1, fault, 1], x, factor
    )
    assert not report and report.wrong == [1, 3]
    assert "[1]" in str(report) and "[3]" in str(report) and "[0]" not in str(report)


def test_probes_stay_in_proportion_and_in_the_box():
    x, bounds = np.array([1e-9, 1e6, 1.0, 3.0]), [(None, None), (None, None), (1, 2), (3, 3)]
    spy = Spy(lambda x: np.log(x).sum())
    report = check_gradient(spy, lambda x: 1 / x, x, bounds=bounds)
    assert report and "1 could not be checked" in str(report)
    assert_allclose(spy.points, np.broadcast_to(x, np.shape(spy.points)), rtol=0.05)
    assert min(point[2] for point in spy.points) == 1


def test_the_edge_of_a_domain():
    assert check_gradient(quiet(lambda x: np.sqrt(x[0] - 1)), lambda x: 0.5 / np.sqrt(x - 1), [1.0001])


def unscaled_logit():
    rng = np.random.default_rng(0)
    features = sm.add_constant(rng.standard_normal((500, 4)) * [1e-5, 10, 3e4, 5] + [0, 2000, 1e5, 0])
    return sm.Logit(rng.random(500) < 1 / (1 + np.exp(-1e5 * features[:, 1])), features)


def spector_probit():
    data = sm.datasets.spector.load_pandas()
    return sm.Probit(data.endog.to_numpy(), sm.add_constant(data.exog.to_numpy()))


def poisson():
    rng = np.random.default_rng(1)
    features = sm.add_constant(rng.uniform(0, [100, 1e4], (5000, 2)))
    return sm.Poisson(rng.poisson(np.exp(features @ [1, 0.02, 0])), features)


@with_and_without_gradient
@pytest.mark.parametrize("make", [unscaled_logit, spector_probit, poisson])
def test_standard_errors_match_statsmodels(make, has_jac):
    model = make()
    fit = model.fit(disp=False, maxiter=1000, tol=1e-7, ridge_factor=0)
    matrix = covariance(lambda b: -model.loglike(b), fit.params, (lambda b: -model.score(b)) if has_jac else None)
    assert_allclose(np.sqrt(matrix.diagonal()), fit.bse, rtol=1e-5)


@with_and_without_gradient
def test_longleys_nearly_collinear_data(has_jac):
    data = sm.datasets.longley.load_pandas()
    a, b = sm.add_constant(data.exog.to_numpy()), data.endog.to_numpy()
    fit = sm.OLS(b, a).fit()
    jac = has_jac and (lambda x: (a @ x - b) @ a / fit.scale)
    matrix = covariance(lambda x: 0.5 * np.sum((a @ x - b) ** 2) / fit.scale, fit.params, jac)
    assert_allclose(np.sqrt(matrix.diagonal()), fit.bse, rtol=1e-4)


@with_and_without_gradient
def test_a_normal_sample_in_tiny_units_with_a_mean_of_zero(has_jac):
    data = np.random.default_rng(0).standard_normal(100) * 1e-7
    data -= data.mean()
    spy = Spy(lambda p: 100 * np.log(p[1]) + 0.5 * np.sum((data - p[0]) ** 2) / p[1] ** 2)

    def jac(p):
        return np.array([np.sum(p[0] - data) / p[1] ** 2, 100 / p[1] - np.sum((data - p[0]) ** 2) / p[1] ** 3])

    matrix = covariance(spy, [data.mean(), data.std()], has_jac and jac)
    assert_allclose(matrix.diagonal(), data.var() / np.array([100, 200]), rtol=1e-5)
    assert min(point[1] for point in spy.points) > 0.9 * data.std()


@with_and_without_gradient
@pytest.mark.parametrize("hessian", [[[1, 0], [0, -1]], [[1, 2], [2, 1]], [[1, 1], [1, 1]], [[1, 0], [0, 0]]])
def test_a_hessian_that_is_not_positive_definite(hessian, has_jac):
    h, centre = np.array(hessian) * 0.7, np.array([1.3, 2.9])
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        covariance(
            lambda x: 5 + 0.5 * (x - centre) @ h @ (x - centre), centre, has_jac and (lambda x: h @ (x - centre))
        )


def test_a_variable_on_a_bound():
    spy = Spy(lambda x: (x[0] + 1) ** 2 + 2 * (x[1] - 1) ** 2)
    with pytest.warns(OptimizeWarning, match=r"\[0\] sit on a bound"):
        matrix = covariance(spy, [0.0, 1.0], bounds=[(0, 1), (0.999, None)])
    assert_allclose(matrix, [[np.nan, np.nan], [np.nan, 0.25]], rtol=1e-6)
    assert np.min(spy.points, axis=0).tolist() >= [0, 0.999]


def test_a_point_outside_the_bounds_is_refused():
    with pytest.raises(ValueError, match="outside `bounds`"):
        covariance(rosen, [1.0, 1.0], bounds=[(2, 3)])


def rough_likelihood(kind, size):
    """Its standard errors are 0.01 and 0.1. An adaptive solver leaves jumps, and a fit often ends beside one."""
    flaw = {"jump": lambda p: p[0] < 1, "noise": jitter, "ripple": lambda p: abs(np.sin(1e5 * (p[0] - 1)))}[kind]
    return lambda p: 0.5 * np.sum(((p - [1, 2]) / [0.01, 0.1]) ** 2) + size * flaw(p)


@pytest.mark.parametrize("kind", ["jump", "noise", "ripple"])
def test_standard_errors_see_past_slight_roughness_and_name_worse(kind):
    for size in (1e-5, 1e-3, 0.1):
        assert_allclose(np.sqrt(covariance(rough_likelihood(kind, size), [1, 2]).diagonal()), [0.01, 0.1], rtol=0.1)
    with pytest.raises(np.linalg.LinAlgError, match=r"too rough.*`solve_ivp`"):
        covariance(rough_likelihood(kind, 30), [1, 2])


@pytest.mark.parametrize("seed", range(3))
def test_standard_errors_through_solve_ivp_at_its_default_tolerance(seed):
    def path(p, **tolerances):
        return solve_ivp(lambda _, z: p[0] * z * (1 - z / p[1]), (0, 10), [0.5], t_eval=range(11), **tolerances).y[0]

    def likelihood(p, tolerances):
        return 0.5 * np.sum((path(p, **tolerances) - seen) ** 2) / 0.2**2

    seen = path([1, 7]) + np.random.default_rng(seed).normal(0, 0.2, 11)
    fit = solve(lmoq, lambda p: likelihood(p, {}), [0.5, 4], bounds=[(0.1, 3), (1, 20)])
    rough, smooth = (covariance(likelihood, fit.x, args=(t,)).diagonal() for t in ({}, {"rtol": 1e-9, "atol": 1e-9}))
    assert_allclose(np.sqrt(rough / smooth), 1, rtol=0.3)


@pytest.mark.parametrize("kind", ["noise", "ripple"])
def test_roughness_is_not_blamed_on_the_gradient(kind):
    def jac(p):
        return (p - [1, 2]) / [1e-4, 1e-2]

    x = [1.2, 2.5]
    report = check_gradient(rough_likelihood(kind, 1e-4), jac, x)
    assert report and "rough" in str(report)
    assert not check_gradient(rough_likelihood(kind, 1e-4), lambda p: 2 * jac(p), x)
    with pytest.raises(ValueError, match="too rough"):
        check_gradient(rough_likelihood(kind, 30), jac, x)

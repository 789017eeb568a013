"""On default options: the right answer where there is one, and a message that names the cause where there is not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from problems import (
    ALL,
    DETERMINISTIC,
    QUASI_NEWTON,
    each,
    exponential,
    jitter,
    quadratic,
    quiet,
    rosenbrock,
    solve,
    with_and_without_gradient,
)
from scipy.optimize import brentq, rosen, rosen_der
from scipy.special import ndtri

from scipy_nesterov import lbfgs, lmoq, moq

MAIN = [lmoq, lbfgs, moq]
problems = st.sampled_from([rosenbrock(), rosenbrock(2), exponential(), quadratic(6), quadratic(20, 1e4)])


def assert_solved(result, minimiser, atol, unit=1.0):
    assert result.success, result.message
    assert_allclose(result.x / unit, minimiser, atol=atol, rtol=0)


def assert_failed(result, cause, most_calls):
    assert result.status == 2 and cause in result.message, result.message
    assert result.nfev <= most_calls


def solve_in_units(method, problem, has_jac, factor=1.0, shift=0.0, unit=1.0, x0=None):
    fun = quiet(lambda x: factor * problem.fun(x / unit) + shift)
    jac = quiet(lambda x: factor * problem.jac(x / unit) / unit)
    return solve(method, fun, unit * (problem.x0 if x0 is None else x0), has_jac and jac)


@given(st.sampled_from(QUASI_NEWTON), problems, st.booleans(), st.floats(-12, 12))
def test_the_units_of_f_do_not_matter(method, problem, has_jac, decades):
    assert_solved(solve_in_units(method, problem, has_jac, factor=10**decades), problem.minimiser, 1e-3)


@given(st.sampled_from(MAIN), problems, st.booleans(), st.floats(0, 10), st.sampled_from([-1, 1]))
def test_a_shift_matters_only_as_far_as_it_hides_f(method, problem, has_jac, decades, sign):
    result = solve_in_units(method, problem, has_jac, shift=sign * 10**decades)
    assert result.success, result.message
    descent = problem.fun(problem.x0) - problem.minimum
    assert problem.fun(result.x) - problem.minimum <= 1e-7 * min(descent, abs(result.fun)) + 1e-12 * 10**decades


@given(st.sampled_from(MAIN), problems, st.booleans(), st.integers(0, 10**6))
def test_the_units_of_x_do_not_matter(method, problem, has_jac, seed):
    unit = 10 ** np.random.default_rng(seed).uniform(-9, 6, problem.x0.size)
    x0 = np.where(problem.x0 == 0, 0.5, problem.x0)
    assert_solved(solve_in_units(method, problem, has_jac, unit=unit, x0=x0), problem.minimiser, 2e-3, unit)


@given(st.sampled_from(MAIN), problems, st.booleans(), st.integers(0, 10**6))
def test_the_origin_of_x_does_not_matter(method, problem, has_jac, seed):
    rng = np.random.default_rng(seed)
    origin = rng.choice([-1, 1], problem.x0.size) * 10 ** rng.uniform(0, 7, problem.x0.size)
    fun, jac = quiet(lambda x: problem.fun(x - origin)), quiet(lambda x: problem.jac(x - origin))
    assert_solved(solve(method, fun, problem.x0 + origin, has_jac and jac), problem.minimiser + origin, 2e-3)


@each(MAIN)
@with_and_without_gradient
@pytest.mark.parametrize("unit", [[1e-9, 1e6, 1, 1e-4], [1e-9] * 4, [1e6] * 4])
@pytest.mark.parametrize("problem", [exponential(), quadratic(4), rosenbrock()], ids=["exp", "quadratic", "rosenbrock"])
def test_units_that_a_start_at_zero_conceals(method, has_jac, unit, problem):
    result = solve_in_units(method, problem, has_jac, unit=np.array(unit), x0=np.zeros(4))
    assert_solved(result, problem.minimiser, 1e-3, unit)


@each(DETERMINISTIC)
@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_every_method_is_guarded_against_the_units_of_f(method, factor):
    result = solve_in_units(method, quadratic(), True, factor)
    assert_solved(result, quadratic().minimiser, 1e-3)
    assert "kink" not in result.message


@pytest.mark.parametrize("factor", [1e-170, 1e80])
def test_units_near_the_ends_of_the_range_of_a_float(factor):
    problem = quadratic(30, 10)
    result = solve_in_units(lmoq, problem, True, factor, shift=-factor * problem.fun(problem.x0))
    assert_solved(result, problem.minimiser, 1e-2)


@each(MAIN)
def test_a_likelihood_in_millions(method):
    prices = 4.2e6 + 9e5 * ndtri((np.arange(60) + 0.5) / 60)
    result = solve(method, lambda p: 60 * np.log(abs(p[1])) + 0.5 * np.sum(((prices - p[0]) / p[1]) ** 2), [3e6, 1.5e6])
    assert_solved(result, 1, 1e-3, [prices.mean(), prices.std()])


@each(DETERMINISTIC)
@pytest.mark.parametrize("x0", [[1e-4, 0], [1e-8, 0], [1e-6, 0.5]])
def test_a_start_near_a_saddle(method, x0):
    def fun(x):
        return 0.01 * (x[0] ** 2 - 1) ** 2 + x[1] ** 2

    result = solve(method, fun, x0, lambda x: np.array([0.04 * x[0] * (x[0] ** 2 - 1), 2 * x[1]]))
    result.x = abs(result.x)
    assert_solved(result, [1, 0], 1e-3)


@each(DETERMINISTIC)
@pytest.mark.parametrize("returned", [np.float32, float])
def test_float32_inside_the_objective(method, returned):
    centre, weight = np.float32([1.5, -0.75, 2.25]), np.float32([1, 4, 9])
    result = solve(method, lambda x: returned(1 + np.sum(weight * (np.float32(x) - centre) ** 2)), np.full(3, 0.5))
    assert_solved(result, centre, 1e-2)


@each(DETERMINISTIC)
@with_and_without_gradient
@pytest.mark.parametrize("noise", [1e-10, 1e-7, 1e-4])
def test_a_noisy_simulation(method, has_jac, noise):
    centre = np.array([0.7, -1.2, 2.0])
    fun, jac = quiet(lambda x: np.sum(np.cosh(x - centre)) + noise * jitter(x)), quiet(lambda x: np.sinh(x - centre))
    assert_solved(solve(method, fun, [1.5, 0.5, 1.0], has_jac and jac), centre, 20 * noise**0.5)


@each(DETERMINISTIC)
@with_and_without_gradient
def test_a_start_at_the_answer(method, has_jac):
    rng = np.random.default_rng(7)
    a = 300 * rng.standard_normal((200, 3))
    b = a @ [1, -2, 0.5] + 40 * rng.standard_normal(200)
    best = np.linalg.lstsq(a, b, rcond=None)[0]
    result = solve(method, lambda x: np.sum((a @ x - b) ** 2), best, has_jac and (lambda x: 2 * (a @ x - b) @ a))
    assert_solved(result, best, 1e-6)


@each(DETERMINISTIC)
@with_and_without_gradient
@pytest.mark.parametrize("outside", [np.nan, np.inf, -np.inf, 1e30])
def test_a_domain_that_only_the_values_reveal(method, has_jac, outside):
    counts = np.array([3.0, 12.0, 85.0])

    def fun(p):
        shares = np.append(p, 1 - p.sum())
        return -counts @ np.log(shares) if shares.min() > 0 else outside

    jac = quiet(lambda p: counts[2] / (1 - p.sum()) - counts[:2] / p)
    assert_solved(solve(method, fun, [0.3, 0.3], has_jac and jac), [0.03, 0.12], 1e-4)


@each(DETERMINISTIC)
@with_and_without_gradient
def test_infinite_on_a_bound(method, has_jac):
    counts, hours = np.array([2.0, 9.0, 30.0]), np.array([40.0, 25.0, 10.0])
    fun, jac = quiet(lambda r: hours @ r - counts @ np.log(r)), quiet(lambda r: hours - counts / r)
    assert_solved(solve(method, fun, np.ones(3), has_jac and jac, [(0, None)] * 3), 1, 1e-3, counts / hours)


@each(MAIN)
def test_an_infinite_slope_at_a_minimum_on_the_bound(method):
    jac = quiet(lambda x: np.array([0.5 / np.sqrt(x[0]), 2 * (x[1] - 1)]))
    result = solve(method, lambda x: np.sqrt(x[0]) + (x[1] - 1) ** 2, [1.0, 3.0], jac, [(0, None)] * 2)
    assert_solved(result, [0, 1], 1e-6)
    assert result.jac[0] == np.inf


@each(DETERMINISTIC)
@with_and_without_gradient
def test_a_long_ramp(method, has_jac):
    data = np.array([-0.4, 0.1, 0.3, 1.1, 2.6])

    def slope(x):
        return np.tanh(x - data).sum()

    for x0, offset in ((2e5, 0.0), (0.0, 2e5)):
        fun = lambda x: np.logaddexp(x - offset - data, data - x + offset).sum()  # noqa: B023, E731
        result = solve(method, fun, [x0], has_jac and (lambda x: slope(x - offset)))  # noqa: B023
        assert_solved(result, offset + brentq(slope, -5, 5), 2e-3)


@each(MAIN)
@with_and_without_gradient
@pytest.mark.parametrize("baseline", [0.0, -1.0, 100.0])
def test_the_first_step_does_not_leap_onto_a_plateau(method, has_jac, baseline):
    t = np.linspace(0, 1000, 30)

    def residual(k):
        return np.exp(-k * t) - np.exp(-0.01 * t)

    fun, jac = (
        quiet(lambda k: residual(k) @ residual(k) + baseline),
        quiet(lambda k: -2 * residual(k) @ (t * np.exp(-k * t))),
    )
    assert_solved(solve(method, fun, [1e-4], has_jac and jac), 0.01, 1e-5)


@each(ALL)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize("jac", [None, np.zeros_like])
def test_nothing_finite(method, value, jac):
    assert solve(method, lambda x: value, [0.4, 2.0], jac).status == 3


@each(DETERMINISTIC)
@pytest.mark.parametrize(
    "wrong",
    [lambda g, x: -g, lambda g, x: g - x, lambda g, x: g * [1, 1, 0], lambda g, x: g + np.array([0, 0.1, 0])],
    ids=["sign", "penalty", "forgotten", "offset"],
)
def test_a_wrong_gradient(method, wrong):
    target, x0 = np.array([3.0, -2.0, 1.0]), np.array([6.0, -5.0, 4.0])

    def fun(x):
        return np.sum((x - target) ** 2) + 0.5 * x @ x

    result = solve(method, fun, x0, lambda x: wrong(3 * x - 2 * target, x))
    assert_failed(result, "check_gradient", 300 if method in QUASI_NEWTON else 3000)
    assert "GRADIENT DOES NOT MATCH" in result.message and result.fun <= fun(x0)


@each(DETERMINISTIC)
@with_and_without_gradient
@pytest.mark.parametrize(
    ("fun", "jac"),
    [
        (np.sum, np.ones_like),
        (lambda x: -x @ x, lambda x: -2 * x),
        (lambda x: x[0] ** 2 - x[1], lambda x: np.array([2 * x[0], -1])),
        (lambda x: -np.log(abs(x)).sum(), lambda x: -1 / x),
        (lambda x: -np.exp(x).sum(), lambda x: -np.exp(x)),
    ],
    ids=["linear", "concave", "trough", "logarithm", "exponential"],
)
def test_no_lower_bound(method, has_jac, fun, jac):
    result = solve(method, quiet(fun), [1.0, 2.0], has_jac and quiet(jac))
    assert not result.success and np.isfinite(result.fun)
    if method in QUASI_NEWTON:
        assert_failed(result, "UNBOUNDED", 1000)


@each(MAIN)
@with_and_without_gradient
def test_a_curved_kink_is_followed_to_its_minimum(method, has_jac):
    def fun(x):
        return 100 * abs(x[1] - x[0] ** 2) + abs(x[0] - 1) + 1

    def jac(x):
        return 100 * np.sign(x[1] - x[0] ** 2) * np.array([-2 * x[0], 1]) + [np.sign(x[0] - 1), 0]

    result = solve(method, fun, [-1.2, 2.0], has_jac and jac)
    assert result.success and result.fun < 1 + 1e-5 and "kink" in result.message


@each(MAIN)
@with_and_without_gradient
@pytest.mark.parametrize("outside", [np.nan, 1e30])
def test_a_minimum_beyond_the_domain(method, has_jac, outside):
    result = solve(method, lambda x: x @ x if x[0] > 1 else outside, [3.0, 2.0], has_jac and (lambda x: 2 * x))
    assert_failed(result, "EDGE OF THE DOMAIN", 1000)


@each(QUASI_NEWTON)
@pytest.mark.parametrize("problem", [quadratic(5, 10), quadratic(300, 10), exponential(), rosenbrock(10)])
def test_a_plain_verdict_costs_a_call_for_each_direction_and_a_few_more(method, problem):
    result = problem.solve(method, history=True)
    assert (
        result.success
        and result.nfev - result.history["nfev"][-2] <= min(problem.x0.size, 4 + (problem.x0.size < 20) * 6) + 3
    )


def test_a_tolerance_beyond_the_floor_says_so():
    result = solve(lmoq, lambda x: 1e12 * (1 + rosen(x)), [-1.2, 1.0], lambda x: 1e12 * rosen_der(x) + 1e-3, gtol=1e-8)
    assert result.success and "LIMIT OF ITS PRECISION" in result.message and result.nit < 80


def test_the_paper_variant_gives_up_plainly():
    assert_failed(solve(lmoq, rosen, [-1.2, 1.0], lambda x: -rosen_der(x), variant="paper"), "NO STEP LOWERS F", 50)


@each(QUASI_NEWTON)
def test_converging_on_the_last_allowed_iteration_is_a_success(method):
    assert solve(method, lambda x: x @ x, [1.0, 1.0], lambda x: 2 * x, maxiter=1).success


@each(QUASI_NEWTON)
@with_and_without_gradient
def test_a_distant_bound_is_not_unbounded(method, has_jac):
    assert_solved(solve(method, lambda x: -x[0], [1.0], has_jac and (lambda x: [-1]), [(0, 1e18)]), 1e18, 0)

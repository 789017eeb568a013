"""For each safeguard of the stopping rule that no other test needs, a problem that goes wrong without it."""

import numpy as np
import pytest
from fits import judge, least_sum
from fits_everyday import SECOND_HALF, TUNED
from fits_provoking import FAMILIES
from fits_unseen import UNSEEN
from problems import exponential, jitter, quadratic, quiet, solve, with_and_without_gradient
from scipy.special import log_softmax

from scipy_nesterov import lmoq, moq

EVERY = FAMILIES | TUNED | SECOND_HALF | UNSEEN

TRUTH = {
    "a look behind a plateau": ("rate_runs_onto_plateau, no jac", 0, {}),
    "a probe round the bend of a valley": ("mixture_from_equal_means", 0, {}),
    "that probe, after a gain that a kink would excuse": ("mixture_from_equal_means", 3, {}),
    "a probe that gained more than Newton's step": ("maximum_on_the_bound", 0, {}),
    "gradients whose combination stops shortening": ("non-negative factors from zeros", 0, {}),
    "differences that were set for a far higher f": ("position_from_ranges, no jac", 5, {}),
    "differences that make f look rough": ("unmixing 40 spectra, no jac", 14, {}),
    "a difference of exactly 0": ("six printed digits, no jac", 2, {"gtol": 2e-6}),
    "the floor of f, under a tolerance beyond it": ("200 features in mixed units", 6, {"gtol": 1e-10}),
}
# Each limit lies between the calls with the safeguard and those without.
COST = {
    "a gain is followed up by longer steps": ("start_on_a_penalty", 0, lmoq, {}, 65),
    "a kink that the steps have closed in on": ("lasso", 0, lmoq, {}, 95),
    "a rough model is not measured again and again": ("separable_classes", 0, lmoq, {}, 250),
    "a halt among kinks that a short window shows": ("lasso of 25", 11, moq, {}, 260),
    "falls that do not shrink are not taken to wane": ("lasso of 60", 8, lmoq, {}, 620),
    "many kinks, along which f has settled": ("lasso of 60", 1, lmoq, {}, 540),
    "collinear features, by differences": ("30 collinear features, no jac", 0, lmoq, {}, 4800),
    "a gain that was noise is forgotten": ("noisy bowl from zeros", 4, lmoq, {}, 44),
    "differences follow the solver's axes": ("rising line on Unix seconds, no jac", 6, lmoq, {"gtol": 1e-10}, 250),
    "no second survey of a quadratic": ("offset 1e9, no jac", 1, lmoq, {}, 320),
    "no second survey far uphill": ("noisy valley", 5, lmoq, {}, 75),
    "no second survey unless a sign changes": ("redundant_product, no jac", 2, lmoq, {}, 160),
}


@pytest.mark.parametrize("safeguard", TRUTH)
def test_the_verdict_is_true(safeguard):
    family, seed, options = TRUTH[safeguard]
    truth, result = judge(*EVERY[family], lmoq, seed, **options)
    assert truth == "Solved", result.message


@pytest.mark.parametrize("safeguard", COST)
def test_the_verdict_is_not_wasteful(safeguard):
    family, seed, method, options, most_calls = COST[safeguard]
    truth, result = judge(*EVERY[family], method, seed, **options)
    assert truth == "Solved" and result.nfev <= most_calls


@pytest.mark.parametrize(
    ("seed", "has_jac", "x0"),
    [(0, False, [1.2, 5.6, 6.5, 0.3, 5.5, 7.6]), *((seed, True, [1, 5, 6, 0.3, 5.5, 7.5]) for seed in range(4))],
)
def test_decays_whose_rates_merge_are_not_left_there(seed, has_jac, x0):
    """Two terms with one rate cancel, which looks like a minimum from afar and like a kink from close by."""
    rng, t = np.random.default_rng(seed), np.linspace(0, 1.15, 24)
    truth = np.array([0.1, 0.86, 1.56, 1, 3, 5]) * rng.uniform(0.97, 1.03, 6)
    y = np.exp(-np.outer(t, truth[3:])) @ truth[:3] + 1e-6 * rng.standard_normal(24)
    case = least_sum(lambda p: np.exp(-np.outer(t, p[3:])) @ p[:3] - y, x0, truth)
    assert judge(lambda rng: case, has_jac, lmoq, seed)[0] == "Solved"


@pytest.mark.parametrize(
    ("family", "seed"),
    [
        pytest.param("unmixing 12 spectra", 31, id="Newton's second step may go back toward a bound"),
        pytest.param("unmixing 40 spectra, no jac", 23, id="Newton's step is bent along the valley, and not clipped"),
    ],
)
def test_a_valley_between_bounds_is_followed_to_its_end(family, seed):
    _, result = judge(*EVERY[family], lmoq, seed)
    assert result.success and EVERY[family][0](np.random.default_rng(seed)).gap(result.x) < 1e-6


@pytest.mark.parametrize("size", [2, 3, 300])
def test_variables_that_start_at_a_maximum_on_their_bounds(size):
    x0 = np.append(np.zeros(size - 1), 2)
    result = solve(lmoq, lambda x: (np.sum((x * x - 1) ** 2), 4 * x * (x * x - 1)), x0, True, [(0, None)])
    assert result.success and result.fun < 1e-6


@pytest.mark.parametrize("size", [30, 300])
def test_a_few_directions_stand_for_all_in_judging_a_gradient(size):
    problem = quadratic(size, 10, offset=1.0)
    result = solve(lmoq, problem.fun, problem.x0, lambda x: problem.jac(x) + 0.003 * np.cos(np.arange(size)))
    assert "GRADIENT DOES NOT MATCH" in result.message


@pytest.mark.parametrize("size", [30, 300])
def test_one_variable_among_many_in_other_units(size):
    problem, units = quadratic(size, 10, offset=1.0), np.append(1e6, np.ones(size - 1))
    result = solve(lmoq, lambda x: problem.fun(x / units), np.zeros(size), lambda x: problem.jac(x / units) / units)
    assert result.success and result.fun < 1 + 1e-5


@with_and_without_gradient
def test_a_fall_into_noise_that_was_still_steep_is_no_success(has_jac):
    def fun(x):
        return -np.log(x[0]) + (x[1] - 1) ** 2 + 3 * jitter(x) * (x[0] > 1e3) if x[0] > 0 else np.inf

    result = solve(lmoq, fun, [1.0, 0.0], has_jac and (lambda x: np.array([-1 / x[0], 2 * (x[1] - 1)])))
    assert "EDGE OF THE DOMAIN" in result.message


def test_differences_of_differences_do_not_take_rounding_for_noise():
    result = solve(lmoq, lambda x: 1e10 + (x[0] ** 2 - 1) ** 2 + np.sum((x[1:] - 1) ** 2), np.zeros(70))
    assert result.success and result.fun < 1e10 + 0.01 and "noise" not in result.message


def test_probes_are_compared_with_a_gradient_from_the_same_steps():
    result = quadratic(70, 10, offset=1e6).solve(lmoq, jac=False)
    assert result.success and "kink" not in result.message


def test_a_stall_among_many_variables_gets_better_differences_before_it_is_judged():
    weights = np.linspace(1, 2, 100)
    result = solve(lmoq, lambda x: float(f"{1 + weights @ (x - weights) ** 2:.6g}"), np.zeros(100))
    assert result.success and weights @ (result.x - weights) ** 2 < 1e-5


def test_a_wall_just_behind_the_minimum_is_not_a_kink():
    result = solve(lmoq, lambda x: 1 + (x[0] - 1) ** 2 + (x[1] - x[0]) ** 2 if x[0] > 1 - 1e-6 else 1e10, [3.0, 2.0])
    assert result.success and result.nfev < 50 and "kink" not in result.message


def test_a_steep_rise_off_a_bound_is_not_a_kink():
    result = solve(lmoq, lambda x: np.sqrt(x[:2]).sum() + (x[2] - 1) ** 2, [1.0, 2, 3], None, [(0, None)])
    assert result.success and result.fun < 1e-6 and "kink" not in result.message


def test_no_saddle_is_sought_among_variables_that_are_pressed_to_their_bounds():
    def fun(x):
        return 1e-4 * x.sum() + x[0] * x[1] + (x[2] - 1) ** 2, 1e-4 + np.array([x[1], x[0], 2 * (x[2] - 1)])

    result = solve(lmoq, fun, np.full(3, 0.3), True, [(0, 2)])
    assert result.success and result.nfev < 10


def test_difference_steps_follow_a_small_start():
    problem = exponential()
    result = solve(lmoq, quiet(lambda x: problem.fun(x / 1e-13)), np.full(4, 0.5e-13))
    assert result.success and result.fun < problem.minimum + 1e-5 and result.nfev < 150


def test_a_step_that_lands_on_the_minimum_ends_a_large_run():
    weights = np.arange(1.0, 201)

    def fun(x):
        residuals = weights * (weights @ x) - 1
        return residuals @ residuals, 2 * (residuals @ weights) * weights

    result = solve(lmoq, fun, np.ones(200), True)
    assert result.success and result.nfev < 40


def test_a_network_that_can_fit_its_data_exactly_stops_creeping():
    t = np.linspace(-2, 2, 60)

    def loss(w):
        hidden = np.tanh(np.outer(t, w[:70]) + w[70:140])
        residual = hidden @ w[140:] - np.sin(3 * t)
        back = np.outer(residual, w[140:]) * (1 - hidden**2)
        return 0.5 * residual @ residual, np.r_[t @ back, back.sum(0), residual @ hidden]

    result = solve(lmoq, loss, np.random.default_rng(0).normal(0, 0.5, 210), True)
    assert result.success and result.fun < 1e-4 and result.nfev < 1500


def test_a_lower_point_with_no_gradient_ends_the_run():
    result = solve(lmoq, lambda x: x @ x, [1.0], lambda x: 2 * x if x[0] >= 1 else [np.nan], maxfun=1000)
    assert result.status == 2


def test_newtons_step_is_not_taken_onto_a_higher_value():
    problem = exponential()

    def fun(x):
        return problem.fun(x) + (abs(x - problem.minimiser).max() < 1e-5)

    assert solve(lmoq, fun, problem.x0, problem.jac).fun < problem.minimum + 1e-5


def test_probes_beside_a_bound_go_where_there_is_room():
    def fun(x):
        return 1 + (x[0] - 1) ** 2 + 1e-5 * (x[1] - 1) ** 2, np.array([2, 2e-5]) * (x - 1)

    result = solve(lmoq, fun, [3.0, 1.0001], True, [(None, None), (0.998, None)])
    assert result.success and result.nfev < 10


def test_a_tight_tolerance_does_not_carry_x_along_a_flat_direction():
    rng = np.random.default_rng(0)
    design, labels = rng.standard_normal((100, 5)) * np.geomspace(1, 0.05, 5), np.eye(3)[rng.integers(3, size=100)]

    def loss(w):
        logs = log_softmax(design @ w.reshape(5, 3), axis=1)
        return -np.mean(labels * logs), design.T @ (np.exp(logs) - labels) / labels.size

    result = solve(lmoq, loss, np.zeros(15), True, preconditioner="scalar", gtol=1e-12)
    assert result.success and abs(result.x.reshape(5, 3).sum(1)).max() < 1e-10

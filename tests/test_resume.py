import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from problems import ALL, QUASI_NEWTON, Problem, Spy, each, iterates, quadratic, rosenbrock, solve
from scipy.optimize import OptimizeWarning, rosen, rosen_der

from scipy_nesterov import lag, lagp, lbfgs, lmoq, mag, moq, slagp
from scipy_nesterov.vectors import BLOCK

LONG = rosenbrock(30)
BOXED = Problem(LONG.fun, LONG.jac, LONG.x0, LONG.minimiser, [(-0.4, 2.0), (None, 0.9), (None, None)] * 10)
PAPER = {mag: {"eta": 1e-4}, lag: {"eta": 1e-4}, lagp: {"f_star": 0}}


@each(ALL)
@pytest.mark.parametrize(
    ("problem", "jac", "variant"),
    [(LONG, True, "default"), (quadratic(80, 1e6), True, "default"), (BOXED, False, "default"), (LONG, True, "paper")],
)
def test_thirty_and_twenty_are_fifty(method, problem, jac, variant):
    options = {"jac": jac, "variant": variant, "history": True, **(PAPER.get(method, {}) if variant == "paper" else {})}
    first = pickle.loads(pickle.dumps(problem.solve(method, maxiter=30, **options)))
    before = copy.deepcopy(first.state.fields())
    elsewhere = Problem(problem.fun, problem.jac, np.zeros(problem.x0.size), problem.minimiser, problem.bounds)
    rest = iterates(method, elsewhere, maxiter=50, resume=first, **options)
    assert len(rest)
    assert_array_equal(rest, iterates(method, problem, maxiter=50, **options)[30:])
    assert_equal(first.state.fields(), before)
    resumed, whole = (problem.solve(method, maxiter=50, resume=resume, **options) for resume in (first, None))
    assert_array_equal(resumed.history["fun"], whole.history["fun"])


@each(QUASI_NEWTON)
def test_counts_carry_on_and_budgets_apply_to_the_totals(method):
    first, whole = LONG.solve(method, maxiter=30), LONG.solve(method, maxiter=50)
    resumed = LONG.solve(method, maxiter=50, resume=first)
    assert (resumed.nit, resumed.nfev, resumed.ngev) == (50, whole.nfev + 1, whole.ngev + 1)
    assert LONG.solve(method, maxfun=first.nfev + 5, resume=first).nfev == first.nfev + 5


def test_a_run_that_maxfun_cut_short_goes_on_as_if_it_had_not_been():
    whole = LONG.solve(lmoq)
    for maxfun in range(2, 25):
        assert_array_equal(LONG.solve(lmoq, resume=LONG.solve(lmoq, maxfun=maxfun)).x, whole.x)


def test_a_run_that_never_got_its_first_gradient_can_be_resumed():
    problem = rosenbrock()
    assert problem.solve(lmoq, jac=False, resume=problem.solve(lmoq, jac=False, maxfun=2)).success


def test_changing_a_result_does_not_change_its_state():
    first = LONG.solve(lmoq, maxiter=10)
    expected = LONG.solve(lmoq, resume=first).x
    first.x[:] = first.jac[:] = 0
    assert_array_equal(LONG.solve(lmoq, resume=first).x, expected)


def test_float32_is_remembered():
    first = solve(lmoq, rosen, LONG.x0.astype(np.float32), rosen_der, maxiter=10)
    assert LONG.solve(lmoq, maxiter=12, resume=first).nit == 12


@each([lmoq, moq])
def test_new_data_is_a_new_problem_with_the_old_curvature(method):
    old = quadratic(12, 1e4)
    first = old.solve(method)
    new = Problem(lambda x: old.fun(x - 0.1), lambda x: old.jac(x - 0.1), first.x, old.minimiser + 0.1)
    warm = new.solve(method, resume=first, history=True)
    assert warm.success and warm.history["nfev"][0] == 1 and warm.nfev < new.solve(method).nfev
    assert_allclose(warm.x, new.minimiser, atol=1e-3)


@each(ALL)
def test_new_bounds_are_a_new_problem(method):
    first = LONG.solve(method, maxiter=10)
    result = BOXED.solve(method, maxiter=4, resume=first)
    assert result.nit == 4 and result.x[1::3].max() <= 0.9


def test_a_smaller_maxcor_keeps_the_newest_pairs():
    first = LONG.solve(lbfgs, maxiter=21, variant="paper")
    path = iterates(lbfgs, LONG, maxiter=21, variant="paper")
    state = LONG.solve(lbfgs, maxiter=21, variant="paper", maxcor=3, resume=first).state.core
    s, y = state["curvature.s"], state["curvature.y"]
    newest = np.diff(path[-4:], axis=0)
    assert_allclose(s / s[:, :1], newest / newest[:, :1], rtol=1e-9)
    assert_allclose(state["curvature.r_inverse"] @ np.triu(s @ y.T), np.eye(3), atol=1e-12)
    assert LONG.solve(lbfgs, maxcor=40, variant="paper", resume=first).success


@pytest.mark.parametrize(
    ("method", "problem", "options", "cause"),
    [
        (moq, LONG, {}, "lmoq, not of moq"),
        (slagp, LONG, {}, "lmoq, not of slagp"),
        (lmoq, LONG, {"variant": "paper"}, r"not of lmoq \(paper\)"),
        (lmoq, rosenbrock(3), {}, "30 variables, but `x0` has 3"),
    ],
)
def test_another_method_or_size_is_refused(method, problem, options, cause):
    with pytest.raises(ValueError, match=cause):
        problem.solve(method, resume=LONG.solve(lmoq, maxiter=2), **options)


@each(ALL)
def test_resuming_a_spent_budget_takes_no_step(method):
    first = LONG.solve(method, maxfun=20)
    again = LONG.solve(method, maxfun=20, resume=first)
    assert (again.status, again.nit, again.fun) == (1, first.nit, first.fun)


def test_float32_pairs_go_on_bit_for_bit():
    problem = rosenbrock(BLOCK + 1)
    resumed = problem.solve(lmoq, maxiter=30, resume=pickle.loads(pickle.dumps(problem.solve(lmoq, maxiter=20))))
    assert_array_equal(resumed.x, problem.solve(lmoq, maxiter=30).x)


@pytest.mark.parametrize("jac", [rosen_der, None])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_warm_start_forgets_the_precision_of_the_earlier_problem(jac, dtype):
    coarse = solve(lmoq, lambda x: np.float32(rosen(x) + 100), np.array([-1.2, 1], dtype), jac)
    spy = Spy(rosen)
    fine = solve(lmoq, spy, coarse.x, jac, resume=coarse)
    assert fine.success and fine.nfev == spy.calls and spy.points[-1].dtype == np.float64
    assert_allclose(fine.x, 1, atol=2e-5)


def test_a_new_diff_takes_effect_and_the_run_goes_on():
    first, spy = LONG.solve(lmoq, jac=False, maxiter=5), Spy(rosen)
    rest = solve(lmoq, spy, LONG.x0, diff="cs", maxiter=6, resume=first)
    assert rest.nit == 6 and rest.nfev == first.nfev + spy.calls
    assert_allclose(rest.jac, rosen_der(rest.x), rtol=0, atol=1e-13)


def test_the_same_value_with_another_gradient_is_a_new_problem():
    def fit(slope, **options):
        return solve(lmoq, lambda x: x @ x + slope * x.sum(), np.zeros(2), None, [(0, None)], **options)

    assert_allclose(fit(-1, resume=fit(1)).x, 0.5, atol=1e-6)


def test_a_multistart_loop_on_one_path_is_warned_of(tmp_path):
    options = {"checkpoint": tmp_path / "run.npz", "resume": tmp_path / "run.npz"}
    first = solve(lmoq, rosen, [-1.2, 1], rosen_der, **options)
    for x0 in ([-1.2, 1], first.x):
        solve(lmoq, rosen, x0, rosen_der, **options)
    with pytest.warns(OptimizeWarning, match="another `x0`") as caught:
        solve(lmoq, rosen, [3, 3], rosen_der, **options)
    assert caught[0].filename.endswith("problems.py")


def test_history_outlives_a_leg_that_did_not_ask_for_it():
    middle = LONG.solve(lmoq, maxiter=8, resume=LONG.solve(lmoq, maxiter=4, history=True))
    assert list(LONG.solve(lmoq, maxiter=10, resume=middle, history=True).history["nit"]) == list(range(11))

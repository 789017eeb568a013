"""`replace_lbfgsb`: who is reached, what arrives, and where the switch ends."""

import asyncio
import contextvars
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from scipy.optimize import Bounds, OptimizeWarning, _lbfgsb_py, _minimize, fmin_l_bfgs_b, minimize, rosen, rosen_der

from scipy_nesterov import bfgs, lag, lmoq, replace_lbfgsb
from scipy_nesterov.problem.objective import Objective

LBFGSB = _lbfgsb_py._minimize_lbfgsb
X0 = np.array([-1.2, 1.0, 0.5])
CENTRE, BOX = np.array([0.5, 1.2]), [(-1, 1), (-1, 1)]  # the answer is (0.5, 1), on a bound

by_name = partial(minimize, rosen, X0, jac=rosen_der, method="L-BFGS-B")
directly = partial(minimize, rosen, X0, jac=rosen_der, method=lmoq)


def bumpy(x, centre=CENTRE):
    return np.sum((x - centre) ** 2 - np.cos(3 * (x - centre)))


def bumpy_gradient(x, centre=CENTRE):
    return 2 * (x - centre) + 3 * np.sin(3 * (x - centre))


def is_switched():
    return "state" in by_name(options={"maxiter": 1})


def assert_same_run(result, expected):
    assert_array_equal(result.x, expected.x)
    assert (result.nfev, result.message) == (expected.nfev, expected.message)


@pytest.fixture
def objectives(monkeypatch):
    """One for each run of our solvers."""
    found, begin = [], Objective.open
    monkeypatch.setattr(Objective, "open", lambda self, resources: (found.append(self), begin(self, resources)))
    return found


@pytest.fixture(autouse=True)
def scipy_is_left_as_it_was():
    yield
    assert _minimize._minimize_lbfgsb is _lbfgsb_py._minimize_lbfgsb is LBFGSB


LOCAL = {"method": "L-BFGS-B", "jac": bumpy_gradient}
CALLERS = {
    "by name": lambda: minimize(bumpy, [0, 0.9], (CENTRE,), "l-bfgs-b", bumpy_gradient, bounds=Bounds(-1, 1)).x,
    "by default": lambda: minimize(bumpy, [0, 0.9], jac=bumpy_gradient, bounds=BOX).x,
    "fmin": lambda: fmin_l_bfgs_b(bumpy, [0, 0.9], bumpy_gradient, bounds=BOX)[0],
    "basinhopping": lambda: optimize.basinhopping(bumpy, [0, 1], 3, minimizer_kwargs=LOCAL | {"bounds": BOX}, seed=0).x,
    "shgo": lambda: optimize.shgo(bumpy, BOX, minimizer_kwargs=dict(LOCAL)).x,
    "dual_annealing": lambda: optimize.dual_annealing(bumpy, BOX, (CENTRE,), maxiter=20, seed=0).x,
    "differential_evolution": lambda: optimize.differential_evolution(bumpy, BOX, (CENTRE,), seed=0).x,
}


@pytest.mark.parametrize("caller", CALLERS)
def test_every_way_of_asking_reaches_our_solver_with_the_bounds_and_the_gradient(caller, objectives):
    """This pins SciPy's private name, and the way in which it is called."""
    with replace_lbfgsb():
        assert_allclose(CALLERS[caller](), [0.5, 1], atol=1e-5)
    assert objectives
    for objective in objectives:
        assert objective.box.bounded
        assert (objective.differences is not None) == (caller in ("dual_annealing", "differential_evolution"))


def test_other_methods_are_left_alone(objectives):
    with replace_lbfgsb():
        assert minimize(rosen, X0, jac=rosen_der).success
    assert not objectives


@pytest.mark.parametrize("module", [_minimize, _lbfgsb_py])
def test_a_scipy_without_the_private_name_is_refused(module):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(module, "_minimize_lbfgsb")
        with pytest.raises(RuntimeError, match=r"_minimize_lbfgsb.*method=lmoq"), replace_lbfgsb():
            pass
    assert not is_switched()


@pytest.mark.parametrize(
    "options",
    [{}, {"gtol": 1e-9}, {"ftol": 1e-3}, {"gtol": 1e-2, "ftol": 1e-2}, {"maxiter": 5}, {"maxfun": 9}, {"maxcor": 2}],
    ids=str,
)
def test_the_run_is_that_of_lmoq(options):
    with replace_lbfgsb():
        assert_same_run(by_name(options=options | {"iprint": -1}), directly(options=options))


def test_a_tight_tol_does_not_stop_early():
    def raised(x):
        return rosen(x) + 1e6

    with replace_lbfgsb():
        assert_allclose(minimize(raised, X0, jac=rosen_der, method="L-BFGS-B", tol=1e-7).x, 1, atol=1e-5)


def test_a_loose_gtol_that_cannot_be_met_does_not_prolong_the_run():
    def kinked(x):
        return rosen(x) + abs(x - 0.5).sum(), rosen_der(x) + np.sign(x - 0.5)

    run = partial(minimize, kinked, [2.0, 2, 2], jac=True, options={"gtol": 1e-5})
    with replace_lbfgsb():
        result, to_the_floor = run(method="L-BFGS-B"), run(method=lmoq)
    assert result.success
    assert result.nfev < to_the_floor.nfev
    assert_allclose(result.fun, to_the_floor.fun, rtol=1e-6)


def test_the_defaults_that_fmin_fills_in_do_not_stop_early():
    def small(x):
        return 1e-9 * rosen(x), 1e-9 * rosen_der(x)

    assert fmin_l_bfgs_b(small, X0)[2]["nit"] == 0
    with replace_lbfgsb():
        assert_allclose(fmin_l_bfgs_b(small, X0)[0], 1, atol=1e-5)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({}, {}),
        ({"pgtol": 1e-2}, {"gtol": 1e-2, "ftol": 1e-10}),
        ({"factr": 1e13}, {"ftol": 1e13 * np.finfo(float).eps}),
        ({"m": 2, "maxiter": 7}, {"maxcor": 2, "maxiter": 7}),
        ({"epsilon": np.full(3, 1e-6)}, {"eps": 1e-6}),
    ],
    ids=str,
)
def test_fmin_passes_on_what_was_chosen_and_returns_its_dict(theirs, ours):
    with replace_lbfgsb():
        x, f, info = fmin_l_bfgs_b(rosen, X0, approx_grad=True, **theirs)
    expected = lmoq(rosen, X0, **ours)
    assert_array_equal([*x, f, *info.pop("grad")], [*expected.x, expected.fun, *expected.jac])
    assert info == {
        "task": expected.message,
        "funcalls": expected.nfev,
        "nit": expected.nit,
        "warnflag": expected.status,
    }


def test_fmin_flattens_x0_and_unpacks_any_sequence_of_args():
    def fun(x, centre, weight):
        assert x.shape == (4,)
        return weight * np.sum((x - centre) ** 2), 2 * weight * (x - centre)

    with replace_lbfgsb():
        assert_allclose(fmin_l_bfgs_b(fun, np.zeros((2, 2)), args=[3.0, 2.0])[0], [3, 3, 3, 3])


@pytest.mark.parametrize("scheme", ["2-point", "3-point", "cs"])
def test_a_named_scheme_is_used_and_ignores_eps(scheme):
    with replace_lbfgsb():
        assert_same_run(by_name(jac=scheme, options={"eps": 0.1}), lmoq(rosen, X0, diff=scheme))


@pytest.mark.parametrize("budget", ["maxiter", "maxfun"])
def test_a_budget_of_zero_counts_as_one(budget):
    with replace_lbfgsb():
        assert_same_run(by_name(options={budget: 0}), directly(options={budget: 1}))


def test_the_result_has_the_fields_and_the_codes_of_lbfgsb():
    theirs = by_name()
    with replace_lbfgsb():
        ours = pickle.loads(pickle.dumps(by_name()))
        assert fmin_l_bfgs_b(lambda x: (np.nan, x), X0)[2]["warnflag"] == 2
    assert theirs.keys() <= ours.keys()
    assert ours.hess_inv.todense().shape == (3, 3)


@pytest.mark.parametrize("jac", [None, rosen_der])
def test_fixed_variables_come_back_in_place(jac):
    seen = []
    with replace_lbfgsb():
        result = by_name(jac=jac, bounds=[(None, None), (1, 1), (None, None)], callback=lambda x: seen.append(x))
    assert result.success
    assert_allclose(abs(result.x), 1, atol=0.01)
    assert {value.shape for value in [*seen, *result.values()] if isinstance(value, np.ndarray)} == {(3,)}


def test_both_forms_of_callback_are_called_at_each_iteration():
    points, values = [], []
    with replace_lbfgsb():
        result = by_name(callback=lambda intermediate_result: values.append(intermediate_result.fun))
        fmin_l_bfgs_b(rosen, X0, rosen_der, callback=lambda x: points.append(x))
    assert len(values) == result.nit
    assert [rosen(x) for x in points] == values


def test_a_callback_can_end_the_run():
    def stop(x):
        raise StopIteration

    def endings():
        result = by_name(callback=stop)
        return (
            result.nit,
            result.status,
            result.message,
            fmin_l_bfgs_b(rosen, X0, rosen_der, callback=stop)[2]["warnflag"],
        )

    assert replace_lbfgsb()(endings)() == endings()


def test_keywords_override_the_callers_options():
    loose = {"gtol": 1.0, "ftol": 0.1, "maxiter": 3}
    with replace_lbfgsb(maxiter=500, tol=None):
        assert_same_run(by_name(options=loose), directly())
    with replace_lbfgsb(maxiter=500, tol=1e-9):
        assert_same_run(by_name(options=loose), directly(tol=1e-9))


@pytest.mark.parametrize("method", [bfgs, lag])
def test_another_method_is_spared_the_options_that_it_lacks(method):
    with replace_lbfgsb(method=method):
        result = by_name(options={"maxcor": 5, "maxls": 20, "maxiter": 10})
    assert_same_run(result, directly(method=method, options={"maxiter": 10}))


def test_a_wrapped_method_gets_every_option():
    with replace_lbfgsb(method=lambda *problem, **options: lmoq(*problem, **options)):
        assert_same_run(by_name(options={"maxcor": 2}), directly(options={"maxcor": 2}))


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="must be a callable"):
        replace_lbfgsb(method="lmoq")
    with pytest.raises(TypeError, match="generator"):
        replace_lbfgsb()(lambda: (yield))
    with replace_lbfgsb(maxitre=5), pytest.warns(OptimizeWarning, match="Did you mean `maxiter`"):
        by_name()


def test_it_is_undone_after_an_exception():
    with pytest.raises(ZeroDivisionError), replace_lbfgsb():
        minimize(lambda x: 1 / 0, X0, method="L-BFGS-B")
    assert not is_switched()


def test_the_innermost_switch_alone_counts():
    outer = replace_lbfgsb(maxiter=2)
    with outer:
        with replace_lbfgsb():
            with outer:
                assert by_name().nit == 2
            assert by_name().success
        assert by_name().nit == 2


def test_an_objective_that_minimises_is_switched_too():
    inner = []
    with replace_lbfgsb(maxiter=1):
        minimize(lambda x: inner.append(is_switched()) or x @ x, [1.0], method="L-BFGS-B")
    assert set(inner) == {True}


def test_a_decorated_function_keeps_its_name_and_can_be_sent_to_a_worker():
    @replace_lbfgsb(maxiter=2)
    def iterations():
        return by_name().nit

    assert iterations.__name__ == "iterations"
    assert pickle.loads(cloudpickle.dumps(iterations))() == 2


def test_threads_keep_their_own_switches_however_they_overlap():
    entered, left = threading.Event(), threading.Event()

    def outlast():
        unswitched = not is_switched()
        with replace_lbfgsb(maxiter=3):
            entered.set()
            assert left.wait(10)
            return unswitched, by_name().nit

    with ThreadPoolExecutor(1) as pool:
        with replace_lbfgsb(maxiter=2):
            future = pool.submit(outlast)
            assert entered.wait(10)
            assert by_name().nit == 2
        assert not is_switched()
        left.set()
        assert future.result() == (True, 3)


def test_tasks_keep_their_own_switches():
    async def iterations():
        await asyncio.sleep(0)
        return by_name(options={"maxiter": 4}).nit

    async def main():
        switched = [replace_lbfgsb(maxiter=count)(iterations)() for count in (2, 3)]
        return await asyncio.gather(iterations(), *switched)

    assert asyncio.run(main()) == [4, 2, 3]


def test_a_task_that_outlives_its_switch_loses_it():
    @replace_lbfgsb()
    def inside(action):
        return action()

    context = inside(contextvars.copy_context)
    assert not inside(partial(context.run, is_switched))


def test_it_can_be_left_in_another_context():
    switch, context = replace_lbfgsb(), contextvars.copy_context()
    context.run(switch.__enter__)
    switch.__exit__(None, None, None)
    assert not context.run(is_switched)


@pytest.mark.filterwarnings("ignore:Passing several requirements")  # the newest NumPy, about statsmodels
def test_the_manuals_recipes_reach_our_solver(objectives):
    """With the package's gradient, wherever it has one that it trusts."""
    page = (Path(__file__).parents[1] / "docs" / "other-packages.md").read_text("utf-8")
    namespace, gradients = {}, []
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        objectives.clear()
        exec(code, namespace)
        gradients.append([objective.differences is None for objective in objectives])
    assert gradients == [[True], [True, True], [False], [True], [True], [False]]

"""What a script written for L-BFGS-B may hand over, and what it gets back."""

import collections
import inspect
import pickle
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import ALL, DETERMINISTIC, LIMITED, QUASI_NEWTON, Spy, each, iterates, quadratic, rosenbrock, solve
from scipy.optimize import Bounds, LinearConstraint, OptimizeWarning, minimize, rosen, rosen_der
from scipy.sparse.linalg import LinearOperator

from scipy_nesterov import bfgs, lmoq, moq, slagp
from scipy_nesterov.problem.options import parse_shapes

X0 = np.array([-1.0, 2.0, 0.0])
BUFFER = np.empty(3)


def into_buffer(x):
    BUFFER[:] = rosen_der(x)
    return BUFFER


def overwriting(function):
    def call(x):
        out = function(x)
        x[:] = np.nan
        return out

    return call


@pytest.mark.parametrize(
    "form",
    [
        {"x0": [-1, 2, 0]},
        {"x0": pd.Series(X0)},
        {"fun": lambda x: np.array([rosen(x)])},
        {"fun": lambda x: np.array([[rosen(x)]])},
        {"fun": overwriting(rosen), "jac": overwriting(rosen_der)},
        {"jac": lambda x: list(rosen_der(x))},
        {"jac": lambda x: rosen_der(x)[:, None]},
        {"jac": into_buffer},
        {"fun": lambda x: (rosen(x), rosen_der(x)), "jac": True},
        {"fun": lambda x, k: k * rosen(x), "jac": lambda x, k: k * rosen_der(x), "args": 1},
        {"constraints": None},
        {"constraints": []},
        {"constraints": np.array([])},
        {"bounds": [(None, None)] * 3},
        {"hess": lambda x: 1 / 0, "hessp": lambda x, p: 1 / 0},
        {"options": {"iprint": 99, "disp": None, "maxiter": None, "maxcor": 16.0, "maxfun": np.inf}},
        {"callback": collections.deque().append},
    ],
)
def test_ordinary_forms_give_the_same_result(form):
    clean = {"fun": rosen, "x0": X0, "jac": rosen_der, "method": lmoq}
    assert_array_equal(minimize(**clean | form).x, minimize(**clean).x)


@pytest.mark.parametrize(
    "bounds",
    [
        [(None, 0.5)],
        [[-np.inf, np.array([0.5])]] * 3,
        np.array([[-np.inf, 0.5]] * 3),
        np.array([[None, 0.5]] * 3),
        pd.DataFrame({"low": [-np.inf] * 3, "high": [0.5] * 3}),
        Bounds(ub=0.5),
        Bounds([None] * 3, [0.5] * 3),
        zip([None] * 3, [0.5] * 3, strict=True),
    ],
)
def test_forms_of_bounds(bounds):
    assert_array_equal(
        solve(lmoq, rosen, X0, rosen_der, bounds).x, solve(lmoq, rosen, X0, rosen_der, [(None, 0.5)] * 3).x
    )


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"x0": []}, "`x0`.*empty"),
        ({"x0": [0, np.nan, 0]}, r"x0\[1\] is nan"),
        ({"bounds": [(0, 1), (2, 1), (0, 1)]}, r"upper bound is less.*\[1\]"),
        ({"bounds": [(0, 1)] * 2}, "number of bounds"),
        ({"bounds": [(0, np.nan)] * 3}, "NaN"),
        ({"bounds": [(np.inf, np.inf)] * 3}, "no finite value"),
        ({"bounds": (0, 1)}, "`bounds`.*pair"),
        ({"constraints": {"type": "equal", "fun": sum}}, "`type` of `constraints`"),
        ({"constraints": LinearConstraint(np.ones(2), 0, 1)}, r"`constraints`.*shape \(1, 2\)"),
        ({"callback": 3}, "`callback`"),
        ({"options": {"maxcor": -1}}, "`maxcor` must be at least 1"),
        ({"options": {"maxcor": 2.5}}, "`maxcor` must be a whole"),
        ({"options": {"maxcor": 10**8}}, "`maxcor`.*memory"),
        ({"options": {"maxls": 0}}, "`maxls`"),
        ({"options": {"checkpoint": True}}, "`checkpoint` must be a path"),
        ({"options": {"disp": "false"}}, "`disp` must be True or False"),
        ({"options": {"history": "no"}}, "`history` must be True or False"),
        ({"options": {"gtol": "1e-6"}}, "`gtol` must be a number"),
        ({"options": {"maxiter": np.nan}}, "`maxiter`"),
        ({"options": {"maxfun": 0}}, "`maxfun`"),
        ({"options": {"variant": "papers"}}, "`variant`"),
        ({"options": {"momentum": 1.5}}, "`momentum`"),
        ({"options": {"momentum": "heavy"}}, "`momentum`"),
        ({"options": {"diff": "5-point"}}, "`diff`"),
        ({"options": {"eps": [1e-8] * 2}}, "`eps`"),
        ({"options": {"workers": 0}}, "`workers`"),
        ({"options": {"resume": 3}}, "`resume`"),
    ],
)
def test_bad_input_is_named_before_any_call(bad, cause):
    spy = Spy(rosen)
    with pytest.raises((ValueError, TypeError), match=cause):
        minimize(**{"fun": spy, "x0": X0, "method": lmoq} | bad)
    assert not spy.calls


@pytest.mark.parametrize(
    ("fun", "jac", "cause"),
    [
        (rosen, lambda x: x[:2], "length 2, but x has length 3"),
        (rosen, lambda x: None, "real numbers"),
        (lambda x: x, None, "scalar.*3 values"),
        (lambda x: None, None, "real number"),
        (lambda x: 1j, None, "real number"),
        (lambda x: (rosen(x), rosen_der(x)), None, "jac=True"),
        (rosen, True, r"must return \(f, gradient\)"),
    ],
)
def test_bad_returns_are_named(fun, jac, cause):
    with pytest.raises(ValueError, match=cause):
        solve(lmoq, fun, X0, jac)


@pytest.mark.parametrize(
    ("unknown", "meant"),
    [("k_max", "maxiter"), ("epsilon", "gtol"), ("m", "maxcor"), ("mu", "momentum"), ("max_iter", "maxiter")],
)
def test_an_unknown_option_suggests_the_right_one(unknown, meant):
    with pytest.warns(OptimizeWarning, match=f"`{unknown}`.*`{meant}`"):
        assert solve(lmoq, rosen, X0, rosen_der, **{unknown: 1}).success


@each(ALL)
def test_methods_are_plain_documented_functions(method):
    assert inspect.isfunction(method) and pickle.loads(pickle.dumps(method)) is method
    assert not hasattr(method, "lower")
    described = {name for line in method.__doc__.splitlines() for name in line.split(" : ")[0].split(", ")}
    assert set(inspect.signature(method).parameters) <= described


def test_a_direct_call_takes_a_literal_true():
    assert lmoq(lambda x: (rosen(x), rosen_der(x)), X0, jac=True).success


def test_minimize_still_hides_jac_true_behind_the_cache_that_we_unwrap():
    fun, jac = minimize(rosen, X0, jac=True, method=lambda fun, x0, jac, **_: (fun, jac))
    assert jac.__self__ is fun and fun.fun is rosen and type(fun).__name__ == "MemoizeJac"


def test_a_model_with_its_own_gradient_method_is_not_mistaken_for_that_cache():
    class Model:
        fun = None
        __call__ = staticmethod(rosen)

        def gradient(self, x):
            return rosen_der(x)

    model = Model()
    assert solve(lmoq, model, X0, model.gradient).success


@each(ALL)
def test_users_arrays_are_left_alone(method):
    x0, bounds, kept = X0.copy(), np.array([[-0.5, 3.0]] * 3), []

    def keep(x):
        kept.append((x, x.copy()))
        return rosen(x)

    solve(method, keep, x0, rosen_der, bounds, keep, maxiter=10)
    assert_array_equal(x0, X0)
    assert_array_equal(bounds, [[-0.5, 3.0]] * 3)
    assert all(np.array_equal(*pair) for pair in kept)


@pytest.mark.parametrize("jac", [None, lambda x: 2 * (x - 1)])
def test_float32_goes_to_the_objective_and_stays_inside_the_bounds(jac):
    spy, bounds = Spy(lambda x: np.sum((x - 1) ** 2)), [(0, 0.1), (1.1, 2), (0.3, 0.3), (-5, 5)]
    result = solve(lmoq, spy, np.zeros(4, np.float32), jac, bounds)
    points = np.array(spy.points)
    assert points.dtype == np.float32 and result.x.dtype == np.float64 and result.success
    assert float(points[:, 0].max()) <= 0.1 and float(points[:, 1].min()) >= 1.1
    assert_allclose(result.x, [0.1, 1.1, 0.3, 1], atol=1e-3)


@each(DETERMINISTIC)
def test_a_loose_gtol_is_absolute_and_stops_at_once(method):
    problem = quadratic()
    for gtol in (1e-2, 1e-5):
        norms = [abs(problem.jac(x)).max() for x in iterates(method, problem, gtol=gtol)]
        assert norms[-1] <= gtol < min(norms[:-1])


def test_tol_supplies_gtol():
    assert (
        minimize(rosen, X0, jac=rosen_der, method=lmoq, tol=0.1).nit == solve(lmoq, rosen, X0, rosen_der, gtol=0.1).nit
    )


def test_ftol_is_the_relative_reduction():
    problem = quadratic(offset=10.0)
    values = np.array([problem.fun(x) for x in iterates(lmoq, problem, ftol=1e-4)])
    falls = -np.diff(values) / values[:-1]
    assert falls[-1] <= 1e-4 < falls[:-1].min()


def test_zero_tolerances_go_on_to_the_last_digit():
    assert_allclose(rosenbrock().solve(lmoq, gtol=0, ftol=0).x, 1, rtol=1e-13)


@each(ALL)
def test_a_callback_stop_equals_maxiter(method):
    def stop_at_five(intermediate_result):
        if intermediate_result.nit == 5:
            raise StopIteration

    stopped, limited = rosenbrock().solve(method, callback=stop_at_five), rosenbrock().solve(method, maxiter=5)
    assert (stopped.status, limited.status) == (99, 1)
    assert limited.message == "STOP: TOTAL NO. OF ITERATIONS REACHED LIMIT"
    for key in ("x", "fun", "jac", "nit", "nfev"):
        assert_array_equal(stopped[key], limited[key])


@each(ALL)
@pytest.mark.parametrize("jac", [rosen_der, None])
def test_maxfun_is_a_hard_cap(method, jac):
    for maxfun in range(4, 30):
        spy = Spy(rosen)
        result = solve(method, spy, np.full(5, -0.7), jac, maxfun=maxfun)
        assert result.nfev == spy.calls <= maxfun
        assert result.message == "STOP: TOTAL NO. OF F,G EVALUATIONS EXCEEDS LIMIT"
        assert result.fun == pytest.approx(rosen(result.x), rel=1e-15)


def test_a_gradient_that_the_budget_cannot_cover_is_nan():
    assert np.isnan(solve(lmoq, rosen, X0, maxfun=2).jac).all()


@each([lmoq, slagp])
def test_maxtime_is_checked_between_difference_probes(method, monkeypatch):
    spy = Spy(rosen)
    monkeypatch.setattr(time, "perf_counter", lambda: float(spy.calls))
    result = solve(method, spy, np.full(20, 0.3), maxtime=5)
    assert result.status == 1 and "`maxtime`" in result.message
    assert spy.calls == (5 if method is lmoq else 5 + 3 * 21)


@each(LIMITED)
def test_maxcor_is_the_number_of_pairs(method):
    result = quadratic(30).solve(method, maxcor=3, maxiter=10, variant="paper")
    h = result.hess_inv.todense()
    assert np.linalg.matrix_rank(h - np.median(np.linalg.eigvalsh(h)) * np.eye(30), tol=1e-9) in (4, 5, 6)


def test_maxls_limits_the_trials():
    calls = [solve(lmoq, rosen, X0, lambda x: -rosen_der(x), maxls=maxls, variant="paper").nfev for maxls in (2, 7)]
    assert calls == [1 + 2 * 2, 1 + 2 * 7]  # the search is tried once more, with the memory cleared


@each(QUASI_NEWTON)
def test_hess_inv_is_symmetric_positive_definite_and_meets_the_secant_equation(method):
    problem = quadratic()
    h = problem.solve(method, maxiter=1).hess_inv
    assert isinstance(h, LinearOperator if method in LIMITED else np.ndarray)
    dense = h.todense() if method in LIMITED else h
    (x,) = iterates(method, problem, maxiter=1)
    assert_allclose(h @ (problem.jac(x) - problem.jac(problem.x0)), x - problem.x0)
    assert_allclose(h.T @ np.eye(12), dense, atol=1e-14)
    assert np.linalg.eigvalsh(dense).min() > 0


def test_the_users_error_state_applies_to_their_code_alone():
    states = []

    def watch(x):
        states.append(np.geterr()["over"])
        return 1e200 * float(rosen(x))

    with np.errstate(all="raise"):
        solve(lmoq, watch, X0, None, None, watch, maxiter=20)
        assert np.geterr()["over"] == "raise"
    assert set(states) == {"raise"}


def test_memory_is_that_of_the_pairs_and_a_few_vectors():
    size = 50_000
    x0, weights = np.ones(size), np.linspace(1, 100, size)
    tracemalloc.start()
    solve(lmoq, lambda x: (np.sum(weights * x**4), 4 * weights * x**3), x0, True, maxiter=25)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak / (8 * size) <= 50


def test_importing_loads_no_optional_package():
    late = {"tqdm", "filelock", "loky", "greenlet", "numdifftools", "matplotlib", "dask", "torch", "jax"}
    code = f"import sys, scipy_nesterov; print({late} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_dense_methods_refuse_a_large_problem():
    with pytest.raises(ValueError, match=r"10,000.*`lmoq`"):
        solve(moq, rosen, np.zeros(10_001))


def test_bfgs_norm():
    problem = quadratic()
    norms = [abs(problem.jac(x)).sum() for x in iterates(bfgs, problem, norm=1, gtol=1e-2)]
    assert norms[-1] <= 1e-2 < min(norms[:-1])
    assert len(norms) > problem.solve(bfgs, gtol=1e-2).nit


def test_bfgs_xrtol():
    path = iterates(bfgs, quadratic(), xrtol=1e-2)
    strides = np.linalg.norm(np.diff(path, axis=0), axis=1) / (1e-2 + np.linalg.norm(path[1:], axis=1))
    assert strides[-1] <= 1e-2 < strides[:-1].min()


@pytest.mark.parametrize("jac", [True, False], ids=["gradient", "differences"])
@pytest.mark.parametrize(("c1", "c2"), [(0.6, 0.9), (1e-4, 0.1)])
def test_bfgs_c1_and_c2(c1, c2, jac):
    problem = rosenbrock()
    path = iterates(bfgs, problem, c1=c1, c2=c2, maxiter=15, jac=jac)
    for x, s in zip(path, np.diff(path, axis=0), strict=False):
        assert rosen(x + s) <= rosen(x) + 0.999 * c1 * rosen_der(x) @ s
        assert not jac or rosen_der(x + s) @ s >= c2 * rosen_der(x) @ s
    assert not np.array_equal(path, iterates(bfgs, problem, maxiter=15, jac=jac))
    with pytest.raises(ValueError, match="`c1`"):
        problem.solve(bfgs, c1=0.95)


def test_bfgs_hess_inv0():
    problem = quadratic()
    hessian = np.array([problem.jac(problem.minimiser + column) for column in np.eye(12)])
    assert problem.solve(bfgs, hess_inv0=np.linalg.inv(hessian)).nit == 1
    with pytest.raises(ValueError, match=r"`hess_inv0`.*positive definite"):
        problem.solve(bfgs, hess_inv0=-np.eye(12))


def test_bfgs_return_all():
    problem = rosenbrock()
    assert_array_equal(problem.solve(bfgs, return_all=True).allvecs, [problem.x0, *iterates(bfgs, problem)])


def test_a_negative_tolerance_is_off():
    assert_allclose(rosenbrock().solve(lmoq, gtol=-1, ftol=-1).x, 1, rtol=1e-13)


@pytest.mark.parametrize("jac", [None, lambda x: 2 * (x - 3)])
@pytest.mark.parametrize("masked", [np.ma.masked, np.ma.array([0.0], mask=True)])
def test_a_masked_value_is_nan(jac, masked):
    def run(outside):
        return solve(lmoq, lambda x: 5 + np.sum((x - 3) ** 2) if x.max() < 3.1 else outside, [2.5, 2.9], jac)

    assert_array_equal(run(masked).x, run(np.nan).x)
    assert_allclose(run(masked).x, 3, atol=1e-5)


def test_a_masked_gradient_is_nan():
    assert solve(lmoq, rosen, X0, lambda x: np.ma.array(rosen_der(x), mask=[0, 1, 0])).status == 3


def test_a_callback_may_be_annotated_with_a_name_that_is_never_imported():
    quote = "" if sys.version_info >= (3, 14) else "'"
    namespace = {"seen": []}
    exec(f"def callback(intermediate_result: {quote}Absent{quote}): seen.append(intermediate_result.nit)", namespace)
    solve(lmoq, rosen, X0, rosen_der, callback=namespace["callback"], maxiter=2)
    assert namespace["seen"] == [1, 2]


def test_one_length_in_shapes_may_be_left_open():
    assert parse_shapes((-1, 3), 12) == [(4, 3)] and parse_shapes([(2, 3), -1], 12) == [(2, 3), (6,)]
    for wrong in ((-1, 5), (-1, -1), (-1, 0), [(4, 4), (-1,)], (-1, -3)):
        with pytest.raises(ValueError, match="`shapes`"):
            parse_shapes(wrong, 12)

import contextvars
import gc
import io
import pickle
import subprocess
import sys
import time
import tracemalloc
from functools import partial

import numpy as np
import pytest
from greenlet import greenlet
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, OptimizeWarning

from scipy_nesterov import bfgs, lagp, lmoq, lnaq, minimize_many, slagp
from scipy_nesterov.many import minimize as module

K = 6
RNG = np.random.default_rng(0)
CENTRES, STARTS = RNG.uniform(-1, 1, (K, 3)), RNG.uniform(-2, 2, (K, 3))
FIELDS = {"x", "fun", "jac", "active_mask", "nit", "nfev", "ngev", "njev", "status", "success", "message"}


def values(x, which):
    u = x - CENTRES[which].astype(x.real.dtype)
    valley = u[:, 1] - u[:, 0] * u[:, 0]
    return 1 + (u * u).sum(axis=1) + 5 * valley * valley


def gradients(x, which):
    u = x - CENTRES[which].astype(x.dtype)
    valley = u[:, 1] - u[:, 0] * u[:, 0]
    return 2 * u + 10 * valley[:, None] * np.column_stack([-2 * u[:, 0], np.ones_like(valley), 0 * valley])


def both(x, which):
    return values(x, which), gradients(x, which)


WAYS = {
    "fused": {"fun": both, "jac": True},
    "separate": {"fun": values, "jac": gradients},
    "differences": {"fun": values},
    "central": {"fun": values, "diff": "3-point"},
    "complex step": {"fun": values, "diff": "cs"},
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def alone(index, fun, starts=STARTS, jac=None, method=lmoq, **options):
    def row(function, x):
        returned = function(x[None], np.array([index]))
        return tuple(part[0] for part in returned) if isinstance(returned, tuple) else returned[0]

    return method(partial(row, fun), starts[index], jac=partial(row, jac) if callable(jac) else jac, **options)


def assert_row(result, index, expected):
    for name in FIELDS:
        assert_array_equal(result[name][index], expected[name], name)


def assert_as_alone(result, indices=range(K), **arguments):
    for index in indices:
        assert_row(result, index, alone(index, **arguments))


def spy(function, log):
    return lambda x, which: log.append((x.copy(), which.copy())) or function(x, which)


def paused_runs():
    return sum(type(each) is greenlet and bool(each) and each.parent is not None for each in gc.get_objects())


@each_way
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_each_result_equals_its_run_alone(way, dtype):
    result = minimize_many(starts=STARTS.astype(dtype), **way)
    assert result.keys() == FIELDS
    assert result.success.all()
    assert_allclose(result.x, CENTRES, atol=5e-3)
    assert_as_alone(result, starts=STARTS.astype(dtype), **way)


@pytest.mark.parametrize("method", [lnaq, bfgs, partial(lmoq, maxcor=2), partial(lagp, maxiter=30)])
def test_other_methods_and_options(method):
    arguments = {"fun": both, "jac": True, "method": method, "gtol": 1e-3}
    assert_as_alone(minimize_many(starts=STARTS, **arguments), **arguments)


def test_options_may_come_as_minimize_takes_them():
    result = minimize_many(both, STARTS, jac=True, options={"maxiter": 2, "maxtime": 100, "disp": False})
    assert_as_alone(result, fun=both, jac=True, maxiter=2)


def test_one_call_serves_a_round_and_finished_problems_drop_out():
    log = []
    result = minimize_many(spy(both, log), STARTS, jac=True)
    assert len(set(result.nfev)) > 1
    assert [which.tolist() for _, which in log] == [
        np.flatnonzero(result.nfev > turn).tolist() for turn in range(result.nfev.max())
    ]


def test_probes_share_a_call():
    log = []
    result = minimize_many(spy(values, log), STARTS)
    assert_array_equal(log[1][1], np.repeat(range(K), 3))
    assert_array_equal(np.bincount(np.concatenate([which for _, which in log])), result.nfev)


def test_a_separate_gradient_keeps_the_runs_in_step():
    log = []
    result = minimize_many(spy(values, log), STARTS, jac=gradients, variant="paper")
    assert np.any(result.ngev < result.nfev)
    assert len(log) == result.nfev.max()


@each_way
@pytest.mark.parametrize("max_rows", [1, 2, 5])
def test_max_rows_changes_the_calls_but_not_the_results(way, max_rows):
    log = []
    result = minimize_many(starts=STARTS, max_rows=max_rows, maxiter=3, **way | {"fun": spy(way["fun"], log)})
    assert max(len(x) for x, _ in log) == max_rows
    assert_as_alone(result, maxiter=3, **way)


@pytest.mark.parametrize("bounds", [[(0, None), (None, 0.2), (-1, 1)], Bounds(0, 0.5), np.array([[0, 1]] * 3)])
def test_shared_bounds(bounds):
    result = minimize_many(both, STARTS, jac=True, bounds=bounds)
    assert result.active_mask.any()
    assert_as_alone(result, fun=both, jac=True, bounds=bounds)


LOWER = CENTRES + RNG.uniform(-0.5, 0.5, (K, 3))
PAIRS = np.stack([LOWER, np.full((K, 3), None)], axis=-1)


@pytest.mark.parametrize("bounds", [Bounds(LOWER, np.inf), PAIRS, PAIRS.tolist()], ids=["Bounds", "array", "lists"])
def test_bounds_for_each_problem(bounds):
    result = minimize_many(both, STARTS, jac=True, bounds=bounds)
    for index in range(K):
        assert_row(result, index, alone(index, both, jac=True, bounds=Bounds(LOWER[index], np.inf)))


@pytest.mark.parametrize("targets", [RNG.normal(size=(3, 2, 2)), RNG.normal(size=(3, 2)) * (1 + 2j)])
def test_shaped_and_complex_starts(targets):
    def fun(x, which, targets):
        return (abs(x - targets[which]) ** 2).reshape(len(x), -1).sum(axis=1)

    for jac in (None, lambda x, which, targets: 2 * (x - targets[which])):
        assert_allclose(minimize_many(fun, np.zeros_like(targets), targets, jac).x, targets, atol=1e-6)


@pytest.mark.parametrize("jac", [True, False])
def test_buffers_may_be_reused_and_arguments_overwritten_even_in_a_call_that_is_split(jac):
    f, g, starts = np.empty(16), np.empty((16, 3)), STARTS.copy()

    def fun(x, which):
        count = len(x)
        f[:count], g[:count] = both(x, which)
        is_too_large = len(set(which)) > 2
        x[:], which[:], starts[:] = np.nan, 0, 0
        if is_too_large:
            raise MemoryError
        return (f[:count], g[:count]) if jac else f[:count]

    assert_as_alone(minimize_many(fun, starts, jac=jac, max_rows=4), fun=both if jac else values, jac=jac)


@pytest.mark.parametrize("form", [list, np.squeeze, lambda f: f[:, None]])
def test_forms_of_output(form):
    assert_as_alone(minimize_many(lambda x, which: form(values(x, which)), STARTS, maxiter=2), fun=values, maxiter=2)


def test_what_is_not_finite_fails_alone():
    starts, log = STARTS.copy(), []
    starts[4, 1] = np.nan
    result = minimize_many(spy(lambda x, which: np.where(which == 1, np.nan, values(x, which)), log), starts)
    assert_array_equal(result.status, [0, 3, 0, 0, 3, 0])
    assert all(4 not in which for _, which in log)
    assert_as_alone(result, [0, 2, 3, 5], fun=values)


@each_way
def test_an_exception_ends_only_the_problems_that_raise_it(way):
    def failing(x, which):
        if 1 in which or np.any((which == 4) & (values(x, which).real < 1.1)):
            raise np.linalg.LinAlgError("not positive definite")
        return way["fun"](x, which)

    with pytest.warns(RuntimeWarning, match=r"(?s)ended 2 of 6 problems.*problem 1.*in failing"):
        result = minimize_many(starts=STARTS, **way | {"fun": failing})
    assert_as_alone(result, [0, 2, 3, 5], **way)
    assert_array_equal(result.status, [0, 2, 0, 0, 2, 0])
    assert result.message[1] == result.message[4]
    assert result.message[1].endswith("`fun` raised LinAlgError: not positive definite")
    assert_array_equal(result.x[1], STARTS[1])
    assert result.fun[4] == values(result.x, range(K))[4] < values(STARTS, range(K))[4]


def test_a_function_that_never_works_raises():
    with pytest.raises(ZeroDivisionError):
        minimize_many(values, STARTS, jac=lambda x, which: 1 / 0)
    log = []
    with pytest.raises(TypeError):
        minimize_many(spy(lambda x: x, log), STARTS)
    assert len(log) == 1


@pytest.mark.parametrize("where", ["fun", "a run"])
def test_an_interrupt_loses_nothing(where, monkeypatch):
    monkeypatch.setattr(module, "WIDTH", 2)

    def fun(x, which):
        if where == "fun" and np.any((which == 3) & (values(x, which) < 1.1)):
            raise KeyboardInterrupt
        return both(x, which)

    def callback(intermediate_result):
        if where == "a run" and intermediate_result.which == 3 and intermediate_result.fun < 1.1:
            raise KeyboardInterrupt

    before = np.geterr(), paused_runs()
    with pytest.raises(KeyboardInterrupt) as caught:
        minimize_many(fun, STARTS, jac=True, callback=callback)
    assert (np.geterr(), paused_runs()) == before
    result = caught.value.partial_result
    assert_as_alone(result, [0, 1], fun=both, jac=True)
    assert result.status[3] == result.status[5] == 99
    assert result.fun[3] == values(result.x, range(K))[3] < values(STARTS, range(K))[3]
    assert_array_equal(result.x[5], STARTS[5])


def test_user_code_keeps_its_error_state_and_context():
    variable, seen = contextvars.ContextVar("variable"), []
    variable.set("mine")

    def note(*_):
        seen.append((variable.get(), np.geterr()))

    with np.errstate(over="raise", invalid="warn", divide="ignore"):
        minimize_many(lambda x, which: note() or values(x, which), STARTS, callback=note, max_rows=4)
        note()
    assert seen[-1][1]["over"] == "raise"
    assert all(each == seen[-1] for each in seen)


def test_a_callback_can_stop_one_problem():
    def callback(intermediate_result):
        if intermediate_result.which == 2 and intermediate_result.nit == 3:
            raise StopIteration

    result = minimize_many(both, STARTS, jac=True, callback=callback)
    assert_array_equal(result.status, [0, 0, 99, 0, 0, 0])
    assert result.nit[2] == 3


def test_the_result_holds_histories_prints_and_pickles():
    result = minimize_many(both, STARTS, jac=True, method=bfgs, history=True, return_all=True)
    copy = pickle.loads(pickle.dumps(result))
    assert repr(copy) == repr(result)
    for index in range(K):
        expected = alone(index, both, jac=True, method=bfgs, history=True, return_all=True)
        assert_row(copy, index, expected)
        assert_array_equal(copy.history[index]["fun"], expected.history["fun"])
        assert_array_equal(copy.allvecs[index], expected.allvecs)


def test_maxtime_is_for_all_problems_together(monkeypatch):
    log = []
    monkeypatch.setattr(time, "perf_counter", lambda: len(log))
    limit = alone(0, both, jac=True).nfev + 4
    result = minimize_many(spy(both, log), STARTS, jac=True, maxtime=limit, max_rows=1)
    assert len(log) == limit == result.nfev.sum()
    assert_array_equal(result.status, [0, 1, 1, 1, 1, 1])
    assert len(set(result.message[1:])) == 1
    assert result.fun[1] < values(STARTS, range(K))[1]
    assert_array_equal(result.x[2:], STARTS[2:])


def peak(count, size, **options):
    def fun(x, which):
        return (x * x).sum(axis=1), 2 * x

    starts = np.ones((count, size))
    tracemalloc.start()
    try:
        minimize_many(fun if options.get("jac") else lambda *x: fun(*x)[0], starts, maxiter=0, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_is_bounded_however_many_problems(monkeypatch):
    monkeypatch.setattr(module, "IN_RUNS", 2**20)
    assert peak(40, 5000, jac=True) < 8 * (2**20 + 5 * 40 * 5000)  # the runs, and the result


def test_memory_is_bounded_however_many_probes(monkeypatch):
    monkeypatch.setattr(module, "IN_A_CALL", 2**14)
    assert peak(2, 1000) < 8 * 1000**2 / 2


def test_a_run_gets_through_its_probes_before_others_prepare_theirs():
    log = []
    minimize_many(spy(values, log), STARTS[:2], max_rows=2, maxiter=0)
    probes = np.concatenate([which for _, which in log[1:]])
    assert probes[0] == probes[1] == probes[2] != probes[-1]


def test_the_progress_bar_in_a_log_starts_no_thread_and_takes_no_lock():
    code = """if True:
        import threading, numpy as np, scipy_nesterov, tqdm
        scipy_nesterov.minimize_many(lambda x, which: (x * x).sum(1), [[1.0], [2.0], [np.nan]], disp=True)
        assert threading.active_count() == 1 and not hasattr(tqdm.tqdm, "_lock")
    """
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "3/3" in process.stderr.splitlines()[-1]
    assert process.stdout.startswith("2 of 3 problems succeeded")
    assert "  1  ABNORMAL: THE START IS NOT FINITE" in process.stdout


def test_the_progress_bar_is_redrawn_in_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    minimize_many(both, STARTS, jac=True, disp=True)
    assert terminal.getvalue().count("\n") == 1
    assert "6/6" in terminal.getvalue().split("\r")[-1]


def test_no_problems():
    assert minimize_many(values, np.empty((0, 3)), bounds=np.empty((0, 3, 2))).x.shape == (0, 3)


def test_an_unknown_option_warns_once():
    with pytest.warns(OptimizeWarning, match="Did you mean `maxiter`") as caught:
        minimize_many(both, STARTS, jac=True, max_iter=1)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"starts": STARTS[0]}, r"shape \(k, n\).*starts\[:, None\]"),
        ({"starts": [["a"]]}, "`starts` must hold numbers"),
        ({"fun": None}, "`fun` must be callable"),
        ({"method": "L-BFGS-B"}, "`method` must be"),
        ({"method": slagp}, "other than `slagp`"),
        ({"constraints": {"type": "eq", "fun": sum}}, "`constraints`"),
        ({"workers": 2}, "`workers`"),
        ({"checkpoint": "run.npz"}, "`checkpoint`"),
        ({"resume": True}, "`resume`"),
        ({"max_rows": 0}, "`max_rows`"),
        ({"maxtime": -1}, "`maxtime`"),
        ({"maxiter": -1}, "`maxiter`"),
        ({"maxcor": "many"}, "`maxcor`"),
        ({"callback": 3}, "`callback`"),
        ({"jac": "2-point"}, "diff='2-point'"),
        ({"bounds": [(0, 1)] * 2}, "number of bounds"),
        ({"bounds": Bounds(np.zeros((K + 1, 3)), 1)}, r"`bounds` has shape \(7, 3\)"),
        ({"bounds": Bounds(np.arange(K)[:, None], 4.5)}, "In problem 5: An upper bound is less"),
    ],
)
def test_bad_input_is_refused_before_any_call(arguments, message):
    log = []
    with pytest.raises((TypeError, ValueError), match=message):
        minimize_many(**{"fun": spy(values, log), "starts": STARTS} | arguments)
    assert not log


@pytest.mark.parametrize(
    ("fun", "jac", "message"),
    [
        (lambda x, which: values(x, which).sum(), None, "a value for each row"),
        (lambda x, which: ((x - CENTRES) ** 2).sum(axis=1), None, "index each problem's data with `which`"),
        (lambda x, which: None, None, "array of numbers"),
        (both, None, "pass jac=True"),
        (values, True, r"must return \(f, gradient\)"),
        (values, lambda x, which: gradients(x, which).T, r"`jac` must return a gradient.*\(6, 3\).*\(3, 6\)"),
    ],
)
def test_bad_output_is_named(fun, jac, message):
    with pytest.raises(ValueError, match=message):
        minimize_many(fun, STARTS, jac=jac)

"""Shaped and complex variables give what their flat real form gives."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import DETERMINISTIC, LIMITED, Spy, each
from scipy.optimize import Bounds, minimize
from scipy.sparse import diags_array
from scipy.sparse.linalg import aslinearoperator

from scipy_nesterov import bfgs, lmoq, slagp

TARGET = np.linspace(-1, 2, 6).reshape(2, 3)
WEIGHT = np.geomspace(1, 5, 6).reshape(2, 3)
rng = np.random.default_rng(0)
A, B = (rng.standard_normal((*shape, 2)) @ [1, 1j] for shape in [(9, 4), (9,)])
LEAST = np.linalg.lstsq(A, B, rcond=None)[0]


def value(x):
    assert x.shape == TARGET.shape
    return np.sum(WEIGHT * np.cosh(x - TARGET))


def slope(x):
    return WEIGHT * np.sinh(x - TARGET)


def both(x):
    return value(x), slope(x)


def misfit(z):
    return np.vdot(A @ z - B, A @ z - B)  # of a complex type


def misfit_slope(z):
    return 2 * A.conj().T @ (A @ z - B)


def unweighted(v):
    return v / WEIGHT


@each(DETERMINISTIC)
@pytest.mark.parametrize(("fun", "jac"), [(both, True), (value, slope), (value, None)])
def test_a_shaped_run_is_the_flat_run(method, fun, jac):
    shaped = method(fun, np.zeros((2, 3), order="F"), jac=jac)
    flat = method(lambda x: value(x.reshape(2, 3)), np.zeros(6), jac=jac and (lambda x: slope(x.reshape(2, 3))))
    assert shaped.success and shaped.x.shape == shaped.jac.shape == shaped.active_mask.shape == (2, 3)
    assert_array_equal(shaped.x.ravel(), flat.x)
    assert shaped.nfev == flat.nfev


@pytest.mark.parametrize(
    "bounds",
    [
        Bounds(0, [1, 1.5, 0.5]),
        Bounds(np.zeros((2, 3)), [[1, 1.5, 0.5]]),
        Bounds(0, [1, 1.5, 0.5] * 2),
        [(0, 1), (0, 1.5), (0, 0.5)] * 2,
        [[(0, None), (0, 1.5), (0, 0.5)]] * 2,
        np.array([[(0, 1), (0, 1.5), (0, 0.5)]] * 2),
    ],
)
def test_bounds_share_the_shape(bounds):
    result = lmoq(both, np.full((2, 3), 0.1), jac=True, bounds=bounds)
    assert_allclose(result.x, TARGET.clip(0, [1, 1.5, 0.5]), atol=1e-5)
    assert result.active_mask.tolist() == [[-1, -1, 0], [0, 0, 1]]


def test_callbacks_iterates_and_steps_share_the_shape():
    points, results, spy = [], [], Spy(both)
    result = bfgs(spy, np.zeros((2, 3)), jac=True, callback=points.append, return_all=True, max_step=[[0.1], [0.5]])
    assert_array_equal(points, result.allvecs[1:])
    assert np.all(abs(spy.points[1]) <= [[0.1], [0.5]])
    lmoq(both, np.zeros((2, 3)), jac=True, callback=lambda intermediate_result: results.append(intermediate_result))
    assert_array_equal(results[0].jac, slope(results[0].x))


@each(LIMITED)
def test_the_shape_is_passed_on(method):
    scores = np.random.default_rng(1).standard_normal((60, 8)) @ np.random.default_rng(2).standard_normal((8, 8))

    def fun(w):
        residual = scores @ (w.reshape(8, 5) - 1)
        return np.sum(residual**2), 2 * scores.T @ residual

    start = np.random.default_rng(3).standard_normal((8, 5))
    shaped, told, flat = (
        method(fun, x0, jac=True, **o)
        for x0, o in [(start, {}), (start.ravel(), {"shapes": (8, 5)}), (start.ravel(), {})]
    )
    assert shaped.nfev == told.nfev < flat.nfev


@pytest.mark.parametrize("given", [unweighted, 1 / WEIGHT, 1 / WEIGHT.ravel(), np.diag(1 / WEIGHT.ravel())])
def test_a_preconditioner_shares_the_shape(given):
    result = lmoq(both, np.zeros((2, 3)), jac=True, preconditioner=given, maxiter=3)
    flat = lmoq(lambda x: both(x.reshape(2, 3)), np.zeros(6), jac=True, preconditioner=1 / WEIGHT.ravel(), maxiter=3)
    assert_allclose(result.x.ravel(), flat.x)
    pickled = pickle.dumps(result)
    assert b"Layout" not in pickled
    assert_array_equal(pickle.loads(pickled).hess_inv.todense(), result.hess_inv.todense())


def test_resuming_complex_steps_workers_and_batches():
    x0 = np.zeros((2, 3))
    first = lmoq(value, x0, maxiter=2)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_array_equal(lmoq(value, x0, resume=first, workers=pool).x, lmoq(value, x0).x)
    assert_allclose(lmoq(value, x0, diff="cs").x, TARGET, atol=1e-4)
    assert slagp(lambda x, batch: both(x), x0, jac=True, n_samples=4, rng=0).x.shape == (2, 3)


@each(DETERMINISTIC)
@pytest.mark.parametrize(
    ("fun", "jac"), [(misfit, misfit_slope), (lambda z: (misfit(z), misfit_slope(z)), True), (misfit, None)]
)
def test_complex_least_squares(method, fun, jac):
    result = minimize(fun, np.zeros(4, complex), jac=jac, method=method)
    assert result.success and isinstance(result.fun, float) and result.active_mask.shape == (4,)
    assert_allclose(result.x, LEAST, atol=1e-3)
    assert_allclose(result.jac, misfit_slope(result.x), atol=1e-3)


def test_single_precision_stays_single():
    spy = Spy(misfit)
    assert_allclose(lmoq(spy, np.ones(4, np.complex64), jac=misfit_slope).x, LEAST, atol=1e-3)
    assert {z.dtype for z in spy.points} == {np.dtype(np.complex64)}


@pytest.mark.parametrize("form", [np.asarray, aslinearoperator, lambda inverse: inverse.dot])
def test_a_complex_preconditioner(form):
    exact = form(np.linalg.inv(A.conj().T @ A))
    assert_allclose(lmoq(misfit, np.zeros(4, complex), jac=misfit_slope, preconditioner=exact, maxiter=2).x, LEAST)
    assert lmoq(misfit, np.zeros(4, complex), jac=misfit_slope, preconditioner=diags_array(np.ones(4))).success


@pytest.mark.parametrize(
    ("x0", "options", "cause"),
    [
        (np.zeros((2, 3)), {"bounds": Bounds(np.zeros((3, 2)), 1)}, r"`bounds` has shape \(3, 2\)"),
        (np.zeros((2, 3)), {"bounds": np.zeros((3, 2, 2))}, "`bounds`"),
        (np.zeros((2, 3)), {"eps": [1e-6] * 2}, "`eps` has shape"),
        (np.zeros((2, 0)), {}, "empty"),
        (np.zeros(4, complex), {"bounds": [(0, 1)] * 4}, "`bounds` need real"),
        (np.zeros(4, complex), {"diff": "cs"}, "needs real"),
        (np.zeros(4, complex), {"shapes": (2, 4)}, "holds 8 variables, but `x0` has 4"),
    ],
)
def test_bad_input_is_refused_before_a_call(x0, options, cause):
    spy = Spy(np.sum)
    with pytest.raises(ValueError, match=cause):
        lmoq(spy, x0, **options)
    assert not spy.calls


def test_a_transposed_gradient_and_a_complex_value_are_refused():
    with pytest.raises(ValueError, match=r"shape \(3, 2\), but x has shape \(2, 3\)"):
        lmoq(value, np.zeros((2, 3)), jac=lambda x: slope(x).T)
    with pytest.raises(ValueError, match="real number"):
        lmoq(lambda z: z @ z, np.full(2, 1 + 1j))


def test_a_tensor_as_the_start():
    torch = pytest.importorskip("torch")
    result = lmoq(both, torch.zeros(2, 3, dtype=torch.float64, requires_grad=True), jac=True)
    assert_array_equal(result.x, lmoq(both, np.zeros((2, 3)), jac=True).x)

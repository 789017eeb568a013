import doctest
from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import Bounds, NonlinearConstraint

import scipy_nesterov
from scipy_nesterov import bfgs, lmoq, slagp

jax = pytest.importorskip("jax")
jnp, minimize = jax.numpy, scipy_nesterov.jax.minimize


class Layer(NamedTuple):
    weight: Any
    bias: Any


@pytest.fixture
def x64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def distance(tree, target=3.0):
    return sum(jnp.sum(abs(leaf - target) ** 2) for leaf in jax.tree.leaves(tree))


def rosenbrock(p):
    return 100 * (p["b"] - p["a"] ** 2) ** 2 + (1 - p["a"]) ** 2


def test_docstring():
    assert doctest.testmod(scipy_nesterov.jax) == (0, 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_a_pytree_keeps_its_structure_and_precision(dtype, x64):
    def loss(layer, x, y):
        traces.append(layer.weight.dtype)
        return jnp.sum(abs(x @ layer.weight + layer.bias - y) ** 2)

    rng, traces = np.random.default_rng(0), []
    x, y = (rng.normal(size=(30, k, 2)) @ [1, 1j if np.dtype(dtype).kind == "c" else 0] for k in (4, 3))
    result = minimize(loss, Layer(np.zeros((4, 3), dtype), np.zeros(3, dtype)), (x.astype(dtype), y.astype(dtype)))
    assert result.success and len(traces) <= 2 < result.nfev and set(traces) == {np.dtype(dtype)}
    for tree in result.x, result.jac:
        assert isinstance(tree, Layer) and all(isinstance(leaf, jax.Array) and leaf.dtype == dtype for leaf in tree)
    assert_allclose(np.vstack(result.x), np.linalg.lstsq(np.c_[x, np.ones(30)], y, rcond=None)[0], atol=2e-3)


def test_mixed_leaves_and_the_complex_gradient(x64):
    x0 = {"single": np.zeros(2, np.float32), "nested": [0.0, (np.zeros(1, jnp.bfloat16), None)], "z": 1 + 1j}
    start = minimize(distance, x0, maxiter=0)
    assert start.jac["z"] == pytest.approx(-4 + 2j)
    result = minimize(distance, x0)
    assert [leaf.dtype.name for leaf in jax.tree.leaves(result.x)] == ["float64", "bfloat16", "float32", "complex128"]
    assert result.fun < 1e-6


def test_without_x64_the_solver_knows_the_precision_and_the_shapes():
    def spy(fun, x0, shapes, **options):
        seen.update(dtype=x0.dtype, shapes=shapes)
        return lmoq(fun, x0, shapes=shapes, **options)

    seen = {}
    assert minimize(distance, Layer(np.zeros((2, 3)), 0.0), 2.0, method=spy).x.bias == pytest.approx(2, abs=1e-3)
    assert seen == {"dtype": np.float32, "shapes": [(2, 3), ()]}


def test_leaves_that_are_not_variables_come_back_as_they_were():
    def loss(p):
        start = jax.lax.stop_gradient(p["frozen"])
        return sum(p["activation"](p["w"][p["index"]] - start - k).sum() for k in range(p["depth"]))

    fixed = {"activation": jnp.square, "depth": 3, "index": np.array([1, 0]), "name": "net", "flag": True}
    fixed |= {"frozen": np.array([1.0, 2.0]), "unused": 0.5, "count": 7, "key": jax.random.key(0)}
    result = minimize(loss, fixed | {"w": np.zeros(2)})
    assert result.success
    assert_allclose(result.x["w"], [3, 2], atol=1e-2)
    assert all(result.x[key] is leaf and result.jac[key] is None for key, leaf in fixed.items())


@pytest.mark.parametrize("x0", [np.array([0, 1]), {"a": 0, "b": 0.5}], ids=str)
def test_a_start_may_be_written_in_integers(x0):
    assert minimize(distance, x0).fun < 1e-6


def test_arguments_of_any_type_and_aux():
    def loss(w, target, mask, power, norm):
        residual = (w - np.sqrt(target))[mask]
        return jnp.sum(residual**power) if norm == "sum" else 0.0, {"residual": residual}

    result = minimize(loss, np.zeros(3), (np.array([1.0, 4, 9]), np.array([True, False, True]), 2, "sum"), has_aux=True)
    assert_allclose(result.x, [1, 0, 3], atol=1e-3)
    assert_allclose(result.aux["residual"], [0, 0], atol=1e-3)


def test_a_second_call_sees_data_that_have_changed():
    def loss(w):
        return (w - target[0]) ** 2

    target = [1.0]
    first = minimize(loss, 0.0).x
    target[0] = 2.0
    assert (first, minimize(loss, 0.0).x) == pytest.approx((1, 2), abs=1e-3)


@pytest.mark.parametrize(
    ("x0", "bounds", "expected"),
    [
        (Layer(np.zeros(2), [0.0, 0.0]), (None, Layer(np.array([1, 5]), 2)), [1, 3, 2, 2]),
        ({"a": 0.0, "b": 0.0}, ({"a": 4, "b": None}, 9), [4, 3]),
        (np.zeros(2), (np.array([0, 4]), np.array([1, 5])), [1, 4]),
        (np.zeros(2), ((0, 1), (4, 5)), [1, 4]),
        (np.zeros(2), [(0, 1), (None, None)], [1, 3]),
        ({"a": 0.0, "b": 0.0}, Bounds(0, 1), [1, 1]),
    ],
)
def test_bounds(x0, bounds, expected):
    assert_allclose(np.hstack(jax.tree.leaves(minimize(distance, x0, bounds=bounds).x)), expected, atol=1e-2)


def test_constraints_get_the_pytree(x64):
    constraints = [
        NonlinearConstraint(lambda p: jnp.sum(p["w"] ** 2) + p["slack"], 2, 2),
        {"type": "ineq", "fun": lambda p, least: p["slack"] - least, "args": (1.5,)},
    ]
    result = minimize(lambda p: distance(p["w"]), {"w": np.ones(2), "slack": 0.0}, constraints=constraints)
    assert result.success
    assert_allclose([*result.x["w"], result.x["slack"]], [0.5, 0.5, 1.5], atol=1e-4)


def test_callbacks_options_and_resuming(tmp_path, x64):
    def callback(intermediate_result):
        seen.append(intermediate_result.x)

    x0, seen, points, path = {"a": -1.2, "b": 1.0}, [], [], tmp_path / "run.npz"
    whole = minimize(rosenbrock, x0, method=bfgs, callback=callback)
    part = minimize(rosenbrock, x0, method=bfgs, callback=points.append, options={"maxiter": 5}, checkpoint=path)
    assert points == seen[:5] and points[-1] == part.x
    for resume in part, path:
        assert minimize(rosenbrock, x0, method=bfgs, resume=resume).x == whole.x


def test_the_answer_is_placed_as_the_start_was():
    x0 = [jax.device_put(np.zeros(2, np.float32), jax.devices()[-1]), np.zeros(2)]
    placed, free = minimize(distance, x0).x
    assert placed.committed and placed.sharding == x0[0].sharding and not free.committed


@pytest.mark.parametrize(
    ("fun", "x0", "options", "message"),
    [
        (lambda w: w, np.ones(2), {}, "real scalar"),
        (lambda w: 1j * w, 1.0, {}, "real scalar"),
        (lambda w: (w, w), 1.0, {}, "has_aux=True"),
        (lambda w: 1.0, {"a": "text"}, {}, "no real or complex leaf"),
        (distance, np.array([np.nan]), {}, "must be finite"),
        (distance, 1.0, {"method": slagp}, "other than `slagp`"),
        (distance, 1.0, {"jac": True}, "JAX takes the gradient"),
        (distance, {"a": 1.0}, {"bounds": ({"b": 0}, None)}, "pytree like `x0`"),
        (distance, 1j, {"bounds": (0, 1)}, "complex leaf"),
    ],
)
def test_bad_input(fun, x0, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        minimize(fun, x0, **options)

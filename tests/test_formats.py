"""What users stored with a release opens in every later one. Never write the files in checkpoints/ anew.

Each holds a few iterations, with a history. In version 1 they are all on `quartic`.
"""

import pickle
import pickletools
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import ALL, LIMITED, QUASI_NEWTON, each, rosenbrock, solve
from scipy.optimize import LinearConstraint, minimize
from structured import membrane, regression, run, smoothing

from scipy_nesterov import lagp, lmoq, moq, slagp
from scipy_nesterov.stored import archive, snapshot

STORED = Path(__file__).parent / "checkpoints"
X0 = np.linspace(-1, 0, 6)


def quartic(x):
    """Built from + and × alone, so that every machine finds the stored value again. `sum` varies with Python."""
    total = 0.0
    for k, t in enumerate(x.tolist()):
        total += (k % 7 + 1) * (t - 1) * (t - 1) * (1 + t * t)
    return total


def slope(x):
    return (np.arange(x.size) % 7 + 1) * (2 * (x - 1) * (1 + x * x) + (x - 1) * (x - 1) * 2 * x)


VERSION_1 = {
    **{method.__name__: (method, None, [(-2, 2)], {}) for method in ALL},
    "lmoq-paper": (lmoq, slope, None, {"variant": "paper"}),
    "lmoq-bounds": (lmoq, slope, [(-2, 0.5), (-2, 2), (-0.6, -0.6)] * 2, {}),
    "lmoq-differences": (lmoq, None, None, {"diff": "3-point"}),
    "lmoq-wrapped": (lmoq, slope, None, {"maxcor": 3}),
    "lmoq-float32-pairs": (lmoq, slope, None, {}),
}


def assert_finishes(method, jac, bounds, stored, start, **options):
    end = solve(method, quartic, start.x, jac, bounds, resume=stored, **options)
    least = quartic(np.ones(start.x.size).clip(*np.transpose(bounds or [(0, 1)])))
    assert end.nit >= start.nit and end.nfev > start.nfev
    assert end.fun < 0.1 * start.fun if method is slagp else end.success and end.fun < least + 1e-6


@pytest.mark.parametrize("name", VERSION_1)
def test_version_1_files_open_whole_and_finish(name):
    (method, jac, bounds, options), path = VERSION_1[name], STORED / f"v1-{name}.npz"
    with np.load(path) as file:
        old = dict(file)
    result = solve(method, quartic, old["point.x"], jac, bounds, resume=path, history=True, maxiter=0, **options)
    core = result.state.core
    assert result.nit == old["nit"] > 0 and result.nfev > old["objective.nfev"] and result.ngev > old["objective.ngev"]
    assert_array_equal(np.transpose(list(result.history.values())), old["history.table"])
    for new, former in {
        "point.x": "point.x",
        "best.x": "best.x",
        "curvature.s": "step.store.s",
        "curvature.y": "step.store.y",
        "curvature.upper": "step.store.matrix",
        "momentum.direction": "step.m",
        "generator.seed": "objective.seed",
        "generator.position": "objective.position",
    }.items():
        assert (new in core) == (former in old)
        assert_array_equal(core.get(new), old.get(former), new)
    assert_finishes(method, jac, bounds, path, result, **options)


@each(ALL)
def test_version_1_pickles_open_whole_and_finish(method):
    old = pickle.loads((STORED / f"v1-{method.__name__}.pickle").read_bytes())
    again = solve(method, quartic, X0, slope, resume=old, history=True, maxiter=0)
    assert again.nit == old.nit == 5 and again.fun == old.fun
    assert_array_equal(again.history["fun"], old.history["fun"])
    if method in QUASI_NEWTON:
        assert_allclose(again.hess_inv @ np.eye(6), old.hess_inv @ np.eye(6), rtol=1e-12)
    assert_finishes(method, slope, None, pickle.loads(pickle.dumps(old)), old)


def test_a_version_1_hess_inv_is_the_matrix_that_it_was():
    old = pickle.loads((STORED / "v1-lmoq-wrapped.pickle").read_bytes())
    assert_allclose(old.hess_inv.todense(), np.loadtxt(STORED / "v1-lmoq-wrapped-hess_inv.txt"), rtol=1e-12)


def under_a_constraint(**options):
    return minimize(
        quartic, X0, jac=slope, method=lmoq, constraints=LinearConstraint(np.ones(6), ub=3), options=options
    )


VERSION_2 = {
    **{method.__name__: partial(solve, method, quartic, X0, slope) for method in (lmoq, moq, lagp, slagp)},
    "lmoq-constraints": under_a_constraint,
    "lmoq-cosine": partial(run, smoothing((12, 16))),
    "lmoq-sine": partial(run, membrane((12, 16))),
    "lmoq-kronecker": partial(run, regression(20, 10)),
    "lmoq-measured": partial(solve, lmoq, quartic, X0, slope),
}


@pytest.mark.parametrize("name", VERSION_2)
def test_version_2_files_and_pickles_open_whole_and_finish(name):
    path, old = STORED / f"v2-{name}.npz", pickle.loads((STORED / f"v2-{name}.pickle").read_bytes())
    with np.load(path) as file:
        for key in file.keys() - {"scipy_nesterov_format", "revision", "extras"}:
            for core in () if key.startswith("extra.") else (archive.load(path).core, old.state.core):
                assert_array_equal(core[key], file[key], key)
    if "hess_inv" in old:
        assert_allclose(old.hess_inv @ np.cos(np.arange(old.x.size)), old.product, atol=1e-5 * abs(old.product).max())
    fresh = VERSION_2[name]()
    for stored in (path, old):
        end = VERSION_2[name](resume=stored)
        assert end.fun < 0.1 * old.fun if name == "slagp" else end.success and np.isclose(end.fun, fresh.fun, atol=1e-6)


@each(LIMITED)
def test_a_pickle_names_one_entry_point(method):
    result = rosenbrock().solve(method, maxiter=9)
    names = {name for code, name, _ in pickletools.genops(pickle.dumps(result, 2)) if code.name == "GLOBAL"}
    assert {name for name in names if "nesterov" in name} == {"scipy_nesterov.pickles unpickle"}
    assert_array_equal(pickle.loads(pickle.dumps(result)).hess_inv.todense(), result.hess_inv.todense())


@each([lmoq, moq, slagp])
def test_a_missing_or_misshapen_core_key_is_refused_by_name(method, tmp_path):
    state, path = rosenbrock().solve(method, maxiter=3).state, tmp_path / "run.npz"
    for key in state.core:
        rest = {name: value for name, value in state.fields().items() if name != key}
        for fields in (rest, rest | {key: np.ones((1, 1, 1))}):
            np.savez(path, scipy_nesterov_format=2, **fields)
            with pytest.raises(ValueError, match=f"`{key}`"):
                archive.load(path)


def test_a_version_1_file_that_lacks_a_key_is_refused(tmp_path):
    with np.load(STORED / "v1-lmoq.npz") as file:
        np.savez(tmp_path / "run.npz", **{key: file[key] for key in file if key != "step.store.y"})
    with pytest.raises(ValueError, match=r"lacks `curvature\.y`"):
        archive.load(tmp_path / "run.npz")


@each(ALL)
@pytest.mark.parametrize("jac", [slope, None])
def test_under_another_revision_a_run_goes_on_from_the_core(method, jac, tmp_path, monkeypatch):
    path = tmp_path / "run.npz"
    first = solve(method, quartic, X0, jac, maxiter=5, checkpoint=path)
    assert archive.load(path).extra
    monkeypatch.setattr(snapshot, "REVISION", snapshot.REVISION + 1)
    assert not archive.load(path).extra
    assert solve(method, quartic, X0, jac, maxiter=0, resume=path).nit == 5
    assert_finishes(method, jac, None, path, first)


def test_extras_that_are_not_whole_are_rebuilt():
    fields = rosenbrock().solve(lmoq, maxiter=3).state.fields()
    del fields[next(key for key in fields if key.startswith("extra."))]
    assert not snapshot.Snapshot.of(fields).extra

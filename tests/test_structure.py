"""Learning the structure of a problem, as a user sees it."""

import copy
import json
import pickle
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import ALL, GRID, LIMITED, QUASI_NEWTON, Spy, each, rosenbrock, solve
from scipy.optimize import Bounds, OptimizeWarning, rosen, rosen_der
from scipy.sparse import coo_array, csr_matrix, diags_array, lil_array
from scipy.sparse.linalg import LinearOperator, aslinearoperator, splu
from structured import (
    chain,
    deblurring,
    extended_rosenbrock,
    in_units,
    joined,
    membrane,
    regression,
    repeated_blocks,
    run,
    shuffled,
    smoothing,
)

from scipy_nesterov import lmoq
from scipy_nesterov.stored import archive, snapshot

IMAGE = smoothing((20, 26))
SIZE = 150
CHAIN, HESSIAN = chain(SIZE)
INVERSE = np.linalg.inv(HESSIAN.toarray())
MINIMUM = CHAIN[0](-INVERSE @ CHAIN[0](CHAIN[1])[1])[0]
# For each kind of model, a problem and a number of iterations after which that model leads.
LEARNED = {
    "cosine": (IMAGE, 5),
    "sine": (membrane((20, 26)), 5),
    "kronecker": (regression(20, 10), 9),
}


def structure(result):
    kind, shapes = json.loads(result.state.core["curvature.model"] or '["", []]')
    return kind, [tuple(shape) for shape in shapes]


def assert_saves(factor, problem, **options):
    """Over the same run with a diagonal H0, and with no loss in the answer."""
    result, plain = run(problem, **options), run(problem, **options, preconditioner="diagonal")
    assert result.success and result.fun <= plain.fun + 1e-5 * abs(plain.fun)
    assert factor * result.nfev <= plain.nfev
    return result


@pytest.mark.parametrize(
    ("make", "shape", "axes"),
    [
        pytest.param(deblurring, (30, 44), None, id="image"),
        pytest.param(deblurring, (24, 30, 3), (0, 1), id="colour"),
        pytest.param(deblurring, (3, 30, 40), (1, 2), id="channels first"),
        pytest.param(deblurring, (14, 18, 16), None, id="volume"),
        pytest.param(smoothing, (25, 35, 2), (0, 1), id="vector field"),
        pytest.param(smoothing, (300, 3), (0,), id="path"),
        pytest.param(smoothing, (997,), None, id="prime length"),
        pytest.param(deblurring, (41, 43), None, id="prime sides"),
        pytest.param(deblurring, (13, 311), None, id="long prime side"),
    ],
)
def test_a_grid_is_found_in_a_flat_vector(make, shape, axes):
    assert structure(assert_saves(5, make(shape, axes))) == ("cosine", [shape])


def test_a_grid_is_found_from_a_sample_of_many_variables():
    result = run(smoothing((190, 210)))
    assert result.success and result.nfev < 25 and structure(result) == ("cosine", [(190, 210)])


def test_fixed_edges_get_sines():
    assert structure(assert_saves(4, membrane((30, 40)))) == ("sine", [(30, 40)])


@pytest.mark.parametrize(
    ("make", "shape"),
    [(repeated_blocks, (200, 4)), (repeated_blocks, (40, 30)), (regression, (20, 10)), (regression, (150, 6))],
)
def test_a_matrix_is_found_in_a_flat_vector(make, shape):
    assert structure(assert_saves(3, make(*shape))) == ("kronecker", [shape])


@each(LIMITED)
def test_structure_is_learned_within_bounds(method):
    bounds = Bounds(np.where(np.arange(1200) % 40 < 10, 0.0, -np.inf), np.inf)
    result = assert_saves(1.3, membrane((30, 40)), method=method, bounds=bounds)
    assert np.count_nonzero(result.active_mask) > 20 and np.all(result.x >= bounds.lb)


def test_structure_is_found_behind_bad_scaling():
    units = 10 ** np.random.default_rng(0).uniform(-2, 2, 2000)
    assert structure(assert_saves(3, in_units(smoothing((40, 50)), units))) == ("cosine", [(40, 50)])


@pytest.mark.parametrize("kind", LEARNED)
@pytest.mark.parametrize(("x_unit", "f_unit"), [(1.0, 1e-90), (1.0, 1e45), (1e-20, 1.0)])
def test_units_do_not_hide_structure(kind, x_unit, f_unit):
    problem = LEARNED[kind][0]
    plain, result = run(in_units(problem, 1.0)), run(in_units(problem, x_unit, f_unit))
    assert result.success and structure(result) == structure(plain) and result.nfev <= 2 * plain.nfev


def test_where_there_is_no_structure_the_run_is_that_of_the_diagonal():
    problem = shuffled(IMAGE)
    assert_array_equal(run(problem, maxcor=16).x, run(problem, preconditioner="diagonal").x)


# `shapes`


@pytest.mark.parametrize(
    "shapes", [(20, 26), [20, 26], [(20, 26)], np.array([20, 26]), (1, 20, 26, 1), [(0, 3), (20, 26)]]
)
def test_forms_of_one_shape(shapes):
    result = run(IMAGE, shapes=shapes)
    assert structure(result) == ("cosine", [(20, 26)])
    assert_array_equal(result.x, run(IMAGE, shapes=(20, 26)).x)


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ((smoothing, (17, 23)), (smoothing, (29, 14)), "cosine"),
        ((lambda shape: regression(*shape), (13, 7)), (lambda shape: regression(*shape), (5, 12)), "kronecker"),
    ],
)
def test_shapes_of_several_blocks(first, second, kind):
    problem, shapes = joined(*(make(shape) for make, shape in (first, second))), [first[1], second[1]]
    result = run(problem, shapes=shapes)
    assert result.success and structure(result) == (kind, shapes)
    assert 2 * result.nfev < run(problem).nfev


def test_shapes_help_a_problem_too_small_to_be_guessed_at():
    problem = regression(12, 8)
    assert 1.5 * run(problem, shapes=(12, 8)).nfev < run(problem).nfev


@pytest.mark.parametrize("shapes", [(26, 20), (2, 2, 130), [(), (519,)], [(10, 13)] * 4])
def test_shapes_that_are_not_the_true_ones_are_only_a_poor_hint(shapes):
    assert_saves(0.8, IMAGE, shapes=shapes)


@pytest.mark.parametrize(
    ("shapes", "error", "message"),
    [
        ((20, 25), ValueError, "holds 500 variables, but `x0` has 520"),
        ([(20, 26), (1,)], ValueError, "holds 521 variables"),
        ((-20, -26), ValueError, ""),
        ((20.0, 26.0), TypeError, "must be a shape or a list of shapes"),
        ("20x26", TypeError, "must be a shape or a list of shapes"),
    ],
)
def test_bad_shapes_are_refused_before_any_call(shapes, error, message):
    fun = Spy(IMAGE[0])
    with pytest.raises(error, match=f"`shapes`.*{message}"):
        run((fun, IMAGE[1]), shapes=shapes)
    assert not fun.calls


# `preconditioner`


def overwriting(v):
    v[:] = INVERSE @ v
    return v


FORMS = {
    "array": INVERSE,
    "lists": INVERSE.tolist(),
    "float32": INVERSE.astype(np.float32),
    "sparse matrix": csr_matrix(INVERSE),
    "sparse array": lil_array(INVERSE),
    "operator": aslinearoperator(INVERSE),
    "matvec": SimpleNamespace(matvec=INVERSE.dot),
    "function": splu(HESSIAN).solve,
    "function that returns a column": lambda v: INVERSE @ v[:, None],
    "function that overwrites": overwriting,
    "huge": 1e200 * INVERSE,
    "tiny": 1e-200 * INVERSE,
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_preconditioner(form):
    result = run(CHAIN, preconditioner=FORMS[form])
    assert result.success and result.nfev <= 12 and result.fun == pytest.approx(MINIMUM, rel=1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_preconditioner_within_bounds(form):
    bounds = Bounds(np.where(np.arange(SIZE) % 30, -np.inf, 20.0), np.inf)
    result, plain = (
        run(CHAIN, preconditioner=FORMS[form], bounds=bounds),
        run(CHAIN, preconditioner="scalar", bounds=bounds),
    )
    assert result.success and result.fun == pytest.approx(plain.fun, rel=1e-6) and 2 * result.nfev < plain.nfev
    assert result.active_mask.any()
    assert_array_equal(result.active_mask, plain.active_mask)


@each(LIMITED)
@pytest.mark.parametrize("form", [np.asarray, list, diags_array])
@pytest.mark.parametrize("bounds", [None, Bounds(0.0, np.inf)])
def test_a_diagonal_preconditioner(method, form, bounds):
    curvatures, centre = np.logspace(0, 8, 50), np.cos(np.arange(50))
    problem = lambda x: (0.5 * curvatures @ (x - centre) ** 2, curvatures * (x - centre)), np.full(50, 2.0)
    result = run(problem, method, preconditioner=form(1 / curvatures), bounds=bounds)
    assert result.success and result.nfev < 20
    assert_allclose(result.x, centre.clip(0) if bounds else centre, atol=1e-5)


def test_a_sparse_vector_is_a_diagonal():
    if (vector := coo_array(np.arange(1.0, SIZE + 1))).ndim == 1:
        assert_array_equal(*(run(CHAIN, preconditioner=form, maxiter=5).x for form in (vector, vector.toarray())))


@pytest.mark.parametrize(
    ("preconditioner", "message"),
    [
        ("jacobi", "must be one of 'auto', 'diagonal', 'scalar'"),
        (1.0, r"float64 with shape \(\)"),
        (np.ones(SIZE + 1), rf"shape \({SIZE},\) or .* shape \({SIZE + 1},\)"),
        (csr_matrix(np.eye(3)), r"with shape \(3, 3\)"),
        (aslinearoperator(np.eye(3)), r"must have shape .* not \(3, 3\)"),
        (np.ones(SIZE, complex), "but is complex128"),
        ([[1.0], [1.0, 2.0]], "ragged"),
        (lambda v: v[1:], f"must return {SIZE} real values, not {SIZE - 1}"),
        (lambda v: v + 1j, "complex128"),
        (np.arange(SIZE), "positive definite"),
        (np.r_[np.inf, np.ones(SIZE - 1)], "finite"),
        (np.r_[np.nan, np.ones(SIZE - 1)], "finite"),
        (np.where(np.eye(SIZE), 1.0, np.nan), "finite"),
        (np.eye(SIZE) - 1.5 / SIZE, "positive definite"),
        (np.negative, "positive definite"),
        (np.zeros_like, "positive definite"),
    ],
)
def test_a_bad_preconditioner_is_refused_before_any_call(preconditioner, message):
    fun = Spy(CHAIN[0])
    with pytest.raises(ValueError, match=f"`preconditioner`.*{message}"):
        run((fun, CHAIN[1]), preconditioner=preconditioner)
    assert not fun.calls


def test_a_preconditioner_that_turns_out_indefinite_loses_no_work(tmp_path):
    indefinite = LinearOperator(HESSIAN.shape, lambda v: HESSIAN @ v - 0.5 * v)
    with pytest.raises(ValueError, match="`preconditioner` must be finite and positive definite"):
        run(CHAIN, preconditioner=indefinite, checkpoint=tmp_path / "run.npz")
    assert archive.load(tmp_path / "run.npz").core["nit"] > 0
    assert run(CHAIN, resume=tmp_path / "run.npz").fun == pytest.approx(MINIMUM)


@pytest.mark.parametrize("blind", [lambda v: v - v.mean(), np.where(np.arange(SIZE) < 6, 1e-14, 1.0)])
def test_a_preconditioner_that_is_blind_to_a_direction_gives_no_false_success(blind):
    result = run(CHAIN, preconditioner=blind)
    assert result.success and result.fun == pytest.approx(MINIMUM, rel=1e-5)


def test_a_preconditioner_is_not_blamed_for_its_argument():
    hess_inv = run(CHAIN, preconditioner=INVERSE, maxiter=0).hess_inv
    assert_allclose(hess_inv @ np.full(SIZE, 1e200), 1e200 * (hess_inv @ np.ones(SIZE)))
    assert np.isnan(hess_inv @ np.full(SIZE, np.nan)).all()


def test_diagonal_learns_the_scaling_and_scalar_nothing():
    problem = in_units(smoothing((12, 14), fidelity=1.0), np.logspace(0, 2, 168))
    diagonal, scalar = (run(problem, preconditioner=name) for name in ("diagonal", "scalar"))
    assert diagonal.success and scalar.success and 3 * diagonal.nfev < scalar.nfev
    assert structure(diagonal) == ("", []) and np.all(scalar.state.core["curvature.diagonal"] == 1)
    assert_array_equal(run(IMAGE, preconditioner=None).x, run(IMAGE, preconditioner="auto").x)


@pytest.mark.parametrize(("rows", "size"), [(3, 8), (20, 60), (50, 250)])
def test_scalar_ends_at_the_nearest_of_many_minimisers(rows, size):
    rng = np.random.default_rng(0)
    a, b, x0 = rng.standard_normal((rows, size)) * np.logspace(0, 1, size), rng.standard_normal(rows), np.zeros(size)
    problem, nearest = (lambda x: (0.5 * np.sum((a @ x - b) ** 2), (a @ x - b) @ a), x0), np.linalg.pinv(a) @ b
    scalar, auto = (np.linalg.norm(run(problem, preconditioner=name).x - nearest) for name in ("scalar", "auto"))
    assert scalar < 1e-4 * np.linalg.norm(nearest) < auto


@each(LIMITED)
def test_hess_inv0_points_to_preconditioner(method):
    with pytest.warns(OptimizeWarning, match="`hess_inv0`.*`preconditioner`"):
        run(CHAIN, method, hess_inv0=INVERSE, maxiter=1)


# `max_step` and `active_mask`


@each(QUASI_NEWTON)
@pytest.mark.parametrize(("jac", "variant"), [(True, "default"), (False, "default"), (True, "paper")])
def test_no_trial_goes_further_than_max_step(method, jac, variant):
    problem, limits = rosenbrock(3), np.array([0.03, 0.1, 0.05])
    fun = Spy(problem.fun)
    result = solve(method, fun, problem.x0, jac and problem.jac, max_step=limits, variant=variant)
    assert_allclose(result.x, problem.minimiser, atol=1e-3)
    points = np.array(fun.points) / limits
    leaps = [abs(points[:k] - points[k]).max(axis=1).min() for k in range(1, len(points))]
    assert max(leaps) == pytest.approx(1.0)


def test_one_max_step_for_all_with_bounds_and_a_learned_model():
    seen = [IMAGE[1]]
    result = run(IMAGE, max_step=0.01, bounds=Bounds(-1.0, 1.0), callback=seen.append)
    assert result.success and result.fun == pytest.approx(run(IMAGE).fun, rel=1e-5)
    assert abs(np.diff(seen, axis=0)).max() == pytest.approx(0.01)


@pytest.mark.parametrize("max_step", [0, -1.0, np.nan, [1.0, 1.0], "far"])
def test_a_bad_max_step(max_step):
    with pytest.raises(ValueError, match="`max_step` must be one positive step, or one for each of 4 variables"):
        rosenbrock().solve(lmoq, max_step=max_step)


@each(ALL)
def test_active_mask(method):
    mask = GRID["boxed"].solve(method).active_mask
    assert mask.tolist() == [-1, 1, -1, 0, 0] and mask.dtype.kind == "i"
    assert rosenbrock().solve(method, maxiter=2).active_mask.tolist() == [0] * 4


# `hess_inv`, resuming and repeating


@pytest.fixture(params=[*LEARNED, "measured"])
def learned(request):
    """A problem, and a run on it that was cut short with this kind of model in the lead."""
    if request.param in LEARNED:
        problem, nit = LEARNED[request.param]
        first = run(problem, maxiter=nit)
    else:
        problem = extended_rosenbrock(2, steepness=1e5)
        first = run(problem, maxiter=1)
        while not structure(first)[0] and first.status == 1:
            first = run(problem, resume=first, maxiter=first.nit + 1)
    assert structure(first)[0] == request.param
    return problem, first


def test_hess_inv_is_positive_definite_and_meets_the_secant_equation(learned):
    _, first = learned
    matrix, core = first.hess_inv.todense(), first.state.core
    assert_allclose(matrix, matrix.T, atol=1e-5 * abs(matrix).max())
    assert np.linalg.eigvalsh(matrix + matrix.T).min() > 0
    for s, y in zip(core["curvature.s"][-1:], core["curvature.y"][-1:], strict=True):
        assert_allclose(first.hess_inv @ y, s, atol=1e-5 * abs(s).max())
    assert not (first.hess_inv @ np.zeros(len(matrix))).any()


@pytest.mark.parametrize("kind", LEARNED)
def test_hess_inv_knows_directions_that_no_step_took(kind):
    fun, x0 = problem = LEARNED[kind][0]
    v = np.random.default_rng(1).standard_normal(x0.size)

    def misfit(result):
        back = result.hess_inv @ (fun(x0 + v)[1] - fun(x0)[1])
        return 1 - v @ back / np.linalg.norm(v) / np.linalg.norm(back)

    assert misfit(run(problem, maxiter=14)) < 0.5 * misfit(run(problem, maxiter=14, preconditioner="diagonal"))


def test_hess_inv_pickles_exactly(learned):
    _, first = learned
    v = np.cos(np.arange(first.x.size))
    for copied in (pickle.loads(pickle.dumps(first)), copy.deepcopy(first)):
        assert_array_equal(copied.hess_inv @ v, first.hess_inv @ v)


@pytest.mark.parametrize("form", ["array", "sparse array", "operator", "function that returns a column"])
def test_hess_inv_pickles_with_a_preconditioner(form):
    result, v = run(CHAIN, preconditioner=FORMS[form], maxiter=2), np.ones(SIZE)
    twice = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(result))))
    assert_array_equal(twice.hess_inv @ v, result.hess_inv @ v)


def test_a_result_pickles_although_its_preconditioner_does_not():
    lock = threading.Lock()
    result = run(CHAIN, preconditioner=lambda v: lock and INVERSE @ v, maxiter=1)
    copied = pickle.loads(pickle.dumps(result))
    assert run(CHAIN, preconditioner=INVERSE, resume=copied).success
    with pytest.raises(ValueError, match="`preconditioner` could not be pickled"):
        copied.hess_inv @ np.ones(SIZE)


def test_a_resumed_run_is_the_same_bit_for_bit(learned, tmp_path):
    problem, first = learned
    whole = run(problem)
    run(problem, maxiter=first.nit, checkpoint=tmp_path / "run.npz")
    for source in (first, pickle.loads(pickle.dumps(first)), tmp_path / "run.npz"):
        assert_array_equal(run(problem, resume=source).x, whole.x)


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        *((problem, {}) for problem, _ in LEARNED.values()),
        (smoothing((101, 104)), {}),
        (IMAGE, {"shapes": (20, 26), "bounds": Bounds(0.0, 1.0), "maxcor": 2}),
        (CHAIN, {"preconditioner": np.linspace(1, 2, SIZE)}),
    ],
)
def test_a_run_can_be_resumed_at_every_iteration(problem, options):
    """Also while models are on trial."""
    result = None
    for nit in range(1, 11):
        result = pickle.loads(pickle.dumps(run(problem, maxiter=nit, resume=result, **options)))
    assert_array_equal(result.x, run(problem, maxiter=10, **options).x)


def test_under_another_revision_the_model_comes_from_the_core(learned, monkeypatch):
    problem, first = learned
    pickled, v = pickle.dumps(first), np.cos(np.arange(first.x.size))
    monkeypatch.setattr(snapshot, "REVISION", snapshot.REVISION + 1)
    stored = pickle.loads(pickled)
    assert not stored.state.extra
    assert_allclose(run(problem, resume=stored, maxiter=first.nit).hess_inv @ v, first.hess_inv @ v, rtol=1e-9)
    resumed, whole = run(problem, resume=stored), run(problem)
    assert resumed.success and resumed.fun == pytest.approx(whole.fun, rel=1e-5, abs=1e-12)
    assert resumed.nfev <= 1.5 * whole.nfev and structure(resumed) == structure(whole)


def test_a_stored_model_of_the_wrong_length_is_refused():
    first = run(IMAGE, maxiter=6)
    first.state.core["curvature.parameters"] = first.state.core["curvature.parameters"][1:]
    with pytest.raises(ValueError, match=r"`resume`.*wrong length"):
        run(IMAGE, resume=first)


SETTINGS = {"auto": "auto", "diagonal": "diagonal", "scalar": "scalar", "given": INVERSE, "rescaled": 1e100 * INVERSE}


@pytest.mark.parametrize("nit", [1, 6])
@pytest.mark.parametrize(("before", "after"), [(a, b) for a in SETTINGS for b in SETTINGS if a != b])
def test_a_run_can_go_on_under_another_preconditioner(before, after, nit):
    first = run(CHAIN, preconditioner=SETTINGS[before], maxiter=nit)
    result = run(CHAIN, preconditioner=SETTINGS[after], resume=first, maxiter=nit + 6)
    assert result.fun <= first.fun and result.nfev - first.nfev < 15
    assert after == "auto" or not structure(result)[0]


def test_the_scale_of_a_preconditioner_does_not_matter_on_resuming():
    first, v = run(CHAIN, preconditioner=np.ones(SIZE), maxiter=4), np.ones(SIZE)
    resumed = run(CHAIN, preconditioner=np.full(SIZE, 1e6), maxiter=4, resume=first)
    assert_allclose(resumed.hess_inv @ v, first.hess_inv @ v)


@pytest.mark.parametrize("kind", LEARNED)
def test_runs_repeat_exactly(kind):
    first, _, second = run(LEARNED[kind][0]), run(IMAGE), run(LEARNED[kind][0])
    np.testing.assert_equal(first.state.fields(), second.state.fields())


# The summary, and the paper variants


@pytest.mark.parametrize(
    ("problem", "options", "line"),
    [
        (IMAGE, {}, "a field of 20 x 26, in a cosine basis"),
        (LEARNED["sine"][0], {}, "a field of 20 x 26, in a sine basis"),
        (
            joined(regression(13, 7), regression(5, 12)),
            {"shapes": [(13, 7), (5, 12)]},
            "Kronecker factors of 13 x 7, 5 x 12",
        ),
        (shuffled(IMAGE), {}, "none found"),
    ],
)
def test_the_summary_names_the_structure(problem, options, line, capsys):
    run(problem, disp=True, **options)
    assert f"  structure   {line}\n" in capsys.readouterr().out


@each(LIMITED)
def test_the_paper_variants_keep_a_scalar_h0(method):
    result = run(IMAGE, method, variant="paper", maxiter=30)
    assert_array_equal(run(IMAGE, method, variant="paper", maxiter=30, shapes=(20, 26)).x, result.x)
    core = result.state.core
    s, y = core["curvature.s"], core["curvature.y"]
    assert len(s) == 16
    # Pairs leave H0 alone in any direction that is orthogonal to them all.
    v = np.linalg.qr(np.vstack([s, y, np.cos(np.arange(520))]).T)[0][:, -1]
    newest = y[core["curvature.newest"]]
    assert_allclose(result.hess_inv @ v, v / (newest @ newest), atol=1e-10)


@pytest.mark.parametrize("preconditioner", ["diagonal", INVERSE])
def test_the_paper_variants_take_no_preconditioner(preconditioner):
    with pytest.raises(ValueError, match="paper variant takes no `preconditioner`"):
        run(CHAIN, variant="paper", preconditioner=preconditioner)


def test_no_structure_is_sought_for_steps_among_a_few_variables():
    """Along the chained Rosenbrock function a front travels, and the rest of x stands still."""
    x0 = np.random.default_rng(0).uniform(-1.5, 0.5, 1000)
    assert structure(solve(lmoq, rosen, x0, rosen_der, maxiter=300)) == ("", [])

"""The safeguards of the curvature stores, one at a time. test_structure.py has what a user sees."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from structured import (
    extended_rosenbrock,
    laplacian,
    regression,
    run,
    smoothing,
)

from scipy_nesterov.curvature.contest import Contest, Rival
from scipy_nesterov.curvature.cosine import Cosine, Sine
from scipy_nesterov.curvature.dense import DenseMemory, _self_scaling
from scipy_nesterov.curvature.diagonal import Diagonal
from scipy_nesterov.curvature.h0 import InitialHessian
from scipy_nesterov.curvature.kronecker import Kronecker
from scipy_nesterov.curvature.limited_memory import LimitedMemory
from scipy_nesterov.curvature.model import Measured
from scipy_nesterov.curvature.shapes import Echoes, matrix
from scipy_nesterov.vectors import Point, secant


@pytest.fixture(autouse=True)
def as_in_a_run():
    with np.errstate(all="ignore"):
        yield


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def pair(s, y):
    """As it is stored."""
    return np.array([s, y]) / np.sqrt(s @ y)


def move(s, y, g=None):
    g = -y if g is None else g
    return secant(Point(np.zeros(len(s)), 0.0, g), Point(s, 0.0, g + y))


# The contest


def scripted(*advantages, axes=1, kind=Cosine):
    """A model that has these advantages over the diagonal, and the last from then on."""

    class Scripted(kind):
        lessons = 0

        def learn(self, s, y, leads):
            self.lessons += 1
            return -advantages[min(self.lessons, len(advantages)) - 1]

    return Scripted([(2,) * axes])


def contest_of(*models, pairs, shapes=None):
    contest, exact = Contest(Diagonal(4, learn=True), shapes, is_open=False), np.full((1, 4), 0.5)
    contest.rivals = list(map(Rival, models))
    for _ in range(pairs):
        contest.hold(lambda count: (exact, exact))
    return contest


@pytest.mark.parametrize(
    ("advantages", "leads", "stays"),
    [
        pytest.param((0, 0.2), True, True, id="a clear lead"),
        pytest.param((0, 0.05), False, False, id="a slight lead"),
        pytest.param((-50, 0.2), True, True, id="a first lesson, which does not count"),
        pytest.param((0, -0.1, 0.5), True, True, id="a slow start"),
        pytest.param((0, -1, 50), False, False, id="a bad start"),
        pytest.param((0, 0.2, -0.2), True, True, id="a leader that falls just behind"),
        pytest.param((0, 0.2, -1), False, False, id="a leader that falls far behind"),
        pytest.param((0, 5, math.nan, 5), False, False, id="an overflow"),
        pytest.param((math.nan, 5), False, False, id="an overflow at once"),
    ],
)
def test_who_leads(advantages, leads, stays):
    contest = contest_of(scripted(*advantages), pairs=12)
    assert (bool(contest.leader), bool(contest.rivals)) == (leads, stays)


def test_an_overflow_during_a_replay_is_final():
    contest, rival, exact = contest_of(pairs=0), Rival(scripted(0, math.nan, 5)), np.full((1, 4), 0.5)
    for _ in range(3):
        contest._teach(rival, exact, exact)
    assert rival.score == -math.inf


def test_factors_for_given_shapes_serve_their_whole_trial():
    slow, poor = (0, -1.5, -0.5, 1, 3), scripted(0, -1, kind=Kronecker)
    assert contest_of(scripted(*slow, kind=Kronecker), pairs=8, shapes=[(2, 2)]).leader
    assert not contest_of(scripted(*slow, kind=Kronecker), pairs=8).rivals
    assert not contest_of(poor, pairs=20, shapes=[(2, 2)]).rivals and poor.lessons == 8


@pytest.mark.parametrize("elaborate", [{"axes": 2}, {"kind": Sine}])
def test_the_simpler_of_two_equals_leads(elaborate):
    simple = scripted(0, 1.0)
    assert contest_of(scripted(0, 1.01, **elaborate), simple, pairs=3).leader is simple


def test_a_leader_is_not_unseated_by_a_trifle():
    leader = scripted(0, 1.0)
    assert contest_of(leader, scripted(0, 0.9, 1.15, 1.02), pairs=4).leader is leader


@pytest.mark.parametrize(("score", "lessons"), [(1.0, 2), (1.9, 7)])
def test_a_runner_up_is_not_taught_for_long(score, lessons):
    second = scripted(0, score)
    contest_of(scripted(0, 2.0), second, pairs=30)
    assert second.lessons <= lessons


def test_a_settled_leader_learns_on_a_stride():
    assert contest_of(scripted(0, 2.0), pairs=300).leader.lessons < 120


def test_the_diagonal_is_kept_fresh_until_a_leader_is_secure():
    def is_close(score, pairs):
        return contest_of(scripted(0, score), pairs=pairs).is_close

    assert is_close(0.5, 5) and not is_close(2.0, 5) and not is_close(0.5, 40)


def smooth_pair(*shape):
    s = gaussian_filter(noise(*shape), 1.5)
    return pair(s.ravel(), (0.01 * s + laplacian(s, range(s.ndim))).ravel())


def entrants(vectors, shapes=None, pairs=1, present=(), leader=None):
    contest = Contest(Diagonal(vectors.shape[1], learn=True), shapes, is_open=True)
    contest.install(leader)
    contest.rivals += map(Rival, present)
    contest.pairs = pairs
    return [(model.kind, *model.shapes) for model in contest._entrants(vectors)]


def test_who_is_given_a_trial():
    image, field = smooth_pair(30, 40), [(30, 40)]
    assert ("cosine", (30, 40)) in entrants(image, pairs=24)
    assert not entrants(image, pairs=24, leader=Kronecker(field))
    assert ("cosine", (30, 40)) not in entrants(image, pairs=24, present=[Cosine(field)])
    assert entrants(image, field) == [("cosine", (30, 40)), ("sine", (30, 40))]
    assert ("kronecker", (30, 40)) in entrants(image, field, pairs=8)
    assert entrants(noise(2, 1200), field) == [("kronecker", (30, 40))]
    assert not entrants(image, [(40,)] * 30)


@pytest.mark.parametrize(("shape", "shapes"), [((10, 12), None), ((5, 6), (5, 6))])
def test_few_variables_are_left_to_the_diagonal(shape, shapes):
    problem, options = smoothing(shape), {"maxcor": 16, "maxiter": 12}
    assert_array_equal(run(problem, shapes=shapes, **options).x, run(problem, preconditioner="diagonal", **options).x)


def test_copies_of_one_problem_cost_what_one_does():
    assert run(extended_rosenbrock(1000)).nfev < 70


# Shapes


@pytest.mark.parametrize("size", [144, 240, 360, 3000])
def test_noise_has_no_shape(size):
    for seed in range(40):
        vectors = noise(2, size, seed=seed) + 3
        assert not Echoes(vectors).grids() and not matrix(vectors[0])


def test_the_shortest_of_equal_echoes_is_the_row():
    ends = np.where(np.arange(1200) % 40, 0.0, 1.0)
    assert Echoes(np.array([ends, ends])).grids()[0] == (30, 40)


def test_equal_rows_are_no_volume():
    for seed in range(10):
        rows = np.tile(gaussian_filter(noise(2, 20, seed=seed), (0, 1)), 96)
        assert max(map(len, Echoes(rows).grids())) <= 2


def test_a_volume_is_also_tried_without_its_last_axis():
    assert Echoes(smooth_pair(14, 18, 16)).grids()[:2] == [(14, 18, 16), (14 * 18, 16)]


def test_a_faint_echo_is_no_shape():
    assert not Echoes(noise(2, 30_000) + 0.06 * np.roll(noise(2, 30_000), 150, axis=1)).grids()


def test_a_faint_correlation_is_no_matrix():
    assert not matrix((noise(100, 100) + 0.32 * noise(100, 1, seed=1)).ravel())


def test_a_constant_vector_does_not_hide_the_shape_of_the_other():
    assert Echoes(np.array([np.ones(1200), smooth_pair(30, 40)[1]])).grids()[0] == (30, 40)


# The models


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_cosines_work_beyond_the_range_of_float32(unit):
    (s, y), plain, scaled = smooth_pair(20, 26), Cosine([(20, 26)]), Cosine([(20, 26)])
    assert scaled.learn(s[None] / unit, y[None] * unit, True) == pytest.approx(
        plain.learn(s[None], y[None], True), 1e-4
    )
    assert_allclose(scaled.apply(y * unit) / unit, plain.apply(y), atol=1e-4 * abs(plain.apply(y)).max())
    assert scaled.weigh(y * unit) / unit**2 == pytest.approx(plain.weigh(y), 1e-4)


@pytest.mark.parametrize("kind", [Cosine, Kronecker])
@pytest.mark.parametrize("shapes", [[(20, 26)], [(519,), (1,)]])
def test_a_pair_that_overflows_leaves_a_model_as_it_was(kind, shapes):
    (s, y), model = smooth_pair(20, 26), kind(shapes)
    model.learn(s[None], y[None], True)
    before = model.apply(y)
    assert np.isfinite(before).all()
    assert model.learn(1e-170 * s[None], 1e170 * y[None], True) == math.inf
    assert_array_equal(model.apply(y), before)


def test_cosines_learn_varying_coefficients():
    assert run(smoothing((40, 50), conductivity=np.geomspace(1, 5, 50))).nfev < 40


def coupled_channels(shape, coupling):
    load = noise(*shape)

    def fun(x):
        u = x.reshape(shape)
        pull = laplacian(np.pad(u, [(1, 1), (0, 0)]), [0])[1:-1] @ coupling
        return np.sum(u * (0.5 * pull - load)), (pull - load).ravel()

    return fun, np.zeros(load.size)


def test_channels_get_cosines_under_fixed_edges_too():
    assert run(coupled_channels((200, 4), np.eye(4) - 0.99 / 4)).nfev < 25


def test_each_channel_has_a_scaling_of_its_own():
    assert run(coupled_channels((300, 3), np.diag([1.0, 30, 1]))).nfev < 36


def test_a_scaling_is_learned_only_by_a_leader_and_is_smooth_along_a_line():
    (s, y), model = smooth_pair(1000), Cosine([(1000,)])
    model.learn(s[None], y[None], leads=False)
    assert np.all((scaling := model.parameters[1]) == 1)
    model.learn(s[None], y[None], leads=True)
    assert 0 < abs(np.diff(np.log(scaling))).max() < 0.01


def test_the_scaling_is_left_alone_where_little_has_moved():
    s, model = smooth_pair(1000)[0] * np.where(np.arange(1000) < 500, 1.0, 1e-3), Cosine([(1000,)])
    model.learn(*pair(s, s * np.where(np.arange(1000) < 500, 1.0, 50.0))[:, None], leads=True)
    assert model.parameters[1][-200:].min() > 0.9 * np.median(model.parameters[1][:400])


def test_frequencies_that_no_step_has_reached_keep_their_weight():
    s, model = np.cos(np.pi * (np.arange(256) + 0.5) / 256) / 128**0.5, Cosine([(256,)])
    model.learn(s[None], (s + 1e-5 * noise(256))[None], leads=False)
    assert_allclose(model.parameters[0], 1, atol=0.05)


def test_a_long_kronecker_factor_is_diagonal():
    assert [factor.shape for factor in Kronecker([(129, 128)]).parameters] == [(129,), (128, 128)]


def kronecker_pairs(count, seed=0):
    fun, x0 = regression(6, 5)
    s = noise(count, 30, seed=seed)
    return np.stack([pair(row, fun(row)[1] - fun(x0)[1]) for row in s], axis=1)


def test_kronecker_factors_take_unseen_directions_to_be_softer():
    s, model = np.eye(30)[:1], Kronecker([(6, 5)])
    model.learn(s, s, True)
    assert model.weigh(np.eye(30)[-1]) > 3 * model.weigh(s[0])


def test_kronecker_factors_go_on_learning_from_their_parameters_alone():
    first = Kronecker([(6, 5)])
    first.learn(*kronecker_pairs(8), True)
    h0 = InitialHessian(30, "auto")
    h0.contest.install(first)
    h0.take(h0.core())
    assert h0.model.learn(*kronecker_pairs(2, 1), True) == pytest.approx(first.learn(*kronecker_pairs(2, 1), True))


def test_a_singular_model_withdraws():
    measured, kronecker = Measured([(30,)]), Kronecker([(6, 5)])
    measured.parameters[0][0] = 0.0
    kronecker.learn(*kronecker_pairs(1), True)
    kronecker.workings[2][1] = -1e9 * np.eye(6)  # a sum that rounding has left indefinite
    assert measured.learn(*kronecker_pairs(1), True) == kronecker.learn(*kronecker_pairs(1), True) == math.inf


def test_kronecker_factors_stay_finite_when_rounding_leaves_a_sum_indefinite():
    model, s = Kronecker([(6, 5)]), np.eye(30)[:1]
    model.learn(s, s, True)
    model.workings[2][0, -1, -1] = -1e3
    model.learn(s, s, True)
    assert 0 < model.weigh(np.ones(30)) < math.inf


# The diagonal


def test_a_diagonal_that_overflows_begins_again():
    diagonal = Diagonal(3, learn=True)
    diagonal.reset(np.array([1e300, 1.0, 1e-300]))
    diagonal.update(*pair(np.full(3, 1e10), np.full(3, 1e-10)), in_use=True)
    assert np.all(diagonal.diagonal == 1) and diagonal.weight == pytest.approx(1e-20)


def test_a_diagonal_that_underflows_begins_again():
    diagonal = Diagonal(3, learn=True)
    diagonal.reset(1e-300)
    diagonal.update(*pair(np.full(3, 1e20), np.full(3, 1e-20)), in_use=True)
    assert np.all(diagonal.diagonal == 1)


def test_a_step_along_one_variable_leaves_the_diagonal_positive_and_finite():
    diagonal = Diagonal(3, learn=True)
    diagonal.update(*pair(np.array([1.0, 0, 0]), np.array([1.0, 0, 0])), in_use=True)
    assert_allclose(diagonal.table[:2], 1, rtol=0.01)
    diagonal.update(*pair(np.array([1.0, 1e-9, 0]), np.array([0.0, 1.0, 0])), in_use=True)
    assert diagonal.diagonal[0] < 1e4 * diagonal.diagonal[2]


def test_the_ratio_is_used_only_with_a_clear_lead():
    def uses_ratio(decades):
        diagonal, curvatures = Diagonal(50, learn=True), np.logspace(0, decades, 50)
        for s in noise(12, 50) / curvatures**0.5:
            diagonal.update(*pair(s, curvatures * s), in_use=True)
        assert diagonal.lead > 0
        return np.array_equal(diagonal.diagonal, diagonal.table[1])

    assert uses_ratio(8) and not uses_ratio(1)


def test_pairs_in_float32_are_squared_in_float64():
    diagonal, (s, y) = Diagonal(4, learn=True), np.full((2, 4), [[0.5e25], [0.5e-25]], np.float32)
    assert diagonal.misfit(s[None], y[None]) == pytest.approx(0, abs=1e-6)
    assert diagonal.weigh(y) == pytest.approx(1e-50, rel=1e-6, abs=0)


def test_a_rival_must_beat_the_identity_too():
    diagonal, exact = Diagonal(4, learn=True), np.full((1, 4), 0.5)
    diagonal.reset(np.logspace(0, 3, 4))
    assert diagonal.misfit(exact, exact) == pytest.approx(0)


def test_only_a_wide_diagonal_gives_units():
    diagonal = Diagonal(100, learn=True)
    diagonal.reset(np.logspace(0, 2, 100))
    assert diagonal.units() is None
    diagonal.reset(np.logspace(-4, 4, 100))
    assert_allclose(diagonal.units(), np.logspace(-2, 2, 100))


# The stores


def test_a_weight_that_overflows_leaves_the_scale():
    store = LimitedMemory(3, 2, InitialHessian(3, np.full(3, 1e300)), single=False)
    store.add(move(np.full(3, 1e-10), y := np.full(3, 1e10)), y)
    assert store.h0.scale == 1


def test_a_pair_that_is_all_error_of_extrapolation_is_refused():
    """In one dimension z is already the model's minimum, so the step from it is next to nothing."""
    problem = lambda x: (np.exp(t := x.mean()) - t, np.full(30, np.expm1(t) / 30)), np.full(30, 0.3)
    for nit in range(1, 8):
        assert 0.5 < run(problem, maxiter=nit, gtol=0).state.core["curvature.scale"] < 2


def test_a_scalar_h0_ignores_units():
    h0 = InitialHessian(3, "scalar")
    h0.reset(np.arange(1.0, 4))
    assert np.all(h0.diagonal.diagonal == 1)


def test_a_measured_hessian_is_not_an_empty_store():
    store = LimitedMemory(3, 2, InitialHessian(3, "auto"), single=False)
    store.adopt(2 * np.eye(3))
    assert not store.empty and store.apply(np.ones(3)).tolist() == [4, 4, 4]


def test_pairs_that_do_not_fit_in_memory():
    with pytest.raises(ValueError, match=r"`maxcor`.*does not fit in memory"):
        run(smoothing((12, 14)), maxcor=10**15)


@pytest.mark.parametrize("capacity", [2, 6])
def test_a_ring_of_another_size_keeps_the_newest_pairs(capacity):
    def store(capacity, steps):
        ring = LimitedMemory(8, capacity, InitialHessian(8, "scalar"), single=False)
        for s in steps:
            ring.add(move(s, y := np.arange(1, 9) * s), y)
        return ring

    steps, resized = noise(6, 8), store(capacity, [])
    resized.take(store(3, steps[:5]).core(), {})
    resized.add(move(steps[5], y := np.arange(1, 9) * steps[5]), y)
    assert_allclose(resized.apply(np.ones(8)), store(capacity, steps[2:]).apply(np.ones(8)))


def dense(*moves, size=2):
    store = DenseMemory(size, self_scaled=True)
    for step in moves:
        store.add(step, step.end.g - step.start.g)
    return store.inverse_hessian()


FIRST = move(np.array([1.0, 0.0]), np.array([1.0, 0.0]))  # after which H = I


def test_a_dense_matrix_that_is_too_large():
    with pytest.raises(ValueError, match="Use `lmoq`"):
        DenseMemory(10**7, self_scaled=True)


@pytest.mark.parametrize("y", [1e200, 1e-200])
def test_a_dense_update_that_is_out_of_range_is_skipped(y):
    assert_array_equal(dense(FIRST, move(np.array([1 / y, 0.0]), np.array([y, y]))), np.eye(2))


def test_a_dense_scale_that_is_out_of_range_is_refused():
    assert_array_equal(dense(move(np.array([1e155, 0.0]), np.array([1e-155, 0.0]))), np.eye(2))


def test_the_scale_of_a_dense_matrix_is_folded_in():
    store = DenseMemory(1, self_scaled=True)
    for curvature in (1e-60, 1e-120, 1e-180):
        store.add(move(np.array([curvature**-0.5]), y := np.array([curvature**0.5])), y)
        assert store.scale < 1e50 and store.apply(np.ones(1)) == pytest.approx(1 / curvature)


def test_self_scaling_ignores_the_gradient_of_a_held_variable():
    first, s, y = move(*np.eye(3)[[0, 0]]), np.array([1.0, 1.0, 0.0]), np.array([0.1, 0.3, 0.0])
    assert_array_equal(*(dense(first, move(s, y, np.array([-1, -1, held])), size=3) for held in (0.0, 50.0)))


def test_a_step_from_a_stationary_point_gets_the_plain_update():
    s, y = np.array([1.0, 2.0]), np.array([1.0, 1.0])
    assert_allclose(dense(FIRST, move(s, y, g=np.zeros(2))) @ y, s)


@pytest.mark.parametrize(("b", "h", "size"), [(1.0, 1.0, 5), (0.5, 1.0, 5), (1e200, 1e200, 5), (2.0, 2.0, 1)])
def test_self_scaling_where_the_formula_breaks_down(b, h, size):
    assert _self_scaling(b, h, size) == (1.0, 1.0)


def test_self_scaling_survives_cancellation():
    for b in np.logspace(13, 15.9, 30):
        tau, phi = _self_scaling(float(b), 0.5, 5)
        assert tau > 0 and 0 < phi < math.inf

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit

from scipy_nesterov import lmoq, slagp

N = 250
RNG = np.random.default_rng(0)
A = RNG.standard_normal((N, 5))
EXACT = A @ np.arange(5.0)
NOISY = EXACT + RNG.standard_normal(N)


def squares(x, batch, b):
    residual = A[batch] @ x - b[batch]
    return 0.5 * np.mean(residual**2), residual @ A[batch] / len(residual)


def train(fun=squares, b=NOISY, x0=None, jac=True, bounds=None, **options):
    x0 = np.ones(5) if x0 is None else x0
    options = {"n_samples": N, "rng": 1, **options}
    return minimize(fun, x0, args=(b,), jac=jac, method=slagp, bounds=bounds, options=options)


def test_n_samples_is_required_and_the_error_shows_the_convention():
    with pytest.raises(ValueError, match=r"`n_samples`.*fun\(x, batch"):
        train(n_samples=None)


def test_each_epoch_is_a_new_shuffle_with_a_short_last_batch():
    batches = []
    result = train(lambda x, batch, b: batches.append(batch) or squares(x, batch, b), epochs=2)
    assert (result.nit, result.nfev, result.ngev) == (6, len(batches), len(batches))
    assert [len(batch) for batch in batches[:6]] == [100, 100, 50] * 2
    for epoch in (batches[:3], batches[3:6], batches[-3:]):
        assert_array_equal(np.sort(np.concatenate(epoch)), np.arange(N))
    assert not np.array_equal(batches[0], batches[3])


def test_the_run_follows_from_rng():
    assert_array_equal(train().x, train(rng=np.random.default_rng(1)).x)
    assert not np.array_equal(train().x, train(rng=2).x)


@pytest.mark.parametrize("options", [{}, {"maxiter": 4}, {"maxfun": 9}, {"ftol": 0.1}])
def test_the_result_covers_all_samples(options):
    result = train(**options)
    f, g = squares(result.x, slice(None), NOISY)
    assert result.status == 1 and result.fun == pytest.approx(f, rel=1e-14)
    assert (result.nit == 90) == (not options)
    assert_allclose(result.jac, g, atol=1e-14)
    assert options or f"{abs(g).max():.1e}" in result.message


def test_a_maxfun_that_cannot_cover_the_final_pass_is_refused():
    with pytest.raises(ValueError, match="`maxfun` must be at least 4"):
        train(maxfun=3)


@pytest.mark.parametrize("jac", [True, None])
def test_data_that_can_be_fitted_exactly_is_a_success(jac):
    result = train(squares if jac else lambda *args: squares(*args)[0], EXACT, jac=jac, batch_size=10)
    assert result.success
    assert_allclose(result.x, np.arange(5), atol=1e-5)


def test_tiny_units_do_not_fake_success():
    assert not train(lambda *args: tuple(1e-12 * part for part in squares(*args))).success


def test_a_batch_that_is_already_fitted_neither_ends_the_run_nor_is_served_again():
    targets = np.r_[np.zeros(19), 1.0]

    def one_outlier(x, batch, b):
        return np.mean((x - b[batch]) ** 2), 2 * np.mean(x - b[batch])

    result = train(one_outlier, targets, [0.0], n_samples=20, batch_size=1)
    assert result.nit == 600 and result.x[0] != 0 and result.fun == pytest.approx(np.var(targets), abs=0.01)


def test_a_run_that_ends_above_its_start_says_so():
    best = np.linalg.lstsq(A, NOISY, rcond=None)[0]
    assert "above its start" in train(x0=best, variant="paper").message
    assert "above its start" not in train().message


def test_a_loss_below_f_star_is_named():
    result = train(lambda *args: (squares(*args)[0] - 100, squares(*args)[1]))
    assert result.status == 2 and "`f_star`" in result.message


def test_bounds_hold():
    assert_allclose(train(b=EXACT, bounds=[(None, 3.5)], batch_size=10).x[4], 3.5)


def test_only_the_permutation_grows_with_the_samples():
    samples = 1_000_000
    tracemalloc.start()
    train(lambda x, batch, b: (x @ x, 2 * x), n_samples=samples, batch_size=10_000, epochs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * 8 * samples


@pytest.mark.parametrize(("noise", "most_of_the_papers"), [(1.0, 0.01), (0.0, 1.0)])
def test_the_default_ends_closer_than_the_paper(noise, most_of_the_papers):
    rng = np.random.default_rng(3)
    a = rng.standard_normal((3000, 30))
    a *= np.sign(a @ rng.standard_normal(30) / 2 + noise * rng.logistic(size=3000))[:, None]

    def loss(w, batch=slice(None), _=None):
        return np.logaddexp(0, -a[batch] @ w).mean(), -expit(-a[batch] @ w) @ a[batch] / len(a[batch])

    least = minimize(loss, np.zeros(30), jac=True, method=lmoq).fun if noise else 0
    ours, papers = (train(loss, x0=np.zeros(30), n_samples=3000, variant=v).fun - least for v in ("default", "paper"))
    assert ours <= most_of_the_papers * papers


def test_a_stop_by_ftol_says_so():
    result = train(ftol=0.1)
    assert result.nit < 90 and "<= FTOL" in result.message and "LAST EPOCH" not in result.message

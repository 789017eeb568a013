import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import GRID, Problem, each, iterates, quadratic, quiet, solve
from scipy.optimize import linprog

from scipy_nesterov import lag, lagp, mag


def l1_fit(seed):
    """The minimiser comes from a linear program."""
    rng = np.random.default_rng(seed)
    a = rng.standard_normal((80, 8))
    b = a @ rng.standard_normal(8) + rng.laplace(size=80)
    rows = np.block([[a, -np.eye(80)], [-a, -np.eye(80)]])
    best = linprog(np.r_[np.zeros(8), np.ones(80)], rows, np.r_[b, -b], bounds=(None, None)).x[:8]
    return Problem(lambda x: abs(a @ x - b).sum(), lambda x: np.sign(a @ x - b) @ a, np.zeros(8), best)


@pytest.mark.parametrize(("method", "option"), [(mag, "eta"), (lag, "eta"), (lagp, "f_star")])
def test_the_paper_variant_requires_its_constant(method, option):
    with pytest.raises(ValueError, match=f"`{option}`"):
        quadratic().solve(method, variant="paper")


@pytest.mark.parametrize("options", [{"beta2": 1}, {"beta1": 0}, {"eta": -1}])
def test_bad_constants_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        quadratic().solve(lag, **options)


@each([mag, lag])
@pytest.mark.parametrize("variant", ["default", "paper"])
def test_a_diverging_eta_is_named(method, variant):
    problem = quadratic()
    result = problem.solve(method, eta=5, variant=variant)
    assert result.status == 2 and "`eta`" in result.message and result.nit < 100
    assert result.fun <= problem.fun(problem.x0)


def test_an_eta_that_only_oscillates_is_named():
    result = solve(mag, lambda x: np.logaddexp(x, -x).sum(), [3.0, 1.0], np.tanh, eta=30)
    assert result.status == 2 and "`eta`" in result.message and result.nit < 2000


@each([mag, lag])
def test_a_given_eta_is_kept(method):
    assert_allclose(*(iterates(method, quadratic(), eta=0.5, variant=v, maxiter=30) for v in ("default", "paper")))


@pytest.mark.parametrize("problem", GRID.values(), ids=GRID)
@pytest.mark.parametrize(("error", "word"), [(0, None), (0.01, "high"), (2, "high"), (-0.01, "low"), (-100, "low")])
def test_f_star_right_or_wrong(problem, error, word):
    f_star = problem.minimum + error * (
        problem.fun(problem.x0.clip(-1, 9)) - problem.minimum if not problem.bounds else 1
    )
    result = solve(lagp, quiet(problem.fun), problem.x0, quiet(problem.jac), problem.bounds, f_star=f_star)
    assert result.success, result.message
    assert_allclose(result.x, problem.minimiser, atol=1e-3)
    assert f"too {word}" in result.message if word else "`f_star`" not in result.message


@pytest.mark.parametrize("seed", range(3))
def test_an_l1_fit_with_f_star(seed):
    problem = l1_fit(seed)
    result = problem.solve(lagp, f_star=problem.minimum)
    assert result.success and "REACHED F_STAR" in result.message
    assert result.fun == pytest.approx(problem.minimum, rel=1e-6)


@pytest.mark.parametrize("factor", [0.9, 1.1])
def test_an_l1_fit_with_a_wrong_f_star_goes_on_and_says_so(factor):
    problem = l1_fit(0)
    result = problem.solve(lagp, f_star=factor * problem.minimum)
    assert "`f_star`" in result.message
    assert result.fun == pytest.approx(problem.minimum, rel=1e-6 if result.success else 1e-3)


def test_iterations_against_tuned_heavy_ball():
    def iterations(method, problem, **options):
        values = problem.solve(method, history=True, gtol=0, maxiter=2500, **options).history["fun"]
        return np.flatnonzero(values <= 1e-10 * values[0])[0]

    centre, rate, counts = np.random.default_rng(0).standard_normal(1000), 99 / 101, []
    for w in (np.linspace(1e-4, 1, 1000), np.geomspace(1e-4, 1, 1000)):
        problem = Problem(lambda x, w=w: 0.5 * w @ (x - centre) ** 2, lambda x, w=w: w * (x - centre), 0 * w, centre)
        heavy_ball = iterations(mag, problem, variant="paper", eta=(1 + rate) ** 2, beta=rate**2)
        counts.append(np.array([iterations(lagp, problem, f_star=0), iterations(lagp, problem)]) / heavy_ball)
    known, unknown = np.array(counts).T
    assert np.sqrt(known.prod()) <= 0.5 and unknown.max() <= 3

import numdifftools
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import DETERMINISTIC, GRID, Spy, each, exponential, quiet, solve
from scipy.optimize import rosen, rosen_der

from scipy_nesterov import lmoq

X0 = np.array([-1.5, 2.0, 0.5])


@pytest.mark.parametrize(("diff", "probes", "rtol"), [("2-point", 3, 1e-6), ("3-point", 6, 3e-9), ("cs", 3, 1e-15)])
@pytest.mark.parametrize("bounds", [None, [(-1.5, 0), (0, 2), (0.5, 1)]], ids=["free", "corner"])
def test_each_scheme_has_its_cost_and_accuracy(diff, probes, rtol, bounds):
    result = solve(lmoq, rosen, X0, None, bounds, diff=diff, maxiter=0)
    assert (result.nfev, result.ngev) == (1 + probes, 1)
    assert_allclose(result.jac, rosen_der(X0), rtol=rtol)


@pytest.mark.parametrize(
    ("option", "steps"),
    [({"eps": 1e-3}, [1e-3] * 3), ({"eps": [1, 2, 3]}, [1, 2, 3]), ({"finite_diff_rel_step": 0.1}, 0.1 * abs(X0))],
)
def test_given_steps_are_used(option, steps):
    spy = Spy(rosen)
    solve(lmoq, spy, X0, maxiter=0, **option)
    assert_allclose(abs(spy.points[1:] - X0), np.diag(steps))


def test_the_default_reaches_the_last_digits_for_less_than_central_differences():
    assert abs(solve(lmoq, rosen, X0, gtol=0).x - 1).max() < 1e-8
    starts = X0 + np.random.default_rng(0).uniform(-0.5, 0.5, (10, 3))
    default, central = (sum(solve(lmoq, rosen, x0, diff=diff).nfev for x0 in starts) for diff in (None, "3-point"))
    assert default < 0.8 * central


def test_a_fixed_variable_is_never_probed_and_its_component_is_nan():
    result = GRID["boxed"].solve(lmoq, jac=False)
    assert_array_equal(np.isnan(result.jac), [False, False, True, False, False])


def test_a_box_narrower_than_the_step():
    spy = Spy(lambda x: (x[0] - 5) ** 2 + (x[1] - 1) ** 2)
    result = solve(lmoq, spy, [1.0, 0.0], None, [(1, 1 + 1e-10), (None, None)])
    assert result.success and all(1 <= x[0] <= 1 + 1e-10 for x in spy.points)
    assert_allclose(result.x, 1, atol=1e-6)


@pytest.mark.parametrize("wall", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize("diff", [None, "3-point"])
def test_a_probe_that_meets_a_wall_turns_back(wall, diff):
    result = solve(lmoq, lambda x: np.sum((x - 0.5) ** 2) if x.max() <= 1 else wall, [1.0, 1.0], diff=diff)
    assert result.success
    assert_allclose(result.x, 0.5, atol=1e-6)


def test_complex_steps_need_a_function_that_carries_them():
    with pytest.raises(ValueError, match="complex"):
        solve(lmoq, lambda x: rosen(x.real), X0, diff="cs")


@pytest.mark.parametrize("step", [{"finite_diff_rel_step": 1e-20}, {"eps": 1e-30}, {"eps": 1e-15}])
@pytest.mark.parametrize("options", [{}, {"gtol": 1e-4}])
def test_a_step_that_f_cannot_resolve_is_not_trusted(step, options):
    result = solve(lmoq, lambda x: 1 + rosen(x), [0.5, 0.4], "cs", **step, **options)
    assert result.success
    assert_allclose(result.x, 1, atol=1e-3)


@each(DETERMINISTIC)
def test_numdifftools_serves_as_jac(method):
    problem = exponential()
    result = solve(method, quiet(problem.fun), problem.x0, numdifftools.Gradient(problem.fun), gtol=1e-4)
    assert result.success
    assert_allclose(result.x, problem.minimiser, atol=1e-3)

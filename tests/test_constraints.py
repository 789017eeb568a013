import pickle
import tracemalloc
from itertools import count

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import (
    Bounds,
    LinearConstraint,
    NonlinearConstraint,
    OptimizeResult,
    isotonic_regression,
    minimize,
    rosen,
    rosen_der,
)

from scipy_nesterov import bfgs, lag, lagp, lbfgs, lmoq, lnaq, mag, moq, naq, slagp
from scipy_nesterov.constraints.forms import parse_constraints
from scipy_nesterov.constraints.problem import Problem
from scipy_nesterov.constraints.projection import project
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.problem.options import Options
from scipy_nesterov.stored import archive
from scipy_nesterov.stored.snapshot import Snapshot

# Problem 71 of Hock and Schittkowski.
X0, X_STAR, F_STAR = np.array([1.0, 5, 5, 1]), np.array([1, 4.74299963, 3.82114998, 1.37940829]), 17.01401729
MULTIPLIERS = [0.55229366, -0.16146857]


def cost(x):
    total = x[:3].sum()
    return x[0] * x[3] * total + x[2], np.array([x[3] * (total + x[0]), x[0] * x[3], x[0] * x[3] + 1, x[0] * total])


def both(x):
    return np.array([x.prod(), x @ x])


def both_jac(x):
    return np.array([x.prod() / x, 2 * x])


def stacked(jac=both_jac, **more):
    return NonlinearConstraint(both, [25, 40], [np.inf, 40], jac, **more)


def hs71(constraints=None, fun=cost, x0=X0, method=lmoq, jac=True, callback=None, **options):
    given = stacked() if constraints is None else constraints
    arguments = {"jac": jac, "bounds": Bounds(1, 5), "constraints": given, "callback": callback}
    return minimize(fun, x0, method=method, **arguments, options=options)


def value_only(x):
    return cost(x)[0]


def nearest(target, constraints, x0=None, method=lmoq, **more):
    def distance(x):
        return np.sum((x - target) ** 2), 2 * (x - target)

    return method(distance, np.zeros(np.shape(target)) if x0 is None else x0, jac=True, constraints=constraints, **more)


def never(x):
    raise AssertionError("the objective was called")


def problem_at(x, constraints):
    return Problem(Objective(Options(never, x)), parse_constraints(constraints), np.array(x))


def test_result_is_of_the_users_problem():
    seen = []
    result = hs71(fun=lambda x: seen.append(x.copy()) or cost(x))
    assert result.success and result.message.endswith("The constraints are met.")
    assert result.x == pytest.approx(X_STAR, abs=1e-6)
    assert result.fun == cost(result.x)[0] and np.array_equal(result.jac, cost(result.x)[1])
    assert result.maxcv == max(25 - both(result.x)[0], abs(both(result.x)[1] - 40)) < 1e-13
    assert result.multipliers[0] == pytest.approx(MULTIPLIERS, abs=1e-6)
    assert result.active_mask.tolist() == [-1, 0, 0, 0]
    assert result.nfev == result.ngev == len(seen) < 60


FORMS = {
    "dicts": lambda: [
        {"type": "ineq", "fun": lambda x, a: x.prod() - a, "jac": lambda x, a: x.prod() / x, "args": (25,)},
        {"type": "EQ", "fun": lambda x, a, b: [x @ x - a * b], "jac": lambda x, a, b: [2 * x], "args": [4, 10]},
    ],
    "dicts without jac": lambda: (
        {"type": "ineq", "fun": lambda x: x.prod() - 25},
        {"type": "eq", "fun": lambda x, a: x @ x - a, "jac": None, "args": 40},
    ),
    "mixed": lambda: [{"type": "ineq", "fun": lambda x: x.prod() - 25}, NonlinearConstraint(lambda x: x @ x, 40, 40)],
    "generator": lambda: (each for each in [stacked()]),
    "sparse array": lambda: stacked(lambda x: sparse.coo_array(both_jac(x))),
    "sparse matrix": lambda: stacked(lambda x: sparse.csc_matrix(both_jac(x))),
    "reused buffer": lambda: stacked(lambda x, out=np.empty((2, 4)): np.positive(both_jac(x), out)),  # noqa: B008
    "2-point": lambda: stacked("2-point"),
    "3-point": lambda: stacked("3-point", finite_diff_rel_step=1e-5),
    "cs": lambda: stacked("cs"),
    "two-sided": lambda: NonlinearConstraint(both, [25, 1], [90, 40], both_jac),
    "with rows that say nothing": lambda: [
        stacked(),
        LinearConstraint(np.empty((0, 4))),
        LinearConstraint(np.ones(4)),
        LinearConstraint(np.zeros(4), 0, 0),
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_answer(form):
    result = hs71(FORMS[form]())
    assert result.success and result.maxcv < 1e-12
    assert result.x == pytest.approx(X_STAR, abs=1e-5)
    assert np.concatenate(result.multipliers)[:2] == pytest.approx(MULTIPLIERS, abs=1e-5)


def test_no_rows_at_all():
    result = nearest([1.0, 2.0], LinearConstraint(np.empty((0, 2))))
    assert result.success and result.x == pytest.approx([1, 2]) and result.maxcv == 0


@pytest.mark.parametrize("method", [lmoq, lnaq, lbfgs, moq, naq, bfgs, mag, lag, lagp])
def test_every_method_takes_constraints(method):
    options = {"f_star": 3.0} if method is lagp else {}
    result = nearest(
        np.array([1.0, 2, 1]), LinearConstraint([[1, 1, 1], [1, 0, 0]], [1, -5], [1, 5]), None, method, **options
    )
    assert result.success and result.x == pytest.approx([0, 1, 0], abs=1e-3)
    assert result.multipliers[0] == pytest.approx([-2, 0], abs=1e-3)


@pytest.mark.parametrize("jac", [both_jac, "2-point", "3-point"])
def test_nothing_is_called_outside_the_box(jac):
    def inside(function):
        def checked(x):
            assert np.all((x >= 1) & (x <= 5))
            return function(x)

        return checked

    constraint = NonlinearConstraint(inside(both), [25, 40], [np.inf, 40], inside(jac) if callable(jac) else jac)
    result = hs71(constraint, inside(value_only), x0=[0, 9, 5, 1], jac=None)
    assert result.success and result.fun == pytest.approx(F_STAR)


@pytest.mark.parametrize("f_unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("units", [(1e-9, 1e-9), (1e9, 1e-9), (1e6, 1e9)])
def test_units_do_not_matter(f_unit, units):
    units = np.array(units)
    limits = units * [25, 40], units * [np.inf, 40]
    constraint = NonlinearConstraint(lambda x: units * both(x), *limits, lambda x: units[:, None] * both_jac(x))
    result = hs71(constraint, lambda x: tuple(f_unit * part for part in cost(x)))
    assert result.success and result.nfev < 60
    assert result.x == pytest.approx(X_STAR, abs=1e-5)
    assert result.multipliers[0] * units / f_unit == pytest.approx(MULTIPLIERS, abs=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_differences_follow_the_units_of_x(unit):
    constraint = NonlinearConstraint(lambda x: both(x / unit), [25, 40], [np.inf, 40])
    result = lmoq(lambda x: value_only(x / unit), X0 * unit, bounds=Bounds(unit, 5 * unit), constraints=constraint)
    assert result.success and result.x / unit == pytest.approx(X_STAR, abs=1e-4)


@pytest.mark.parametrize("x0", [[0, 0, 0], [1e-12, 1e-12, 1e-12], [3, 4, 12], [1e6, -1e6, 1e6]])
@pytest.mark.parametrize("jac", [lambda x: 2 * x, "2-point"])
def test_starts_that_show_no_scale(x0, jac):
    result = nearest(np.array([3.0, 4, 12]), NonlinearConstraint(lambda x: x @ x, 1, 1, jac), x0)
    assert result.success and result.x == pytest.approx(np.array([3, 4, 12]) / 13, abs=1e-5)


def test_a_constant_objective_finds_a_feasible_point():
    result = hs71(fun=lambda x: 0.0, jac=None)
    assert result.success and result.maxcv < 1e-10


def test_a_subproblem_that_is_unbounded_is_posed_again():
    result = lmoq(lambda x: -(x[0] ** 9), [0.1], constraints=LinearConstraint([1], -np.inf, 2))
    assert result.success and result.x == pytest.approx(2)


def test_f_does_not_draw_the_run_to_where_the_constraints_are_flat():
    result = lmoq(
        np.sum, [3.0, 3, 3], bounds=Bounds(0, np.inf), constraints={"type": "ineq", "fun": lambda x: x.prod() - 1e-3}
    )
    assert result.success and result.x == pytest.approx(0.1, rel=1e-3)


def test_a_constraint_whose_gradient_vanishes_at_the_answer():
    cone = NonlinearConstraint(lambda x: x[:2] @ x[:2] - x[2] ** 2, 0, 0, lambda x: 2 * x * [1, 1, -1])
    box = Bounds([-np.inf, -np.inf, 0], np.inf)
    result = lmoq(lambda x: (x[2], [0, 0, 1]), [1.0, 2, 30], jac=True, bounds=box, constraints=cone)
    assert result.success and result.nfev < 400 and result.x == pytest.approx(0, abs=1e-3)


def test_a_run_that_strays_is_called_back():
    """Problem 40 of Hock and Schittkowski, with an f that falls faster than any penalty rises."""

    def rows(x):
        return [x[0] ** 3 + x[1] ** 2 - 1, x[0] ** 2 * x[3] - x[2], x[3] ** 2 - x[1]]

    result = lmoq(lambda x: -(x.prod() ** 5), np.full(4, 0.6), constraints={"type": "eq", "fun": rows})
    assert result.success and result.fun == pytest.approx(-(0.25**5))


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_a_row_that_is_flat_and_met_at_the_start(unit):
    def run(unit):
        return nearest([2.0, 1.0], NonlinearConstraint(lambda x: unit * x.prod(), 0, 0, lambda x: unit * x[::-1]))

    assert run(unit).fun == pytest.approx(1) and run(unit).nfev < 1.3 * run(1).nfev


def test_a_verdict_among_many_variables_rests_on_a_share_of_the_whole_run():
    result = nearest(np.cos(np.arange(200) / 20), LinearConstraint(sparse.csr_array(np.diff(np.eye(200), axis=0)), 0))
    before = result.state.extra["constraints.posed_at"]
    assert result.success and result.nit - before >= before // 20 > 10


def test_a_runaway_over_many_subproblems_is_seen():
    result = lmoq(
        lambda x: (-np.log(x[0]), -1 / x), [2.0], jac=True, bounds=[(1, None)], constraints=LinearConstraint([1], 0)
    )
    assert "UNBOUNDED" in result.message and result.x[0] < 1e17


def test_one_failure_at_the_rounding_of_f_is_not_final():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        a, answer = rng.integers(-99, 99, (6, 5)), rng.integers(-4, 5, 5)
        h, b = a.T @ a, a @ answer

        def expanded(x, h=h, g=b @ a, c=b @ b):
            return x @ h @ x - 2 * g @ x + c, 2 * (h @ x - g)

        rows = rng.integers(-9, 9, (5, 5))
        assert lmoq(
            expanded, np.ones(5), jac=True, constraints=LinearConstraint(rows, rows @ answer - range(5))
        ).success


def test_forward_differences_do_not_decide():
    years = np.arange(2000.0, 2020)
    data = 0.3 * (years - 2010) + np.sin(years)
    least = np.polyfit(years, data, 1, full=True)[1].item()
    result = lmoq(
        lambda x: np.sum((x[0] + x[1] * years - data) ** 2) + x[2],
        [0, 0, 0],
        constraints=LinearConstraint([0, 0, 1], 0),
    )
    assert result.success and result.fun == pytest.approx(least, rel=1e-6)


def test_rows_that_are_nearly_parallel():
    rows, weights = np.ones((2, 300)), np.geomspace(1, 100, 300)
    rows[1] += 1e-5 * np.linspace(-1, 1, 300)
    goals = rows @ np.linspace(0, 1, 300)
    least = goals @ np.linalg.solve((rows / weights) @ rows.T, goals)
    result = lmoq(
        lambda x: (x @ (weights * x), 2 * weights * x),
        np.ones(300),
        jac=True,
        constraints=LinearConstraint(rows, goals, goals),
    )
    assert result.success and result.fun == pytest.approx(least, rel=1e-4)


def test_terms_that_all_vanish():
    mix = np.eye(5) - np.diag([2, 3, 4, 0], 1)
    form = mix.T @ np.diag([1, 1, 1, 0, -1]) @ mix + np.diag([1, 0, 0, 0, 0])
    cone, box = (
        NonlinearConstraint(lambda x: x @ form @ x, 0, 0, lambda x: 2 * form @ x),
        Bounds([-np.inf] * 4 + [0], np.inf),
    )
    result = lmoq(lambda x: (x[4], np.eye(5)[4]), [1.0, 2, 3, 3, 228], jac=True, bounds=box, constraints=cone)
    assert result.success and result.nfev < 400


def test_rows_in_play_that_cannot_all_be_at_their_limits():
    problem = problem_at([0.99], LinearConstraint(np.ones((2, 1)), [1, 0.999]))
    assert project(problem.iterate, np.ones(2), np.ones(1)).x == pytest.approx(1)


def test_a_step_that_is_lost_in_the_rounding_of_a_row_is_lengthened():
    problem = problem_at([1, 1e-14], {"type": "eq", "fun": lambda x: x.sum() - 2})
    assert problem.iterate.jacobian == pytest.approx(np.ones((1, 2)))


def test_differences_at_the_edge_of_a_rows_domain():
    result = nearest([2.0], {"type": "ineq", "fun": lambda x: 0.5 - x[0] if x[0] <= 1 else np.nan}, [1.0])
    assert result.success and result.x == pytest.approx(0.5)


def test_a_row_that_is_not_in_play_may_have_any_slope():
    rows = NonlinearConstraint(lambda x: x, [1, -9], np.inf, lambda x: [[1, 0], [0, np.inf]])
    assert nearest([0.0, 2.0], rows).x == pytest.approx([1, 2])


def test_values_in_float32_are_not_taken_for_noise():
    result = hs71(fun=lambda x: (np.float32(cost(x)[0]), cost(x)[1]))
    assert result.success and result.nfev < 60 and "noise" not in result.message


def test_f_star_is_not_the_minimum_of_a_subproblem():
    runs = [nearest([1.0, 2.0], LinearConstraint([1, 1], 1, 1), None, lagp, f_star=f_star) for f_star in (2.0, None)]
    assert_same_run(*runs)


def test_a_descent_on_the_violation_that_is_cut_short_proves_nothing(monkeypatch):
    monkeypatch.setattr("scipy_nesterov.constraints.subproblem.RESTORATION", 0)
    assert nearest(np.array([3.0, 4, 12]), NonlinearConstraint(lambda x: x @ x, 1, 1), [1e6, -1e6, 1e6]).success


def test_a_wrong_jacobian_is_not_taken_for_a_conflict():
    result = nearest([0.0, 0.0], NonlinearConstraint(np.sum, 1, 1, lambda x: -np.ones(2)), [0.1, 0.2])
    assert "GRADIENT DOES NOT MATCH" in result.message


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("margin", [1, 1e-5])
def test_constraints_that_conflict_fail_whatever_their_units(unit, margin):
    constraints = [LinearConstraint([0, 1], -9, 9), LinearConstraint(unit * np.eye(2), [-np.inf, unit * (1 + margin)])]
    result = nearest([0.5, 0.5], constraints, bounds=Bounds(0, 1))
    assert result.status == 2 and "CANNOT BE MET. The worst is row 1 of `constraints`[1]" in result.message
    assert result.maxcv == pytest.approx(unit * margin) and result.nfev < 200


def test_the_rounding_of_a_huge_x_excuses_no_conflict():
    result = nearest(np.full(2, 1e14), LinearConstraint([[1, -1], [1, -1]], [0, 1], [0, 1]), [1.0, 1.0])
    assert result.status == 2


def test_a_nonlinear_conflict_ends_at_the_least_violation():
    result = nearest([1.0, 2.0], {"type": "eq", "fun": lambda x: x @ x + 1})
    assert "The worst is `constraints`[0], off by 1," in result.message and result.x == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(("goal", "status"), [(3, 0), (4, 2)])
def test_variables_that_are_all_fixed(goal, status):
    assert nearest([0, 0], LinearConstraint([1, 1], goal, goal), bounds=[(1, 1), (2, 2)]).status == status


def test_an_unbounded_problem_says_so():
    result = lmoq(lambda x: -x[0], [1.0, 1.0], constraints=LinearConstraint([0, 1], 0, 2))
    assert result.status == 2 and "UNBOUNDED" in result.message and result.x[0] < 1e40


def test_a_start_that_is_small_by_chance():
    rng = np.random.default_rng(0)
    cone, target = LinearConstraint(rng.normal(size=(10, 30)), 0), rng.normal(size=30)
    small, usual = (nearest(target, cone, np.full(30, size)) for size in (1e-9, 1.0))
    assert small.success and small.fun == pytest.approx(usual.fun) and small.nfev < 5 * usual.nfev


def test_a_wrong_jacobian_is_no_success():
    result = hs71(stacked(lambda x: both_jac(x) * [1, 1, 2, 1]))
    assert result.status == 2 and "Jacobian" in result.message


def test_a_start_outside_the_domain_of_a_constraint():
    result = hs71([stacked(), {"type": "eq", "fun": lambda x: [0, np.nan]}])
    assert result.status == 3 and "row 1 of `constraints`[1]" in result.message


def test_the_users_warnings_are_kept():
    with pytest.warns(RuntimeWarning, match="log"):
        result = nearest([-30.0], {"type": "ineq", "fun": np.log}, [2.0])
    assert result.success and result.x == pytest.approx(1)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (LinearConstraint(np.ones((2, 3))), r"shape \(2, 3\), but x has length 4"),
        (LinearConstraint([1, np.nan, 1, 1]), "finite"),
        (LinearConstraint(np.eye(4), 2, 1), "admit no value"),
        (LinearConstraint(np.eye(4), 0, 9, keep_feasible=True), "keep_feasible"),
        (stacked(keep_feasible=[True, False]), "keep_feasible"),
        (stacked(lambda x: both_jac(x).T), r"shape \(4, 2\), but must have \(2, 4\)"),
        (stacked(lambda x: sparse.eye_array(4)), r"shape \(4, 4\), but must have \(2, 4\)"),
        (stacked(lambda x: None), "Jacobian.*real numbers"),
        (stacked("2-point", finite_diff_jac_sparsity=np.eye(4)), "sparsity"),
        (stacked("5-point"), "`jac`"),
        (NonlinearConstraint(both, [0, 0, 0], np.inf), "2 values, but 3 pairs"),
        (NonlinearConstraint(both, np.nan, 1), "admit no value"),
        ({"type": "eq"}, "`fun`"),
        ({"fun": both}, "`type`"),
        ({"type": "eq", "fun": lambda x: None}, "real numbers"),
        ({"type": "ineq", "fun": lambda x: x.sum() > 1}, "real numbers"),
        ([stacked(), both], r"`constraints`\[1\] must be a dict"),
    ],
)
def test_bad_constraints_are_refused_before_f_is_called(bad, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        hs71(bad, never)


def test_a_change_in_the_number_of_values_is_refused():
    with pytest.raises(ValueError, match="but 2 at the start"):
        hs71({"type": "ineq", "fun": lambda x: x[x > 1] - 4.9})


@pytest.mark.parametrize(
    ("method", "x0", "options"), [(slagp, X0, {"n_samples": 9}), (lmoq, X0, {"variant": "paper"}), (lmoq, 1j * X0, {})]
)
def test_what_takes_no_constraints_says_so(method, x0, options):
    with pytest.raises(ValueError, match="`constraints`"):
        method(never, x0, constraints=stacked(), **options)


@pytest.mark.parametrize("jac", ["2-point", "shaped", "flat"])
def test_shaped_variables(jac):
    target, rows = np.arange(6.0).reshape(2, 3), np.kron(np.eye(2), np.ones(3))
    given = {"shaped": lambda x: rows.reshape(2, *x.shape), "flat": lambda x: rows}.get(jac, jac)
    constraints = [NonlinearConstraint(lambda x: x.sum(axis=1), 0, 0, given), LinearConstraint(np.eye(6), -9, 9)]
    result = nearest(target, constraints)
    assert result.success and result.x == pytest.approx(target - target.mean(axis=1, keepdims=True), abs=1e-6)


@pytest.mark.parametrize("jac", [both_jac, "2-point"])
def test_float32(jac):
    def single(x):
        assert x.dtype == np.float32
        return both(x)

    result = hs71(NonlinearConstraint(single, [25, 40], [np.inf, 40], jac), x0=X0.astype(np.float32))
    assert result.success and result.maxcv < 1e-4 and result.fun == pytest.approx(F_STAR, rel=1e-5)


def test_tolerances():
    def run(**options):
        result = lmoq(rosen, np.zeros(30), jac=rosen_der, constraints=LinearConstraint(np.ones(30), 9, 9), **options)
        assert result.success and result.maxcv < 1e-13 and result.message.count("gradient is") < 2
        return result.nfev, abs(result.jac - result.multipliers[0]).max()

    default, loose, tight = run(), run(gtol=0.1), run(tol=1e-7)
    assert loose[0] < default[0] < tight[0] and run(ftol=1e-3)[0] < default[0]
    assert run(gtol=0)[1] < 1e-9
    assert loose[1] <= 0.1 and tight[1] <= 1e-7 < default[1]


def test_observers_see_one_run(capsys):
    seen = []
    result = hs71(
        method=bfgs,
        callback=lambda intermediate_result: seen.append(intermediate_result),
        history=True,
        disp=True,
        return_all=True,
    )
    assert [each.nit for each in seen] == list(range(1, result.nit + 1))
    assert all(each.fun == cost(each.x)[0] for each in seen)
    assert np.array_equal(result.allvecs, [X0, *(each.x for each in seen)]) and np.array_equal(seen[-1].x, result.x)
    for column in ("nit", "fun", "nfev", "maxcv"):
        assert result.history[column][1:].tolist() == [each[column] for each in seen]
    assert result.nfev == hs71(method=bfgs).nfev
    shown = capsys.readouterr()
    assert "maxcv=" in shown.err and shown.out.count("violation") == 1


def assert_same_run(resumed, whole):
    assert np.array_equal(resumed.x, whole.x) and np.array_equal(resumed.multipliers, whole.multipliers)
    assert (resumed.nit, resumed.message) == (whole.nit, whole.message)


@pytest.mark.parametrize("budget", ["maxiter", "maxfun"])
@pytest.mark.parametrize("differences", [False, True])
def test_a_run_that_is_cut_short_anywhere_goes_on_exactly(budget, differences):
    problem = {"constraints": stacked("2-point"), "fun": value_only, "jac": None} if differences else {}
    whole, counted = hs71(**problem, history=True), "nit" if budget == "maxiter" else "nfev"
    for limit in range(1, whole[counted], 1 + whole[counted] // 12):
        part = hs71(**problem, history=True, **{budget: limit})
        assert part.status == 1 and part[counted] <= limit and part.fun == value_only(part.x)
        resumed = hs71(**problem, history=True, resume=pickle.loads(pickle.dumps(part)))
        if differences and part.state.core["gradient"] != "jac":  # the last verdict may be measured again
            assert resumed.success and resumed.nit >= whole.nit and resumed.nfev >= whole.nfev
            assert resumed.x == pytest.approx(whole.x, abs=1e-6)
        else:
            assert_same_run(resumed, whole)
            assert np.array_equal(resumed.history["maxcv"], whole.history["maxcv"])
    assert hs71(**problem, **{budget: whole[counted]}).success


def test_the_time_limit_and_the_callback_end_the_whole_run():
    def stop(intermediate_result):
        if intermediate_result.nit == 12:
            raise StopIteration

    assert hs71(maxtime=0).status == 1
    part = hs71(callback=stop)
    assert (part.status, part.nit) == (99, 12)
    assert_same_run(hs71(resume=part), hs71())


@pytest.mark.parametrize("failing_call", [9, 20, 30, -1])
def test_a_checkpoint_survives_an_exception(tmp_path, failing_call):
    whole, calls, path = hs71(), count(1), tmp_path / "run.npz"

    def fragile(x):
        if next(calls) == failing_call % (whole.nfev + 1):
            raise KeyboardInterrupt
        return cost(x)

    with pytest.raises(KeyboardInterrupt):
        hs71(fun=fragile, checkpoint=path, resume=path)
    resumed = hs71(checkpoint=path, resume=path)
    assert_same_run(resumed, whole)
    assert whole.nfev < resumed.nfev < whole.nfev + 12
    assert_same_run(hs71(x0=whole.x, resume=path), whole)


def test_the_core_is_enough_to_go_on_from_and_is_checked(tmp_path):
    part, path = hs71(maxiter=15), tmp_path / "run.npz"
    resumed = hs71(resume=OptimizeResult(state=Snapshot(part.state.core, {})))
    assert resumed.success and resumed.nit > 15 and resumed.x == pytest.approx(X_STAR, abs=1e-5)
    for penalties in (np.ones(3), -np.ones(2)):
        archive.save(Snapshot(part.state.core | {"constraints.penalties": penalties}, {}), path)
        with pytest.raises(ValueError, match="penalties"):
            hs71(resume=path)
    assert not any("constraints" in key for key in hs71([]).state.fields())


def test_a_changed_problem_starts_warm():
    first, changed = hs71(), NonlinearConstraint(both, [25.1, 40], [np.inf, 40], both_jac)
    warm, cold = hs71(changed, resume=first), hs71(changed)
    assert warm.success and warm.x == pytest.approx(cold.x, abs=1e-5) and warm.nfev < cold.nfev
    fewer = hs71(NonlinearConstraint(np.prod, 25, np.inf), resume=first)
    assert fewer.success and fewer.fun < first.fun
    assert hs71([], resume=first).x.tolist() == [1, 1, 1, 1]
    assert nearest([0, 1], LinearConstraint([1, 1], 3), resume=nearest([0, 1], [])).x == pytest.approx([1, 2])


def test_workers_take_the_differences_of_f():
    shared = []
    result = hs71(fun=value_only, jac=None, workers=lambda f, changes: shared.extend(changes) or map(f, changes))
    assert len(shared) > 0.7 * result.nfev
    assert_same_run(result, hs71(fun=value_only, jac=None))


def test_a_large_simplex():
    target = np.random.default_rng(0).normal(size=5000)
    shift = np.max((np.cumsum(np.sort(target)[::-1]) - 1) / np.arange(1, 5001))
    result = nearest(target, LinearConstraint(np.ones(5000), 1, 1), np.full(5000, 2e-4), bounds=Bounds(0, np.inf))
    assert result.success and result.nfev < 400 and result.maxcv < 1e-14
    assert result.x == pytest.approx(np.maximum(target - shift, 0), abs=1e-3)


@pytest.mark.parametrize("form", ["linear", "pattern"])
def test_many_sparse_inequalities_are_never_made_dense(form):
    size = 2000
    target = np.arange(size) + np.random.default_rng(0).normal(0, 3, size)
    rises = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(size - 1, size))
    by_pattern = NonlinearConstraint(np.diff, 0, np.inf, finite_diff_jac_sparsity=rises)
    tracemalloc.start()
    result = nearest(
        target, [LinearConstraint(rises, 0) if form == "linear" else by_pattern, LinearConstraint(np.ones(size), 0)]
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.success and result.maxcv < 1e-9 and peak < 2 * size**2
    assert result.fun == pytest.approx(np.sum((isotonic_regression(target).x - target) ** 2), rel=1e-5)

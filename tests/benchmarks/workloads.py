"""Problems of the kinds that users bring, and what learning their structure gains and costs."""

import time
import tracemalloc
from dataclasses import replace
from typing import NamedTuple

import numdifftools
import numpy as np
import workloads_models
import workloads_physics
import workloads_tuned as tuned
from race import SOLVERS, Spent, descend, geometric_mean, heat, resolution, solve, table
from scipy.optimize import OptimizeResult
from workloads_parts import shuffled

from scipy_nesterov import lmoq

GROUPS = {"Held out": workloads_physics.WORKLOADS + workloads_models.WORKLOADS, "Tuned on": tuned.WORKLOADS}
BUDGET = 1500


class Timed(NamedTuple):
    result: OptimizeResult
    seconds: float
    own_seconds: float  # outside the objective


def timed(method, problem, **options):
    inside = 0.0

    def fun(x):
        nonlocal inside
        began = time.perf_counter()
        pair = problem.fun(x)
        inside += time.perf_counter() - began
        return pair

    began = time.perf_counter()
    result = solve(method, problem, fun, **options)
    seconds = time.perf_counter() - began
    return Timed(result, seconds, seconds - inside)


def fastest(problem, entrants, rounds):
    """The best run of each (method, options), taken in turn. The rounds end early once they have taken two seconds."""
    runs = []
    while len(runs) < rounds and sum(run.seconds for turn in runs for run in turn) < 2:
        runs.append([timed(method, problem, **options) for method, options in entrants])
    return [min(own, key=lambda run: run.seconds) for own in zip(*runs, strict=True)]


def check_gradient_along_a_line(problem):
    direction = 1e-3 * np.random.default_rng(0).uniform(0, 1, problem.x0.size)
    x = problem.x0 + direction
    slope = numdifftools.Derivative(lambda t: problem.fun(x + t * direction)[0], step=1e-3)(0.0)
    np.testing.assert_allclose(problem.fun(x)[1] @ direction, slope, rtol=1e-4, err_msg=problem.name)


def ending_at(line, problem):
    """For `descend`: the problem allows no more calls once f is this low."""
    lowest = np.inf

    def fun(x):
        nonlocal lowest
        if lowest <= line:
            raise Spent
        f, g = problem.fun(x)
        lowest = np.fmin(lowest, f)
        return f, g

    return replace(problem, fun=fun)


def race(problem):
    """`heat`, but `lmoq` is stopped once it is as low as L-BFGS-B ends, since it has then crossed the line."""
    theirs = descend(SOLVERS["L-BFGS-B"], problem, BUDGET)[0]
    line = theirs[-1] + 0.5e-6 * resolution(theirs[0], theirs[-1])
    return heat(descend(SOLVERS["lmoq"], ending_at(line, problem), BUDGET)[0], theirs)


def compare(problem):
    """A row of the table; L-BFGS-B's three costs over ours; and whether we end higher, on defaults and in the race."""
    check_gradient_along_a_line(problem)
    (ours, seconds, _), (theirs, peer_seconds, _) = fastest(problem, [(lmoq, {}), ("L-BFGS-B", {})], rounds=3)
    gap = (ours.fun - theirs.fun) / resolution(problem.fun(problem.x0)[0], min(ours.fun, theirs.fun))
    ends = "level" if abs(gap) <= 1e-6 else f"{'higher' if gap > 0 else 'lower'} by {abs(gap):.0e}"
    calls, peer_calls, lower = race(problem)
    row = [
        problem.name,
        f"{problem.x0.size:,}",
        f"{ours.nfev:,}{'' if ours.success else ' (failed)'} / {theirs.nfev:,}{'' if theirs.success else ' (failed)'}",
        f"{seconds:.3f} / {peer_seconds:.3f}",
        ends,
        f"{calls:,} / {peer_calls:,}{', ends higher' if lower < 0 else ''}",
    ]
    return row, (theirs.nfev / ours.nfev, peer_seconds / seconds, peer_calls / calls), (gap > 1e-6, lower < 0)


def workloads(folder):
    summary, tables = [], []
    for group, makers in GROUPS.items():
        rows, ratios, higher = zip(*(compare(make()) for make in makers), strict=True)
        calls, seconds, common = (f"{geometric_mean(r):.2f} ({np.median(r):.2f})" for r in np.transpose(ratios))
        on_defaults, in_the_race = np.sum(higher, axis=0)
        summary.append([group, len(rows), calls, seconds, on_defaults, common, in_the_race])
        header = [group, "n", "Calls on defaults", "Seconds on defaults", "`lmoq` ends", "Calls to a common value"]
        tables.append(table(header, rows))
    header = ["Geometric mean (median)", "Workloads", "Calls on defaults", "Seconds on defaults", "Ends higher"]
    return "\n".join([table([*header, "Calls to a common value", "Ends higher"], summary), *tables])


def no_harm(folder):
    hidden = (tuned.deblurring, tuned.obstacle, tuned.tomography, tuned.multinomial, tuned.spin_couplings)
    plain = (*tuned.UNSTRUCTURED, workloads_models.ranking, workloads_models.portfolio)
    rows, ratios = [], []
    for problem in [*(make() for make in plain), *(shuffled(make()) for make in hidden)]:
        auto, diagonal = fastest(problem, [(lmoq, {}), (lmoq, {"preconditioner": "diagonal"})], rounds=9)
        assert auto.result.success and diagonal.result.success, problem.name
        ratios.append((auto.result.nfev / diagonal.result.nfev, auto.own_seconds / diagonal.own_seconds))
        calls = f"{auto.result.nfev} / {diagonal.result.nfev}", f"{ratios[-1][0]:.2f}"
        times = f"{1e3 * auto.own_seconds:.1f} / {1e3 * diagonal.own_seconds:.1f}", f"{ratios[-1][1]:.2f}"
        rows.append([problem.name, f"{problem.x0.size:,}", *calls, *times])
    for name, average in (("Geometric mean", geometric_mean), ("Worst", max)):
        calls, seconds = (f"{average(column):.2f}" for column in np.transpose(ratios))
        rows.append([f"**{name}**", "", "", calls, "", seconds])
    return table(["Workload", "n", "Calls", "Ratio", "Solver's milliseconds", "Ratio"], rows)


def scaling(folder):
    rows = []
    for side in (100, 200, 300, 500, 1000):
        problem, size = tuned.minimal_surface(side), side**2
        ((result, seconds, own_seconds),) = fastest(problem, [(lmoq, {})], rounds=3)
        assert result.success, side
        calls, per_call = result.nfev, own_seconds / result.nfev
        del result
        tracemalloc.start()
        solve(lmoq, problem, problem.fun)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        peer = timed("L-BFGS-B", problem) if side <= 300 else None
        ours = calls, f"{seconds:.2f}", f"{1e3 * per_call:.2f}", f"{1e9 * per_call / size:.0f}"
        theirs = (f"{peer.result.nfev:,}", f"{peer.seconds:.2f}") if peer else ("", "")
        rows.append([f"{side:,}²", *ours, f"{peak / 1e6:.0f}", f"{peak / (8 * size):.0f}", *theirs])
    header = ["Grid", "Calls", "Seconds", "Solver's ms a call", "Its ns a variable", "Peak MB", "Peak vectors"]
    return table([*header, "L-BFGS-B's calls", "Its seconds"], rows)

"""Constrained problems beside SLSQP and trust-constr: CUTEst's small ones, and five large ones."""

import os
import pickle
import signal
import subprocess
import sys
import time
import tracemalloc
import zlib
from collections import Counter
from functools import cache, lru_cache

import constrained_problems
import jax
import numpy as np
import scipy
from constrained_problems import FEASIBLE, LARGE, Problem
from cutest import CACHE
from jax import export
from jax.flatten_util import ravel_pytree
from race import Spent, geometric_mean, table
from scipy.optimize import Bounds, NonlinearConstraint, minimize
from tqdm import tqdm

from scipy_nesterov import lmoq

MOST_VARIABLES, SIZE = 100, 5000
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
SMALL_SECONDS, LARGE_SECONDS = 10, 60
RIVALS = ("SLSQP", "trust-constr")


def catalogue():
    """Cached, because importing sif2jax and tracing its problems takes minutes."""
    path = CACHE / "constrained.pickle"
    if not path.exists():
        import sif2jax

        entries = {}
        for p in sif2jax.constrained_minimisation_problems:
            if (x0 := np.asarray(p.y0, float)).size > MOST_VARIABLES:
                continue

            def values(y, p=p):
                return ravel_pytree((p.objective(y, p.args), p.constraint(y)))[0]

            both = jax.jit(lambda y, values=values: jax.numpy.column_stack([values(y), jax.jacfwd(values)(y)]))
            shape = jax.ShapeDtypeStruct(x0.shape, x0.dtype)
            equalities = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(p.constraint, shape)[0]))
            bounds = p.bounds and tuple(np.asarray(side, float) for side in p.bounds)
            known = None if p.expected_objective_value is None else float(p.expected_objective_value)
            entries[p.name] = export.export(both)(shape).serialize(), x0, bounds, equalities, known
        path.write_bytes(pickle.dumps(entries))
    return pickle.loads(path.read_bytes())


@cache
def problems():
    def build(blob, x0, bounds, equalities):
        exported = export.deserialize(blob)
        compiled = jax.jit(exported.call)
        recent = lru_cache(1)(lambda key: np.asarray(compiled(np.frombuffer(key))))

        def part(rows, columns):
            return lambda x: recent(x.tobytes())[rows, columns].copy()

        f, g, count = part(0, 0), part(0, slice(1, None)), exported.out_avals[0].shape[0]
        kinds = (slice(1, 1 + equalities), 0), (slice(1 + equalities, count), np.inf)
        constraints = [
            NonlinearConstraint(part(rows, 0), 0, upper, part(rows, slice(1, None)))
            for rows, upper in kinds
            if rows.stop > rows.start
        ]
        start = np.clip(x0, *bounds) if bounds else x0
        return Problem(lambda x: (float(f(x)), g(x)), start, bounds and Bounds(*bounds), constraints)

    return {name: build(*entry[:4]) for name, entry in sorted(catalogue().items())}


def half(name):
    return zlib.crc32(name.encode()) % 2


def outcome(problem, method):
    """The verdict, the value reached if it is feasible, and the calls."""
    # trust-constr factorises a matrix with a row for each constraint, which for thousands takes hours if it is dense.
    many = method == "trust-constr" and sum(len(c.fun(problem.x0)) for c in problem.constraints) > 200
    try:
        result = problem.solve(method, SMALL_SECONDS, **{"sparse_jacobian": True} if many else {})
    except Spent:
        return "Failure", np.inf, 0
    except (ValueError, np.linalg.LinAlgError):  # trust-constr, on a value that is not finite or too many equalities
        if method not in RIVALS:
            raise
        return "Failure", np.inf, 0
    f = problem.fun(result.x)[0] if problem.violation(result.x) <= FEASIBLE else np.inf
    if not result.success:
        return "Failure", f, result.calls
    if f == np.inf:
        return "Infeasible success", f, result.calls
    return "False success" if is_improvable(problem, result.x, f) else "Solved", f, result.calls


def tolerance(f):
    return 1e-4 * max(abs(f), 1e-2)


def is_improvable(problem, x, f):
    """Whether SLSQP, with a tight tolerance, finds a lower feasible point nearby."""
    reach, box = 0.1 * np.maximum(abs(x), 1), problem.bounds or Bounds()
    near = Bounds(np.clip(x - reach, box.lb, box.ub), np.clip(x + reach, box.lb, box.ub))
    start = np.clip(x + 1e-3 * reach * np.random.default_rng(0).uniform(-1, 1, len(x)), near.lb, near.ub)
    end = Problem(problem.fun, start, near, problem.constraints).solve("SLSQP", ftol=1e-13, maxiter=200).x
    return problem.violation(end) <= max(problem.violation(x), 1e-10) and problem.fun(end)[0] < f - tolerance(f)


def outcomes(method):
    """A rival's are kept for as long as SciPy's version is the same. They involve no timing."""
    path = CACHE / f"constrained-{method}-{scipy.__version__}.pickle"
    if method in RIVALS and path.exists():
        return pickle.loads(path.read_bytes())
    found = {name: outcome(p, method) for name, p in tqdm(problems().items(), disable=None, leave=False)}
    if method in RIVALS:
        path.write_bytes(pickle.dumps(found))
    return found


def constrained(folder):
    found = {"lmoq": outcomes(lmoq)} | {rival: outcomes(rival) for rival in RIVALS}
    words, rows = ["Solved", "False success", "Infeasible success", "Failure"], []
    lowest = {name: min(each[name][1] for each in found.values()) for name in problems()}
    for title, halves in (("All", (0, 1)), ("Half 0", (0,)), ("Half 1", (1,))):
        names = [name for name in problems() if half(name) in halves]
        for solver, each in found.items():
            tally = Counter(each[name][0] for name in names)
            solved = [name for name in names if each[name][0] == "Solved"]
            best = sum(each[name][1] <= lowest[name] + tolerance(lowest[name]) for name in solved)
            both = [name for name in solved if found["lmoq"][name][0] == "Solved"]
            ratio = geometric_mean([each[name][2] / found["lmoq"][name][2] for name in both])
            calls = np.median([each[name][2] for name in solved])
            rows.append([f"{title} ({len(names)})", solver, *map(tally.__getitem__, words), best, f"{calls:.0f}"])
            rows[-1].append(f"{ratio:.2f}")
    header = ["Set", "Solver", *words, "Solved at the lowest value", "Median calls", "Calls over lmoq's, if both solve"]
    return table(header, rows)


def lower_bound(problem, result):
    """By weak duality, the minimum of the plain Lagrangian over the box, whatever the multipliers."""

    def lagrangian(x):
        f, g = problem.fun(x)
        for c, multipliers in zip(problem.constraints, result.multipliers, strict=True):
            values, rows = (c.fun(x), c.jac(x)) if hasattr(c, "fun") else (c.A @ x, c.A)
            limits = np.where(multipliers > 0, c.lb, np.where(multipliers < 0, c.ub, 0))
            f, g = f - multipliers @ (values - limits), g - multipliers @ rows
        return f, g

    options = {"ftol": 0, "gtol": 0, "maxfun": 2000}
    return minimize(lagrangian, result.x, jac=True, method="L-BFGS-B", bounds=problem.bounds, options=options).fun


def rival_seconds(name, rival, line):
    """In a process of its own, since one iteration may take minutes."""
    script = [sys.executable, constrained_problems.__file__, name, str(SIZE), rival, repr(line), str(LARGE_SECONDS)]
    child = subprocess.run(script, stdout=subprocess.PIPE, text=True, env=os.environ | ONE_THREAD, check=False)
    if child.returncode not in (0, -signal.SIGPROF):
        child.check_returncode()
    return float(child.stdout or np.inf)


def timed(problem):
    began = time.process_time()
    return problem.solve(lmoq), time.process_time() - began


def peak_megabytes(problem):
    tracemalloc.start()
    problem.solve(lmoq)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def large_constrained(folder):
    races, growth = [], []
    for name, build in LARGE.items():
        problem, larger = build(SIZE), build(10 * SIZE)
        (result, seconds), (big_result, big_seconds) = timed(problem), timed(larger)
        bound = lower_bound(problem, result)
        scale = min(abs(bound), abs(problem.fun(problem.x0)[0] - bound))
        theirs = [rival_seconds(name, rival, float(bound + 1e-4 * scale)) for rival in RIVALS]
        gap, violation = (result.fun - bound) / scale, problem.violation(result.x)
        is_solved = result.success and violation <= FEASIBLE and gap <= 1e-4
        ratio = f"{'' if min(theirs) < np.inf else 'over '}{min(*theirs, LARGE_SECONDS) / seconds:.0f}"
        ours = [sum(map(len, result.multipliers)), result.calls, f"{gap:.0e}", f"{violation:.0e}", f"{seconds:.2f} s"]
        shown = [f"{each:.1f} s" if each < np.inf else "not reached" for each in theirs]
        races.append([name, *ours, *shown, ratio if is_solved else "not solved"])
        per_call, peaks = (
            (seconds / result.calls, big_seconds / big_result.calls),
            map(peak_megabytes, (problem, larger)),
        )
        growth.append([name, big_result.success, big_result.calls])
        for unit, (small, big) in (("ms", 1e3 * np.array(per_call)), ("MB", peaks)):
            growth[-1].append(f"{small:.1f} → {big:.1f} {unit} ({big / small:.1f} times)")
    first = table(["Problem", "Rows", "Calls", "Gap", "Violation", "lmoq", *RIVALS, "Times faster"], races)
    return f"{first}\n{table([f'At {10 * SIZE:,} variables', 'Success', 'Calls', 'Time a call', 'Memory'], growth)}"

"""Calls and verdicts on CUTEst (Gould, Orban and Toint), as ported to JAX by sif2jax. n ≤ 10,000."""

import pickle
import zlib
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax
import numpy as np
from jax import export
from matplotlib.figure import Figure
from race import HARD, SOLVERS, Problem, calls_to, descend, geometric_mean, heat, resolution, solve, table, unstopped
from tqdm import tqdm

from scipy_nesterov import bfgs, lbfgs, lmoq, lnaq, moq, naq

LEFT_OUT = {"DMN15102LS", "DMN15103LS", "CHARDIS0", "INDEF"}  # slow to evaluate, or unbounded
CACHE = Path.home() / ".cache" / f"cutest-jax-{jax.__version__}"
RACERS = SOLVERS | {"SciPy BFGS": unstopped("BFGS"), "lmoq, as published": unstopped(lmoq, variant="paper")}
RACERS |= {method.__name__: unstopped(method) for method in (lbfgs, lnaq, moq, naq, bfgs)}

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)
jax.config.update("jax_compilation_cache_dir", str(CACHE / "compiled"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def catalogue():
    """Cached, because importing sif2jax and tracing its problems takes minutes."""
    path = CACHE / "problems.pickle"
    if not path.exists():
        import sif2jax

        entries = {}
        for p in (*sif2jax.unconstrained_minimisation_problems, *sif2jax.bounded_minimisation_problems):
            x0, bounds = np.asarray(p.y0, float), getattr(p, "bounds", None)
            if x0.size <= 10_000 and p.name not in LEFT_OUT:
                bounds = bounds and tuple(np.asarray(side, float) for side in bounds)
                fused = jax.jit(jax.value_and_grad(lambda y, p=p: p.objective(y, p.args)))
                blob = export.export(fused)(jax.ShapeDtypeStruct(x0.shape, x0.dtype)).serialize()
                entries[p.name] = blob, np.clip(x0, *bounds) if bounds else x0, bounds
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(entries))
    return pickle.loads(path.read_bytes())


@cache
def problems():
    def wrap(compiled):
        def fun(x):
            f, g = compiled(x)
            return float(f), np.array(g)

        return fun

    return {
        name: Problem(name, wrap(jax.jit(export.deserialize(blob).call)), x0, bounds)
        for name, (blob, x0, bounds) in sorted(catalogue().items())
    }


def names(bounded, most=10_000):
    return [name for name, p in problems().items() if bool(p.bounds) == bounded and p.x0.size <= most]


@cache
def trace(racer, name):
    return descend(RACERS[racer], problems()[name])[0]


def heats(ours, theirs, chosen):
    progress = tqdm(chosen, f"{ours} against {theirs}", disable=None, leave=False)
    return {name: result for name in progress if (result := heat(trace(ours, name), trace(theirs, name)))}


def summary(ours, theirs, chosen):
    results = heats(ours, theirs, chosen)
    calls, peer_calls, lower = np.array(list(results.values())).T
    ratios = peer_calls / calls
    # Four letters keep a family, such as DIXMAAN*, inside one half.
    half = np.array([zlib.crc32(name[:4].encode()) % 2 for name in results])
    means = [
        geometric_mean(ratios[part]) for part in (..., np.maximum(calls, peer_calls) >= HARD, half == 0, half == 1)
    ]
    figures = [f"{value:.2f}" for value in (means[0], np.median(ratios), *means[1:])]
    return [ours, theirs, len(ratios), *figures, sum(ratios < 0.5), f"{sum(lower > 0)} : {sum(lower < 0)}"]


def losses(chosen):
    results = heats("lmoq", "L-BFGS-B", chosen).items()
    costly = [f"{name} ({calls} against {peer})" for name, (calls, peer, _) in results if calls > 2 * peer]
    higher = [name for name, (_, _, lower) in results if lower < 0]
    listed = [", ".join(found) or "none" for found in (costly, higher)]
    return "`lmoq` needs over twice L-BFGS-B's calls on {}. It ends higher on {}.\n".format(*listed)


def draw_profile(axes, racers, chosen):
    """Dolan and Moré's profile, for reaching the lowest value that any solver found."""
    costs = []
    for name in chosen:
        traces = [trace(racer, name) for racer in racers]
        start, best = traces[0][0], min(values[-1] for values in traces)
        if -1e20 < best < start < np.inf:
            costs.append([calls_to(values, best + 1e-6 * resolution(start, best)) for values in traces])
    factors = np.geomspace(1, 32, 200)
    for racer, ratios in zip(racers, (costs / np.min(costs, axis=1, keepdims=True)).T, strict=True):
        axes.plot(factors, (ratios[:, None] <= factors).mean(axis=0), label=racer)
    axes.set_xscale("log", base=2)
    axes.set(xlabel="calls, as a multiple of the fewest", ylabel="share of problems solved", ylim=(0, 1))
    axes.legend(loc="lower right")


def calls(folder):
    header = ["Solver", "Against", "Problems", "Mean", "Median", "Hard", "Half 0", "Half 1", "Twice as costly"]
    header.append("Ends lower : higher")
    figure, text = Figure(figsize=(11, 4.2), layout="constrained"), ""
    for title, axes in zip(("Unconstrained", "Bounded"), figure.subplots(1, 2), strict=True):
        chosen = names(title == "Bounded")
        racers = [racer for racer in SOLVERS if title != "Bounded" or racer != "CG_DESCENT"]
        rows = [summary("lmoq", racer, chosen) for racer in racers[1:]]
        rows += [summary(racer, "L-BFGS-B", chosen) for racer in ("lbfgs", "lnaq")]
        text += f"**{title}**\n\n{table(header, rows)}\n{losses(chosen)}\n"
        draw_profile(axes, racers, chosen)
        axes.set_title(title)
    small = ("lmoq", "moq", "naq", "bfgs", "lmoq, as published")
    rows = [summary(racer, "SciPy BFGS", names(False, 200)) for racer in small]
    figure.savefig(folder / "profiles.png", dpi=110)
    return f"{text}**Unconstrained, n ≤ 200**\n\n{table(header, rows)}\n![Performance profiles](results/profiles.png)\n"


def verdict(method, problem, jac):
    """Run on default options, then see whether L-BFGS-B or lmoq can still go lower from the answer."""
    count = Counter()

    def counted(x):
        count["calls"] += 1
        return problem.fun(x) if jac else problem.fun(x)[0]

    result = solve(method, problem, counted, jac)
    (start, slope), reached = problem.fun(problem.x0), problem.fun(result.x)[0]
    onward, flat = replace(problem, x0=result.x), 1e-9 * min(1.0, abs(slope).max())
    best = min(reached, *(descend(SOLVERS[judge], onward, 500, flat)[0, -1] for judge in ("L-BFGS-B", "lmoq")))
    gain, size = reached - best, resolution(start, best)
    if result.success:
        return "Solved" if gain <= 1e-4 * size else "False success", count["calls"]
    if result.status == 1:
        return "Wasted budget" if gain <= 1e-10 * size else "Honest failure", count["calls"]
    return "False failure" if gain <= 1e-6 * size else "Honest failure", count["calls"]


def verdicts(folder):
    words, rows = ["Solved", "False success", "False failure", "Wasted budget", "Honest failure"], []
    sets = {"Unconstrained": names(False), "Bounded": names(True), "No gradient, n ≤ 20": names(False, 20)}
    for title, chosen in sets.items():
        finite = [p for p in map(problems().get, chosen) if np.isfinite(p.fun(p.x0)[0])]
        ours, theirs = (
            [verdict(method, p, "gradient" not in title) for p in tqdm(finite, title, disable=None, leave=False)]
            for method in (lmoq, "L-BFGS-B")
        )
        ratio = geometric_mean([b[1] / a[1] for a, b in zip(ours, theirs, strict=True) if a[0] == b[0] == "Solved"])
        for solver, results, last in (("lmoq", ours, f"{ratio:.2f}"), ("L-BFGS-B", theirs, "1")):
            tally = Counter(word for word, _ in results)
            rows.append([title, solver, *(tally[word] for word in words), last])
    return table(["Set", "Solver", *words, "Ratio of calls where both solve"], rows)

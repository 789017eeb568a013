"""The solvers' own time and memory, beside SciPy's, on the chained Rosenbrock function."""

import contextlib
import os
import subprocess
import sys
import time
import timeit
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from race import NO_STOPPING, Spent, table
from scipy.optimize import Bounds, basinhopping, minimize

from scipy_nesterov import bfgs, lag, lagp, lbfgs, lmoq, lnaq, mag, moq, naq, slagp

PEER = "L-BFGS-B"


def rosenbrock(x, with_gradient=True):
    valley, offset = x[1:] - x[:-1] ** 2, 1 - x[:-1]
    f = 100 * np.sum(valley**2) + np.sum(offset**2)
    if not with_gradient:
        return f
    g = np.zeros(x.size)
    g[1:] = 200 * valley
    g[:-1] -= 400 * valley * x[:-1] + 2 * offset
    return f, g


def per_call(method, size, box=False, jac=True, budget=60, callback=None, **options):
    """Seconds outside the objective, from its first call on."""
    inside, calls, first = 0.0, 0, 0.0

    def fun(x, *batch):
        nonlocal inside, calls, first
        if calls == budget:
            raise Spent
        began = time.perf_counter()
        out = rosenbrock(x, jac is True)
        first, calls, inside = first or began, calls + 1, inside + time.perf_counter() - began
        return out

    x0 = np.random.default_rng(0).uniform(-1.5, 0.5, size)
    bounds = Bounds(np.full(size, -2.0), np.where(np.arange(size) % 3, 2.0, 0.6)) if box else None
    options |= {"gtol": 0} if method == "BFGS" else NO_STOPPING
    with contextlib.suppress(Spent):
        minimize(fun, x0, jac=jac, method=method, bounds=bounds, callback=callback, options=options)
    return (time.perf_counter() - first - inside) / calls


def fastest(rounds, *timers):
    """In turn, so that a slow spell of the machine falls on all alike."""
    return np.min([[timer() for timer in timers] for _ in range(rounds)], axis=0)


def shown(seconds):
    return f"{seconds * 1e6:.3g} µs" if seconds < 9.995e-4 else f"{seconds * 1e3:,.{int(seconds < 0.1)}f} ms"


def compared(rounds, ours, theirs):
    return speed(*fastest(rounds, ours, theirs))


def speed(seconds, peer_seconds):
    return f"{shown(seconds)} / {shown(peer_seconds)} = **{peer_seconds / seconds:.2f}**"


def traced(method, size):
    """The time per call, and the peak memory in vectors."""
    tracemalloc.start()
    seconds = per_call(method, size)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / (8 * size)


def overhead(folder):
    def memory(ours, theirs):
        return f"{ours[1]:.1f} / {theirs[1]:.1f}"

    rows = []
    for power, rounds in zip(range(1, 7), (40, 40, 40, 15, 5, 2), strict=True):
        size = 10**power
        times = [compared(rounds, *(partial(per_call, m, size, box) for m in (lmoq, PEER))) for box in (False, True)]
        rows.append([f"{size:,}", *times, memory(traced(lmoq, size), traced(PEER, size)) if power in (4, 5) else ""])
    ours, theirs = traced(lmoq, 10**7), traced(PEER, 10**7)
    rows.append([f"{10**7:,}", speed(ours[0], theirs[0]), "", memory(ours, theirs)])
    return table(["n", "No bounds", "Bounds", "Peak memory, in vectors"], rows)


def in_new_process(code, **environment):
    command = [sys.executable, "-c", code]
    return float(subprocess.check_output(command, env=os.environ | environment, cwd=Path(__file__).parent))


@contextlib.contextmanager
def busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def threads(folder):
    def timed(method, size, count):
        code = f"from own_time import *; print(min(per_call({method}, {size}) for _ in range(3)))"
        return shown(in_new_process(code, OPENBLAS_NUM_THREADS=str(count)))

    rows = []
    for size in (10**4, 10**5):
        for method in ("lmoq", "PEER"):
            quiet = [timed(method, size, count) for count in (1, os.cpu_count())]
            with busy_process():
                rows.append([f"{size:,}", method.replace("PEER", PEER), *quiet, timed(method, size, os.cpu_count())])
    return table(["n", "Solver", "One thread", "Default threads", "Default threads, beside a busy process"], rows)


def methods(folder):
    needs = {mag: {"eta": 1e-4}, lag: {"eta": 1e-4}, lagp: {"f_star": 0}}
    rows = []
    for method in (lmoq, lnaq, lbfgs, mag, lag, lagp, slagp, PEER, moq, naq, bfgs, "BFGS"):
        sizes = (10, 2000) if method in (moq, naq, bfgs, "BFGS") else (10, 100_000)
        common = {"n_samples": 10_000} if method is slagp else {"budget": 12} if method == "BFGS" else {}
        variants = [{}] if isinstance(method, str) else [{}, {"variant": "paper", **needs.get(method, {})}]
        times = [
            shown(*fastest(15 if size == 10 else 2, partial(per_call, method, size, **common, **variant)))
            for variant in variants
            for size in sizes
        ]
        rows.append([getattr(method, "__name__", f"SciPy {method}"), f"{sizes[1]:,}", *times, "", ""][:6])
    return table(["Method", "Large n", "n = 10", "Large", "Paper, n = 10", "Paper, large"], rows)


def interfaces(folder):
    def both(rounds, size, ours=(), theirs=(), **common):
        timers = (partial(per_call, m, size, **common | dict(own)) for m, own in ((lmoq, ours), (PEER, theirs)))
        return compared(rounds, *timers)

    def hopping(method):
        def bumpy(x):
            return np.sum(x**2 - 3 * np.cos(2 * x))

        hop = partial(basinhopping, bumpy, np.full(4, 3.0), 300, minimizer_kwargs={"method": method}, seed=0)
        return timeit.timeit(hop, number=1)

    def product(method, size):
        x0 = np.linspace(-1, 0, size)
        operator = minimize(rosenbrock, x0, jac=True, method=method, options={"maxiter": 30}).hess_inv
        return lambda: timeit.timeit(lambda: operator @ x0, number=10) / 10

    def importing(module, before=""):
        code = f"{before}import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
        return partial(in_new_process, code)

    rows = []
    for size in (10, 100):
        for diff in (None, "3-point", "cs"):
            timing = both(7, size, {"diff": diff}, {"jac": diff}, jac=None, budget=40 * size)
            rows.append([f"Per call, `diff={diff!r}`, n = {size}", timing])
    with ThreadPoolExecutor(1) as pool:
        rows.append(["Per call, `workers=pool.map`, n = 100", both(3, 100, jac=None, budget=2000, workers=pool.map)])
    for size, rounds in ((10, 15), (100_000, 2)):
        timing = both(rounds, size, callback=lambda intermediate_result: None)
        rows.append([f"Per call, with a callback, n = {size:,}", timing])
        rows.append([f"`hess_inv @ v`, n = {size:,}", compared(3, product(lmoq, size), product(PEER, size))])
    rows.append(
        ["300 hops of `basinhopping`, n = 4, no gradient", compared(3, partial(hopping, lmoq), partial(hopping, PEER))]
    )
    extra, base = fastest(3, importing("scipy_nesterov", "import scipy.optimize; "), importing("scipy.optimize"))
    rows.append(["`import scipy_nesterov`", f"{shown(extra)} on top of {shown(base)} for `scipy.optimize`"])
    return table(["Task", "lmoq / L-BFGS-B = speed"], rows)

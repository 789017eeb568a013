"""`minimize_many` beside a loop of L-BFGS-B, each on its default options."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from race import table
from scipy.optimize import Bounds, minimize

from scipy_nesterov import lmoq, minimize_many


@dataclass(frozen=True)
class Task:
    name: str
    rows: Callable  # (x, which)
    one: Callable  # (x, index)
    starts: np.ndarray
    jac: bool = True
    bounds: Bounds | None = None
    turns: int = 1


def acquisition(size, points, seed=0):
    """The logarithm of the expected improvement, under a Matérn 5/2 process that has seen Ackley's function."""
    import torch

    rng = np.random.default_rng(seed)
    seen = torch.tensor(rng.uniform(size=(points, size)))
    scales = torch.tensor(0.25 * size**0.5 * rng.uniform(0.6, 1.6, size))
    u = 4 * seen - 1.5
    y = -20 * torch.exp(-0.2 * u.square().mean(1).sqrt()) - torch.exp(torch.cos(2 * np.pi * u).mean(1))
    y = (y - y.mean()) / y.std()

    def kernel(x):
        r = (5 * ((x[:, None] - seen) / scales).square().sum(-1) + 1e-30).sqrt()
        return (1 + r + r * r / 3) * torch.exp(-r)

    factor = torch.linalg.cholesky(kernel(seen) + 1e-4 * torch.eye(points))
    weights, best = torch.cholesky_solve(y[:, None], factor)[:, 0], y.min()

    def loss(x):
        k = kernel(x)
        deviation = (1 - torch.linalg.solve_triangular(factor, k.T, upper=False).square().sum(0)).sqrt()
        z = (best - k @ weights) / deviation
        # φ(z) + zΦ(z), in a form that does not underflow
        tail = torch.log1p(z * (np.pi / 2) ** 0.5 * torch.special.erfcx(-z / 2**0.5))
        return 0.5 * z * z - tail - deviation.log()

    return multistart(f"log EI in plain PyTorch, n = {size}, {points} points seen", loss, size, turns=2)


def botorch_acquisition(points=60):
    """The same quantity as BoTorch computes it, for Hartmann's function."""
    import torch
    from botorch.acquisition.analytic import LogExpectedImprovement
    from botorch.models import SingleTaskGP
    from botorch.test_functions import Hartmann

    seen = torch.tensor(np.random.default_rng(0).uniform(size=(points, 6)))
    y = Hartmann(negate=True)(seen)[:, None]
    model = SingleTaskGP(seen, y).eval()
    model.covar_module.lengthscale = 0.5
    gain = LogExpectedImprovement(model, y.max())
    return multistart(f"BoTorch's log EI, n = 6, {points} points seen", lambda x: -gain(x[:, None]), 6, turns=1)


def multistart(name, loss, size, turns):
    import torch

    torch.set_num_threads(1)

    def rows(x, which):
        values = loss(x := torch.from_numpy(x).requires_grad_())
        return values.detach().numpy(), torch.autograd.grad(values.sum(), x)[0].numpy()

    def one(x, index):
        values, gradients = rows(x[None].copy(), None)
        return values[0], gradients[0]

    starts = np.random.default_rng(1).uniform(size=(200, size))
    one(starts[0], 0)  # the first call fills caches
    return Task(f"200 starts on {name}", rows, one, starts, bounds=Bounds(0, 1), turns=turns)


def curve_fits(jac, count, seed=0):
    """a · exp(−bt) + c, to 40 noisy samples. The same code serves one vector and a stack of them."""
    rng, t = np.random.default_rng(seed), np.linspace(0, 4, 40)
    a, b, c = rng.uniform([1, 0.5, -1], [5, 3, 1], (count, 3)).T[..., None]
    data = a * np.exp(-b * t) + c + 0.05 * rng.standard_normal((count, len(t)))

    def rows(x, which):
        a, b, c = x.T[..., None]
        decay = np.exp(-b * t)
        misfit = a * decay + c - data[which]
        f = 0.5 * (misfit * misfit).sum(1)
        if not jac:
            return f
        weighted = misfit * decay
        return f, np.column_stack([weighted.sum(1), -(a * weighted * t).sum(1), misfit.sum(1)])

    def one(x, index):
        a, b, c = x
        decay = np.exp(-b * t)
        misfit = a * decay + c - data[index]
        f = 0.5 * (misfit @ misfit)
        return (f, np.array([misfit @ decay, -a * ((misfit * decay) @ t), misfit.sum()])) if jac else f

    name = f"{count:,} curve fits, n = 3, {'with' if jac else 'no'} gradient"
    return Task(name, rows, one, np.tile([1.0, 1.0, 0.0], (count, 1)), jac)


def in_a_loop(task):
    """The final values, and the calls."""
    values, calls = [], 0
    for index, x0 in enumerate(task.starts):
        result = minimize(task.one, x0, index, "L-BFGS-B", task.jac, bounds=task.bounds)
        values.append(result.fun)
        calls += result.nfev
    return np.array(values), calls


def together(task):
    calls = 0

    def counted(x, which):
        nonlocal calls
        calls += 1
        return task.rows(x, which)

    return minimize_many(counted, task.starts, jac=task.jac, bounds=task.bounds).fun, calls


def race(task, clock=time.perf_counter):
    seconds, ends = {together: np.inf, in_a_loop: np.inf}, {}
    for solver in [together, in_a_loop] * task.turns:
        began = clock()
        with np.errstate(all="ignore"):
            ends[solver] = solver(task)
        seconds[solver] = min(seconds[solver], clock() - began)
    (ours, our_calls), (theirs, their_calls) = ends.values()
    first = task.rows(task.starts.copy(), np.arange(len(ours)))
    margin = 1e-6 * ((first[0] if task.jac else first) - np.minimum(ours, theirs))
    return [
        task.name,
        *(f"{spent:.2f} s" for spent in seconds.values()),
        f"{seconds[in_a_loop] / seconds[together]:.1f}",
        f"{our_calls:,} / {their_calls:,}",
        f"{np.sum(ours < theirs - margin)} / {np.sum(theirs < ours - margin)}",
    ]


def equal_alone(task):
    """How many results are, bit for bit, those of `lmoq` on the problem alone."""

    def one(x, index):
        returned = task.rows(x[None], np.array([index]))
        return (returned[0][0], returned[1][0]) if task.jac else returned[0]

    with np.errstate(all="ignore"):
        result = minimize_many(task.rows, task.starts, jac=task.jac)
        alone = (lmoq(one, x0, index, task.jac) for index, x0 in enumerate(task.starts))
        fields = ("x", "fun", "jac", "nit", "nfev", "message")
        return sum(all(np.array_equal(result[key][i], run[key]) for key in fields) for i, run in enumerate(alone))


def many(folder):
    tasks = [botorch_acquisition(), *map(acquisition, (2, 6, 20), (20, 60, 200))]
    tasks += [curve_fits(True, 10_000), curve_fits(False, 2000)]
    header = ["Task", "`minimize_many`", "Loop", "Times as fast", "Calls: ours / loop", "Ends lower: ours / loop"]
    equal = sum(equal_alone(curve_fits(jac, 200)) for jac in (True, False))
    return (
        table(header, map(race, tasks))
        + f"\nOf 400 such fits, half of them with a gradient, {equal:,} equal their runs alone bit for bit.\n"
    )

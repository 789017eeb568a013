"""The L-MoQ paper's experiment: a 5-50-1 network learns the Levy function.

    python docs/examples/levy.py
    python docs/examples/levy.py --full --jax --cache levy-trials --out docs/results

The paper does not describe its training set. The points, scaling, activation and starting weights are our choices.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from experiment import command_line, publish
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.optimize import minimize
from tqdm import tqdm

from scipy_nesterov import lbfgs, lmoq, lnaq, moq

INPUTS, HIDDEN = 5, 50
WEIGHTS = (INPUTS + 2) * HIDDEN + 1  # 351
SHAPES = [(HIDDEN, INPUTS + 1), (HIDDEN,), (1,)]  # the first layer with its biases, the second, and its bias
PEER = "SciPy L-BFGS-B"
SOLVERS = {
    "L-BFGS, as published": (lbfgs, {"variant": "paper"}),
    "L-NAQ, as published": (lnaq, {"variant": "paper"}),
    "L-MoQ, as published": (lmoq, {"variant": "paper"}),
    PEER: ("L-BFGS-B", {"maxcor": 16, "ftol": 0, "maxfun": 10**6}),
    "lmoq": (lmoq, {}),
    "lmoq, told its shapes": (lmoq, {"shapes": SHAPES}),
    "moq": (moq, {}),
}


def levy(x: NDArray) -> NDArray:
    ripple = 10 * np.sin(np.pi * x) ** 2
    return np.pi / len(x) * (((x[:-1] - 1) ** 2 * (1 + ripple[1:])).sum(0) + ripple[0] + (x[-1] - 1) ** 2)


def forward(xp: Any, w: NDArray, inputs: NDArray, targets: NDArray) -> tuple[NDArray, NDArray]:
    hidden = 1 / (1 + xp.exp(-w[: -HIDDEN - 1].reshape(HIDDEN, -1) @ inputs))
    return hidden, w[-HIDDEN - 1 : -1] @ hidden + w[-1] - targets


def backward(xp: Any, w: NDArray, inputs: NDArray, hidden: NDArray, residual: NDArray) -> NDArray:
    first_layer = (hidden * (1 - hidden)) @ (inputs * residual).T * w[-HIDDEN - 1 : -1, None]
    return xp.concatenate([first_layer.ravel(), hidden @ residual, residual.sum(keepdims=True)]) / len(residual)


class Network:
    """Half the mean squared error on uniform points, with the targets scaled to [−1, 1]."""

    def __init__(self, points: int, use_jax: bool = False) -> None:
        x = np.random.default_rng(0).uniform(-4, 4, (INPUTS, points))
        y = levy(x)
        self.inputs, self.targets = np.vstack([x, np.ones(points)]), 2 * (y - y.min()) / np.ptp(y) - 1
        self.forward, self.backward = partial(forward, np), partial(backward, np)
        if use_jax:
            import jax

            jax.config.update("jax_enable_x64", True)
            jax.config.update("jax_cpu_enable_async_dispatch", False)
            self.forward, self.backward = (jax.jit(partial(part, jax.numpy)) for part in (forward, backward))
            self.inputs, self.targets = jax.device_put((self.inputs, self.targets))
        self.w = np.empty(0)

    def error(self, w: NDArray) -> float:
        with np.errstate(over="ignore"):
            self.w, (self.hidden, self.residual) = w.copy(), self.forward(w, self.inputs, self.targets)
        return 0.5 * float(np.mean(np.square(np.asarray(self.residual))))

    def gradient(self, w: NDArray) -> NDArray:
        if not np.array_equal(w, self.w):
            self.error(w)
        return np.asarray(self.backward(w, self.inputs, self.hidden, self.residual))


def starting_weights(seed: int) -> NDArray:
    return np.random.default_rng(seed + 1).uniform(-0.5, 0.5, WEIGHTS)


def train(network: Network, solver: str, seed: int, iterations: int) -> dict[str, Any]:
    method, options = SOLVERS[solver]
    by_call, by_iteration = [], []

    def error(w: NDArray) -> float:
        by_call.append(network.error(w))
        return by_call[-1]

    began = time.process_time()
    result = minimize(
        error,
        starting_weights(seed),
        jac=network.gradient,
        method=method,
        callback=lambda intermediate_result: by_iteration.append(intermediate_result.fun),
        options={"gtol": 1e-6, "maxiter": iterations, **options},
    )
    figures = [result.fun, result.nit, result.nfev, result.njev, time.process_time() - began]
    return {"figures": figures, "by_call": np.fmin.accumulate(by_call), "by_iteration": by_iteration}


def cached(path: Path | None, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if path is None:
        return compute()
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **compute())
    with np.load(path) as saved:
        return dict(saved)


def padded(trials: list[dict[str, Any]], curve: str, size: int) -> NDArray:
    """One row for each trial. A run that stopped early keeps its last error."""
    return np.array([np.pad(trial[curve], (0, size), mode="edge")[:size] for trial in trials])


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--jax", action="store_true", help="compile the network with JAX, which halves the time")
    parser.add_argument("--cache", type=Path, help="a folder of finished trials, so that the run can be interrupted")
    cli = parser.parse_args()
    points, iterations, seeds = (5000, 10_000, 50) if cli.full else (300, 200, 2)
    network = Network(points, cli.jax)

    trials: dict[str, list[dict[str, Any]]] = {solver: [] for solver in SOLVERS}
    for seed, solver in tqdm([(seed, solver) for seed in range(seeds) for solver in SOLVERS], disable=None):
        path = cli.cache and cli.cache / f"{solver} {iterations} {seed}.npz"
        trials[solver].append(cached(path, partial(train, network, solver, seed, iterations)))

    figure = Figure(figsize=(11, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    goals = padded(trials[PEER], "by_call", iterations)[:, -1]
    rows = []
    for solver, runs in trials.items():
        figures = np.array([run["figures"] for run in runs])
        error, nit, nfev, ngev, seconds = figures.mean(0)
        calls = [np.append(run["by_call"] <= goal, False) for run, goal in zip(runs, goals, strict=True)]
        needed = np.sort([reached.argmax() + 1 if reached.any() else np.inf for reached in calls])[len(runs) // 2]
        spread = figures[:, 0].std(ddof=1) / len(runs) ** 0.5
        counts = [f"{count:,.0f}" for count in (nit, nfev, ngev)]
        rows.append(
            [
                solver,
                f"{error:.3e} ± {spread:.0e}",
                *counts,
                f"{seconds:.1f}",
                f"{needed:,.0f}".replace("inf", "not reached"),
            ]
        )
        for axes, curve in ((left, "by_iteration"), (right, "by_call")):
            axes.loglog(np.arange(iterations) + 1, padded(runs, curve, iterations).mean(0), label=solver)
    left.set(xlabel="iterations", ylabel=f"mean error over {seeds} trials")
    lowest = min(line.get_ydata()[-1] for line in left.lines)
    highest = max(1.5 * lowest, 1.3 * goals.mean())  # the first steps dwarf the rest
    left.set(xlim=(10, None), ylim=(0.95 * lowest, highest))
    right.set(xlim=(10, None), xlabel="calls of the error")
    figure.legend(handles=right.lines, loc="outside right center", frameon=False)
    header = [
        "Solver",
        "Error",
        "Iterations",
        "fev",
        "gev",
        "CPU seconds",
        f"Median fev to L-BFGS-B's error at {iterations:,}",
    ]
    publish("levy", header, rows, figure, cli.out)


if __name__ == "__main__":
    main()

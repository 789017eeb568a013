"""The LAGP paper's second experiment: logistic regression in batches, with c = 5 and η_max = 100.

    python docs/examples/logistic.py
    python docs/examples/logistic.py --full --out docs/results

The paper says only that its data are synthetic. Ours are Gaussian, with labels from a plane or from a logistic model.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from experiment import command_line, publish
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit
from tqdm import tqdm

from scipy_nesterov import lmoq, slagp

BATCH = 100
RATES = [1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100]


class Logistic:
    def __init__(self, samples: int, features: int, noisy: bool) -> None:
        rng = np.random.default_rng(0)
        a = rng.standard_normal((samples, features))
        margin = a @ rng.standard_normal(features) * 3 / features**0.5
        self.signed = a * np.sign(margin + noisy * rng.logistic(size=samples))[:, None]
        self.x0, self.samples = np.zeros(features), samples
        self.minimum = minimize(self, self.x0, jac=True, method=lmoq).fun if noisy else 0.0

    def __call__(self, w: NDArray, batch: NDArray | slice = slice(None)) -> tuple[float, NDArray]:
        rows = self.signed[batch]
        margin = rows @ w
        return np.logaddexp(0, -margin).mean(), -expit(-margin) @ rows / len(rows)


def run_slagp(variant: str, problem: Logistic, epochs: int, seed: int) -> list[NDArray]:
    iterates = [problem.x0]
    options = {"n_samples": problem.samples, "batch_size": BATCH, "epochs": epochs, "rng": seed, "variant": variant}
    minimize(problem, problem.x0, jac=True, method=slagp, callback=iterates.append, options=options)
    return iterates[:: problem.samples // BATCH]


def run_baseline(name: str, rate: float, problem: Logistic, epochs: int, seed: int) -> list[NDArray]:
    rng, w = np.random.default_rng(seed), problem.x0
    iterates, m, square, k = [w], 0.0, 0.0, 0
    for _ in range(epochs):
        for batch in rng.permutation(problem.samples).reshape(-1, BATCH):
            (f, g), k = problem(w, batch), k + 1
            m = 0.9 * m + g
            if name == "Adam":
                square = 0.999 * square + 0.001 * g * g
                w = w - rate * 0.1 * m / (1 - 0.9**k) / (np.sqrt(square / (1 - 0.999**k)) + 1e-8)
            elif name == "SPS":  # SPS_max of Loizou and others (2021), with c = ½ and the rate as its cap
                w = w - min(2 * f / (g @ g + 1e-300), rate) * g
            else:
                w = w - rate * m
        iterates.append(w)
    return iterates


def excess(problem: Logistic, solve: Callable, epochs: int, seeds: int) -> NDArray:
    """The median over the seeds of f − f*, after each epoch."""
    values = [[problem(w)[0] for w in solve(problem, epochs, seed)] for seed in range(seeds)]
    return np.median(values, axis=0) - problem.minimum


def main() -> None:
    cli = command_line(__doc__).parse_args()
    samples, features, epochs, seeds = (8000, 100, 30, 5) if cli.full else (1000, 20, 15, 1)
    families = {
        "SLAGP, as published": {"": partial(run_slagp, "paper")},
        "slagp": {"": partial(run_slagp, "default")},
        **{
            name: {f" (rate {rate:g})": partial(run_baseline, name, rate) for rate in RATES}
            for name in ("SGD with momentum", "Adam", "SPS")
        },
    }
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    rows = {name: [name] for name in families}
    titles = ["Separable", "Noisy"]
    for title, axes in zip(titles, figure.subplots(1, 2), strict=True):
        problem = Logistic(samples, features, noisy=title == "Noisy")
        for name, settings in tqdm(families.items(), title, disable=None):
            curves = {setting: excess(problem, solve, epochs, seeds) for setting, solve in settings.items()}
            best = min(curves, key=lambda setting, curves=curves: curves[setting][-1])
            rows[name].append(f"{curves[best][-1]:.1e}{best}")
            axes.semilogy(curves[best], label=name + best)
        axes.set(title=title, xlabel="epochs", ylabel="f − f*")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, fontsize="small", frameon=False)
    publish("logistic", [f"f − f* after {epochs} epochs", *titles], list(rows.values()), figure, cli.out)


if __name__ == "__main__":
    main()

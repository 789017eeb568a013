"""The LAGP paper's first experiment: least squares with d = 1000 and cond(AᵀA) = 10⁴.

    python docs/examples/least_squares.py
    python docs/examples/least_squares.py --full --out docs/results

The paper does not give the spectrum, and the outcome depends on it, so there are two.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from experiment import command_line, publish
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.optimize import minimize
from tqdm import tqdm

from scipy_nesterov import lagp, mag

GOAL = 1e-10  # of the starting value


class LeastSquares:
    """½‖Ax − b‖², for a positive definite A with the given eigenvalues of AᵀA. The minimum is 0."""

    def __init__(self, spectrum: NDArray) -> None:
        rng = np.random.default_rng(0)
        rotation = np.linalg.qr(rng.standard_normal((len(spectrum), len(spectrum))))[0]
        self.a = rotation * np.sqrt(spectrum) @ rotation.T
        self.b, self.x0 = self.a @ rng.standard_normal(len(spectrum)), np.zeros(len(spectrum))

    def __call__(self, x: NDArray) -> tuple[float, NDArray]:
        residual = self.a @ x - self.b
        return 0.5 * residual @ residual, self.a @ residual


def ours(method: Callable, problem: LeastSquares, iterations: int, **options: object) -> NDArray:
    def finished(intermediate_result) -> None:
        if intermediate_result.fun < 0.01 * GOAL * first:
            raise StopIteration

    first = problem(problem.x0)[0]
    options |= {"gtol": 0, "maxiter": iterations, "history": True}
    return minimize(problem, problem.x0, jac=True, method=method, callback=finished, options=options).history["fun"]


def nesterov(problem: LeastSquares, beta: float) -> Iterator[float]:
    x = ahead = problem.x0
    while True:
        f, g = problem(ahead)
        yield f
        x, previous = ahead - g, x
        ahead = x + beta * (x - previous)


def adam(problem: LeastSquares, rate: float) -> Iterator[float]:
    x, mean, square, k = problem.x0, 0.0, 0.0, 0
    while True:
        f, g = problem(x)
        yield f
        mean, square, k = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g * g, k + 1
        x = x - rate * mean / (1 - 0.9**k) / (np.sqrt(square / (1 - 0.999**k)) + 1e-8)


def contenders(problem: LeastSquares, kappa: float, iterations: int) -> dict[str, Callable[[], NDArray]]:
    def first(values: Iterator[float]) -> NDArray:
        return np.fromiter(islice(values, iterations + 1), float)

    def published(method: Callable, **options: float) -> Callable[[], NDArray]:
        return lambda: ours(method, problem, iterations, variant="paper", **options)

    rate = (kappa**0.5 - 1) / (kappa**0.5 + 1)
    return {
        "LAGP, as published": published(lagp, f_star=0),
        "LAGP, as published, β₂ = 0.95": published(lagp, f_star=0, beta2=0.95),
        "Gradient descent, Polyak steps": published(lagp, f_star=0, beta2=0),
        "MAG, η = 1/L": published(mag, eta=1),
        "Heavy ball, tuned": published(mag, eta=(1 + rate) ** 2, beta=rate**2),
        "Nesterov, tuned": lambda: first(nesterov(problem, rate)),
        "Adam, best of 4 rates": lambda: min((first(adam(problem, 10.0**-k)) for k in range(4)), key=standing),
        "lagp, with f_star": lambda: ours(lagp, problem, iterations, f_star=0),
        "lagp, without": lambda: ours(lagp, problem, iterations),
    }


def standing(values: NDArray) -> tuple[float, float]:
    """The iterations to the goal, and the lowest value as a share of the first."""
    reached = np.flatnonzero(values <= GOAL * values[0])
    return reached[0] if reached.size else np.inf, values.min() / values[0]


def main() -> None:
    cli = command_line(__doc__).parse_args()
    size, kappa, iterations = (1000, 1e4, 5000) if cli.full else (100, 1e3, 1000)
    spectra = {"Evenly spaced": np.linspace(1 / kappa, 1, size), "Log-spaced": np.geomspace(1 / kappa, 1, size)}
    figure = Figure(figsize=(12, 4.5), layout="constrained")
    rows: dict[str, list[str]] = {}
    for (title, spectrum), axes in zip(spectra.items(), figure.subplots(1, 2, sharey=True), strict=True):
        for name, solve in tqdm(contenders(LeastSquares(spectrum), kappa, iterations).items(), title, disable=None):
            values = solve()
            needed, lowest = standing(values)
            rows.setdefault(name, [name]).append(f"{needed:,}" if needed < np.inf else f"not reached ({lowest:.0e})")
            axes.semilogy(np.minimum.accumulate(values) / values[0], label=name)
        axes.set(title=title, xlabel="iterations", xlim=(0, iterations / 2), ylim=(GOAL, 1))
    figure.axes[0].set_ylabel("lowest f / f(x₀)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    publish("least_squares", [f"Iterations to {GOAL:g} of the start", *spectra], list(rows.values()), figure, cli.out)


if __name__ == "__main__":
    main()

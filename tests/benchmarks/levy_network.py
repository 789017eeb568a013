"""The network of the L-MoQ paper's experiment, on the default variant."""

import runpy
import sys
from pathlib import Path

import numpy as np
from race import Problem, calls_to, descend, table, unstopped
from workloads import ending_at

from scipy_nesterov import lmoq

DOCS = Path(__file__).resolve().parents[2] / "docs"
BUDGET = 2000


def levy(folder):
    """The calls that `lmoq` takes to the error that L-BFGS-B has after 10,000, on the 5-50-1 network.

    That error is the mean of the 50 trials in docs/results/levy.md, and the trials here have the first of their
    starting weights: 25 when told the shapes, and 9 when not. Each has at most 2,000 calls.
    """
    sys.path.append(str(DOCS / "examples"))
    example = runpy.run_path(str(DOCS / "examples" / "levy.py"))
    lines = (DOCS / "results" / "levy.md").read_text("utf-8").splitlines()
    goal = float(next(line for line in lines if example["PEER"] in line).split("|")[2].split("±")[0])
    network = example["Network"](5000)

    def calls(seed, shapes):
        start = example["starting_weights"](seed)
        problem = ending_at(goal, Problem("Levy", lambda w: (network.error(w), network.gradient(w)), start))
        return calls_to(descend(unstopped(lmoq, shapes=shapes), problem, BUDGET, flat=0)[0], goal)

    rows = []
    for name, trials, shapes in (("told its shapes", 25, example["SHAPES"]), ("from the flat vector", 9, None)):
        counts = np.array([calls(seed, shapes) for seed in range(trials)])
        low, median, high = np.percentile(counts, [25, 50, 75], method="nearest")
        figures = (text.replace("inf", f"over {BUDGET:,}") for text in (f"{median:,.0f}", f"{low:,.0f} to {high:,.0f}"))
        rows.append([f"`lmoq`, {name}", *figures, f"{np.isfinite(counts).sum()} of {trials}"])
    return table(["Solver", f"Median calls to an error of {goal:g}", "Quartiles", "Trials that reach it"], rows)

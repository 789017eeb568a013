"""The live progress line, and the summary after it."""

import json
import sys
import time

import numpy as np
from scipy.optimize import OptimizeResult

from scipy_nesterov.run.run import Run
from scipy_nesterov.stored.snapshot import Fields
from scipy_nesterov.vectors import Point

LIVE_INTERVAL, LOG_INTERVAL = 0.1, 10.0  # seconds
LINE = "{desc}: {n_fmt} it{postfix} [{elapsed}, {rate_fmt}]"
STRUCTURES = {
    "": "none found",
    "cosine": "a field of {}, in a cosine basis",
    "sine": "a field of {}, in a sine basis",
    "kronecker": "Kronecker factors of {}",
    "measured": "the whole Hessian was measured",
}


class Progress:
    """On standard error: one line that is redrawn in a terminal or a notebook, and a plain line at a time in a log."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._began = self._due = time.perf_counter()
        self._first_nit: int | None = None

    def __enter__(self) -> "Progress":
        from tqdm import tqdm

        self._format = tqdm.format_meter
        # Even a disabled bar starts a thread and takes a lock.
        self._bar = tqdm(bar_format="{desc}", dynamic_ncols=True) if self._live else None
        return self

    def __exit__(self, *exception: object) -> None:
        if self._first_nit is not None:
            self._show()
        if self._bar is not None:
            self._bar.close()

    def update(self) -> None:
        if self._first_nit is None:
            self._first_nit = self._run.nit
        if time.perf_counter() >= self._due:
            self._show()

    def _show(self) -> None:
        run, now = self._run, time.perf_counter()
        self._due = now + (LIVE_INTERVAL if self._live else LOG_INTERVAL)
        figures = f"f={run.point.f:.6g}, |g|={run.stopping.gnorm:.1e}/{run.stopping.gtol:g}, {run.objective.nfev} calls"
        line = self._format(
            run.nit,
            None,
            now - self._began,
            prefix=run.method,
            postfix=figures,
            bar_format=LINE,
            initial=self._first_nit,
        )
        if self._bar is not None:
            self._bar.set_description_str(line)
        else:
            print(line, file=sys.stderr, flush=True)


def summary(run: Run, result: OptimizeResult) -> str:
    gnorm = run.stopping.gradient_norm(Point(result.x, result.fun, np.nan_to_num(result.jac)))
    gtol = run.stopping.gtol
    return (
        f"{run.method} {'succeeded' if result.success else 'did not converge'}. {result.message}\n"
        f"  f           {result.fun:.10g}\n"
        f"  gradient    {gnorm:.1e} (goal {gtol:g})\n"
        f"  iterations  {result.nit}\n"
        f"  calls       {result.nfev} of f, {result.ngev} of the gradient" + _structure(result.state.core)
    )


def _structure(core: Fields) -> str:
    if "curvature.model" not in core:
        return ""
    kind, shapes = json.loads(core["curvature.model"] or '["", []]')
    blocks = ", ".join(" x ".join(map(str, shape)) for shape in shapes)
    return "\n  structure   " + STRUCTURES[kind].format(blocks)

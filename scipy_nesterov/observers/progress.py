"""The live progress line, and the summary after it."""

import json

import numpy as np
from scipy.optimize import OptimizeResult

from scipy_nesterov.observers.meter import Meter
from scipy_nesterov.run.run import Observed
from scipy_nesterov.stored.snapshot import Fields
from scipy_nesterov.vectors import Point

LINE = "{desc}: {n_fmt} it{postfix} [{elapsed}, {rate_fmt}]"
STRUCTURES = {
    "": "none found",
    "cosine": "a field of {}, in a cosine basis",
    "sine": "a field of {}, in a sine basis",
    "kronecker": "Kronecker factors of {}",
    "measured": "the whole Hessian was measured",
}


class Progress:
    def __init__(self, run: Observed) -> None:
        self._run = run
        self._first_nit: int | None = None

    def __enter__(self) -> "Progress":
        self._meter = Meter()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._first_nit is not None:
            self._show()
        self._meter.close()

    def update(self) -> None:
        if self._first_nit is None:
            self._first_nit = self._run.nit
        if self._meter.is_due:
            self._show()

    def _show(self) -> None:
        run = self._run
        values = f"f={run.point.f:.6g}" + ("" if run.maxcv is None else f", maxcv={run.maxcv:.1e}")
        figures = f"{values}, |g|={run.stopping.gnorm:.1e}{_goal(run, '/{:g}')}, {run.objective.nfev} calls"
        self._meter.show(run.nit, None, prefix=run.method, postfix=figures, bar_format=LINE, initial=self._first_nit)


def summary(run: Observed, result: OptimizeResult) -> str:
    gnorm, violation = run.stopping.gnorm, ""
    if run.maxcv is None:
        gnorm = run.stopping.gradient_norm(Point(result.x, result.fun, np.nan_to_num(result.jac)))
    else:
        violation = f"  violation   {run.maxcv:.1e}\n"
    return (
        f"{run.method} {'succeeded' if result.success else 'did not converge'}. {result.message}\n"
        f"  f           {result.fun:.10g}\n{violation}"
        f"  gradient    {gnorm:.1e}{_goal(run, ' (goal {:g})')}\n"
        f"  iterations  {result.nit}\n"
        f"  calls       {result.nfev} of f, {result.ngev} of the gradient" + _structure(result.state.core)
    )


def _goal(run: Observed, form: str) -> str:
    return "" if run.stopping.goal is None else form.format(run.stopping.goal)


def _structure(core: Fields) -> str:
    if "curvature.model" not in core:
        return ""
    kind, shapes = json.loads(core["curvature.model"] or '["", []]')
    blocks = ", ".join(" x ".join(map(str, shape)) for shape in shapes)
    return "\n  structure   " + STRUCTURES[kind].format(blocks)

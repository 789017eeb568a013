"""Taking a snapshot of a run, and beginning a run with or without one."""

import dataclasses
import os
from pathlib import Path
from typing import TypeVar

import numpy as np

from scipy_nesterov.problem.options import Options
from scipy_nesterov.run import storage
from scipy_nesterov.run.state import Run, Snapshot, flatten
from scipy_nesterov.vectors import Point

AnyOptions = TypeVar("AnyOptions", bound=Options)


def label(method: str, options: Options) -> str:
    return f"{method} (paper)" if options.as_published else method


def take_snapshot(run: Run, method: str) -> Snapshot:
    box = run.objective.box
    data = {"method": method, "float32": run.objective.dtype is np.float32, **dict(flatten(run))}
    return Snapshot(data | ({"lower": box.lower, "upper": box.upper} if box.bounded else {}))


def find_snapshot(method: str, options: AnyOptions) -> tuple[Snapshot | None, AnyOptions]:
    """What `resume` names, and the options with its point as x0."""
    source = options.resume
    if source is None:
        return None, options
    if isinstance(source, str | os.PathLike):
        if storage.same_path(source, options.checkpoint) and not Path(source).expanduser().exists():
            return None, options
        snapshot = storage.load(Path(source).expanduser())
    elif isinstance(getattr(source, "state", None), Snapshot):
        snapshot = source.state
    else:
        raise ValueError("`resume` must be a checkpoint's path, or a result from a method of scipy_nesterov.")
    x = snapshot.data["point.x"]
    if snapshot.data["method"] != method:
        raise ValueError(f"`resume` holds a run of the method {snapshot.data['method']}, not of {method}.")
    if x.size != np.size(options.x0):
        raise ValueError(f"`resume` holds a run with {x.size} variables, but `x0` has {np.size(options.x0)}.")
    return snapshot, dataclasses.replace(options, x0=x.astype(np.float32) if snapshot.data["float32"] else x)


def begin(run: Run, options: Options, snapshot: Snapshot | None) -> None:
    """Evaluate the start. If that shows the snapshot's problem go on with its run, and else keep only its curvature."""
    objective = run.objective
    if snapshot:
        snapshot.restore(objective, "objective.")
        objective.nfev = objective.ngev = 0
    x = objective.start(options)
    run.point = run.best = Point(x, objective.value(x), np.broadcast_to(np.nan, x.size))  # in case the budget ends here
    run.point = run.best = objective.evaluate(x)

    if snapshot and _same_problem(run, snapshot):
        nfev, ngev = objective.nfev, objective.ngev
        snapshot.restore(run)
        objective.nfev += nfev
        objective.ngev += ngev
        return
    if snapshot:
        snapshot.restore(run.step, "step.")
    run.stopping.start(run.point)
    run.step.start(run.point)


def _same_problem(run: Run, snapshot: Snapshot) -> bool:
    box, now, then = run.objective.box, run.point, snapshot.point("point")
    return bool(
        now.f == then.f
        and np.array_equal(now.g, then.g)
        and np.all(box.lower == snapshot.data.get("lower", -np.inf))
        and np.all(box.upper == snapshot.data.get("upper", np.inf))
    )

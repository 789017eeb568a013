"""Taking a snapshot of a run, and beginning a run with or without one."""

import math
import os
import warnings
import zlib
from pathlib import Path

import numpy as np
from scipy.optimize import OptimizeWarning

from scipy_nesterov.problem.options import Options
from scipy_nesterov.run.history import History
from scipy_nesterov.run.run import Run
from scipy_nesterov.stored import archive
from scipy_nesterov.stored.snapshot import Snapshot, extras, point_fields, read_point, restore
from scipy_nesterov.vectors import Point, Vector


def take_snapshot(run: Run) -> Snapshot:
    core = {
        "method": run.method,
        "start.checksum": run.start_checksum,
        "nit": run.nit,
        "finished": run.finished,
        "history": (run.history or History()).table,
        **point_fields("point", run.point),
        **point_fields("best", run.best),
        **run.objective.core(),
        **run.step.core(),
    }
    return Snapshot(core, dict(extras(run)) | run.step.curvature_extras())


def find_snapshot(method: str, options: Options) -> Snapshot | None:
    """What `resume` names."""
    source = options.resume
    if source is None or source is False:
        return None
    if isinstance(source, str | os.PathLike):
        if options.resumes_own_checkpoint and not Path(source).expanduser().exists():
            return None
        snapshot = archive.load(Path(source).expanduser())
    elif isinstance(getattr(source, "state", None), Snapshot):
        snapshot = source.state
    else:
        raise ValueError("`resume` must be a checkpoint's path, or a result from a method of scipy_nesterov.")
    core, x0 = snapshot.core, options.start
    if core["method"] != method:
        raise ValueError(f"`resume` holds a run of the method {core['method']}, not of {method}.")
    if core["point.x"].size != x0.size:
        raise ValueError(f"`resume` holds a run with {core['point.x'].size} variables, but `x0` has {x0.size}.")
    if core["finished"] and checksum(x0) not in (
        core["start.checksum"],
        *(checksum(core[key]) for key in ("point.x", "best.x", "constraints.x") if key in core),
    ):
        warnings.warn(
            "`resume` holds a finished run from another `x0`, and goes on from its end: this `x0` is ignored. For "
            "several starts, give each its own checkpoint.",
            OptimizeWarning,
            stacklevel=5,
        )
    return snapshot


def begin(run: Run, options: Options, snapshot: Snapshot | None) -> bool:
    """Evaluate the start. True if that shows the snapshot's problem, whose run goes on; else its curvature is kept."""
    objective = run.objective
    run.start_checksum = checksum(options.start)
    if snapshot:
        if _is_same_problem(run, options, snapshot):
            _go_on(run, snapshot)
            return True
        objective.reset(options)
        run.step.take_curvature(snapshot)
    _evaluate_start(run, snapshot.core["point.x"] if snapshot else options.start)
    objective.first_f = run.point.f + run.descent
    run.stopping.start(run.point)
    run.step.start(run.point)
    return False


def _is_same_problem(run: Run, options: Options, snapshot: Snapshot) -> bool:
    objective, core = run.objective, snapshot.core
    objective.reset(options, core)
    stored = objective.core()
    if not all(np.array_equal(stored[side], core[side]) for side in ("lower", "upper")):
        return False
    if repeats := _repeats_gradient(run, snapshot):
        restore(objective, snapshot.extra, "objective.")
    _evaluate_start(run, core["point.x"], only_if=core["point.f"])
    same_gradient = np.array_equal(run.point.reported_gradient(), core["point.jac"], equal_nan=True)
    return bool(run.point.f == core["point.f"] and run.point.is_finite() and (same_gradient or not repeats))


def _repeats_gradient(run: Run, snapshot: Snapshot) -> bool:
    """Differences come out the same again only under the same options, and with the steps that the extras hold."""
    source = run.objective.gradient_source
    return source == snapshot.core["gradient"] and (source == "jac" or bool(snapshot.extra))


def _evaluate_start(run: Run, x: Vector, only_if: float | None = None) -> None:
    """With `only_if`, no gradient is taken unless f has that value."""
    x = run.objective.box.admit(x.astype(float))
    f = run.objective.value(x)
    run.point = run.best = Point(x, f, np.broadcast_to(np.nan, x.size))  # in case the budget ends here
    if only_if in (None, f):
        run.point = run.best = run.objective.evaluate(x)


def _go_on(run: Run, snapshot: Snapshot) -> None:
    objective, core = run.objective, snapshot.core
    objective.nfev += core["nfev"]
    objective.ngev += core["ngev"]
    objective.first_f = run.point.f if math.isnan(core["start.f"]) else core["start.f"]
    run.nit, run.start_checksum = core["nit"], core["start.checksum"]
    if (best := read_point(core, "best")) and best.f < run.point.f:
        run.best = best
    if len(core["history"]):
        run.history = History(core["history"])
    run.stopping.start(run.point)
    run.step.start(run.point)
    run.step.take_curvature(snapshot)
    run.step.take_momentum(core)
    if _repeats_gradient(run, snapshot):
        restore(run, snapshot.extra)


def checksum(x: Vector) -> int:
    return zlib.crc32(np.ascontiguousarray(x, float).data)

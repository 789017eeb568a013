"""The one loop."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
from scipy.optimize import OptimizeResult

from scipy_nesterov.control.stopping import Remedy
from scipy_nesterov.control.stops import CONVERGED, Halt, Stop
from scipy_nesterov.observers.callback import notifier
from scipy_nesterov.observers.checkpoint import Checkpoint
from scipy_nesterov.observers.history import History
from scipy_nesterov.observers.progress import Progress, summary
from scipy_nesterov.problem.options import Options
from scipy_nesterov.run.resume import begin, take_snapshot
from scipy_nesterov.run.state import Run, Snapshot
from scipy_nesterov.vectors import Point


def solve(run: Run, method: str, options: Options, resumed: Snapshot | None) -> OptimizeResult:
    display = options.disp is not None and options.disp > 0
    run.history = History() if options.history else None
    iterates: list[object] = []
    # Trial points may overflow, and every figure that matters is checked for it.
    with ExitStack() as resources, np.errstate(all="ignore"):
        observers: list[Callable[[], None]] = []
        if options.checkpoint is not None:
            observers.append(resources.enter_context(Checkpoint(run, method, options)).update)
        if display:
            observers.append(resources.enter_context(Progress(run, method)).update)
        if run.keeps_iterates:
            observers.append(lambda: iterates.append(run.point.x.copy()))
        run.objective.open(resources)
        try:
            begin(run, options, resumed)
            _record(run)
            run.consistent = True
            for observer in observers:
                observer()
            if options.callback is not None:
                observers.append(notifier(run, options.callback))
            stop = _iterate(run, observers)
        except Halt as halt:
            stop = halt.stop
            if not run.consistent:
                _record(run)
        point, stop = run.stopping.conclude(run.point, run.best, stop)
        result = _result(run, point, run.step.explain(stop, point.f))
        result.state = resumed if resumed and not run.consistent else take_snapshot(run, method)
        if run.keeps_iterates:
            result.allvecs = iterates
        gnorm = run.stopping.gradient_norm(point) if display else None
    if gnorm is not None:
        print(summary(method, result, gnorm, run.stopping.gtol))
    return result


def _iterate(run: Run, observers: list[Callable[[], None]]) -> Stop:
    step, stopping = run.step, run.stopping
    while True:
        move = None
        verdict = stopping.review(run.point, run.nit, stalled=False)
        if verdict is None and (move := step.search(run.point)) is None:
            verdict = stopping.review(run.point, run.nit, stalled=True)
        if isinstance(verdict, Stop):
            return verdict

        run.consistent, nit = False, run.nit
        if isinstance(verdict, Remedy):
            step.restart(*verdict)
            _accept(run, verdict.point)
        elif move:
            _accept(run, step.advance(run.point, move))
        run.consistent = True
        if run.nit > nit:
            for observer in observers:
                observer()


def _accept(run: Run, point: Point | None) -> None:
    if point is None:
        return
    previous, run.point = run.point, point
    if point.f <= run.best.f:
        run.best = point
    run.nit += point.x is not previous.x
    run.stopping.record(previous, point, run.nit)
    _record(run)


def _record(run: Run) -> None:
    if run.history is not None:
        run.history.record(run.nit, run.point.f, run.stopping.gnorm, run.objective.nfev, run.objective.ngev)


def _result(run: Run, point: Point, stop: Stop) -> OptimizeResult:
    result = OptimizeResult(
        x=point.x.copy(),
        fun=point.f,
        jac=point.reported_gradient(),
        nit=run.nit,
        nfev=run.objective.nfev,
        ngev=run.objective.ngev,
        njev=run.objective.ngev,
        status=stop.status,
        success=stop.status == CONVERGED,
        message=stop.message,
        **run.step.report(),
    )
    if run.history is not None:
        result.history = run.history.columns()
    return result

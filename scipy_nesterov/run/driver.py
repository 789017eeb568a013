"""The one loop."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from scipy.optimize import OptimizeResult

from scipy_nesterov.control.verdict import Finding
from scipy_nesterov.problem.options import Options
from scipy_nesterov.run.history import History
from scipy_nesterov.run.resume import begin, take_snapshot
from scipy_nesterov.run.run import Observed, Run
from scipy_nesterov.stops import CONVERGED, NO_PROGRESS, Halt, Stop
from scipy_nesterov.stored.snapshot import Snapshot
from scipy_nesterov.vectors import Point, Secant

Observer: TypeAlias = Callable[[], None]


def solve(run: Run, options: Options, resumed: Snapshot | None, observers: Sequence[Observer]) -> OptimizeResult:
    """The observers are called at the start, and after each iteration."""
    run.history = History() if options.history else None
    try:
        begin(run, options, resumed)
        _record(run)
        run.consistent = True
        for observer in observers:
            observer()
        stop = _iterate(run, observers)
    except Halt as halt:
        stop = halt.stop
        if not run.consistent:
            _record(run)
    point, stop = run.stopping.conclude(run.point, run.best, stop)
    run.finished = stop.status in (CONVERGED, NO_PROGRESS)
    result = result_of(run, point, run.step.explain(stop, point.f), **run.step.report())
    result.state = resumed if resumed and not run.consistent else take_snapshot(run)
    if options.history and run.history:
        result.history = run.history.columns()
    return result


def _iterate(run: Run, observers: Sequence[Observer]) -> Stop:
    step, stopping = run.step, run.stopping
    while True:
        move, stalled = None, False
        verdict = stopping.review(run.point, run.best, run.nit, stalled=False)
        if verdict is None and (stalled := (move := step.search(run.point)) is None):
            verdict = stopping.review(run.point, run.best, run.nit, stalled=True)
        if isinstance(verdict, Stop):
            return verdict

        run.consistent, nit = False, run.nit
        if isinstance(verdict, Finding):
            step.restart(verdict.point, verdict.axes, stalled)
            _accept(run, verdict.point, None)
        elif move:
            _accept(run, step.advance(run.point, move), move)
        run.consistent = True
        if run.nit > nit:
            for observer in observers:
                observer()


def _accept(run: Run, point: Point | None, move: Secant | None) -> None:
    if point is None:
        return
    previous, run.point = run.point, point
    if point.f <= run.best.f:
        run.best = point
    run.nit += point.x is not previous.x
    run.stopping.record(previous, point, run.nit, move)
    _record(run)


def _record(run: Run) -> None:
    if run.history is not None:
        run.history.record(run.nit, run.point.f, run.stopping.gnorm, run.objective.nfev, run.objective.ngev)


def result_of(run: Observed, point: Point, stop: Stop, **more: Any) -> OptimizeResult:
    return OptimizeResult(
        x=point.x.copy(),
        fun=point.f,
        jac=point.reported_gradient(),
        active_mask=run.objective.box.active_mask(point.x),
        nit=run.nit,
        nfev=run.objective.nfev,
        ngev=run.objective.ngev,
        njev=run.objective.ngev,
        status=stop.status,
        success=stop.status == CONVERGED,
        message=stop.message,
        **more,
    )

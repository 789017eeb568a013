"""The user's callback, in either of SciPy's two forms."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from scipy.optimize import OptimizeResult

from scipy_nesterov import stops
from scipy_nesterov.run.run import Observed

# From Python 3.14 a signature evaluates annotations, whose names may have been imported only for type checking.
UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    UNEVALUATED["annotation_format"] = Format.FORWARDREF


def notifier(run: Observed, callback: Callable[..., object]) -> Callable[[], None]:
    """An observer, which passes over the start."""
    takes_result, begun = wants_result(callback), False

    def call() -> None:
        point = run.point
        if takes_result:
            counts = {"nit": run.nit, "nfev": run.objective.nfev, "ngev": run.objective.ngev}
            so_far = OptimizeResult(x=point.x.copy(), fun=point.f, jac=point.reported_gradient(), **counts)
            if run.maxcv is not None:
                so_far.maxcv = run.maxcv
            callback(intermediate_result=so_far)
        else:
            callback(point.x.copy())

    def notify() -> None:
        nonlocal begun
        try:
            if begun:
                run.objective.as_user(call)
        except StopIteration:
            raise stops.Halt(stops.CALLBACK) from None
        begun = True

    return notify


def wants_result(callback: Callable[..., object]) -> bool:
    try:
        return set(inspect.signature(callback, **UNEVALUATED).parameters) == {"intermediate_result"}
    except ValueError:  # some built-ins, such as `deque.append`, have no signature
        return False

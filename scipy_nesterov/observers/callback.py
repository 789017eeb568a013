"""The user's callback, in either of SciPy's two forms."""

import inspect
from collections.abc import Callable

import numpy as np
from scipy.optimize import OptimizeResult

from scipy_nesterov.control import stops
from scipy_nesterov.run.state import Run


def notifier(run: Run, callback: Callable[..., object]) -> Callable[[], None]:
    try:
        wants_result = set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # some built-ins, such as `deque.append`, have no signature
        wants_result = False

    def notify() -> None:
        point, objective = run.point, run.objective
        try:
            with np.errstate(**objective.user_errors):
                if wants_result:
                    counts = {"nit": run.nit, "nfev": objective.nfev, "ngev": objective.ngev}
                    so_far = OptimizeResult(x=point.x.copy(), fun=point.f, jac=point.reported_gradient(), **counts)
                    callback(intermediate_result=so_far)
                else:
                    callback(point.x.copy())
        except StopIteration:
            raise stops.Halt(stops.CALLBACK) from None

    return notify

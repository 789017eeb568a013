"""The user's callback, in either of SciPy's two forms."""

import inspect
from collections.abc import Callable

from scipy.optimize import OptimizeResult

from scipy_nesterov.control import stops
from scipy_nesterov.run.state import Run


def notifier(run: Run, callback: Callable[..., object]) -> Callable[[], None]:
    try:
        wants_result = set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # some built-ins, such as `deque.append`, have no signature
        wants_result = False

    def call() -> None:
        point = run.point
        if wants_result:
            counts = {"nit": run.nit, "nfev": run.objective.nfev, "ngev": run.objective.ngev}
            so_far = OptimizeResult(x=point.x.copy(), fun=point.f, jac=point.reported_gradient(), **counts)
            callback(intermediate_result=so_far)
        else:
            callback(point.x.copy())

    def notify() -> None:
        try:
            run.objective.as_user(call)
        except StopIteration:
            raise stops.Halt(stops.CALLBACK) from None

    return notify

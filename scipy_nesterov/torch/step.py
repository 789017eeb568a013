"""One step: a call of the method, which resumes the run of the step before."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import Bounds, OptimizeResult

from scipy_nesterov import stops
from scipy_nesterov.observers.callback import wants_result
from scipy_nesterov.pickles import unpickle
from scipy_nesterov.stored.snapshot import FORMAT, NOTHING, Fields, Snapshot
from scipy_nesterov.torch.loss import Loss
from scipy_nesterov.torch.pins import RELEASED, Array, Pair, Pins

TOLERANCE_CHANGE = stops.Stop(stops.CONVERGED, "CONVERGENCE: REDUCTION OF F < TOLERANCE_CHANGE")


def solver_state(run: Fields) -> Snapshot:
    """A run is kept as plain data, since other packages walk and copy an optimizer's state."""
    state: Snapshot = unpickle("state", run["format"], run["solver"])
    return state


class Step:
    def __init__(
        self, loss: Loss, method: Callable[..., OptimizeResult], settings: dict[str, Any], options: dict[str, Any]
    ) -> None:
        """`settings` are those of torch.optim.LBFGS, and `options` are the method's."""
        self._loss, self._method, self._settings, self._options = loss, method, settings, options
        self.iterations = 0
        self._lowest: tuple[float, Array] | None = None

    def take(self, run: Fields | None) -> tuple[OptimizeResult, Fields]:
        """`run` is what the last step left. Returns the result, and the same for the next step."""
        loss = self._loss
        try:
            result, run = self._descend(run if run and run["layout"] == loss.variables.layout else None)
            while run["released"] and not loss.is_spent:
                result, run = self._descend(run)
        except BaseException:
            if self._lowest:
                loss.variables.write(self._lowest[1])
            raise
        if run["released"]:
            result.update(stops.MAXFUN._asdict())
        result.update(nit=self.iterations, nfev=loss.calls, ngev=loss.calls, njev=loss.calls)
        return result, run

    def _descend(self, run: Fields | None) -> tuple[OptimizeResult, Fields]:
        loss = self._loss
        f, g = loss.start()
        x = start = loss.x
        self._lowest, self._f = (f, x), f
        goes_on = run and all(np.array_equal(run[key], now) for key, now in self._problem(x, f, g).items())
        # What has just been released must not be pinned again, or the same trial would release it for ever.
        pins = self._pins = Pins(x, g, run if run and (goes_on or run["released"]) else None)
        done, resume = 0, None
        if run and goes_on and not run["released"]:  # from the last iterate, which need not be the best
            resume = OptimizeResult(state=solver_state(run))
            core = resume.state.core
            start, done = core["point.x"].astype(x.dtype), core["nit"]
            f, g = type(f)(core["point.f"]), core["point.jac"]
        elif run:
            resume = OptimizeResult(state=solver_state(run).at(x.astype(float)))
        self._known: Pair | None = f, g

        result = self._method(self._objective, start, jac=True, resume=resume, **self._method_options(done))
        result.x = pins.hold(result.x)
        loss.move_to(result.x, result.jac)
        left = {"layout": loss.variables.layout, **pins.fields()}
        left |= {"format": FORMAT, "solver": result.state.fields(), "released": result.message == RELEASED.message}
        return result, left | self._problem(loss.variables.read(), result.fun, result.jac.astype(x.dtype))

    def _problem(self, x: Array, f: float, g: Array) -> Fields:
        """If none of this changes between two steps, the second goes on exactly. Otherwise it keeps the curvature."""
        bounds = self._loss.variables.bounds
        return {"x": x, "f": float(f), "jac": g, "bounds": NOTHING if bounds is None else bounds}

    def _method_options(self, done: int) -> dict[str, Any]:
        """The method counts from the start of its run, which is `done` iterations old."""
        settings, variables = self._settings, self._loss.variables
        most = math.inf if settings["max_iter"] is None else settings["max_iter"]
        options = {"maxiter": done + max(most - self.iterations, 0), "gtol": settings["tolerance_grad"]}
        if variables.bounds is not None:
            options["bounds"] = Bounds(*variables.bounds)
        if "shapes" in inspect.signature(self._method).parameters:
            is_flat = len(variables.shapes) == 1 and len(variables.shapes[0]) < 2  # then the method guesses a shape
            options |= {"shapes": None if is_flat else variables.shapes, "maxcor": settings["history_size"]}
        return options | self._options | {"maxfun": None, "callback": self._after_iteration}

    def _objective(self, x: Array) -> Pair:
        if known := self._known:  # the method begins where the closure has been called already
            self._known = None
            return known
        f, g = self._pins.evaluate(self._loss, x)
        if self._lowest and -math.inf < f < self._lowest[0]:
            self._lowest = f, self._loss.x
        return f, g

    def _after_iteration(self, intermediate_result: OptimizeResult) -> None:
        self.iterations += 1
        change, self._f = abs(self._f - intermediate_result.fun), intermediate_result.fun
        if callback := self._options.get("callback"):
            x = intermediate_result.x = self._pins.hold(intermediate_result.x)
            self._loss.move_to(x, intermediate_result.jac)
            if wants_result(callback):
                callback(intermediate_result=intermediate_result)
            else:
                callback(x)
        if change < (self._settings["tolerance_change"] or 0):
            raise stops.Halt(TOLERANCE_CHANGE)
        if self._loss.calls >= (self._settings["max_eval"] or math.inf):
            raise stops.Halt(stops.MAXFUN)

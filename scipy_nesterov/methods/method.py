"""Turns a recipe for a run into a `method=` callable."""

import functools
import inspect
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import ParamSpec, TypeVar, cast

import numpy as np
from scipy.optimize import OptimizeResult, OptimizeWarning

from scipy_nesterov.constraints.outer import ConstrainedRun
from scipy_nesterov.methods.shaped import flattened, layout_of
from scipy_nesterov.observers.callback import notifier
from scipy_nesterov.observers.checkpoint import Checkpoint, reserve
from scipy_nesterov.observers.progress import Progress, summary
from scipy_nesterov.problem.options import Options, unknown_option_message
from scipy_nesterov.run.driver import Observer, solve
from scipy_nesterov.run.resume import find_snapshot, take_snapshot
from scipy_nesterov.run.run import Observed, Run

Arguments = ParamSpec("Arguments")
AnyOptions = TypeVar("AnyOptions", bound=Options)

RETURNS = """
Returns
-------
OptimizeResult
    ``x``, with its ``fun``, ``jac`` and ``active_mask``; the counts ``nit``, ``nfev`` and ``ngev`` (also as
    ``njev``); ``success``, ``message`` and ``status`` (0 converged, 1 a budget ran out, 2 no progress is possible,
    3 not finite at the start, 99 stopped by the callback); ``state``, for `resume`; from quasi-Newton methods
    ``hess_inv``; and under constraints ``maxcv`` and ``multipliers``.
"""


def method(
    options_type: Callable[Arguments, AnyOptions],
) -> Callable[[Callable[[AnyOptions], Run]], Callable[Arguments, OptimizeResult]]:
    """The method takes the fields of `options_type`, and `{reference}` in its docstring becomes their description."""
    signature = inspect.signature(options_type).replace(return_annotation=OptimizeResult)
    known = signature.parameters.keys()
    parameters = [inspect.cleandoc(base.__doc__ or "") for base in cast(type, options_type).__mro__[-2::-1]]
    reference = "\n".join(["Parameters", "----------", *parameters, RETURNS.rstrip()])

    def decorate(recipe: Callable[[AnyOptions], Run]) -> Callable[Arguments, OptimizeResult]:
        @functools.wraps(recipe, assigned=("__module__", "__name__", "__qualname__"))
        def minimize(*args: Arguments.args, **kwargs: Arguments.kwargs) -> OptimizeResult:
            for unknown in sorted(kwargs.keys() - known):
                warnings.warn(unknown_option_message(unknown, known), OptimizeWarning, stacklevel=3)
                del kwargs[unknown]
            if not (layout := layout_of(args[1] if len(args) > 1 else kwargs.get("x0"))):
                return _solve(recipe, options_type(*args, **kwargs))
            arguments = flattened(layout, signature.bind(*args, **kwargs).arguments, "shapes" in known)
            return layout.result(_solve(recipe, cast(type, options_type)(**arguments)))

        minimize.__doc__ = inspect.cleandoc(recipe.__doc__ or "").replace("{reference}", reference)
        minimize.__signature__ = signature  # type: ignore[attr-defined]
        return minimize

    return decorate


def _solve(recipe: Callable[[AnyOptions], Run], options: AnyOptions) -> OptimizeResult:
    name = f"{recipe.__name__} (paper)" if options.as_published else recipe.__name__
    iterates: list[object] = []
    with ExitStack() as resources:
        path = reserve(options, resources)
        snapshot = find_snapshot(name, options)
        plain = recipe(options)
        plain.method = name
        outer = ConstrainedRun(recipe, options, plain) if options.constraints else None
        run: Observed = outer or plain
        observers: list[Observer] = []
        if path:
            state = outer.snapshot if outer else functools.partial(take_snapshot, plain)
            observers.append(resources.enter_context(Checkpoint(run, state, path)).update)
        if options.displays:
            observers.append(resources.enter_context(Progress(run)).update)
        if plain.keeps_iterates:
            observers.append(lambda: iterates.append(run.point.x.copy()))
        if options.callback is not None:
            observers.append(notifier(run, options.callback))
        run.objective.open(resources)
        with np.errstate(all="ignore"):  # trial points may overflow, and every figure that matters is checked for it
            result = outer.solve(snapshot, observers) if outer else solve(plain, options, snapshot, observers)
    if plain.keeps_iterates:
        result.allvecs = iterates
    if options.displays:
        print(summary(run, result))
    return result

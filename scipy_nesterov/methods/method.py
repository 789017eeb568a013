"""Turns a recipe for a run into a `method=` callable."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from scipy.optimize import OptimizeResult, OptimizeWarning

from scipy_nesterov.problem.options import Options, unknown_option_message
from scipy_nesterov.run.driver import solve
from scipy_nesterov.run.resume import find_snapshot, label
from scipy_nesterov.run.state import Run

Arguments = ParamSpec("Arguments")
AnyOptions = TypeVar("AnyOptions", bound=Options)

RETURNS = """
Returns
-------
OptimizeResult
    ``x``, with its ``fun`` and ``jac``; the counts ``nit``, ``nfev`` and ``ngev`` (also as ``njev``); ``success``,
    ``message`` and ``status`` (0 converged, 1 a budget ran out, 2 no progress is possible, 3 not finite at the
    start, 99 stopped by the callback); ``state``, for `resume`; and from quasi-Newton methods ``hess_inv``.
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
            options = options_type(*args, **kwargs)
            name = label(recipe.__name__, options)
            snapshot, options = find_snapshot(name, options)
            return solve(recipe(options), name, options, snapshot)

        minimize.__doc__ = inspect.cleandoc(recipe.__doc__ or "").replace("{reference}", reference)
        minimize.__signature__ = signature  # type: ignore[attr-defined]
        return minimize

    return decorate

"""Answers other code's requests for L-BFGS-B with one of our methods.

Every such request ends in one private function of SciPy, which is looked up anew at each call. While any switch is
open that function has a stand-in, which asks the caller's context whether the switch is meant for it.
"""

import functools
import inspect
import threading
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np
import scipy.optimize
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from scipy_nesterov.control.measured import TIGHT_FTOL
from scipy_nesterov.control.stopping import GTOL
from scipy_nesterov.methods.quasi_newton import lmoq
from scipy_nesterov.stops import NO_PROGRESS

Function = TypeVar("Function", bound=Callable[..., Any])
Solver = Callable[..., OptimizeResult]

PRIVATE_NAME = "_minimize_lbfgsb"
# Each looks the name up in its own module. Only the second fills in the options that its caller left out.
MINIMIZE, FMIN = scipy.optimize.minimize, scipy.optimize.fmin_l_bfgs_b

_entered: ContextVar[tuple["Switch", ...]] = ContextVar("entered", default=())  # innermost first
_open: list["Switch"] = []  # in all threads
_lock, _stand_ins = threading.Lock(), ExitStack()


def replace_lbfgsb(*, method: Solver = lmoq, **options: Any) -> "Switch":
    """Inside this context manager or decorator, code that asks SciPy for L-BFGS-B gets `method`.

    That covers `minimize`, by name or by default, `fmin_l_bfgs_b` and the global optimisers, however they were
    imported. Other threads and asyncio tasks are not affected. Of nested switches, the innermost alone counts.

    Parameters
    ----------
    method : callable
        Any method of this package. Default `lmoq`.
    **options
        Options of `method`, which override the caller's. `tol` overrides both its `gtol` and its `ftol`, so
        ``tol=None`` gives the default stopping rule.

    Returns
    -------
    context manager and decorator

    Raises
    ------
    RuntimeError
        On entering, if this version of SciPy lacks the private function that the switch replaces.

    Examples
    --------
    >>> from scipy.optimize import fmin_l_bfgs_b, rosen, rosen_der
    >>> with replace_lbfgsb():
    ...     x, f, info = fmin_l_bfgs_b(rosen, [-1.2, 1.0], rosen_der)
    >>> x.round(4), info["warnflag"]
    (array([1., 1.]), 0)
    """
    if not callable(method):
        raise TypeError(f"`method` must be a callable, such as scipy_nesterov.lmoq, not {method!r}.")
    return Switch(method, options)


@dataclass(frozen=True, eq=False)
class Switch:
    """It holds no state, so it can be entered again, from several threads, or be sent to another process."""

    method: Solver
    overrides: dict[str, Any]

    def __enter__(self) -> None:
        with _lock:
            if not _open:
                _install_stand_ins()
            _open.append(self)
        _entered.set((self, *_entered.get()))

    def __exit__(self, *exception: object) -> None:
        entered = list(_entered.get())
        if self in entered:  # a fixture or a notebook may leave in another context than it entered in
            entered.remove(self)
        _entered.set(tuple(entered))
        with _lock:
            _open.remove(self)
            if not _open:
                _stand_ins.close()

    def __call__(self, function: Function) -> Function:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("A generator runs after its call has returned. Use `with replace_lbfgsb():` inside it.")

        def call(*args: Any, **kwargs: Any) -> Any:
            with replace(self):
                return function(*args, **kwargs)

        async def wait(*args: Any, **kwargs: Any) -> Any:
            with replace(self):
                return await function(*args, **kwargs)

        return cast(Function, functools.wraps(function)(wait if inspect.iscoroutinefunction(function) else call))

    def solve(
        self,
        fun: Callable[..., Any],
        x0: ArrayLike,
        args: Any = (),
        jac: Callable[..., Any] | str | None = None,
        bounds: Any = None,
        callback: Any = None,
        **options: Any,
    ) -> OptimizeResult:
        """Takes what SciPy hands to L-BFGS-B, and returns what it expects back."""
        options = _translated(options)
        if isinstance(jac, str):
            options.pop("eps", None)  # L-BFGS-B ignores it beside a named scheme
            options["diff"], jac = jac, None
        if callback is not None:
            options["callback"] = _relay(callback)
        unwanted = self._lacking | ({"gtol", "ftol"} if "tol" in self.overrides else set())
        options = {name: value for name, value in options.items() if name not in unwanted} | self.overrides
        if (options.get("gtol") or 0.0) > GTOL:
            # Where that cannot be met, the caller counts on L-BFGS-B's `ftol`. This one waits for the default rule.
            options.setdefault("ftol", TIGHT_FTOL)
        problem = {"args": () if args is None else tuple(args), "jac": jac, "bounds": bounds}
        result = self.method(fun, np.ravel(x0), **problem | options)
        result.status = min(result.status, NO_PROGRESS)  # L-BFGS-B has one code for every other failure
        result.pop("active_mask", None)  # `minimize` may have removed fixed variables, and would not restore them here
        return result

    @property
    def _lacking(self) -> set[str]:
        """The options of L-BFGS-B that mean nothing to the method. The user of a package could not leave them out."""
        parameters = inspect.signature(self.method).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        return set() if takes_any else {"maxcor", "maxls"} - parameters.keys()


def _translated(options: dict[str, Any]) -> dict[str, Any]:
    """The options with which our methods do what these ask of L-BFGS-B."""
    # It looks at its budgets only after an iteration, so it never does less than one.
    options = options | {name: 1 for name in ("maxiter", "maxfun") if options.get(name) == 0}
    # `minimize` copies `tol` into both. One that asks for accuracy would, as an `ftol`, ask to stop early.
    if (gtol := options.get("gtol")) is not None and options.get("ftol") == gtol <= GTOL:
        del options["ftol"]
    return options


def _relay(callback: Any) -> Callable[[OptimizeResult], None]:
    """SciPy has wrapped the callback to take a result, and reads from the wrapper whether it ended the run."""

    def relay(intermediate_result: OptimizeResult) -> None:
        try:
            callback(intermediate_result)
        except StopIteration:
            callback.stop_iteration = True
            raise

    return relay


def _install_stand_ins() -> None:
    modules = {caller: inspect.getmodule(caller) for caller in (MINIMIZE, FMIN)}
    if not all(hasattr(module, PRIVATE_NAME) for module in modules.values()):
        raise RuntimeError(
            f"`replace_lbfgsb` needs SciPy's private function `{PRIVATE_NAME}`, which SciPy {scipy.__version__} lacks. "
            "Upgrade scipy_nesterov, or pass method=lmoq to `minimize`."
        )
    for caller, module in modules.items():
        original = getattr(module, PRIVATE_NAME)
        setattr(module, PRIVATE_NAME, _stand_in(original, drops_defaults=caller is FMIN))
        _stand_ins.callback(setattr, module, PRIVATE_NAME, original)


def _stand_in(original: Solver, drops_defaults: bool) -> Solver:
    """L-BFGS-B's defaults are not a wish of the user's: its tolerances, for one, would end our run early."""
    parameters = inspect.signature(original).parameters if drops_defaults else {}

    def is_default(name: str, value: Any) -> bool:
        if name not in parameters:
            return False
        return value is (default := parameters[name].default) or (isinstance(value, int | float) and value == default)

    @functools.wraps(original)
    def solve(*problem: Any, **options: Any) -> OptimizeResult:
        # A task inherits the switches around its creation, and may outlive them.
        switch = next((switch for switch in _entered.get() if switch in _open), None)
        if switch is None:
            return original(*problem, **options)
        return switch.solve(*problem, **{name: value for name, value in options.items() if not is_default(name, value)})

    return solve

"""The six quasi-Newton methods: three look-ahead rules over two curvature stores."""

import math
from dataclasses import dataclass

from numpy.typing import ArrayLike

from scipy_nesterov.control.line_search import LineSearch
from scipy_nesterov.control.stopping import PlainStopping
from scipy_nesterov.control.verdict import GuardedStopping
from scipy_nesterov.curvature.dense import DenseMemory
from scipy_nesterov.curvature.limited_memory import LimitedMemory
from scipy_nesterov.methods.method import method
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.problem.options import Options, check_choice, check_count, check_number
from scipy_nesterov.run.run import Run
from scipy_nesterov.steps.look_ahead import LookAhead, Rule
from scipy_nesterov.steps.quasi_newton import QuasiNewton, SafeguardedQuasiNewton

WORTH_A_CALL = 1.0  # NAQ pays a call for each look-ahead point, so its adaptive rule skips a smaller μ


@dataclass(frozen=True, eq=False, kw_only=True)
class SearchOptions(Options):
    """
    maxls : int
        The most trials in one line search. Default 20.
    """

    maxls: int = LineSearch.maxls

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("maxls", self.maxls)


@dataclass(frozen=True, eq=False, kw_only=True)
class LimitedOptions(SearchOptions):
    """
    maxcor : int
        m, the number of curvature pairs kept. Default 16.
    """

    maxcor: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("maxcor", self.maxcor)


@dataclass(frozen=True, eq=False, kw_only=True)
class LookAheadOptions(SearchOptions):
    """
    momentum : {"adaptive", "nesterov"} or float, optional
        μ: the minimiser along the last step wherever f is quadratic, the paper's schedule, or a constant in [0, 1).
        Default "adaptive", and "nesterov" in the paper variant.
    """

    momentum: Rule | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.momentum, str):
            check_choice("momentum", self.momentum, ("adaptive", "nesterov"))
        else:
            check_number("momentum", self.momentum, at_least=0, below=1)

    @property
    def rule(self) -> Rule:
        default: Rule = "nesterov" if self.as_published else "adaptive"
        return default if self.momentum is None else self.momentum


@dataclass(frozen=True, eq=False, kw_only=True)
class LimitedLookAheadOptions(LookAheadOptions, LimitedOptions):
    """"""


@dataclass(frozen=True, eq=False, kw_only=True)
class BfgsOptions(SearchOptions):
    """
    norm : float
        The order of the norm in the gradient test. Default inf.
    xrtol : float
        Stop once a step is at most ``xrtol * (xrtol + |x|)`` long. Off by default.
    c1, c2 : float
        The constants of the Wolfe conditions, with 0 < c1 < c2 < 1. Defaults 1e-4 and 0.9.
    hess_inv0 : array_like, shape (n, n), optional
        A positive definite inverse Hessian to start from.
    return_all : bool
        List the start and every iterate in ``result.allvecs``.
    """

    norm: float = math.inf
    xrtol: float = 0.0
    c1: float = LineSearch.c1
    c2: float = LineSearch.c2
    hess_inv0: ArrayLike | None = None
    return_all: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.norm != -math.inf:
            check_number("norm", self.norm, above=0)
        check_number("xrtol", self.xrtol, at_least=0)
        check_number("c2", self.c2, above=0, below=1)
        check_number("c1", self.c1, above=0, below=self.c2)


@method(LimitedLookAheadOptions)
def lmoq(options: LimitedLookAheadOptions) -> Run:
    """Limited-memory quasi-Newton with Nesterov momentum and one gradient per iteration: the drop-in for L-BFGS-B.

    Each step starts from the look-ahead point z = w + μv, where the gradient is extrapolated, not evaluated::

        q = (1 + μ)∇E(w_k) − μ∇E(w_{k−1}),   w₊ = z − αHq

    {reference}

    Examples
    --------
    >>> from scipy.optimize import minimize, rosen, rosen_der
    >>> minimize(rosen, [-1.2, 1.0], jac=rosen_der, method=lmoq).x.round(4)
    array([1., 1.])
    """
    return _run(options, _limited(options), options.rule)


@method(LimitedLookAheadOptions)
def lnaq(options: LimitedLookAheadOptions) -> Run:
    """Limited-memory Nesterov-accelerated quasi-Newton, which evaluates the gradient at the look-ahead point.

    ::

        z = w + μv,   w₊ = z − αH∇E(z)

    {reference}

    Examples
    --------
    >>> from scipy.optimize import minimize, rosen, rosen_der
    >>> minimize(rosen, [-1.2, 1.0], jac=rosen_der, method=lnaq).x.round(4)
    array([1., 1.])
    """
    return _run(options, _limited(options), options.rule, evaluates_z=True)


@method(LimitedOptions)
def lbfgs(options: LimitedOptions) -> Run:
    """Limited-memory BFGS, which is `lmoq` without momentum: w₊ = w − αH∇E(w).

    {reference}

    Examples
    --------
    >>> from scipy.optimize import minimize, rosen, rosen_der
    >>> minimize(rosen, [-1.2, 1.0], jac=rosen_der, method=lbfgs).x.round(4)
    array([1., 1.])
    """
    return _run(options, _limited(options), 0.0)


@method(LookAheadOptions)
def moq(options: LookAheadOptions) -> Run:
    """`lmoq` with a dense, self-scaled inverse Hessian: O(n²) time and memory, for up to 10,000 variables.

    {reference}

    Examples
    --------
    >>> from scipy.optimize import minimize, rosen, rosen_der
    >>> minimize(rosen, [-1.2, 1.0], jac=rosen_der, method=moq).x.round(4)
    array([1., 1.])
    """
    return _run(options, _dense(options), options.rule)


@method(LookAheadOptions)
def naq(options: LookAheadOptions) -> Run:
    """`lnaq` with a dense, self-scaled inverse Hessian: O(n²) time and memory, for up to 10,000 variables.

    {reference}

    Examples
    --------
    >>> from scipy.optimize import minimize, rosen, rosen_der
    >>> minimize(rosen, [-1.2, 1.0], jac=rosen_der, method=naq).x.round(4)
    array([1., 1.])
    """
    return _run(options, _dense(options), options.rule, evaluates_z=True)


@method(BfgsOptions)
def bfgs(options: BfgsOptions) -> Run:
    """Self-scaled BFGS with bounds: the drop-in for SciPy's BFGS, for up to 10,000 variables.

    {reference}

    Examples
    --------
    >>> from scipy.optimize import minimize, rosen, rosen_der
    >>> minimize(rosen, [-1.2, 1.0], jac=rosen_der, method=bfgs).x.round(4)
    array([1., 1.])
    """
    store = _dense(options, options.hess_inv0)
    run = _run(options, store, 0.0, wolfe=(options.c1, options.c2), norm=options.norm, xrtol=options.xrtol)
    run.keeps_iterates = options.return_all
    return run


def _limited(options: LimitedOptions) -> LimitedMemory:
    return LimitedMemory(options.size, int(options.maxcor), options.as_published)


def _dense(options: Options, initial: ArrayLike | None = None) -> DenseMemory:
    return DenseMemory(options.size, self_scaled=not options.as_published, initial=initial)


def _run(
    options: SearchOptions,
    store: LimitedMemory | DenseMemory,
    rule: Rule,
    evaluates_z: bool = False,
    wolfe: tuple[float, ...] = (),
    **tests: float,
) -> Run:
    objective = Objective(options)
    line_search = LineSearch(objective, int(options.maxls), *wolfe)
    parts = objective, line_search, store, LookAhead(rule, least=WORTH_A_CALL * evaluates_z), evaluates_z
    if options.as_published:
        return Run(objective, QuasiNewton(*parts), PlainStopping(options, objective, **tests))
    return Run(
        objective, SafeguardedQuasiNewton(*parts), GuardedStopping(options, objective, QuasiNewton.patience, **tests)
    )

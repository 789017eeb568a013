"""The six quasi-Newton methods: three look-ahead rules over two curvature stores."""

import math
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from scipy_nesterov.control.line_search import LineSearch
from scipy_nesterov.control.measured import MeasuredStopping
from scipy_nesterov.control.stopping import PlainStopping
from scipy_nesterov.curvature.dense import DenseMemory
from scipy_nesterov.curvature.h0 import InitialHessian
from scipy_nesterov.curvature.limited_memory import LimitedMemory
from scipy_nesterov.methods.method import method
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.problem.options import Options, check_choice, check_count, check_number, parse_shapes, parse_steps
from scipy_nesterov.run.run import Run
from scipy_nesterov.steps.look_ahead import LookAhead, Rule
from scipy_nesterov.steps.quasi_newton import QuasiNewton, SafeguardedQuasiNewton

PAIRS, MOST_PAIRS, STORED = 16, 64, 60_000  # more pairs help while S, with this many entries, stays in cache
SINGLE = 10_000  # variables, beyond which fetching the pairs takes most of the time, so they are kept in float32
WINDOW = 3  # iterations: the fewest whose fall in f says anything
WORTH_A_CALL = 1.0  # NAQ pays a call for each look-ahead point, so its adaptive rule skips a smaller μ


@dataclass(frozen=True, eq=False, kw_only=True)
class SearchOptions(Options):
    """
    maxls : int
        The most trials in one line search. Default 20.
    max_step : float or array_like, optional
        The most that any variable moves in one trial, or that each does. No limit by default.
    """

    maxls: int = LineSearch.maxls
    max_step: ArrayLike | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("maxls", self.maxls)


@dataclass(frozen=True, eq=False, kw_only=True)
class LimitedOptions(SearchOptions):
    """
    maxcor : int, optional
        m, the number of curvature pairs kept. Default 16; under "auto", up to 64 where n is small enough.
    shapes : shape or sequence of shapes, optional
        The shape of x, or of the blocks that it is made of, in C order. A hint: the default guesses.
    preconditioner : {"auto", "diagonal", "scalar"}, array_like, sparse matrix, LinearOperator or callable
        "auto" learns H0, and the next two restrict it. Or an approximate inverse Hessian of any scale, as M in
        `scipy.sparse.linalg.cg`; a 1-D array is a diagonal.
    """

    maxcor: int | None = None
    shapes: Any = None
    preconditioner: Any = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.maxcor is not None:
            check_count("maxcor", self.maxcor)
        if self.preconditioner is None:
            object.__setattr__(self, "preconditioner", "auto")
        if named := isinstance(self.preconditioner, str):
            check_choice("preconditioner", self.preconditioner, ("auto", "diagonal", "scalar"))
        if self.as_published and (not named or self.preconditioner == "diagonal"):
            raise ValueError("The paper variant takes no `preconditioner`: its H0 is a scalar.")

    @property
    def blocks(self) -> list[tuple[int, ...]] | None:
        return None if self.shapes is None else parse_shapes(self.shapes, self.size)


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
    size, published = options.size, options.as_published
    h0 = InitialHessian(size, "scalar" if published else options.preconditioner, options.blocks)
    capacity = max(PAIRS, min(MOST_PAIRS, 2 * size, STORED // size)) if h0.is_automatic else PAIRS
    return LimitedMemory(size, int(options.maxcor or capacity), h0, single=size > SINGLE and not published)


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
    objective = Objective(options, parse_steps("max_step", options.max_step, options.size))
    line_search = LineSearch(objective, int(options.maxls), *wolfe)
    parts = objective, line_search, store, LookAhead(rule, least=WORTH_A_CALL * evaluates_z), evaluates_z
    if options.as_published:
        return Run(objective, QuasiNewton(*parts), PlainStopping(options, objective, **tests))
    return Run(objective, SafeguardedQuasiNewton(*parts), MeasuredStopping(options, objective, store, WINDOW, **tests))

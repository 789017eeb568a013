"""The four momentum methods: one direction, and a rule for the step."""

import math
from dataclasses import dataclass
from typing import Any

from scipy_nesterov.control.epochs import EpochStopping
from scipy_nesterov.control.measured import MeasuredStopping
from scipy_nesterov.control.stopping import PlainStopping
from scipy_nesterov.methods.method import method
from scipy_nesterov.problem.batches import BatchObjective
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.problem.options import Options, check_count, check_number
from scipy_nesterov.run.run import Run
from scipy_nesterov.steps.heavy_ball import BatchMomentum, Momentum, Rate
from scipy_nesterov.steps.level import Level
from scipy_nesterov.steps.polyak import BatchPolyak, DecayingBatchPolyak, Polyak
from scipy_nesterov.steps.rates import ConstantRate, StableRate

BETA = 0.9
WINDOW = 100  # iterations: the fewest whose fall in f says anything, since iterates swing widely
SWINGS = 30  # a stable heavy ball sets a new low within this many lifetimes of its momentum


@dataclass(frozen=True, eq=False, kw_only=True)
class EtaOptions(Options):
    """
    eta : float, optional
        The constant step η. The paper variant requires it; without it the default finds a stable step itself.
    """

    eta: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("eta", self.eta, above=0, below=math.inf)
        if self.eta is None and self.as_published:
            raise ValueError("The paper variant requires `eta`, the step. The default variant finds one itself.")


@dataclass(frozen=True, eq=False, kw_only=True)
class MagOptions(EtaOptions):
    """
    beta : float
        The weight β of the old direction, in [0, 1). Default 0.9.
    """

    beta: float = BETA

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("beta", self.beta, at_least=0, below=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class BetaOptions(Options):
    """
    beta1 : float
        The weight β₁ of the new gradient. Default 1.
    beta2 : float, optional
        The weight β₂ of the old direction, in [0, 1). Default 0.9, except that the default `lagp` adapts it.
    """

    beta1: float = 1.0
    beta2: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("beta1", self.beta1, above=0, below=math.inf)
        check_number("beta2", self.beta2, at_least=0, below=1)

    @property
    def betas(self) -> tuple[float, float]:
        return self.beta1, BETA if self.beta2 is None else self.beta2


@dataclass(frozen=True, eq=False, kw_only=True)
class LagOptions(BetaOptions, EtaOptions):
    """"""


@dataclass(frozen=True, eq=False, kw_only=True)
class LagpOptions(BetaOptions):
    """
    f_star : float, optional
        The minimum value f*. The paper variant requires it. The default variant estimates a level without it, and
        recovers from a wrong one and says so.
    """

    f_star: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("f_star", self.f_star, above=-math.inf, below=math.inf)
        if self.f_star is None and self.as_published:
            raise ValueError("The paper variant requires `f_star`, the minimum value. The default variant does not.")

    def for_subproblem(self, **changes: Any) -> Options:
        """The minimum of f under the constraints is not that of a subproblem."""
        return super().for_subproblem(f_star=None, **changes)


@dataclass(frozen=True, eq=False, kw_only=True)
class SlagpOptions(BetaOptions):
    """
    n_samples : int
        The number of terms in the sum. Required.
    batch_size : int
        Default 100. The last batch of an epoch may be shorter.
    epochs : float
        The budget, in passes over the samples. Default 30. `maxiter` counts batches, and applies only if given.
    rng : int or `numpy.random.Generator`, optional
        Seeds the shuffling.
    f_star : float
        A lower bound on any batch's loss. Default 0.
    c : float
        Divides the Polyak step. Default 5.
    eta_max : float
        Caps the step. Default 100.
    """

    n_samples: int | None = None
    batch_size: int = 100
    epochs: float = 30
    rng: Any = None
    f_star: float = 0.0
    c: float = 5.0
    eta_max: float = 100.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.constraints:
            raise ValueError("`slagp` takes no `constraints`, only `bounds`. Use `lmoq` on the whole sum.")
        if self.n_samples is None:
            raise ValueError(
                "`slagp` requires `n_samples`. It calls fun(x, batch, *args) and jac(x, batch, *args) for the mean "
                "over an array of indices: minimize(fun, x0, jac=jac, method=slagp, options={'n_samples': len(data)})."
            )
        check_count("n_samples", self.n_samples)
        check_count("batch_size", self.batch_size)
        check_number("epochs", self.epochs, at_least=0, below=math.inf)
        check_number("f_star", self.f_star, above=-math.inf, below=math.inf)
        check_number("c", self.c, above=0, below=math.inf)
        check_number("eta_max", self.eta_max, above=0)


@method(MagOptions)
def mag(options: MagOptions) -> Run:
    """Moving-average gradient, or heavy ball: m = g + βm, x₊ = x − ηm.

    {reference}

    Examples
    --------
    >>> from scipy.optimize import minimize
    >>> minimize(lambda x: (x - 3) @ (x - 3) - 50, [0.0, 1.0], jac=lambda x: 2 * (x - 3), method=mag).x.round(4)
    array([3., 3.])
    """
    return _heavy_ball(options, 1.0, options.beta)


@method(LagOptions)
def lag(options: LagOptions) -> Run:
    """`mag` with a weight on the new gradient too: m = β₁g + β₂m, x₊ = x − ηm.

    {reference}

    Examples
    --------
    >>> from scipy.optimize import minimize
    >>> minimize(lambda x: (x - 3) @ (x - 3) - 50, [0.0, 1.0], jac=lambda x: 2 * (x - 3), method=lag).x.round(4)
    array([3., 3.])
    """
    return _heavy_ball(options, *options.betas)


@method(LagpOptions)
def lagp(options: LagpOptions) -> Run:
    """`lag` with Polyak's step, η = β₁(f − f*) / ‖m‖², for convex problems. Given f*, they need not be smooth.

    {reference}

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.optimize import minimize
    >>> fun, jac = lambda x: abs(x - [1, 2]).sum(), lambda x: np.sign(x - [1, 2])
    >>> minimize(fun, [0.0, 0.0], jac=jac, method=lagp, options={"f_star": 0}).x.round(4)
    array([1., 2.])
    """
    objective = Objective(options)
    f_star = -math.inf if options.f_star is None else float(options.f_star)
    rate: Rate = Level(objective, f_star, options.beta1, adapts_beta=options.beta2 is None)
    return _run(options, objective, Polyak(f_star, options.beta1) if options.as_published else rate, *options.betas)


@method(SlagpOptions)
def slagp(options: SlagpOptions) -> Run:
    """Stochastic `lagp` for finite sums, with η = min(β₁(f_S − f*) / c‖m‖², η_max) on each shuffled batch S.

    It calls ``fun(x, batch, *args)`` and ``jac(x, batch, *args)`` for the mean over an array of indices. An iteration
    is one batch. The result's ``fun`` and ``jac`` cover all samples, and it is a success only if that gradient meets
    `gtol`.

    {reference}

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.optimize import minimize
    >>> a = np.random.default_rng(0).standard_normal((1000, 2))
    >>> b = a @ [1, 2]
    >>> def loss(x, batch):
    ...     residual = a[batch] @ x - b[batch]
    ...     return 0.5 * np.mean(residual**2), residual @ a[batch] / len(batch)
    >>> minimize(loss, [0.0, 0.0], jac=True, method=slagp, options={"n_samples": 1000, "rng": 0}).x.round(3)
    array([1., 2.])
    """
    assert options.n_samples is not None
    objective = BatchObjective(options, int(options.n_samples), int(options.batch_size), options.rng)
    batches = math.ceil(options.epochs * objective.per_epoch)
    rate = BatchPolyak(options.f_star, options.beta1, options.c, options.eta_max)
    default = DecayingBatchPolyak(objective, rate, options.betas[1], batches)
    step = BatchMomentum(
        objective, rate if options.as_published else default, *options.betas, retreats=not options.as_published
    )
    return Run(objective, step, EpochStopping(options, objective, batches, options.f_star))


def _heavy_ball(options: EtaOptions, beta1: float, beta2: float) -> Run:
    objective = Objective(options)
    if options.eta is None:
        return _run(options, objective, StableRate(objective, beta1), beta1, beta2)
    patience = math.inf if options.as_published else SWINGS / (1 - beta2)
    return _run(options, objective, ConstantRate(objective, options.eta, patience), beta1, beta2)


def _run(options: Options, objective: Objective, rate: Rate, beta1: float, beta2: float) -> Run:
    step = Momentum(objective, rate, beta1, beta2, retreats=not options.as_published)
    if options.as_published:
        return Run(objective, step, PlainStopping(options, objective))
    return Run(objective, step, MeasuredStopping(options, objective, None, WINDOW))

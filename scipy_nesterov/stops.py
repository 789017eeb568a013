"""Every reason for which a run ends, with what the user can do about it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

CONVERGED, OUT_OF_BUDGET, NO_PROGRESS, NOT_FINITE, INTERRUPTED = 0, 1, 2, 3, 99


class Stop(NamedTuple):
    status: int
    message: str

    def plus(self, note: str) -> "Stop":
        return Stop(self.status, f"{self.message.rstrip('.')}. {note}")


class Halt(Exception):
    """Ends a run from wherever the reason arises, such as a budget in the middle of a line search."""

    def __init__(self, stop: Stop) -> None:
        super().__init__(stop)
        self.stop = stop


# These are SciPy's words, because other packages match them.
GTOL = Stop(CONVERGED, "CONVERGENCE: NORM OF PROJECTED GRADIENT <= PGTOL")
ALL_FIXED = Stop(CONVERGED, "All independent variables were fixed by bounds.")
MAXITER = Stop(OUT_OF_BUDGET, "STOP: TOTAL NO. OF ITERATIONS REACHED LIMIT")
MAXFUN = Stop(OUT_OF_BUDGET, "STOP: TOTAL NO. OF F,G EVALUATIONS EXCEEDS LIMIT")
CALLBACK = Stop(INTERRUPTED, "`callback` raised `StopIteration`.")

FTOL = Stop(CONVERGED, "CONVERGENCE: RELATIVE REDUCTION OF F <= FTOL")
XRTOL = Stop(CONVERGED, "CONVERGENCE: RELATIVE STEP <= XRTOL")
REACHED_F_STAR = Stop(CONVERGED, "CONVERGENCE: REACHED F_STAR, AND FOUND NOTHING LOWER")
EPOCHS = Stop(OUT_OF_BUDGET, "STOP: LAST EPOCH FINISHED")
EPOCH_FTOL = Stop(OUT_OF_BUDGET, "STOP: RELATIVE REDUCTION OF THE MEAN LOSS OVER AN EPOCH <= FTOL")


SETTLED = Stop(CONVERGED, "CONVERGENCE: LITTLE IS LEFT TO GAIN")
FLAT = Stop(
    NO_PROGRESS,
    "ABNORMAL: F IS FLAT AROUND THE START. It changed in no direction that was tried. Start nearer the answer, and "
    "check that f depends on x.",
)
_SPLIT = "For an ℓ1 penalty, split x into two non-negative parts, as in the manual's page on constraints."
KINK = Stop(
    NO_PROGRESS,
    f"ABNORMAL: STALLED AT A KINK. f is not smooth here, and x may not be a minimum. Smooth any abs or max. {_SPLIT}",
)
EDGE = Stop(
    NO_PROGRESS,
    "ABNORMAL: STALLED AT THE EDGE OF THE DOMAIN. Just downhill of x, f jumps or is not finite. State the domain with "
    "`bounds`, or change variables.",
)
UNBOUNDED = "ABNORMAL: F APPEARS TO BE UNBOUNDED BELOW."
_KINKED, _INEXACT = f"f is not quadratic here, and may have a kink. {_SPLIT}", "The gradient is slightly inexact."
MOST_NAMED = 10


def converged(undetermined: Sequence[int] = (), noise: float = 0.0, kink: bool = False, inexact: bool = False) -> Stop:
    """A success, with whatever limits it."""
    stop = SETTLED
    if undetermined:
        named = ", ".join(f"x[{index}]" for index in undetermined[:MOST_NAMED])
        more = f" and {len(undetermined) - MOST_NAMED} more" * (len(undetermined) > MOST_NAMED)
        stop = stop.plus(f"f is flat in some direction, so these are not determined: {named}{more}.")
    if noise:
        stop = stop.plus(f"f has noise or jumps of about {noise:.0e}. The usual cause is an inner solver's tolerance.")
    if kink:
        stop = stop.plus(_KINKED)
    return stop.plus(_INEXACT) if inexact else stop


def retitled(success: Stop, title: Stop) -> Stop:
    """The notes of a success, under another opening."""
    notes = re.sub(r"^The projected gradient is \S+ ?", "", success.message.partition(". ")[2])
    return title.plus(notes) if notes else title


def floor(gnorm: float) -> Stop:
    return Stop(CONVERGED, f"CONVERGENCE: F IS AT THE LIMIT OF ITS PRECISION. The projected gradient is {gnorm:.1e}.")


def maxtime(seconds: float) -> Stop:
    return Stop(OUT_OF_BUDGET, f"STOP: TIME LIMIT REACHED. Raise `maxtime` from {seconds:g} s, or `resume` the result.")


def not_finite(f: float) -> Stop:
    return Stop(
        NOT_FINITE,
        f"ABNORMAL: NOT FINITE AT THE START. f(x0) is {f:g}, and both it and the gradient must be finite. Start inside "
        "the domain of f, and off any bound on which it is infinite.",
    )


def unbounded(f: float, reach: float) -> Stop:
    return Stop(
        NO_PROGRESS,
        f"{UNBOUNDED} It is still falling at {f:.3g}, with |x| at {reach:.1e}. Check its sign, or add bounds or a "
        "penalty.",
    )


def wrong_gradient(claimed: float, measured: float) -> Stop:
    return Stop(
        NO_PROGRESS,
        f"ABNORMAL: THE GRADIENT DOES NOT MATCH F. Along a test direction `jac` gives a slope of {claimed:.3g}, but f "
        f"has {measured:.3g}. `scipy_nesterov.check_gradient` names the wrong components.",
    )


def stalled(gnorm: float, gtol: float) -> Stop:
    return Stop(
        NO_PROGRESS,
        f"ABNORMAL: NO STEP LOWERS F. The projected gradient is {gnorm:.1e}, against a goal of {gtol:.1e}. f may be "
        "noisy or badly scaled, or the gradient wrong: try `scipy_nesterov.check_gradient`, or a larger `gtol`.",
    )


def diverged(f: float, earlier: float) -> Stop:
    return Stop(
        NO_PROGRESS,
        f"ABNORMAL: THE ITERATES DIVERGE. f has risen from {earlier:.3g} to {f:.3g}. Use a smaller step or less "
        "momentum, or the default options.",
    )


def not_a_lower_bound(f_star: float, f: float) -> Stop:
    return Stop(
        NO_PROGRESS,
        f"ABNORMAL: F_STAR IS NOT A LOWER BOUND. A batch's loss is {f:.6g}, below `f_star`={f_star:g}. Lower `f_star`.",
    )


def of_lagrangian(stop: Stop) -> Stop:
    """A subproblem's verdict, as the whole run's. Penalties and differences are the usual cause of two of its notes."""
    if stop.status != CONVERGED:
        return stop.plus("Here f includes the constraints, so the cause may be in one of them or in its Jacobian.")
    message = stop.message.replace(f" {_KINKED}", "").replace(f" {_INEXACT}", "")
    return Stop(CONVERGED, message).plus("The constraints are met.")


def constraint_not_finite(name: str) -> Stop:
    return Stop(NOT_FINITE, f"ABNORMAL: NOT FINITE AT THE START. Start inside the domain of {name}.")


def infeasible(worst: str, violation: float) -> Stop:
    return Stop(
        NO_PROGRESS,
        f"ABNORMAL: THE CONSTRAINTS CANNOT BE MET. The worst is {worst}, off by {violation:.3g}, and no step lessens "
        "the violation. Check their signs, and that they agree with each other and with `bounds`. If they are not "
        "linear, try another `x0`.",
    )


def unsettled(worst: str, violation: float) -> Stop:
    return Stop(
        NO_PROGRESS,
        f"ABNORMAL: THE MULTIPLIERS DO NOT SETTLE. The worst constraint is {worst}, off by {violation:.3g}. One may "
        "be noisy, or have a wrong Jacobian, or one that vanishes at the answer.",
    )

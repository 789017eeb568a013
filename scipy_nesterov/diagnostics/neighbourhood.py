"""Where the diagnostics may probe. Left to itself, numdifftools goes two units away, whatever the variable or box."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev
from numpy.typing import ArrayLike

from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.problem.options import Options, check_point
from scipy_nesterov.vectors import Vector

RADIUS = 0.02  # relative to each variable
RESOLVED = 1e7  # times the noise: a change in f from which several digits of a derivative can be had
MOST_TRIES = 20
NODES, DEGREE = np.sin(np.arange(-5, 6) * np.pi / 10), 5  # uneven, so that no ripple hides between them


class Neighbourhood:
    def __init__(self, fun: Callable[..., Any], jac: Any, x: ArrayLike, args: Any, bounds: Any) -> None:
        check_point("x", x)
        self.x = np.array(x, dtype=float, ndmin=1)
        self.objective = Objective(Options(fun, self.x, args, jac, bounds=bounds))
        if not self.objective.box.contains(self.x):
            raise ValueError("`x` lies outside `bounds`.")
        self.f = self.objective.value(self.x)
        if not math.isfinite(self.f):
            raise ValueError(f"`fun` must be finite at `x`, but is {self.f}.")
        self.noise = self.objective.noise.level(self.f)
        self.up, self.down = self.objective.box.upper - self.x, self.x - self.objective.box.lower

    def rise(self, offset: Vector) -> float:
        return self.objective.value(self.objective.box.admit(self.x + offset)) - self.f

    def rise_along(self, index: int, step: float) -> float:
        offset = np.zeros(self.x.size)
        offset[index] = step
        return self.rise(offset)

    def roughness(self, offset: Vector, two_sided: bool = True) -> float:
        """The scatter of f about a smooth curve, out to this offset. An adaptive solver inside f makes it large."""
        nodes = NODES if two_sided else 0.5 * (NODES + 1)
        rises = np.array([self.rise(node * offset) if node else 0.0 for node in nodes])
        if not np.isfinite(rises).all():
            return 0.0
        curve = Chebyshev.fit(nodes, rises, DEGREE)
        return float(np.linalg.norm(rises - curve(nodes)) / math.sqrt(len(nodes) - DEGREE - 1))

    def radius(
        self, index: int, room: float, signal: Callable[[float], float], most: float = math.inf, share: float = RADIUS
    ) -> float:
        """A step in proportion to the variable, at which `signal` is finite and at most `most`.

        It is longer only where the variable is so near zero that f cannot resolve such a step.
        """
        radius = min(share * (abs(self.x[index]) or 1.0), room)
        longest = min(max(radius, RADIUS), room)
        for _ in range(MOST_TRIES):
            size = abs(signal(radius))
            if not size < most:
                radius = longest = radius / 4
            elif size <= RESOLVED * self.noise and radius < longest:
                radius = min(10 * radius, longest)
            else:
                break
        return float(radius)


def too_rough(wanted: str, roughness: float) -> str:
    return (
        f"`fun` is too rough to have {wanted}: it scatters by {roughness:.1e} about a smooth curve. If it calls a "
        "solver such as `solve_ivp`, tighten that solver's tolerance."
    )


def halving_steps(count: int) -> Any:
    """1, ½, ¼ and so on, for numdifftools to extrapolate from."""
    import numdifftools

    return numdifftools.MaxStepGenerator(base_step=1.0, step_ratio=2.0, num_steps=count, step_nom=1.0, num_extrap=0)


@contextmanager
def quiet_numdifftools() -> Iterator[None]:
    """It reports its own discarded steps as warnings."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", module="numdifftools")
        yield

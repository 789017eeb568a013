"""Is a gradient right?"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scipy_nesterov.diagnostics.neighbourhood import Neighbourhood, halving_steps, quiet_numdifftools, too_rough
from scipy_nesterov.vectors import Vector

STEPS = 8
CRAMPED = 1e-6  # relative to the room on the other side
RTOL = 1e-5  # leaves room for a gradient computed in float32
ERROR_MARGIN = 10.0
ROUGHNESS_MARGIN = 2.0**STEPS  # as much as the shortest step would magnify it
SLIGHT = 0.01  # relative: an error that the tolerance of an inner solver could explain
MOST_SHOWN = 10


@dataclass(frozen=True, repr=False, eq=False)
class GradientReport:
    """True if the gradient is right. `wrong` lists the components of `given` that `estimated` contradicts."""

    given: Vector
    estimated: Vector  # NaN where the variable is fixed, or f is not finite beside it
    tolerance: Vector
    roughness: float = 0.0  # the scatter of f about a smooth curve, if that is what limits the check

    @property
    def wrong(self) -> list[int]:
        agrees = abs(self.given - self.estimated) <= self.tolerance
        return [int(index) for index in np.flatnonzero(~agrees & np.isfinite(self.estimated))]

    def __bool__(self) -> bool:
        return not self.wrong

    def __repr__(self) -> str:
        wrong, checked = self.wrong, np.isfinite(self.estimated).sum()
        if not wrong:
            lines = [f"The gradient is right in all {checked} components checked."]
        else:
            lines = [f"The gradient is wrong in {len(wrong)} of {checked} components checked:"]
        lines += [
            f"  [{i}]  jac gives {self.given[i]:.8g}, but f has {self.estimated[i]:.8g} ± {self.tolerance[i]:.1g}"
            for i in wrong[:MOST_SHOWN]
        ]
        if len(wrong) > MOST_SHOWN:
            lines.append(f"  and {len(wrong) - MOST_SHOWN} more, listed in `wrong`")
        if unchecked := self.given.size - checked:
            lines.append(f"{unchecked} could not be checked: the variable is fixed, or f is not finite beside it.")
        if self.roughness:
            lines.append(f"f is rough, by about {self.roughness:.1e}, which blunts this check.")
        if self.roughness or (wrong and np.allclose(self.given[wrong], self.estimated[wrong], rtol=SLIGHT, atol=0)):
            lines.append("If f calls a solver such as `solve_ivp`, tighten that solver's tolerance and check again.")
        return "\n".join(lines)


def check_gradient(
    fun: Callable[..., Any], jac: Callable[..., Any] | bool, x: ArrayLike, args: Any = (), bounds: Any = None
) -> GradientReport:
    """Compare a gradient with extrapolated differences of `fun`, at about 50 calls for each variable.

    Parameters
    ----------
    fun : callable
        The objective, ``fun(x, *args) -> float``.
    jac : callable or True
        The gradient, ``jac(x, *args)``, or True if `fun` returns ``(f, gradient)``.
    x : array_like, shape (n,)
        Where to check. Choose a point with nothing special about it: at zero, many wrong formulas are right.
    args : tuple, optional
        Extra arguments for `fun` and `jac`.
    bounds : sequence of (min, max) pairs, or `~scipy.optimize.Bounds`, optional
        No probe leaves them.

    Returns
    -------
    GradientReport
        True if the gradient is right. Print it to see the wrong components, whose indices are in ``wrong``.

    Raises
    ------
    ValueError
        If f is so rough that some component could have any value.

    Examples
    --------
    >>> report = check_gradient(lambda x: x @ x, lambda x: x * [2, 1], [3.0, 4.0])
    >>> bool(report), report.wrong
    (False, [1])
    """
    if not (callable(jac) or jac is True):
        raise TypeError(f"`jac` must be a callable or True, not {jac!r}.")
    around = Neighbourhood(fun, jac, x, args, bounds)
    given = around.objective.evaluate(around.x).reported_gradient()
    with quiet_numdifftools():
        estimated, tolerance, roughness = np.array([_partial_derivative(around, i) for i in range(given.size)]).T
    if np.any((roughness > 0) & (tolerance > abs(given) + abs(estimated))):
        raise ValueError(too_rough("a gradient", roughness.max()))
    return GradientReport(given, estimated, tolerance, roughness.max())


def _partial_derivative(around: Neighbourhood, index: int) -> tuple[float, float, float]:
    """An estimate, how far from it the truth may be, and the roughness of f if that is the reason."""
    up, down = around.up[index], around.down[index]
    # Two-sided, unless a bound or the edge of the domain is much closer on one side.
    for sides, room in (((1, -1), min(up, down)), ((1,), up), ((-1,), down)):
        if room > CRAMPED * min(max(up, down), 1.0):
            slope, error, roughness = _extrapolate(around, index, sides, room)
            if np.isfinite(error):
                return slope, error, roughness
    return np.nan, np.nan, 0.0


def _extrapolate(around: Neighbourhood, index: int, sides: tuple[int, ...], room: float) -> tuple[float, float, float]:
    import numdifftools

    def swing(step: float) -> float:
        return sum(abs(around.rise_along(index, side * step)) for side in sides)

    def slope(step: float) -> float:
        scheme = "central" if len(sides) == 2 else "forward"
        derivative = numdifftools.Derivative(
            lambda t: around.rise_along(index, float(t) * step), step=halving_steps(STEPS), method=scheme
        )
        return float(derivative(0.0)) / step

    radius = around.radius(index, room, swing)
    if not np.isfinite(change := swing(radius)):
        return np.nan, np.nan, 0.0
    first, second = slope(sides[0] * radius), slope(sides[0] * radius / 3)  # on steps that have none in common
    rounding = around.noise * 2**STEPS / radius
    error = ERROR_MARGIN * (abs(first - second) + rounding) + RTOL * change / radius
    reach = np.zeros(around.x.size)
    reach[index] = sides[0] * radius
    roughness = around.roughness(reach, two_sided=len(sides) == 2)
    # Roughness has a slope of its own, which the short steps measure faithfully and a sensitivity leaves out.
    blur = ROUGHNESS_MARGIN * roughness / radius
    return first, error + blur, roughness if blur > RTOL * change / radius + ERROR_MARGIN * rounding else 0.0

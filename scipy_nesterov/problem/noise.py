"""How finely f can be resolved: its rounding, and any noise beyond that."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from scipy_nesterov.vectors import Vector, length

DOUBLE, SINGLE = float(np.finfo(np.float64).eps), float(np.finfo(np.float32).eps)
SUM_ROUNDING = 1000 * DOUBLE  # assumed until measured: a long sum is seldom good to its last three digits
NOISE_MARGIN = 8.0  # two noisy values rarely differ by more standard deviations than this
SAMPLES = 8
SPACINGS = (
    2e-7,
    1e-5,
    5e-4,
    1e-2,
)  # relative; even the first moves a float32, and the others are for coarser steps in f
ORDER = 4  # of the differences that remove the smooth part of f from the samples
LONE_JUMP = 100.0  # times the median second difference
ORDER_GAIN = 70**0.5  # what they multiply a standard deviation by: √C(8, 4)


class Noise:
    saved = ("precision", "measured")

    def __init__(self, dtype: DTypeLike) -> None:
        self.precision = SINGLE if dtype == np.float32 else DOUBLE
        self.measured = 0.0

    def allow_for(self, value: Any) -> None:
        if "float32" in str(getattr(value, "dtype", "")):  # by name, so that a tensor counts too
            self.precision = SINGLE

    def level(self, f: float) -> float:
        """The typical error in a value near f."""
        return max(self.precision * abs(f), self.measured)

    def slack(self, f: float) -> float:
        """A change in f that could be error alone."""
        if self.measured or self.precision == SINGLE:
            return NOISE_MARGIN * self.level(f)
        return SUM_ROUNDING * abs(f)


def measure(value: Callable[[Vector], float], direction: Vector) -> float:
    """The standard deviation of `value(t * direction)` about a smooth curve, for small t > 0.

    This is the difference table of Moré and Wild, "Estimating computational noise" (2011). It is one-sided, so that
    a kink at t = 0 does not pass for noise.
    """
    for spacing in SPACINGS:
        values = np.array([value((k + 1) * spacing * direction) for k in range(SAMPLES)])
        if len(set(values)) > SAMPLES // 2:
            break
    differences = np.diff(values, ORDER)
    deviation = length(differences) / len(differences) ** 0.5 / ORDER_GAIN
    # What is left of a smooth function keeps its sign, and a jump disturbs only the samples beside it.
    alternates = differences.min() < 0 < differences.max() and np.isfinite(differences).all()
    lone_jump = spacing == SPACINGS[0] and deviation >= LONE_JUMP * np.median(abs(np.diff(values, 2)))
    return deviation if alternates and not lone_jump else 0.0

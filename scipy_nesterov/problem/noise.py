"""How finely f can be resolved: its rounding, and any noise beyond that."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from scipy_nesterov.vectors import Vector, length

DOUBLE, SINGLE = float(np.finfo(np.float64).eps), float(np.finfo(np.float32).eps)
SUM_ROUNDING = 1000 * DOUBLE  # assumed until measured: a long sum is seldom good to its last three digits
NOISE_MARGIN = 8.0  # two noisy values rarely differ by more standard deviations than this
SAMPLES = np.arange(1.0, 9)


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


def measure(rises: Callable[[Vector], Vector], longest: float) -> float:
    """The standard deviation of `rises(t)` about a smooth curve, at the smallest t > 0 that f resolves.

    This is the difference table of Moré and Wild, "Estimating computational noise" (2011). It is one-sided, so that
    a kink at t = 0 does not pass for noise.
    """
    spacing = 1e-9
    while spacing * SAMPLES[-1] < longest:
        if (first := rises(spacing * SAMPLES[:1])).any():
            values = np.append(first, rises(spacing * SAMPLES[1:]))
            if not np.isfinite(values).all():
                break
            if (third := np.diff(values, 3)).any():
                is_smooth = not third.min() < 0 < third.max()  # what is left of a smooth function keeps its sign
                return 0.0 if is_smooth else length(third) / math.sqrt(20 * len(third))
        spacing *= 30
    return 0.0

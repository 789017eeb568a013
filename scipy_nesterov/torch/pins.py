"""Keeps a variable whose gradient is always zero where it started.

Training scripts freeze part of a tensor by zeroing its gradient, and expect unused weights to keep their values. But a
learned H0 couples the variables, and the stopping rule probes them all. Holding every zero from the start would trap a
run at a saddle, so a variable is pinned only once it has moved and its gradient is still zero.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from scipy_nesterov.stops import INTERRUPTED, Halt, Stop
from scipy_nesterov.stored.snapshot import Fields

Array: TypeAlias = NDArray[Any]
Pair: TypeAlias = tuple[Any, Array]  # f, in the precision in which it was computed, and the gradient

RELEASED = Stop(INTERRUPTED, "A pinned variable has a gradient after all.")


class Pins:
    """For the length of one call of the solver, which starts at x with gradient g."""

    def __init__(self, x: Array, g: Array, earlier: Fields | None) -> None:
        # The indices of the variables that have had no gradient yet, and of those among them that are pinned.
        self._idle = earlier["idle"] if earlier else np.flatnonzero(g == 0)
        self._pinned = earlier["pinned"] if earlier else self._idle[:0]
        self._start = x

    def fields(self) -> Fields:
        """For the next call, in which whatever has had a gradient is free."""
        return {"idle": self._idle, "pinned": np.intersect1d(self._pinned, self._idle, assume_unique=True)}

    def hold(self, x: Array) -> Array:
        """The point that the solver's x stands for."""
        if self._pinned.size:
            x = x.copy()
            x[self._pinned] = self._start[self._pinned]
        return x

    def evaluate(self, fun: Callable[[Array], Pair], x: Array) -> Pair:
        """Halts the solver if a pinned variable has a gradient, since its x has strayed from that variable's value."""
        while True:
            f, g = fun(held := self.hold(x))
            if not (self._idle.size and math.isfinite(f)):
                return f, g
            self._idle = self._idle[g[self._idle] == 0]
            if g[self._pinned].any():
                raise Halt(RELEASED)
            strayed = self._idle[held[self._idle] != self._start[self._idle]]
            if not strayed.size:
                return f, g
            self._pinned = np.append(self._pinned, strayed)

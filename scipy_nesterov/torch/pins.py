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

Array: TypeAlias = NDArray[Any]
Pair: TypeAlias = tuple[Any, Array]  # f, in the precision in which it was computed, and the gradient

RELEASED = Stop(INTERRUPTED, "A pinned variable has a gradient after all.")


class Pins:
    def __init__(self, x: Array, g: Array, idle: Array | None = None, pinned: Array | None = None) -> None:
        """`idle` indexes the variables that have had no gradient yet, and `pinned` is a mask over those."""
        self.idle = np.flatnonzero(g == 0) if idle is None else idle
        self.pinned = np.zeros(len(self.idle), bool) if pinned is None else pinned
        self._values = x[self.idle]
        self._release(g)

    def hold(self, x: Array) -> Array:
        """The point that the solver's x stands for."""
        if self.pinned.any():
            x = x.copy()
            x[self.idle[self.pinned]] = self._values[self.pinned]
        return x

    def evaluate(self, fun: Callable[[Array], Pair], x: Array) -> Pair:
        """Halts the solver when a pin is released, since its x has strayed from the variable's value."""
        while True:
            f, g = fun(self.hold(x))
            if not (self.idle.size and math.isfinite(f)):
                return f, g
            if self._release(g):
                raise Halt(RELEASED)
            strayed = (x[self.idle] != self._values) & ~self.pinned
            if not strayed.any():
                return f, g
            self.pinned = self.pinned | strayed

    def _release(self, g: Array) -> bool:
        """Forget the variables that have a gradient. Returns whether any of them was pinned."""
        active = abs(g[self.idle]) > 0
        released = bool(self.pinned[active].any())
        self.idle, self.pinned, self._values = (part[~active] for part in (self.idle, self.pinned, self._values))
        return released

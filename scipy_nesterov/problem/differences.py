"""Gradients by finite differences, with steps that suit each variable, the box and the noise in f."""

import math
import zlib
from collections.abc import Callable
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scipy_nesterov.problem.box import Box
from scipy_nesterov.problem.noise import Noise
from scipy_nesterov.problem.options import Options
from scipy_nesterov.problem.returns import as_value
from scipy_nesterov.vectors import Mask, Point, Vector

Probe: TypeAlias = Callable[[NDArray[Any], list[tuple[int, Any]]], list[Any]]

COMPLEX_STEP = 1e-20  # relative; nothing is subtracted, so it cannot be too small
# A relative step is this power of f's precision. The textbook's ⅓ for central steps is too long on sharp functions.
FORWARD_POWER, CENTRAL_POWER = 1 / 2, 3 / 8
LEAST_ULPS = 4  # a step must move x by more than its rounding
LONGEST = 0.1  # relative; no step grows past this
WALL = 1e4  # a probe that changes f by this many times its size has met a sentinel or a pole
RETREATS = 7  # tenfold each, from a wall

# A step is fitted by the change in f that it causes, in units of the noise: for forward differences the first
# difference, for central ones the second. It is left alone inside the window, and else aimed at the middle figure.
FORWARD_WINDOW = (1e2, 1e3, np.inf)
CENTRAL_WINDOW = (1e2, 1e4, 1e6)
SHORT_ENOUGH = 1e-7  # a second difference below this share of the scale of f needs no shorter step, however exact f is
WELL_RESOLVED = 1e7  # a first difference this far above the noise needs no longer step, however straight f is
FITTING_ROUNDS = 5
BOLDEST_REFIT = 1e3  # the factor on a central step in one round; on a forward one, its square root
GROWN = 3.0  # a slope that a longer step multiplies by this is not a slope


class Differences:
    saved = ("central", "fitted", "typical", "stretch")

    def __init__(self, options: Options, box: Box, noise: Noise, x0: Vector, dtype: type[np.floating[Any]]) -> None:
        self._box, self._noise, self._dtype = box, noise, dtype
        self._ulp = float(np.finfo(self._dtype).eps)
        self._scheme = options.diff
        self._absolute = _given_steps("eps", options.eps, x0.size)
        self._relative = _given_steps("finite_diff_rel_step", options.finite_diff_rel_step, x0.size)
        steps = [given for given in (self._absolute, self._relative) if given is not None]
        self.settings = f"diff={options.diff}, steps={[zlib.crc32(given.tobytes()) for given in steps]}"
        self._movable = box.lower < box.upper
        self.central = options.diff == "3-point"
        self.fitted = False
        # A variable that passes through zero must keep a step of its usual size.
        self.typical = np.where(x0 == 0, 1.0, np.minimum(abs(x0), 1.0))
        self.stretch: Vector | None = None  # factors on the usual steps, once any needs one

    @property
    def can_turn_central(self) -> bool:
        return self._scheme is None and not self.central

    def gradient(self, probe: Probe, x: Vector, f: float) -> Vector:
        """NaN where a variable is fixed, or f is not finite on either side of it."""
        if self._scheme == "cs":
            return self._complex_step(probe, x)
        if not self.fitted:
            return self.refit(probe, x, f, self.central)
        return self._slopes(probe, x, f, self.steps(x), self._movable, self.central)[0]

    def refit(self, probe: Probe, x: Vector, f: float, central: bool, scale: float = 0.0) -> Vector:
        """The gradient, after fitting the steps to this point. They are kept for later gradients."""
        stretch = before = np.ones(x.size) if self.stretch is None else self.stretch
        steps = self._steps(x, stretch, central)
        g, signal = self._slopes(probe, x, f, steps, self._movable, central)
        # Rounding x alone disturbs f by the second term.
        noise = self._noise.level(f) + self._ulp * float(np.nansum(abs(g * x))) * central
        low, aim, high = (noise * level for level in (CENTRAL_WINDOW if central else FORWARD_WINDOW))
        high = max(high, SHORT_ENOUGH * (scale or abs(f)))
        redo = self._movable
        if self._absolute is not None or self._relative is not None:
            high = np.inf
        for _ in range(FITTING_ROUNDS):
            weak = (signal <= low) & ~(abs(g) * steps > WELL_RESOLVED * noise)
            redo = redo & (weak | (signal > (high or np.inf)))
            if not redo.any():
                break
            factor = np.nan_to_num((aim / signal) ** (0.5 if central else 1.0), nan=np.inf)
            proposed = stretch * factor.clip(1 / BOLDEST_REFIT, BOLDEST_REFIT if central else BOLDEST_REFIT**0.5)
            new_steps = self._steps(x, proposed, central)
            redo &= (new_steps != steps) & (steps < self._box.upper - self._box.lower)
            if not redo.any():
                break
            new_g, new_signal = self._slopes(probe, x, f, new_steps, redo, central)
            # A forward slope that grows with its step is curvature: the component was simply near zero.
            redo &= np.isfinite(new_g) & (
                central | (signal == 0) | (abs(new_g) <= GROWN * (abs(g) + GROWN * noise / steps))
            )
            stretch, steps = np.where(redo, proposed, stretch), np.where(redo, new_steps, steps)
            g, signal = np.where(redo, new_g, g), np.where(redo, new_signal, signal)
        # A variable on which f does not depend here says nothing about its step.
        if stretch is not before:
            self.stretch = np.where((signal == 0) & (g == 0), before, stretch)
        self.central, self.fitted = central, True
        return g

    def resolution(self, point: Point, s: Vector) -> float:
        """The least fall in f, along s, that this gradient can be trusted to predict."""
        within_steps = self._scheme != "cs" and not self.central and np.all(abs(s) < self.steps(point.x))
        return np.inf if within_steps else self._noise.level(point.f)

    def steps(self, x: Vector) -> Vector:
        return self._steps(x, self.stretch, self.central)

    def _steps(self, x: Vector, stretch: Vector | None, central: bool) -> Vector:
        magnitude = abs(x)
        size: Vector = np.maximum(magnitude, self.typical)
        base: float = self._noise.precision ** (CENTRAL_POWER if central else FORWARD_POWER)
        if self._relative is not None or self._absolute is not None:
            steps = self._absolute if self._relative is None else self._relative * np.where(x == 0, 1.0, magnitude)
            assert steps is not None
            if self._scheme != "cs":  # a step that f cannot resolve gives way to our own
                steps = np.where(steps < 1e-3 * base * size, base * size, steps) * (1 if stretch is None else stretch)
        elif self._scheme == "cs":
            steps = COMPLEX_STEP * size
        elif stretch is None:
            return base * size
        else:
            steps = np.minimum(base * stretch * size, LONGEST * np.maximum(size, 1.0))
        return steps if self._scheme == "cs" else np.maximum(steps, LEAST_ULPS * self._ulp * magnitude)

    def _slopes(
        self, probe: Probe, x: Vector, f: float, steps: Vector, which: Mask, central: bool
    ) -> tuple[Vector, Vector]:
        """The chosen components, and the signal that their steps are fitted by."""
        near, near_rise = self._rises(probe, x, f, self._box.turn_inward(x, steps), which)
        slope = near_rise / near
        if not central:
            return slope, abs(near_rise)
        # The second probe is opposite the first where the box has room, and else halfway to it.
        room = abs(self._targets(x, -near) - x) > 0.5 * abs(near)
        wanted = np.where(room, -near, 0.5 * near)
        distinct = self._targets(x, wanted) != self._targets(x, near)
        far, far_rise = self._rises(probe, x, f, wanted, np.isfinite(slope) & distinct)
        bend = (far_rise / far - slope) / (far - near)  # half the second derivative
        return np.where(np.isfinite(bend), slope - bend * near, slope), 2 * abs(bend) * near**2

    def _rises(
        self, probe: Probe, x: Vector, f: float, wanted: Vector, which: Mask, retreats: int = RETREATS
    ) -> tuple[Vector, Vector]:
        """The offsets really taken, and the change in f at each. At a wall a probe changes sides and comes closer."""
        targets = self._targets(x, wanted)
        offsets, rises = targets - x, [math.nan] * len(x)
        walls, wall = [], WALL * max(abs(f), 1.0)
        if changes := _changes(targets, np.logical_and(which, offsets)):
            for (index, _), value in zip(changes, probe(x.astype(self._dtype, copy=False), changes), strict=True):
                rises[index] = rise = as_value(value) - f
                if not -wall < rise < wall:
                    walls.append(index)
        if not (walls and retreats):
            return offsets, np.array(rises)
        blocked = np.isin(np.arange(len(x)), walls)
        closer, its_rises = self._rises(probe, x, f, self._box.turn_inward(x, -0.1 * offsets), blocked, retreats - 1)
        retried = blocked & (closer != 0)
        return np.where(retried, closer, offsets), np.where(retried, its_rises, rises)

    def _targets(self, x: Vector, offsets: Vector) -> NDArray[Any]:
        return self._box.project(x + offsets).astype(self._dtype, copy=False)

    def _complex_step(self, probe: Probe, x: Vector) -> Vector:
        g, steps = np.full(x.size, np.nan), self.steps(x)
        if changes := _changes(x + 1j * steps, self._movable):
            values = np.array([np.asarray(value).item() for value in probe(x.astype(complex), changes)])
            if values.dtype.kind != "c":
                raise ValueError("With diff='cs', `fun` must carry a complex x through to a complex value.")
            g[self._movable] = values.imag / steps[self._movable]
        return g


def _changes(targets: NDArray[Any], which: Mask) -> list[tuple[int, Any]]:
    return list(compress(enumerate(targets.tolist()), which.tolist()))


def _given_steps(name: str, steps: ArrayLike | None, size: int) -> Vector | None:
    if steps is None:
        return None
    given = abs(np.asarray(steps, dtype=float).ravel())
    if given.size not in (1, size) or not np.all(np.isfinite(given) & (given > 0)):
        raise ValueError(f"`{name}` must be one finite, nonzero step, or one for each of {size} variables: {steps!r}.")
    return np.broadcast_to(given, size)

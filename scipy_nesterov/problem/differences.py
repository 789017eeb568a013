"""Gradients by finite differences: along the variables at first, and along measured axes once there are any."""

import math
import zlib
from collections.abc import Callable
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scipy_nesterov.problem.box import Box
from scipy_nesterov.problem.calibration import WINDOW, calibrate, parabola
from scipy_nesterov.problem.noise import Noise
from scipy_nesterov.problem.options import Options, parse_steps
from scipy_nesterov.problem.returns import as_value
from scipy_nesterov.vectors import Mask, Matrix, Vector

# What `fun` returns at x after each change in turn. A change is an index or a slice, and what to put there.
Probes: TypeAlias = Callable[[NDArray[Any], list[tuple[Any, Any]]], list[Any]]

COMPLEX_STEP = 1e-20  # relative; nothing is subtracted, so it cannot be too small
# A relative step is this power of f's precision. The textbook's ⅓ for central steps is too long on sharp functions.
FORWARD_POWER, CENTRAL_POWER = 1 / 2, 3 / 8
RESOLVED = 1e3  # times the noise: a change in f from which a slope can be had
SHORT = 1e-3  # the share of a measured axis over which a forward difference has no bias to speak of
WALL = 1e4  # a probe that changes f by this many times its size has met a sentinel or a pole
RETREATS = 7  # tenfold each, from a wall


class Differences:
    saved = ("central", "typical", "stretch", "axes")

    def __init__(self, options: Options, box: Box, noise: Noise, x0: Vector, probes: Probes) -> None:
        self._box, self._noise, self._probes = box, noise, probes
        self._scheme = options.diff
        self._absolute = _given_steps("eps", options.eps, x0.size)
        self._relative = _given_steps("finite_diff_rel_step", options.finite_diff_rel_step, x0.size)
        steps = [given for given in (self._absolute, self._relative) if given is not None]
        self.settings = f"diff={options.diff}, steps={[zlib.crc32(given.tobytes()) for given in steps]}"
        self._movable = box.movable
        self.central = options.diff == "3-point"
        # A variable that passes through zero must keep a step of its usual size.
        self.typical = np.where(x0 == 0, 1.0, np.minimum(abs(x0), 1.0))
        self.stretch: Vector | None = None  # measured factors on the usual steps
        self.axes: Matrix | None = None

    def gradient(self, x: Vector, f: float) -> Vector:
        """NaN where a variable is fixed, or f is not finite on either side of it."""
        if self._scheme == "cs":
            return self._complex_step(x)
        if self.axes is not None and (g := self._along_axes(x, f, self.axes)) is not None:
            return g
        if self.stretch is None:
            return self._calibrated(x, f, RESOLVED * self._noise.level(f), only_longer=True)
        return self._along_variables(x, f, self.steps(x), self._movable)[0]

    def refine(self, x: Vector, f: float, rise: float) -> Vector | None:
        """A better gradient, from steps over which f changes by `rise`. Later gradients keep them."""
        if self._scheme == "cs":
            return None
        self.central = self._scheme != "2-point"
        return self._calibrated(x, f, max(rise * self.central, RESOLVED * self._noise.level(f)), only_longer=False)

    def follow(self, axes: Matrix, rise: float, f: float) -> None:
        """From now on, probe along these axes, over each of which f changes by about `rise`."""
        if self._scheme != "cs":
            share = max(SHORT, (WINDOW * self._noise.level(f) / rise) ** 0.5)
            self.central = self._scheme == "3-point" or (self._scheme is None and share > 100 * SHORT)
            self.axes = axes if self.central and share > SHORT else axes * share

    def steps(self, x: Vector) -> Vector:
        usual = self._usual_steps(x)
        return np.maximum(usual if self.stretch is None else usual * self.stretch, self._box.spacing * abs(x))

    def _usual_steps(self, x: Vector) -> Vector:
        magnitude = abs(x)
        if self._relative is not None:
            steps = self._relative * np.where(x == 0, 1.0, magnitude)
        elif self._absolute is not None:
            steps = self._absolute
        else:
            share = self._noise.precision ** (CENTRAL_POWER if self.central else FORWARD_POWER)
            steps = (COMPLEX_STEP if self._scheme == "cs" else share) * np.maximum(magnitude, self.typical)
        return steps

    def _calibrated(self, x: Vector, f: float, goal: float, only_longer: bool) -> Vector:
        """A step that f cannot resolve is never trusted, even if it was given."""
        steps, movable = self.steps(x), self._movable
        g, signal = np.full(x.size, np.nan), np.zeros(x.size)

        def change(lengths: Vector, which: Mask) -> Vector:
            slopes, signals = self._along_variables(x, f, lengths * steps, which & movable)
            g[which], signal[which] = slopes[which], signals[which]
            return np.where(np.isnan(signal) | (only_longer & (signal > goal)), goal, signal)[which]

        goal = goal or np.finfo(float).tiny
        lengths, _ = calibrate(change, goal, np.maximum(0.1 * np.maximum(abs(x), 1.0) / steps, 1.0))
        # A variable on which f does not depend here says nothing about its step.
        self.stretch = np.where(signal > 0, lengths * steps / self._usual_steps(x), 1.0)
        return g

    def _along_variables(self, x: Vector, f: float, steps: Vector, which: Mask) -> tuple[Vector, Vector]:
        """The chosen components, and the change in f that each rests on."""
        near, rise = self._rises(x, f, self._box.turn_inward(x, steps), which)
        if not self.central:
            return rise / near, abs(rise)
        # The second probe is opposite the first where the box has room, and else halfway to it.
        wanted = np.where(abs(self._box.admit(x - near) - x) > 0.5 * abs(near), -near, 0.5 * near)
        far, far_rise = self._rises(x, f, wanted, np.isfinite(rise))
        slope, _ = parabola(rise, far_rise, far / near)
        return np.where(np.isfinite(slope), slope, rise) / near, np.fmax(abs(rise), abs(far_rise))

    def _rises(
        self, x: Vector, f: float, wanted: Vector, which: Mask, retreats: int = RETREATS
    ) -> tuple[Vector, Vector]:
        """The offsets really taken, and the change in f at each. At a wall a probe changes sides and comes closer."""
        targets = self._box.admit(x + wanted, x)
        offsets, rises = targets - x, [math.nan] * len(x)
        walls, wall = [], WALL * max(abs(f), 1.0)
        if changes := _changes(targets, np.logical_and(which, offsets)):
            for (index, _), value in zip(changes, self._probes(x, changes), strict=True):
                rises[index] = rise = as_value(value) - f
                if not -wall < rise < wall:
                    walls.append(index)
        if not (walls and retreats):
            return offsets, np.array(rises)
        blocked = np.isin(np.arange(len(x)), walls)
        closer, its_rises = self._rises(x, f, self._box.turn_inward(x, -0.1 * offsets), blocked, retreats - 1)
        retried = blocked & (closer != 0)
        return np.where(retried, closer, offsets), np.where(retried, its_rises, rises)

    def _along_axes(self, x: Vector, f: float, axes: Matrix) -> Vector | None:
        """None if the box, a wall or the rounding of x is in their way."""
        ahead, behind = self._box.room(x, axes) >= 1, self._box.room(x, -axes) >= 1
        if not np.all(ahead | behind):
            return None
        axes = np.where(ahead[:, None], axes, -axes)
        offsets, rises = rises_at(self._probes, self._box, x, f, axes)
        if self.central:
            share = np.where(ahead & behind, -1.0, 0.5)
            other_offsets, other_rises = rises_at(self._probes, self._box, x, f, share[:, None] * axes)
            offsets, rises = parabola(offsets, other_offsets, share[:, None])[0], parabola(rises, other_rises, share)[0]
        g = np.full(x.size, np.nan)
        try:
            g[self._movable] = np.linalg.solve(offsets[:, self._movable], rises)
        except np.linalg.LinAlgError:
            return None
        return g if np.all(abs(rises) < WALL * max(abs(f), 1.0)) else None

    def _complex_step(self, x: Vector) -> Vector:
        g, steps = np.full(x.size, np.nan), self._usual_steps(x)
        if changes := _changes(x + 1j * steps, self._movable):
            values = np.array([np.asarray(value).item() for value in self._probes(x.astype(complex), changes)])
            if values.dtype.kind != "c":
                raise ValueError("With diff='cs', `fun` must carry a complex x through to a complex value.")
            g[self._movable] = values.imag / steps[self._movable]
        return g


def rises_at(probes: Probes, box: Box, x: Vector, f: float, offsets: Matrix) -> tuple[Matrix, Vector]:
    """The offsets that the box and the rounding of x leave, and the change in f at each."""
    targets = box.admit(x + offsets, x)
    offsets, rises = targets - x, np.zeros(len(targets))
    moved = np.flatnonzero(np.count_nonzero(offsets, axis=1))
    if len(moved):
        is_new = np.append(True, (targets[moved[1:]] != targets[moved[:-1]]).any(axis=1))
        values = probes(x, [(slice(None), targets[row]) for row in moved[is_new]])
        rises[moved] = np.array([as_value(value) - f for value in values])[is_new.cumsum() - 1]
    return offsets, rises


def _changes(targets: NDArray[Any], which: Mask) -> list[tuple[int, Any]]:
    return list(compress(enumerate(targets.tolist()), which.tolist()))


def _given_steps(name: str, steps: ArrayLike | None, size: int) -> Vector | None:
    """As in SciPy, their signs do not matter."""
    return parse_steps(name, None if steps is None else np.nan_to_num(np.abs(steps), posinf=0), size)

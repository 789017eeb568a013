"""Calls of f around one point."""

import math
from typing import NamedTuple

import numpy as np

from scipy_nesterov.problem.calibration import WINDOW, calibrate
from scipy_nesterov.problem.noise import NOISE_MARGIN
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.vectors import Mask, Matrix, Point, Vector, secant


class Ends(NamedTuple):
    """What was found at the end of each axis."""

    axes: Matrix
    rises: Vector
    gradients: Matrix  # zero, if only values were taken


class Prober:
    """Remembers the most that f has fallen, and at which offset. No axis moves a variable by more than its `reach`."""

    def __init__(self, objective: Objective, point: Point, x0: Vector) -> None:
        self.objective, self.point = objective, point
        self.reach = np.maximum(np.maximum(abs(point.x), abs(point.x - x0)), 1.0)
        if objective.box.max_step is not None:
            self.reach = np.minimum(self.reach, objective.box.max_step)
        self.gain, self.offset = 0.0, np.zeros(len(x0))

    def rises(self, offsets: Matrix) -> Vector:
        offsets, rises = self.objective.rises(self.point, offsets)
        rises[~np.isfinite(rises)] = math.inf
        if len(rises):
            self._note(offsets[rises.argmin()], float(rises.min()))
        return rises

    def visit(self, offset: Vector) -> Point:
        end = self.objective.evaluate(self.objective.box.admit(self.point.x + offset, self.point.x))
        if end.f < self.point.f:
            self._note(end.x - self.point.x, end.f - self.point.f)
        return end

    def lowest(self) -> Point:
        lowest = self.visit(self.offset) if self.gain else self.point
        return lowest if lowest.is_finite() else self.point

    def longest(self, axes: Matrix) -> Vector:
        limits: Vector = 1 / abs(axes / self.reach).max(axis=1)
        return np.minimum(self.objective.box.room(self.point.x, axes), limits) if self.objective.box.bounded else limits

    def downhill(self, axes: Matrix) -> Matrix:
        """The axes, each turned downhill unless the box leaves more room the other way."""
        box, x = self.objective.box, self.point.x
        axes = np.copysign(1.0, -(axes @ self.point.g))[:, None] * axes
        if box.bounded and np.count_nonzero((ahead := box.room(x, axes)) < 1):
            axes[ahead < np.minimum(box.room(x, -axes), 1.0)] *= -1
        return axes

    def probe(self, axes: Matrix, rise: float, by_values: bool, turns: bool = True, window: float = WINDOW) -> Ends:
        """Give each axis the length at which f rises by about `rise`, or falls. One that meets a wall turns back."""
        ends = Ends(axes.copy(), np.zeros(len(axes)), np.zeros(axes.shape))

        def change(lengths: Vector, which: Mask) -> Vector:
            if by_values:
                ends.axes[which] = lengths[which, None] * axes[which]
                ends.rises[which] = self.rises(ends.axes[which])
            for index in () if by_values else which.nonzero()[0].tolist():
                end = self.visit(lengths.item(index) * axes[index])
                ends.axes[index], ends.gradients[index] = end.x - self.point.x, end.g
                ends.rises[index] = end.f - self.point.f if end.is_finite() else math.inf
            return abs(np.maximum(ends.rises[which], -rise))

        if not len(axes):
            return ends
        blocked = calibrate(change, rise, self.longest(axes), window)[1]
        if turns and np.count_nonzero(blocked) and (blocked := blocked & (self.longest(-axes) > 0)).any():
            for mine, other in zip(ends, self.probe(-axes[blocked], rise, by_values, turns=False), strict=True):
                mine[blocked] = other
        return ends

    def search(self, direction: Vector, shortest: float = 1.0) -> tuple[float, float]:
        """Lengthen the step while f falls, or shorten it until f does.

        Returns the last step, and any jump in f: the last rise, if shortening the step had not shrunk it.
        """
        step, earlier, rise = 1.0, 0.0, self._rise(direction)
        while rise < earlier and step < 1e30:
            step, earlier, rise = 4 * step, rise, self._rise(4 * step * direction)
        jump = 0.0
        while rise >= 0 and 1 >= step > shortest:
            step, earlier, rise = step / 4, rise, self._rise(step / 4 * direction)
            jump = jump if rise < 0 else rise if rise >= 0.5 * earlier else 0.0
        return step, jump

    def belies_f(self, offset: Vector, least: float) -> bool:
        """Even across a kink, f changes over a short step at a rate between the slopes at its ends. Does it not?"""
        move = secant(self.visit(0.97 * offset), self.visit(offset))
        return abs(move.defect) > abs(move.curvature) + least + NOISE_MARGIN * self.objective.noise.level(move.end.f)

    def _rise(self, offset: Vector) -> float:
        return float(self.rises(offset[None])[0])

    def _note(self, offset: Vector, rise: float) -> None:
        if self.gain < -rise < math.inf:
            self.gain, self.offset = -rise, offset

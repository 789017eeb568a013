"""What counts as small, in a problem whose units are unknown. Everything is measured against the run itself."""

import math

import numpy as np

from scipy_nesterov.problem.box import Box
from scipy_nesterov.vectors import Mask, Point, Vector, dot, largest

VANISHED = 0.1  # a variable that goes to zero is measured against this share of its former size
TRIFLE = 1e-12  # of the scale of f: what a step may still gain where the minimum is flat, or at infinity
STUCK = 1e-3  # a gradient component above this share of its peak has not been worked on


def scale_of_f(first_f: float, f: float) -> float:
    """The descent so far, capped so that a terrible start does not make everything after it look small."""
    return max(min(first_f - f, max(abs(f), 1.0)), 0.0)


class Yardstick:
    saved = ("first_f", "peaks")

    def __init__(self, size: int) -> None:
        self.first_f = math.nan
        self.peaks = np.zeros((2, size), np.float32)  # of |x| and |g|; only their order of magnitude matters

    def start(self, point: Point) -> None:
        self.first_f = point.f
        self.record(point, 0)

    def record(self, point: Point, nit: int) -> None:
        if not nit & (nit - 1):  # powers of two see enough, at no cost to long runs
            for peak, vector in zip(self.peaks, (point.x, point.g), strict=True):
                np.maximum(peak, abs(vector.astype(np.float32)), out=peak)

    def scale(self, f: float) -> float:
        return scale_of_f(self.first_f, f)

    def trifle(self, f: float) -> float:
        """A fall in f that is not worth going on for."""
        return TRIFLE * scale_of_f(self.first_f, f)

    def sizes(self, point: Point) -> Vector:
        sizes = np.maximum(abs(point.x), VANISHED * np.minimum(self.peaks[0], 1))
        return np.where(sizes > 0, sizes, 1.0)

    def stuck(self, point: Point, box: Box) -> Mask | None:
        """The variables whose gradient has not come down, as happens in huge units or near a saddle."""
        stuck = abs(box.free_gradient(point)) > STUCK * self.peaks[1].astype(float)
        return stuck if stuck.any() else None

    def has_settled(self, previous: Point, point: Point, box: Box, distance: float) -> bool:
        """Whether the gradient would vanish within this relative distance, at the rate of the last step."""
        sizes, g = self.sizes(point), box.free_gradient(point)
        stride, change = largest((point.x - previous.x) / sizes), largest((g - box.free_gradient(previous)) * sizes)
        if stride * largest(g * sizes) <= distance * change:
            return True
        return abs(dot(previous.g, point.x - previous.x)) <= self.trifle(point.f)

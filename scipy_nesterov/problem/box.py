"""Bounds: parse them, project onto them, and say which variables they leave free."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.optimize import Bounds

from scipy_nesterov.vectors import Mask, Matrix, Point, Vector, largest


class Box:
    """lower ≤ x ≤ upper. Without a finite bound, every operation is free."""

    def __init__(self, lower: Vector, upper: Vector, size: int, dtype: DTypeLike, max_step: Vector | None) -> None:
        self.max_step = max_step
        if dtype == np.float32:
            lower, upper = _round_inward(lower, upper)
        self._single = dtype == np.float32
        self.spacing = 4 * float(np.finfo(dtype).eps)  # a relative step that the rounding of x cannot swallow
        self.bounded = bool(lower.max() > -np.inf or upper.min() < np.inf)
        self.all_fixed = self.bounded and bool((lower == upper).all())
        self.movable = np.broadcast_to(lower < upper, size)
        self.lower, self.upper = np.broadcast_to(lower, size), np.broadcast_to(upper, size)

    def admit(self, x: Vector, origin: Vector | None = None) -> Vector:
        """The nearest point at which the objective can be called, in a trial from `origin`. x may be overwritten."""
        if self.max_step is not None and origin is not None:
            np.clip(x, origin - self.max_step, origin + self.max_step, out=x)
        if self.bounded:
            np.minimum(np.maximum(x, self.lower, out=x), self.upper, out=x)
        return x.astype(np.float32).astype(float) if self._single else x

    def longest_step(self, direction: Vector) -> float:
        """The multiple of the direction that `max_step` allows."""
        return math.inf if self.max_step is None else 1 / (largest(direction / self.max_step) or 1.0)

    def active_mask(self, x: Vector) -> NDArray[np.int_]:
        return np.where(x <= self.lower, -1, x >= self.upper) if self.bounded else np.zeros(len(x), int)

    def room(self, x: Vector, directions: Matrix) -> Vector:
        """How many times each row can be added to x."""
        if not self.bounded:
            return np.full(len(directions), np.inf)
        gaps = np.where(directions > 0, self.upper - x, x - self.lower)
        room: Vector = np.fmin.reduce(gaps / abs(directions), axis=1, initial=np.inf)
        return room

    def contains(self, x: Vector) -> bool:
        return not self.bounded or not np.count_nonzero((x < self.lower) | (x > self.upper))

    def held(self, point: Point) -> Mask:
        """The variables that sit on a bound, with no gradient drawing them off it."""
        held: Mask = point.x == np.where(point.g >= 0, self.lower, self.upper)
        return held

    def free(self, point: Point) -> Vector | None:
        """1 for the variables that are not held and 0 for the rest, or None if none is."""
        if self.bounded and np.count_nonzero(held := self.held(point)):
            return (~held).astype(float)
        return None

    def projected_gradient(self, point: Point) -> Vector:
        """x − P(x − g), in a form that does not lose a small g beside a large x."""
        if not self.bounded:
            return point.g
        down, up = point.x - self.lower, point.x - self.upper
        return np.maximum(np.minimum(point.g, down, out=down), up, out=up)

    def turn_inward(self, x: Vector, offsets: Vector) -> Vector:
        """The offsets, each reversed if it would leave the box and the other side has more room."""
        if not self.bounded:
            return offsets
        up, down = self.upper - x, x - self.lower
        ahead, behind = np.where(offsets > 0, up, down), np.where(offsets > 0, down, up)
        return np.where((abs(offsets) > ahead) & (behind > ahead), -offsets, offsets)


def parse_bounds(bounds: Any, size: int) -> tuple[Vector, Vector]:
    if bounds is None:
        return np.array([-np.inf]), np.array([np.inf])
    try:
        if isinstance(bounds, Bounds):
            lows, highs = bounds.lb, bounds.ub
        else:
            lows, highs = np.asarray(bounds).T if getattr(bounds, "ndim", 0) == 2 else zip(*bounds, strict=True)
        lower, upper = np.broadcast_arrays(_side(lows, -np.inf), _side(highs, np.inf))
    except (TypeError, ValueError) as error:
        raise ValueError("`bounds` must be a Bounds, or one (min, max) pair of numbers for each variable.") from error
    if lower.size not in (1, size):
        raise ValueError(
            f"The number of bounds is not compatible with the length of `x0`. `bounds` has {lower.size}, `x0` {size}."
        )
    for wrong, fault in (
        (np.isnan(lower) | np.isnan(upper), "A bound is NaN. Use None or inf for no bound."),
        (lower > upper, "An upper bound is less than the corresponding lower bound."),
        ((lower == np.inf) | (upper == -np.inf), "A pair of bounds admits no finite value."),
    ):
        if wrong.any():
            index = wrong.argmax()
            raise ValueError(f"{fault} `bounds`[{index}] is ({lower[index]}, {upper[index]}).")
    return lower, upper


def _side(limits: Iterable[Any], missing: float) -> Vector:
    if isinstance(limits, np.ndarray) and limits.dtype != object:
        return limits.astype(float).ravel()
    return np.array([missing if limit is None else np.asarray(limit).item() for limit in limits], dtype=float)


def _round_inward(lower: Vector, upper: Vector) -> tuple[Vector, Vector]:
    """Bounds that survive a cast to float32. An interval that holds no float32 becomes the nearest one."""
    with np.errstate(all="ignore"):
        low, high = lower.astype(np.float32), upper.astype(np.float32)
        low = np.where(low < lower, np.nextafter(low, np.float32(np.inf)), low)
        high = np.where(high > upper, np.nextafter(high, np.float32(-np.inf)), high)
        nearest = (0.5 * lower + 0.5 * upper).astype(np.float32)
    empty = low > high
    return np.where(empty, nearest, low).astype(float), np.where(empty, nearest, high).astype(float)

"""What the run so far suggests is left to gain. This costs no call, and proves nothing."""

import math
from collections import deque

import numpy as np

from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.vectors import Matrix, Point, Secant, Vector

QUADRATIC = 0.05  # the largest defect, relative to sᵀy, of a step that met no kink
TRAIL = 200  # iterates kept, of at most as many variables


class Trend:
    saved = ("lows", "trail", "expected", "roughness", "gnorm_mark", "idle")

    def __init__(self, objective: Objective, window: int) -> None:
        """`window` is the fewest iterations whose fall says anything."""
        self._objective, self.window = objective, window
        self._lows: list[float] = []  # the lowest value so far, at each iteration
        self._trail: deque[Vector] = deque(maxlen=TRAIL if objective.size <= TRAIL else 0)
        self.steps, self.expected = 0, math.inf  # the fall over the next step
        self.roughness = 0.0  # the share of recent steps over which f was not quadratic
        self.gnorm_mark, self.idle = math.inf, 0  # iterations since the gradient last halved

    @property
    def lows(self) -> Vector:
        return np.array(self._lows)

    @lows.setter
    def lows(self, values: Vector) -> None:
        self._lows, self.steps = values.tolist(), len(values) - 1

    @property
    def trail(self) -> Matrix:
        return np.array(self._trail)

    @trail.setter
    def trail(self, rows: Matrix) -> None:
        self._trail = deque(rows, self._trail.maxlen)

    @property
    def is_rough(self) -> bool:
        return self.roughness > 0.6

    def start(self, point: Point) -> None:
        self._lows.append(point.f)
        self._trail.append(point.x)

    def record(self, point: Point, move: Secant | None, gnorm: float, earlier_gnorm: float) -> None:
        fall = self._lows[-1] - point.f
        self._lows.append(point.f if fall > 0 else self._lows[-1])
        self._trail.append(point.x)
        self.steps += 1
        self.expected = abs(fall) * (gnorm / earlier_gnorm) ** 2 if gnorm < earlier_gnorm else abs(fall)
        self.gnorm_mark, self.idle = (gnorm, 0) if gnorm < self.gnorm_mark / 2 else (self.gnorm_mark, self.idle + 1)
        if move:
            rough = abs(move.defect) > QUADRATIC * abs(move.curvature) + self._objective.noise.slack(point.f)
            self.roughness += 0.1 * (rough - self.roughness)

    def fall(self, fewest: int = 0) -> float:
        """Over the last tenth of the iterations. Under linear convergence, that is about what remains."""
        window = max(self.window, fewest, self.steps // 10)
        fall = self._lows[-1 - window] - self._lows[-1] if window <= self.steps else math.inf
        return fall if fall > self._objective.noise.slack(self._lows[-1]) else 0.0

    def has_waned(self, remainder: float, least_fall: float) -> bool:
        """Whether the falls are shrinking, toward at most this remainder, or are below `least_fall` already."""
        lows, fall = self._lows, self.fall()
        if fall > max(30 * remainder, least_fall):
            return False
        earlier = self.fall(2 * max(self.window, self.steps // 10)) - fall
        shrinking = not fall or 2 * (lows[-2] - lows[-1]) <= lows[-4] - lows[-2]
        return shrinking and (fall <= max(remainder, least_fall) or 2 * fall * fall <= remainder * earlier < math.inf)

    def is_at_floor(self) -> bool:
        """Whether neither f nor the gradient has improved for a long while."""
        return self.idle > 7 * self.window and not self.fall(7 * self.window)

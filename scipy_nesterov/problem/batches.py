"""A finite sum, seen one shuffled batch at a time."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.problem.options import Options
from scipy_nesterov.stops import Halt
from scipy_nesterov.stored.snapshot import Fields
from scipy_nesterov.vectors import Point, Vector


class BatchObjective(Objective):
    """Calls `fun(x, batch, *args)`. The batch follows from the seed and the position, which are all the state."""

    def __init__(self, options: Options, n_samples: int, batch_size: int, rng: Any) -> None:
        self._n_samples, self._batch_size = n_samples, batch_size
        self.per_epoch = math.ceil(n_samples / batch_size)
        self._own_seed = int(np.random.default_rng(rng).integers(2**63))
        self._batch: NDArray[np.intp] = np.empty(0, np.intp)
        super().__init__(options)

    def reset(self, options: Options, core: Fields | None = None) -> None:
        self._seed: int = core["generator.seed"] if core else self._own_seed
        self.position: int = core["generator.position"] if core else 0
        self._shuffled: tuple[int, NDArray[np.intp]] | None = None
        self._user_args = options.arguments
        self._select(self._batch_at(self.position))
        super().reset(options, core)

    def core(self) -> Fields:
        return super().core() | {"generator.seed": self._seed, "generator.position": self.position}

    def evaluate_next(self, x: Vector) -> Point:
        self._select(self._batch_at(self.position + 1))
        return self.evaluate(x)

    def over_all_samples(self, x: Vector, with_gradient: bool) -> Point:
        """The mean, batch by batch. The values come first: the gradient is NaN if `maxfun` cannot cover it too."""
        f, g, cap = 0.0, np.full(x.size, 0.0 if with_gradient else np.nan), self.maxfun
        reported = g.copy()
        for done, first in enumerate(range(0, self._n_samples, self._batch_size), 1):
            batch = np.arange(first, min(first + self._batch_size, self._n_samples))
            self._select(batch)
            weight = len(batch) / self._n_samples
            self.maxfun = cap - (self.per_epoch - done)
            f += weight * self.value(x)
            try:
                if with_gradient:
                    point = self.evaluate(x)
                    g += weight * point.g
                    reported += weight * point.reported_gradient()
            except Halt:
                with_gradient, g[:], reported[:] = False, np.nan, np.nan
        return Point(x, f, g, reported)

    def _batch_at(self, position: int) -> NDArray[np.intp]:
        epoch, index = divmod(position, self.per_epoch)
        if self._shuffled is None or self._shuffled[0] != epoch:
            self._shuffled = None  # so that two permutations are never held at once
            self._shuffled = epoch, np.random.default_rng([self._seed, epoch]).permutation(self._n_samples)
        # Sorted, because rows are fetched faster in order.
        return np.sort(self._shuffled[1][index * self._batch_size : (index + 1) * self._batch_size])

    def _select(self, batch: NDArray[np.intp]) -> None:
        if not (len(batch) == len(self._batch) and batch[0] == self._batch[0] and np.array_equal(batch, self._batch)):
            self._batch, self._last = batch, None
            self.args = (batch, *self._user_args)

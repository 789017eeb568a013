"""What a model of H0 is, and the simplest one: a Hessian that was measured."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from scipy_nesterov.vectors import Vector, dot

Shape: TypeAlias = tuple[int, ...]
Pairs: TypeAlias = NDArray[np.floating[Any]]  # steps, or changes in the gradient, as rows with sᵀy = 1


class Model(Protocol):
    """A positive definite matrix P, of any scale, that stands in for the inverse Hessian."""

    kind: ClassVar[str]
    batch: ClassVar[int] = 1  # how many of the pairs since it last learned are worth showing it
    shapes: Sequence[Shape]
    parameters: list[Pairs]  # which define P. They are stored in the core, so their meaning never changes.

    @property
    def workings(self) -> list[Pairs]:
        """Whatever else it has learned."""
        return []

    def apply(self, v: Vector) -> Vector:
        """Pv."""

    def weigh(self, y: Vector) -> float:
        """yᵀPy."""
        return dot(y, self.apply(y))

    def learn(self, s: Pairs, y: Pairs, leads: bool) -> float:
        """Returns the misfit from before it learned: the mean of log(sᵀP⁻¹s · yᵀPy), which is 0 if Py is along s."""

    def after_loading(self) -> None:
        """Called when `parameters` have been overwritten."""
        return


class Measured(Model):
    """P = RᵀR, where the rows of R are conjugate axes. It learns nothing, and leads until it has gone stale."""

    kind = "measured"

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.shapes, self.parameters = shapes, [np.eye(math.prod(shapes[0]))]
        self._inverse: Pairs | None = None

    def apply(self, v: Vector) -> Vector:
        product: Vector = self.parameters[0].dot(v).dot(self.parameters[0])
        return product

    def learn(self, s: Pairs, y: Pairs, leads: bool) -> float:
        try:
            self._inverse = np.linalg.inv(self.parameters[0]) if self._inverse is None else self._inverse
        except np.linalg.LinAlgError:
            return math.inf
        u, v = s[0].dot(self._inverse), self.parameters[0].dot(y[0])
        return float(np.log(dot(u, u) * dot(v, v)))


def pack(arrays: list[Pairs]) -> Vector:
    return np.concatenate([np.empty(0), *arrays], axis=None)


def unpack(packed: Vector, arrays: list[Pairs]) -> None:
    if packed.size != sum(array.size for array in arrays):
        raise ValueError("`resume` holds a model of H0 whose `curvature.parameters` have the wrong length.")
    first = 0
    for array in arrays:
        array[...] = packed[first : (first := first + array.size)].reshape(array.shape)

"""The user's own model of H0."""

import math
import pickle
from collections.abc import Callable
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np
from scipy.sparse import diags_array, issparse

from scipy_nesterov.problem.returns import as_array
from scipy_nesterov.vectors import Vector, dot, largest, scatter

NOT_POSITIVE = "`preconditioner` must be finite and positive definite."


class Given:
    """In any form that `scipy.sparse.linalg.cg` takes for M, or as a function, or as a diagonal."""

    def __init__(self, preconditioner: Any, size: int) -> None:
        self._given = preconditioner
        if hasattr(preconditioner, "matvec"):
            if (shape := tuple(getattr(preconditioner, "shape", (size, size)))) != (size, size):
                raise ValueError(f"`preconditioner` must have shape {(size, size)}, not {shape}.")
        elif not callable(preconditioner):
            self._given = _checked(preconditioner, size)
        if not self.apply(scatter(size)).any():
            raise ValueError(NOT_POSITIVE)

    def apply(self, v: Vector) -> Vector:
        """An operator can only be checked as it is used. This is the one use during which a run can be saved."""
        product = self._times(v)
        if np.isfinite(v).all() and not 0 <= dot(v / (largest(v) or 1.0), product) < math.inf:
            raise ValueError(NOT_POSITIVE)
        return product

    def weigh(self, y: Vector) -> float:
        return dot(y, self._times(y))

    @property
    def preconditioner(self) -> bytes:
        """For the pickle of a result, which must not fail for its sake. Empty if it cannot be pickled."""
        try:
            pickled: bytes = cloudpickle.dumps(self._given)
        except (TypeError, pickle.PicklingError):
            return b""
        return pickled

    @cached_property
    def _product(self) -> Callable[[Vector], Any]:
        given = self._given
        product: Callable[[Vector], Any] = getattr(given, "matvec", given if callable(given) else lambda v: given @ v)
        return product

    def _times(self, v: Vector) -> Vector:
        product = as_array(self._product(v.copy()))
        if product.size != v.size or product.dtype.kind not in "iuf":
            raise ValueError(
                f"`preconditioner` must return {v.size} real values, not {product.size} of {product.dtype}."
            )
        return product.astype(float).ravel()


class Unpickled(Given):
    """Opened only if it is used, since a function may not open in another version of Python."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    @property
    def preconditioner(self) -> bytes:
        return self._pickled

    @cached_property
    def _given(self) -> Any:
        if not self._pickled:
            raise ValueError(
                "This copy of `hess_inv` cannot be used, because its `preconditioner` could not be pickled."
            )
        return pickle.loads(self._pickled)


def _checked(given: Any, size: int) -> Any:
    wanted = f"'auto', 'diagonal', 'scalar', a function, or real with shape {(size,)} or {(size, size)}"
    try:
        matrix = (given.toarray() if given.ndim == 1 else given.tocsr()) if issparse(given) else as_array(given)
    except ValueError:
        raise ValueError(f"`preconditioner` must be {wanted}, but is ragged.") from None
    if matrix.dtype.kind not in "iuf" or matrix.shape not in ((size,), (size, size)):
        raise ValueError(f"`preconditioner` must be {wanted}, but is {matrix.dtype} with shape {matrix.shape}.")
    matrix = diags_array(matrix.astype(float)) if matrix.ndim == 1 else matrix
    try:
        if not matrix.diagonal().min() > 0:
            raise ValueError
        if not issparse(matrix):
            np.linalg.cholesky(matrix + matrix.T)
    except ValueError:
        raise ValueError(NOT_POSITIVE) from None
    return matrix

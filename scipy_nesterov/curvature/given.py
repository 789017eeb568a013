"""The user's own model of H0."""

import math
from typing import Any

import numpy as np
from scipy.sparse import diags_array, issparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from scipy_nesterov.problem.returns import as_array
from scipy_nesterov.vectors import Vector, dot, scatter

NOT_POSITIVE = "`preconditioner` must be finite and positive definite."


class Given:
    """In any form that `scipy.sparse.linalg.cg` takes for M, or as a function, or as a diagonal."""

    def __init__(self, preconditioner: Any, size: int) -> None:
        self.preconditioner = product = preconditioner
        if hasattr(product, "matvec"):
            product = aslinearoperator(product)
        elif not callable(product):
            product = aslinearoperator(_checked(product, size))
        if isinstance(product, LinearOperator) and product.shape != (size, size):
            raise ValueError(f"`preconditioner` must have shape {(size, size)}, not {product.shape}.")
        self._product = product
        self.apply(scatter(size))

    def apply(self, v: Vector) -> Vector:
        """An operator can only be checked as it is used. This is the one use during which a run can be saved."""
        product = self._times(v)
        if not 0 <= dot(v, product) < math.inf or (v.any() and not product.any()):
            raise ValueError(NOT_POSITIVE)
        return product

    def weigh(self, y: Vector) -> float:
        return dot(y, self._times(y))

    def _times(self, v: Vector) -> Vector:
        product = as_array(self._product(v.copy())).astype(float).ravel()
        if product.size != v.size:
            raise ValueError(f"`preconditioner` returned {product.size} values for {v.size} variables.")
        return product


def _checked(given: Any, size: int) -> Any:
    matrix = given if issparse(given) else as_array(given)
    if matrix.dtype.kind not in "iuf" or matrix.shape not in ((size,), (size, size)):
        raise ValueError(
            f"`preconditioner` must be 'auto', 'diagonal', 'scalar', a function, or real with shape {(size,)} or "
            f"{(size, size)}, but is {matrix.dtype} with shape {matrix.shape}."
        )
    matrix = diags_array(matrix.astype(float)) if matrix.ndim == 1 else matrix
    try:
        if not np.asarray_chkfinite(matrix.diagonal()).min() > 0:
            raise ValueError
        if not issparse(matrix):
            np.linalg.cholesky(np.asarray_chkfinite(matrix + matrix.T))
    except ValueError:
        raise ValueError(NOT_POSITIVE) from None
    return matrix

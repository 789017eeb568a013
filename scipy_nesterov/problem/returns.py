"""What users' functions return, turned into a float and a fresh float64 vector."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from scipy_nesterov.vectors import Vector


def as_array(given: Any) -> NDArray[Any]:
    """Without a copy, if possible. What is masked is NaN."""
    if isinstance(given, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(given), np.nan, given.data)
    if hasattr(given, "detach"):  # a tensor, which may be on a GPU or in a graph
        return np.asarray(given.detach().cpu().numpy())
    return np.asarray(given)


def as_value(returned: Any) -> float:
    if isinstance(returned, float):
        return float(returned)
    if isinstance(returned, tuple) and len(returned) == 2:
        raise ValueError("`fun` must return a scalar, but returned a pair. If that is (f, gradient), pass jac=True.")
    value = as_array(returned)
    if value.size != 1:
        raise ValueError(f"`fun` must return a scalar, but returned {value.size} values, in shape {value.shape}.")
    if value.dtype.kind not in "biufO" or value.item() is None:
        raise ValueError(f"`fun` must return a real number, but returned {returned!r}.")
    return float(value.item())


def as_gradient(returned: Any, size: int) -> Vector:
    if type(returned) is np.ndarray and returned.shape == (size,) and returned.dtype.char == "d":
        return returned.copy()
    gradient = as_array(returned)
    if returned is None or gradient.dtype.kind not in "biufO":
        raise ValueError(f"The gradient (`jac`) must hold real numbers, but is {returned!r}.")
    if gradient.size != size:
        raise ValueError(f"The gradient (`jac`) has length {gradient.size}, but x has length {size}.")
    return gradient.astype(float).ravel()


def as_pair(returned: Any) -> tuple[Any, Any]:
    try:
        value, gradient, *_ = returned  # as in SciPy, anything after them is ignored
    except (TypeError, ValueError) as error:
        raise ValueError(f"With jac=True, `fun` must return (f, gradient), but returned {returned!r}.") from error
    return value, gradient

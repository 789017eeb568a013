"""What users' functions return, turned into a float and a fresh float64 vector."""

from typing import Any

import numpy as np

from scipy_nesterov.vectors import Vector


def as_value(returned: Any) -> float:
    if isinstance(returned, float):
        return float(returned)
    if isinstance(returned, tuple) and len(returned) == 2:
        raise ValueError("`fun` must return a scalar, but returned a pair. If that is (f, gradient), pass jac=True.")
    value = np.asarray(returned)
    if value.size != 1:
        raise ValueError(f"`fun` must return a scalar, but returned {value.size} values, in shape {value.shape}.")
    if value.dtype.kind not in "biufO" or value.item() is None:
        raise ValueError(f"`fun` must return a real number, but returned {returned!r}.")
    return float(value.item())


def as_gradient(returned: Any, size: int) -> Vector:
    if type(returned) is np.ndarray and returned.shape == (size,) and returned.dtype.char == "d":
        return returned.copy()
    gradient = np.asarray(returned)
    if returned is None or gradient.dtype.kind not in "biufO":
        raise ValueError(f"The gradient (`jac`) must hold real numbers, but is {returned!r}.")
    if gradient.size != size:
        raise ValueError(f"The gradient (`jac`) has length {gradient.size}, but x has length {size}.")
    return gradient.astype(float).ravel()


def as_pair(returned: Any) -> tuple[Any, Any]:
    try:
        value, gradient = returned
    except (TypeError, ValueError) as error:
        raise ValueError(f"With jac=True, `fun` must return (f, gradient), but returned {returned!r}.") from error
    return value, gradient

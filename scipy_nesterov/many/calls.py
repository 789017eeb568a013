"""The only caller of a vectorised objective: it stacks what the problems ask for, and deals out the answers."""

import reprlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scipy_nesterov.problem.returns import as_array, as_pair

# What can be asked for. One call serves one kind, so that a real x is never made complex.
VALUES, COMPLEX_STEPS, GRADIENTS = range(3)
MISTAKES = (TypeError, NameError, AttributeError, ImportError)  # from a first call, these are not the numbers' fault


class Request(NamedTuple):
    problem: int
    kind: int
    points: Sequence[NDArray[Any]]


class Caller:
    def __init__(self, fun: Callable[..., Any], jac: Any, args: tuple[Any, ...]) -> None:
        self._fun, self._jac, self._args = fun, jac, args
        self._fused = not callable(jac) and bool(jac)
        self._called: set[int] = set()
        self.calls = 0

    def answer(self, requests: Sequence[Request]) -> list[list[Any] | Exception]:
        """For each request, what the function gives at its points, or the exception that they raise on their own."""
        kind = requests[0].kind
        x = np.array([point for request in requests for point in request.points])
        which = np.array([request.problem for request in requests for _ in request.points])
        shape, is_first = x.shape, kind not in self._called
        self._called.add(kind)
        self.calls += 1
        try:
            returned = (self._jac if kind == GRADIENTS else self._fun)(x, which, *self._args)
        except Exception as error:
            if is_first and isinstance(error, MISTAKES):
                raise
            if len(requests) == 1:
                return [error]
        else:
            rows, end = self._rows(returned, kind, shape), 0
            return [rows[end : (end := end + len(request.points))] for request in requests]
        del x  # the call may have failed for want of memory
        half = len(requests) // 2
        return self.answer(requests[:half]) + self.answer(requests[half:])

    def _rows(self, returned: Any, kind: int, shape: tuple[int, ...]) -> list[Any]:
        if kind == GRADIENTS:
            return _split(returned, shape, "`jac` must return a gradient")
        if not self._fused:
            if isinstance(returned, tuple) and len(returned) == 2 and np.ndim(returned[1]) == 2:
                raise ValueError("`fun` must return values, but returned a pair. With gradients, pass jac=True.")
            return _split(returned, shape[:1], "`fun` must return a value")
        values, gradients = as_pair(returned)
        values = _split(values, shape[:1], "With jac=True, `fun` must return (f, gradient), with a value")
        return list(zip(values, _split(gradients, shape, "`fun` must return a gradient"), strict=True))


def _split(returned: Any, shape: tuple[int, ...], rule: str) -> list[Any]:
    """Values keep their type, which shows their precision. They are copied, since the buffer may be reused."""
    array = as_array(returned)
    if array.dtype.kind not in "biufc":
        raise ValueError(f"{rule} for each row of x, in an array of numbers, but returned {reprlib.repr(returned)}.")
    if array.squeeze().shape != tuple(length for length in shape if length != 1):
        raise ValueError(
            f"{rule} for each row of x, in shape {shape}, but the shape is {array.shape}. The rows change from call to "
            "call: index each problem's data with `which`."
        )
    return list(array.reshape(shape).copy())

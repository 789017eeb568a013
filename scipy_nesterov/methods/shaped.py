"""Shaped and complex variables, as the flat real ones that the solver works on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, OptimizeResult
from scipy.sparse import issparse
from scipy.sparse.linalg import aslinearoperator

from scipy_nesterov.constraints.forms import Constraint, parse_constraints
from scipy_nesterov.observers.callback import wants_result
from scipy_nesterov.problem.objective import unmemoized
from scipy_nesterov.problem.options import parse_shapes
from scipy_nesterov.problem.returns import as_array, as_pair

ROUNDING = 1e-4  # the most imaginary part that a real value may have, even from a long sum in single precision


@dataclass(frozen=True)
class Layout:
    """C order, with each real part followed by its imaginary part."""

    shape: tuple[int, ...]
    is_complex: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def shaped(self, x: NDArray[Any]) -> NDArray[Any]:
        whole = np.ascontiguousarray(x).view(np.result_type(x, np.complex64)) if self.is_complex else x
        return whole.reshape(self.shape)

    def flat(self, given: Any, name: str = "The gradient (`jac`)") -> NDArray[Any]:
        array = as_array(given)
        if array.shape != self.shape and _squeezed(array.shape) not in map(_squeezed, (self.shape, (self.size,))):
            raise ValueError(f"{name} has shape {array.shape}, but x has shape {self.shape}.")
        if not self.is_complex:
            return array.ravel()
        array = np.asarray(array, np.result_type(array, np.complex64)).ravel()
        return array.view(array.real.dtype)

    def for_each(self, name: str, given: Any) -> NDArray[Any]:
        """A setting for each real variable, from one that broadcasts to the shape or is flat."""
        array = as_array(given)
        try:
            spread = array if array.shape == (self.size,) else np.broadcast_to(array, self.shape)
        except ValueError:
            raise ValueError(f"`{name}` has shape {array.shape}, but `x0` has shape {self.shape}.") from None
        return array.ravel() if array.size == 1 else spread.repeat(1 + self.is_complex)

    def value(self, fun: Callable[..., Any], x: NDArray[Any], *args: Any) -> Any:
        return self._real(fun(self.shaped(x), *args))

    def gradient(self, jac: Callable[..., Any], x: NDArray[Any], *args: Any) -> NDArray[Any]:
        return self.flat(jac(self.shaped(x), *args))

    def pair(self, fun: Callable[..., Any], x: NDArray[Any], *args: Any) -> tuple[Any, Any]:
        value, gradient = as_pair(fun(self.shaped(x), *args))
        return self._real(value), None if gradient is None else self.flat(gradient)

    def jacobian(self, jac: Callable[..., Any], x: NDArray[Any], *args: Any) -> Any:
        """Each row may be flat, or have the shape of x."""
        rows = jac(self.shaped(x), *args)
        if rows is None or issparse(rows) or (array := as_array(rows)).shape[-len(self.shape) :] != self.shape:
            return rows
        return array.reshape(-1, self.size)

    def result(self, flat: OptimizeResult) -> OptimizeResult:
        result = OptimizeResult(flat, x=self.shaped(flat.x), jac=self.shaped(flat.jac))
        if "active_mask" in flat:
            result.active_mask = flat.active_mask[:: 1 + self.is_complex].reshape(self.shape)
        if "allvecs" in flat:
            result.allvecs = list(map(self.shaped, flat.allvecs))
        return result

    def _real(self, value: Any) -> Any:
        """A form such as zᴴAz is real but for its rounding, although its type is complex."""
        if self.is_complex and not isinstance(value, tuple) and (array := as_array(value)).dtype.kind == "c":
            return value if np.any(abs(array.imag) > ROUNDING * max(abs(array.real).max(), 1.0)) else array.real
        return value


@dataclass(frozen=True)
class ShapedPreconditioner:
    layout: Layout
    product: Callable[[NDArray[Any]], Any]

    def __call__(self, v: NDArray[Any]) -> NDArray[Any]:
        given = self.layout.shaped(v)
        product = self.product(given.ravel() if hasattr(self.product, "matvec") else given)
        return self.layout.flat(product, "The result of `preconditioner`")


def layout_of(x0: Any) -> Layout | None:
    """None if x0 is flat and real already."""
    start = as_array(x0)
    is_complex = start.dtype.kind == "c"
    return Layout(start.shape or (1,), is_complex) if start.size and (is_complex or start.ndim > 1) else None


def flattened(layout: Layout, arguments: dict[str, Any], takes_shapes: bool) -> dict[str, Any]:
    """A method's arguments, restated for flat real variables. What is invalid is left for the options to refuse."""
    flat = arguments | {"x0": layout.flat(arguments["x0"])}
    fun, jac = unmemoized(arguments.get("fun"), arguments.get("jac"))
    if callable(fun):
        flat["fun"] = partial(layout.pair if jac and not callable(jac) else layout.value, fun)
    flat["jac"] = partial(layout.gradient, jac) if callable(jac) else jac
    if callable(callback := arguments.get("callback")):
        flat["callback"] = _callback(layout, callback)
    if layout.is_complex and arguments.get("diff") == "cs":
        raise ValueError("diff='cs' needs real variables, but `x0` is complex.")
    if (bounds := arguments.get("bounds")) is not None:
        flat["bounds"] = _bounds(layout, bounds)
    flat["constraints"] = [_constraint(layout, each) for each in parse_constraints(arguments.get("constraints"))]
    for name in ("eps", "finite_diff_rel_step", "max_step"):
        if arguments.get(name) is not None:
            flat[name] = layout.for_each(name, arguments[name])
    if not isinstance(preconditioner := arguments.get("preconditioner"), str | None):
        flat["preconditioner"] = _preconditioner(layout, preconditioner)
    if takes_shapes:
        flat["shapes"] = _shapes(layout, arguments.get("shapes"))
    return flat


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _callback(layout: Layout, callback: Callable[..., object]) -> Callable[..., object]:
    if wants_result(callback):
        return lambda intermediate_result: callback(intermediate_result=layout.result(intermediate_result))
    return lambda x: callback(layout.shaped(x))


def _bounds(layout: Layout, bounds: Any) -> Any:
    if layout.is_complex:
        raise ValueError("`bounds` need real variables, but `x0` is complex. Stack its real and imaginary parts.")
    if isinstance(bounds, Bounds):
        return Bounds(layout.for_each("bounds", bounds.lb), layout.for_each("bounds", bounds.ub))
    pairs = bounds if isinstance(bounds, np.ndarray) else np.array(list(bounds), object)
    return pairs.reshape(-1, 2) if pairs.shape == (*layout.shape, 2) else pairs


def _constraint(layout: Layout, given: Constraint) -> Constraint:
    if layout.is_complex:
        raise ValueError("`constraints` need real variables, but `x0` is complex. Stack its real and imaginary parts.")
    steps = given.relative_step
    return replace(
        given,
        fun=given.fun and partial(layout.value, given.fun),
        jac=given.jac and partial(layout.jacobian, given.jac),
        relative_step=None if steps is None else layout.for_each("finite_diff_rel_step", steps),
    )


def _preconditioner(layout: Layout, given: Any) -> Any:
    if callable(given) and not hasattr(given, "matvec"):
        return ShapedPreconditioner(layout, given)
    if np.shape(given) in (layout.shape, (layout.size,)):
        return layout.for_each("preconditioner", given)
    return ShapedPreconditioner(layout, aslinearoperator(given)) if layout.is_complex else given


def _shapes(layout: Layout, given: Any) -> list[tuple[int, ...]] | None:
    """A column or a row says nothing of the structure, which is then guessed."""
    blocks = parse_shapes(layout.shape if given is None else given, layout.size)
    if given is None and len(blocks[0]) == 1:
        return None
    return [(*block, 2) for block in blocks] if layout.is_complex else blocks

"""Minimising a JAX function of a pytree. The function is compiled, and the solver runs on the host."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import eval_jaxpr
from jax.custom_derivatives import SymbolicZero
from numpy.typing import NDArray
from scipy.optimize import Bounds, NonlinearConstraint, OptimizeResult

from scipy_nesterov.methods.quasi_newton import lmoq
from scipy_nesterov.observers.callback import wants_result
from scipy_nesterov.problem.options import check_method, listed


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    *,
    method: Callable[..., OptimizeResult] = lmoq,
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable[..., object] | None = None,
    has_aux: bool = False,
    options: dict[str, Any] | None = None,
    **keywords: Any,
) -> OptimizeResult:
    """Minimise a function of a pytree, which is differentiated and compiled here.

    Parameters
    ----------
    fun : callable
        ``fun(x, *args) -> scalar``, which JAX can trace.
    x0 : pytree
        The start. Its real and complex leaves are the variables, and keep their precision. Other leaves stay as they
        are, and so do those that no gradient reaches.
    args : tuple, optional
        Extra arguments for `fun`, of any type.
    method : callable
        Any method of this package but `slagp`.
    bounds : (lower, upper), optional
        Each is a pytree like `x0`, in which a number or None may stand for a whole subtree. SciPy's forms apply to
        the flat variables.
    constraints : optional
        As SciPy takes them. Their functions get the pytree, and are differentiated too.
    callback : callable, optional
        As for the method, but it gets pytrees.
    has_aux : bool
        `fun` returns ``(f, aux)``.
    options : dict, optional
        The method's options, which may also be given as keywords.

    Returns
    -------
    OptimizeResult
        The method's, with ``x`` and ``jac`` as pytrees like `x0`, and under `has_aux` with ``aux`` at x.

    Examples
    --------
    >>> result = minimize(lambda p: 100 * (p["b"] - p["a"] ** 2) ** 2 + (1 - p["a"]) ** 2, {"a": -1.2, "b": 1.0})
    >>> result.success, round(float(result.x["a"]), 2)
    (True, 1.0)
    """
    check_method(method)
    options = (options or {}) | keywords
    if "jac" in options:
        raise TypeError("There is no `jac`: JAX takes the gradient. For one of your own, use `jax.custom_vjp`.")
    args = args if isinstance(args, tuple) else (args,)

    def loss(tree: Any) -> jax.Array:
        return _as_scalar(fun(tree, *args)[0] if has_aux else fun(tree, *args))

    constraints = listed(constraints)
    variables = _Variables(x0, loss, prunes=not constraints)
    if "shapes" in inspect.signature(method).parameters:
        options.setdefault("shapes", variables.shapes if variables.has_structure else None)
    result = method(
        _compiled(jax.value_and_grad(lambda x: loss(variables.tree(x))), variables.start),
        variables.start,
        jac=True,
        bounds=variables.flat_bounds(bounds),
        constraints=[_flat_constraint(constraint, variables) for constraint in constraints],
        callback=_flat_callback(callback, variables) if callable(callback) else callback,
        **options,
    )
    result = variables.result(result)
    if has_aux:
        result.aux = fun(result.x, *args)[1]
    return result


class _Variables:
    """The leaves that vary, as one real vector."""

    def __init__(self, x0: Any, loss: Callable[[Any], jax.Array], prunes: bool) -> None:
        """If it `prunes`, a leaf varies only if the gradient of the loss reaches it."""
        self._x0 = x0
        self._leaves, self._structure = jax.tree.flatten(x0)
        free = self._candidates(loss)
        if prunes:
            reached = _reached(lambda leaves: loss(self._filled(leaves)), free)
            free = {index: leaf for index, leaf in free.items() if index in reached}
        if not sum(leaf.size for leaf in free.values()):
            raise ValueError("`x0` has no real or complex leaf that the gradient of `fun` reaches.")
        self._free = free
        parts = [np.stack([leaf.real, leaf.imag], -1) if np.iscomplexobj(leaf) else leaf for leaf in free.values()]
        self.shapes = [part.shape for part in parts]
        self.has_structure = len(parts) > 1 or parts[0].ndim > 1
        dtype = np.float64 if any(part.dtype == np.float64 for part in parts) else np.float32
        self.start: NDArray[Any] = np.concatenate([part.astype(dtype) for part in parts], axis=None)

    def tree(self, x: Any) -> Any:
        return self._filled(self._split(x))

    def result(self, flat: OptimizeResult) -> OptimizeResult:
        """With pytrees, placed as the leaves of x0 are. The gradient is None for a leaf that does not vary."""
        jac = self._placed(flat.jac)
        shaped = OptimizeResult(flat, x=self._filled(self._placed(flat.x)))
        shaped.jac = self._structure.unflatten([jac.get(index) for index in range(len(self._leaves))])
        return shaped

    def flat_bounds(self, bounds: Any) -> Any:
        if not (isinstance(bounds, tuple) and len(bounds) == 2):
            return bounds
        if all(isinstance(side, tuple | list) and not isinstance(self._x0, type(side)) for side in bounds):
            return bounds  # SciPy's pairs, for two variables
        return Bounds(self._flat_side(bounds[0], -math.inf), self._flat_side(bounds[1], math.inf))

    def _flat_side(self, side: Any, missing: float) -> NDArray[Any]:
        try:
            limits, prefix = jax.tree.flatten(side, is_leaf=lambda node: node is None)
            subtrees = zip(limits, prefix.flatten_up_to(self._x0), strict=True)
            limits = [limit for limit, subtree in subtrees for _ in jax.tree.leaves(subtree)]
            rows = []
            for (index, leaf), shape in zip(self._free.items(), self.shapes, strict=True):
                if limits[index] is not None and np.iscomplexobj(leaf):
                    raise ValueError("A complex leaf can have none.")
                rows.append(np.broadcast_to(missing if limits[index] is None else limits[index], shape))
        except ValueError as error:
            raise ValueError(f"`bounds` must be (lower, upper), each a number or a pytree like `x0`. {error}") from None
        return np.concatenate(rows, axis=None, dtype=float)

    def _candidates(self, loss: Callable[[Any], jax.Array]) -> dict[int, NDArray[Any]]:
        """The inexact leaves, and a start written in integers, unless the loss needs them to be integers."""
        free = {index: _on_host(leaf) for index, leaf in enumerate(self._leaves) if _is_a(leaf, jnp.inexact)}
        whole = [
            i for i, leaf in enumerate(self._leaves) if type(leaf) is int or (not free and _is_a(leaf, jnp.integer))
        ]
        for index in whole:
            trial = {index: _on_host(np.asarray(self._leaves[index], float))}
            try:
                jax.eval_shape(lambda leaves: loss(self._filled(leaves)), free | trial)
            except (TypeError, ValueError, IndexError):
                continue
            free |= trial
        return dict(sorted(free.items()))

    def _filled(self, free: dict[int, Any]) -> Any:
        return self._structure.unflatten([free.get(index, leaf) for index, leaf in enumerate(self._leaves)])

    def _split(self, x: Any) -> dict[int, Any]:
        """For arrays of NumPy and of JAX alike."""
        leaves, end = {}, 0
        for (index, leaf), shape in zip(self._free.items(), self.shapes, strict=True):
            part = x[end : (end := end + math.prod(shape))].reshape(shape)
            leaves[index] = (part[..., 0] + 1j * part[..., 1] if np.iscomplexobj(leaf) else part).astype(leaf.dtype)
        return leaves

    def _placed(self, x: NDArray[Any]) -> dict[int, Any]:
        return {
            index: jax.device_put(part, leaf.sharding if getattr(leaf := self._leaves[index], "committed", 0) else None)
            for index, part in self._split(x).items()
        }


def _is_a(leaf: Any, kind: type) -> bool:
    is_numeric = isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float | complex)
    return is_numeric and bool(jnp.issubdtype(leaf.dtype if hasattr(leaf, "dtype") else type(leaf), kind))


def _on_host(leaf: Any) -> NDArray[Any]:
    """In the precision that JAX gives it."""
    array = np.asarray(leaf)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)


def _as_scalar(returned: Any) -> jax.Array:
    if isinstance(returned, tuple):
        raise ValueError("`fun` must return a scalar, but returned a tuple. If that is (f, aux), pass has_aux=True.")
    if not _is_a(returned, jnp.floating) or jnp.size(returned) != 1:
        raise ValueError(f"`fun` must return a real scalar, but returned {returned!r}.")
    return jnp.reshape(returned, ())


def _reached(loss: Callable[[dict[int, Any]], jax.Array], leaves: dict[int, Any]) -> set[int]:
    """The leaves that are neither unused nor behind `stop_gradient`, which the solver's probes must not move."""
    reached: set[int] = set()

    def backward(_: None, cotangents: dict[int, Any]) -> tuple[dict[int, Any]]:
        reached.update(index for index, part in cotangents.items() if not isinstance(part, SymbolicZero))
        return (cotangents,)

    watch = jax.custom_vjp(lambda leaves: leaves)
    watch.defvjp(lambda leaves: ({i: leaf.value for i, leaf in leaves.items()}, None), backward, symbolic_zeros=True)
    jax.eval_shape(jax.grad(lambda leaves: loss(watch(leaves))), leaves)
    return reached


def _compiled(function: Callable[[Any], Any], x: NDArray[Any]) -> Callable[[NDArray[Any]], Any]:
    """The data that the function uses become arguments. As constants, they would be copied and slow to compile."""
    traced, shape = jax.make_jaxpr(function, return_shape=True)(x)
    run, data, structure = (
        jax.jit(partial(eval_jaxpr, traced.jaxpr)),
        jax.device_put(traced.consts),
        jax.tree.structure(shape),
    )
    return lambda x: structure.unflatten(map(np.asarray, run(data, x)))


def _flat_constraint(given: Any, variables: _Variables) -> Any:
    def compiled(fun: Callable[..., Any], *args: Any) -> list[Callable[[NDArray[Any]], Any]]:
        def values(x: Any) -> jax.Array:
            return jnp.ravel(jnp.asarray(fun(variables.tree(x), *args)))

        return [_compiled(function, variables.start) for function in (values, jax.jacrev(values))]

    if isinstance(given, NonlinearConstraint):
        values, jac = compiled(given.fun)
        return NonlinearConstraint(values, given.lb, given.ub, jac, keep_feasible=given.keep_feasible)
    if isinstance(given, dict) and "fun" in given:
        values, jac = compiled(given["fun"], *given.get("args", ()))
        return given | {"fun": values, "jac": jac, "args": ()}
    return given


def _flat_callback(callback: Callable[..., object], variables: _Variables) -> Callable[..., object]:
    if wants_result(callback):
        return lambda intermediate_result: callback(intermediate_result=variables.result(intermediate_result))
    return lambda intermediate_result: callback(variables.result(intermediate_result).x)

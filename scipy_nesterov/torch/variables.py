"""Parameters, their gradients and their bounds, as the flat real vectors that the solver works on."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import Bounds
from torch import Tensor

from scipy_nesterov.problem.box import Box, parse_bounds
from scipy_nesterov.problem.returns import as_array
from scipy_nesterov.torch.pins import Array


class Variables:
    """The parameters that are not frozen, as one real vector. It crosses to or from their device in one piece."""

    def __init__(self, groups: Sequence[dict[str, Any]]) -> None:
        places = {param: place for place, param in enumerate(param for group in groups for param in group["params"])}
        # Where none requires a gradient, the closure sets them by hand.
        self.params = [param for param in places if param.requires_grad] or list(places)
        self.shapes = [(*param.shape, 2) if param.is_complex() else tuple(param.shape) for param in self.params]
        self.layout = repr([(places[param], shape) for param, shape in zip(self.params, self.shapes, strict=True)])
        self._sizes, self._device = list(map(math.prod, self.shapes)), self.params[0].device
        double = any(param.dtype in (torch.float64, torch.complex128) for param in self.params)
        self._dtype = torch.float64 if double else torch.float32
        sides = {param: parse_sides(group["bounds"]) for group in groups for param in group["params"]}
        self.bounds = np.hstack([limits(p, sides[p]) for p in self.params]) if any(sides.values()) else None

    def _flat(self, tensors: Iterable[Tensor]) -> Tensor:
        real = (torch.view_as_real(part.resolve_conj()) if part.is_complex() else part for part in tensors)
        return torch.cat([part.reshape(-1).to(self._device, self._dtype) for part in real])

    def values(self) -> Tensor:
        return self._flat(self.params)

    def gradient(self) -> Tensor:
        return self._flat(torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in self.params)

    def read(self) -> Array:
        return as_array(self.values())

    def write(self, x: Array) -> None:
        for param, piece in zip(self.params, self._pieces(x), strict=True):
            param.copy_(piece)

    def enter_bounds(self) -> None:
        if self.bounds is not None:
            x = self.read()
            self.write(Box(self.bounds[0], self.bounds[1], len(x), x.dtype, None).admit(x.astype(float)))

    def write_gradient(self, g: Array) -> None:
        for param, piece in zip(self.params, self._pieces(g), strict=True):
            if param.grad is not None and not param.grad.is_sparse:
                param.grad = torch.empty_like(param).copy_(piece)

    def _pieces(self, x: Array) -> Iterable[Tensor]:
        whole = torch.from_numpy(x).to(self._dtype).to(self._device)
        for param, shape, piece in zip(self.params, self.shapes, whole.split(self._sizes), strict=True):
            yield torch.complex(*piece.view(shape).unbind(-1)) if param.is_complex() else piece.view(shape)


def parse_sides(bounds: Any) -> tuple[Any, Any] | None:
    """A group's bounds, in a form that `torch.load` opens."""
    if bounds is None:
        return None
    try:
        sides = (bounds.lb.squeeze(), bounds.ub.squeeze()) if isinstance(bounds, Bounds) else bounds
        lower, upper = (side if side is None or type(side) in (int, float) else _on_host(side) for side in sides)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`bounds` must be (lower, upper), each None, a number or a tensor, not {bounds!r}."
        ) from error
    if all(isinstance(side, tuple | list) and len(side) == 2 for side in sides):
        raise ValueError(f"`bounds`={bounds!r} may be SciPy's pairs. Give (lower, upper) as two tensors.")
    return lower, upper


def _on_host(side: Any) -> Tensor:
    return side.detach().cpu().double() if isinstance(side, Tensor) else torch.from_numpy(np.array(side, float))


def limits(param: Tensor, sides: tuple[Any, Any] | None) -> Array:
    """A row of lower bounds and a row of upper ones."""
    if sides and param.is_complex():
        raise ValueError("`bounds` need real parameters. Put the complex ones in a group without bounds.")
    lower, upper = sides or (None, None)
    ends = -math.inf if lower is None else lower, math.inf if upper is None else upper
    try:
        rows = [np.broadcast_to(as_array(end), param.shape).repeat(1 + param.is_complex()) for end in ends]
    except ValueError:
        raise ValueError(f"`bounds` do not broadcast to a parameter of shape {tuple(param.shape)}.") from None
    return np.array(parse_bounds(Bounds(*rows), len(rows[0])))

"""The only caller of the closure."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scipy_nesterov import stops
from scipy_nesterov.stored.snapshot import NOTHING
from scipy_nesterov.torch.pins import Array, Pair
from scipy_nesterov.torch.variables import Variables


class Loss:
    """The closure as a function of a flat vector, for the length of one step."""

    def __init__(self, variables: Variables, closure: Callable[[], Any], maxfun: float | None, is_new: bool) -> None:
        """`is_new` says that no step has been taken yet, so that the closure is unproven."""
        self.variables, self._closure, self._is_new = variables, closure, is_new
        self._maxfun = maxfun or math.inf
        self.calls = 0
        self.first: Any = None  # what the closure first returned
        self.x: Array = NOTHING  # what the parameters hold

    @property
    def is_spent(self) -> bool:
        return self.calls + 1 > self._maxfun

    def __call__(self, x: Array) -> Pair:
        if self.is_spent:
            raise stops.Halt(stops.MAXFUN)
        self.variables.write(x)
        self.x, sent = x, self.variables.values()
        loss, gradient = self._evaluate()
        # A closure may clamp the parameters. Pushing one further past its limit then gains nothing.
        gradient.masked_fill_((sent - self.variables.values()).sign() * gradient < 0, 0)
        return _fetch(loss, gradient)

    def start(self) -> Pair:
        """At the parameters as they are, once within their bounds."""
        self.variables.enter_bounds()
        f, g = _fetch(*self._evaluate())
        if self._is_new and math.isfinite(f) and all(param.grad is None for param in self.variables.params):
            raise ValueError("The closure gave no parameter a gradient. It must call `backward` on the loss.")
        self.x = self.variables.read()
        return f, g

    def move_to(self, x: Array, g: Array) -> None:
        """Set the parameters, and their gradients, unless they are there already."""
        if not np.array_equal(x, self.x):
            self.variables.write(x)
            self.variables.write_gradient(g)
            self.x = x.copy()

    def _evaluate(self) -> tuple[Tensor, Tensor]:
        for param in self.variables.params:
            if param.grad is not None:  # not zeroed in place, since the closure may have assigned a tensor of its own
                param.grad = None if param.grad.is_sparse else torch.zeros_like(param)
        self.calls += 1
        with torch.enable_grad():
            returned = self._closure()
        if self.calls == 1:
            self.first = returned
        return _as_loss(returned), self.variables.gradient()


def _as_loss(returned: Any) -> Tensor:
    is_number = isinstance(returned, numbers.Real | np.ndarray)
    loss = torch.from_numpy(np.array(returned)) if is_number else returned
    if not isinstance(loss, Tensor) or loss.numel() != 1 or loss.is_complex():
        raise ValueError(f"The closure must return the loss, as one real number, but returned {returned!r}.")
    return loss.reshape(1)


def _fetch(loss: Tensor, gradient: Tensor) -> Pair:
    """In one transfer."""
    precision = np.float32 if loss.element_size() <= 4 else float
    if loss.device == gradient.device:
        both = torch.cat([gradient, loss]).cpu()
        gradient, loss = both[:-1].to(gradient.dtype), both[-1]
    return precision(loss.item()), gradient.cpu().numpy()

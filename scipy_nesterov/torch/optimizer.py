"""The interface of `torch.optim.LBFGS`: its arguments, parameter groups and `state_dict`."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from scipy.optimize import OptimizeResult
from torch import Tensor

from scipy_nesterov.methods.quasi_newton import lmoq
from scipy_nesterov.problem.options import check_choice, check_count, check_method, check_number
from scipy_nesterov.torch.loss import Loss
from scipy_nesterov.torch.step import Step, solver_state
from scipy_nesterov.torch.variables import Variables, limits, parse_sides

# As in torch.optim.LBFGS, these are kept in the parameter groups, where scripts read and change them.
SETTINGS = ("max_iter", "max_eval", "tolerance_grad", "tolerance_change", "history_size")
ALIASES = {"maxiter": "max_iter", "gtol": "tolerance_grad", "maxcor": "history_size"}
REFUSED = {
    "constraints": "It supports only `bounds`.",
    **dict.fromkeys(("fun", "x0", "args", "jac"), "The closure gives the loss and the gradients."),
    **dict.fromkeys(("checkpoint", "resume"), "Save and load its `state_dict`."),
}


class LMoQ(torch.optim.Optimizer):
    """`lmoq` as an optimizer: the drop-in for `torch.optim.LBFGS`.

    Parameters
    ----------
    params : iterable of tensors or of dicts
        Real or complex, of any precision and on any device. A group may set its own ``"bounds"``.
    lr, line_search_fn : optional
        Accepted and ignored: a line search always sets the step.
    max_iter : int
        The most iterations in one `step`. Also spelt `maxiter`.
    max_eval : int, optional
        End a step after the iteration that reaches this many calls of the closure. `maxfun` is a hard cap.
    tolerance_grad : float, optional
        The method's `gtol`. By default the method measures whether it has converged.
    tolerance_change : float, optional
        End a step after an iteration that changes the loss by less than this.
    history_size : int, optional
        The method's `maxcor`.
    method : callable
        Any method of this package but `slagp`.
    bounds : (lower, upper) or `~scipy.optimize.Bounds`, optional
        For groups without their own. Each side is None, a number, or a tensor that broadcasts to each parameter.
    **options
        The method's other options. Budgets apply to each step.

    Attributes
    ----------
    result : OptimizeResult or None
        Of the last step, whose iterations and calls it counts. Its vectors are flat and real.

    Examples
    --------
    >>> w = torch.zeros(2, requires_grad=True)
    >>> optimizer = LMoQ([w], max_iter=100)
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     loss = 100 * (w[1] - w[0] ** 2) ** 2 + (1 - w[0]) ** 2
    ...     loss.backward()
    ...     return loss
    >>> first_loss = optimizer.step(closure)
    >>> optimizer.result.success, w.detach().round(decimals=2)
    (True, tensor([1., 1.]))
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float | None = None,
        tolerance_change: float | None = None,
        history_size: int | None = None,
        line_search_fn: str | None = None,
        *,
        method: Callable[..., OptimizeResult] = lmoq,
        bounds: Any = None,
        **options: Any,
    ) -> None:
        check_method(method)
        if refused := sorted(options.keys() & REFUSED):
            raise ValueError(f"LMoQ takes no `{refused[0]}`. {REFUSED[refused[0]]}")
        check_choice("line_search_fn", line_search_fn, (None, "strong_wolfe"))
        check_number("maxfun", options.get("maxfun"), at_least=1)
        settings = dict(
            zip(SETTINGS, (max_iter, max_eval, tolerance_grad, tolerance_change, history_size), strict=True)
        )
        settings |= {name: options.pop(alias) for alias, name in ALIASES.items() if alias in options}
        self.method, self.options = method, options
        self.result: OptimizeResult | None = None
        super().__init__(params, settings | {"lr": lr, "line_search_fn": line_search_fn, "bounds": bounds})

    @property
    def _params(self) -> list[Tensor]:
        """Scripts for torch.optim.LBFGS find its counts in ``state[_params[0]]``."""
        return [param for group in self.param_groups for param in group["params"]]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group, which may have its own ``"bounds"``. The next step learns the curvature afresh."""
        super().add_param_group(param_group)
        group = self.param_groups.pop()  # until it has passed
        first = self.param_groups[0] if self.param_groups else group
        for name in SETTINGS:
            check_number(name, group[name], at_least=-math.inf if name.startswith("tolerance") else 0)
            if group[name] not in (first[name], self.defaults[name]):
                raise ValueError(f"`{name}` applies to all groups at once, so only the first may set it.")
        if group["history_size"] is not None:
            check_count("history_size", group["history_size"])
        group |= {name: value.item() for name, value in group.items() if isinstance(value, np.generic)}
        group["bounds"] = parse_sides(group["bounds"])
        if group["bounds"]:
            for param in group["params"]:
                limits(param, group["bounds"])
        self.param_groups.append(group)

    def step(self, closure: Callable[[], Any]) -> Any:
        """Take up to `max_iter` more iterations, and leave the parameters and their gradients at the best point.

        Parameters
        ----------
        closure : callable
            Computes the loss, calls its ``backward`` and returns it. If it raises, the parameters are left at the
            lowest loss so far.

        Returns
        -------
        Tensor
            What the closure first returned, as from `torch.optim.LBFGS`. The final loss is ``result.fun``.
        """
        if not callable(closure):
            raise TypeError(f"`step` needs a closure that returns the loss, not {closure!r}.")
        counts = self.state[self._params[0]]
        loss = Loss(Variables(self.param_groups), closure, self.options.get("maxfun"), is_new="run" not in self.state)
        step = Step(loss, self.method, self.param_groups[0], self.options)
        try:
            with torch.no_grad():
                self.result, self.state["run"] = step.take(self.state.get("run"))
        finally:
            for name, count in (("func_evals", loss.calls), ("n_iter", step.iterations)):
                counts[name] = counts.get(name, 0) + count
        return loss.first

    def state_dict(self) -> dict[str, Any]:
        """The state as tensors, numbers and strings, which `torch.load` opens with ``weights_only=True``."""
        packed: dict[str, Any] = super().state_dict()
        if run := packed["state"].get("run"):
            packed["state"]["run"] = _as_tensors(run)
        return packed

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a `state_dict`. One from `torch.optim.LBFGS` brings its settings, but not its curvature."""
        state, groups = dict(state_dict["state"]), self.param_groups
        if "run" in state:
            state["run"] = _as_arrays(state["run"])
            solver_state(state["run"])  # refuses what it cannot open
        super().load_state_dict(state_dict | {"state": state})
        for loaded, own in zip(self.param_groups, groups, strict=True):
            loaded |= own | loaded

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "method": self.method, "options": self.options, "result": self.result}


def _as_tensors(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_tensors(part) for key, part in value.items()}
    if isinstance(value, np.ndarray):
        return torch.from_numpy(np.array(value))
    return value.item() if isinstance(value, np.generic) else value


def _as_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_arrays(part) for key, part in value.items()}
    return np.array(value.cpu().numpy()) if isinstance(value, Tensor) else value

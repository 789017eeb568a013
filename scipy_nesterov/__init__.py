"""Solvers for `scipy.optimize.minimize(method=...)`. To switch from L-BFGS-B, pass `method=lmoq`."""

import importlib
from types import ModuleType

from scipy_nesterov import pickles  # noqa: F401  (it teaches results to pickle)
from scipy_nesterov.diagnostics.covariance import covariance
from scipy_nesterov.diagnostics.gradient_check import check_gradient
from scipy_nesterov.many import minimize_many
from scipy_nesterov.methods.momentum import lag, lagp, mag, slagp
from scipy_nesterov.methods.quasi_newton import bfgs, lbfgs, lmoq, lnaq, moq, naq
from scipy_nesterov.plotting import plot_convergence
from scipy_nesterov.switch import replace_lbfgsb

__version__ = "0.2.0"

__all__ = [
    "bfgs",
    "check_gradient",
    "covariance",
    "lag",
    "lagp",
    "lbfgs",
    "lmoq",
    "lnaq",
    "mag",
    "minimize_many",
    "moq",
    "naq",
    "plot_convergence",
    "replace_lbfgsb",
    "slagp",
]


def __getattr__(name: str) -> ModuleType:
    """PyTorch and JAX are imported on use."""
    if name not in ("torch", "jax"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")

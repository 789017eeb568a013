"""Solvers for `scipy.optimize.minimize(method=...)`. To switch from L-BFGS-B, pass `method=lmoq`."""

from scipy_nesterov import pickles  # noqa: F401  (it teaches results to pickle)
from scipy_nesterov.diagnostics.covariance import covariance
from scipy_nesterov.diagnostics.gradient_check import check_gradient
from scipy_nesterov.methods.momentum import lag, lagp, mag, slagp
from scipy_nesterov.methods.quasi_newton import bfgs, lbfgs, lmoq, lnaq, moq, naq
from scipy_nesterov.plotting import plot_convergence

__version__ = "0.1.0"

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
    "moq",
    "naq",
    "plot_convergence",
    "slagp",
]

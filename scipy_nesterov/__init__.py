"""Solvers for `scipy.optimize.minimize(method=...)`. To switch from L-BFGS-B, pass `method=lmoq`."""

from scipy_nesterov.methods.momentum import lag, lagp, mag, slagp
from scipy_nesterov.methods.quasi_newton import bfgs, lbfgs, lmoq, lnaq, moq, naq

__version__ = "0.1.0"

__all__ = ["bfgs", "lag", "lagp", "lbfgs", "lmoq", "lnaq", "mag", "moq", "naq", "slagp"]

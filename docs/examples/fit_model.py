"""A badly scaled fit and a structured one, by lmoq and by L-BFGS-B on default options.

The first is on the Wisconsin breast cancer data of Wolberg, Street and Mangasarian, as bundled with scikit-learn.
"""

import time

import deblur
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.datasets import load_breast_cancer

from scipy_nesterov import lmoq

FEATURES, LABELS = load_breast_cancer(return_X_y=True)
SIGNED = np.column_stack([FEATURES, np.ones(len(LABELS))]) * (2 * LABELS - 1)[:, None]


def loss(w: NDArray) -> tuple[float, NDArray]:
    """The negative log-likelihood with a ridge penalty, and its gradient."""
    margin = SIGNED @ w
    return np.logaddexp(0, -margin).sum() + 0.5 * w @ w, w - expit(-margin) @ SIGNED


if __name__ == "__main__":
    for title, fun, x0 in (
        ("Logistic regression on unscaled data", loss, np.zeros(SIGNED.shape[1])),
        ("Deblurring a colour photograph", deblur.loss, deblur.SEEN.ravel()),
    ):
        print(f"{title}, {x0.size:,} variables")
        for name, method in (("lmoq", lmoq), ("L-BFGS-B", "L-BFGS-B")):
            began = time.perf_counter()
            result = minimize(fun, x0, jac=True, method=method)
            seconds = time.perf_counter() - began
            print(
                f"  {name:9} loss {result.fun:<10.7g} calls {result.nfev:4}  {seconds:5.2f} s  success {result.success}"
            )

"""Logistic regression on Wisconsin breast cancer data, in its own units, by lmoq and by L-BFGS-B.

The data are by Wolberg, Street and Mangasarian, as bundled with scikit-learn.
"""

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
    for name, method in (("lmoq", lmoq), ("L-BFGS-B", "L-BFGS-B")):
        result = minimize(loss, np.zeros(SIGNED.shape[1]), jac=True, method=method)
        gradient = abs(result.jac).max()
        print(
            f"{name:9} loss {result.fun:.6f}  gradient {gradient:.0e}  calls {result.nfev:4}  success {result.success}"
        )

"""The logistic regression of fit_model.py, call by call.

python docs/examples/convergence.py --out docs/results
"""

import numpy as np
from experiment import command_line
from fit_model import SIGNED, loss
from scipy.optimize import OptimizeResult, minimize

from scipy_nesterov import lbfgs, lmoq, moq, plot_convergence


def l_bfgs_b(x0: np.ndarray) -> OptimizeResult:
    """SciPy keeps no history, so this records one."""
    values = []

    def recording(w: np.ndarray) -> tuple[float, np.ndarray]:
        f, g = loss(w)
        values.append(f)
        return f, g

    result = minimize(recording, x0, jac=True, method="L-BFGS-B")
    result.history = {"nfev": np.arange(len(values)) + 1, "fun": np.minimum.accumulate(values)}
    return result


if __name__ == "__main__":
    folder, x0 = command_line(__doc__).parse_args().out, np.zeros(SIGNED.shape[1])
    results = {
        m.__name__: minimize(loss, x0, jac=True, method=m, options={"history": True}) for m in (lmoq, lbfgs, moq)
    }
    results["SciPy L-BFGS-B"] = l_bfgs_b(x0)
    axes = plot_convergence(results, x="calls", f_star=min(result.fun for result in results.values()))
    axes.set(title="Logistic regression on unscaled data, default options", ylim=(1e-10, 1e3))
    axes.figure.set_size_inches(7, 3.8)
    if folder:
        axes.figure.savefig(folder / "convergence.png", dpi=110)

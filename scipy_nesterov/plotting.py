"""Convergence plots, from the histories of runs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy.optimize import OptimizeResult

from scipy_nesterov.problem.options import check_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ABSCISSAE = {"iterations": ("nit", "iterations"), "calls": ("nfev", "calls of f"), "time": ("time", "seconds")}


def plot_convergence(
    results: Mapping[str, OptimizeResult],
    x: Literal["iterations", "calls", "time"] = "iterations",
    y: Literal["fun", "gnorm"] = "fun",
    *,
    f_star: float = 0.0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a line for each run. This needs matplotlib, which the ``plot`` extra installs.

    Parameters
    ----------
    results : mapping of str to OptimizeResult
        Labelled results, from runs with ``options={"history": True}``.
    x : {"iterations", "calls", "time"}
        What to draw against.
    y : {"fun", "gnorm"}
        The value, or the largest component of the projected gradient. The scale is logarithmic unless some value is
        negative.
    f_star : float, optional
        Subtracted from the value, to show the approach to a minimum that is not 0.
    ax : matplotlib.axes.Axes, optional
        Default: those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from scipy.optimize import minimize, rosen
    >>> from scipy_nesterov import lmoq
    >>> result = minimize(rosen, [-1.2, 1.0], method=lmoq, options={"history": True})
    >>> plot_convergence({"lmoq": result}, x="calls").get_xlabel()
    'calls of f'
    """
    check_choice("x", x, tuple(ABSCISSAE))
    check_choice("y", y, ("fun", "gnorm"))
    for label, result in results.items():
        if "history" not in result:
            raise ValueError(f"The result {label!r} has no history. Run it with options={{'history': True}}.")
    if ax is None:
        try:
            import matplotlib.pyplot as plt
        except ImportError as error:
            raise ImportError("`plot_convergence` needs matplotlib: pip install matplotlib") from error
        _, ax = plt.subplots(layout="constrained")

    column, x_label = ABSCISSAE[x]
    curves = {label: result.history[y] - (f_star if y == "fun" else 0) for label, result in results.items()}
    for label, curve in curves.items():
        ax.plot(results[label].history[column], curve, label=label)
    values = np.concatenate([[], *curves.values()])
    # A value that is below `f_star` by rounding alone should not cost the logarithmic scale.
    if np.any(values > 0) and not np.any(values < -1e-9 * abs(f_star)):
        ax.set_yscale("log")
    ax.set(xlabel=x_label, ylabel="projected gradient" if y == "gnorm" else "f − f*" if f_star else "f")
    ax.legend()
    return ax

"""Restore a blurred photograph, with `lmoq` and with L-BFGS-B. Both get a flat vector and no options.

python docs/examples/deblur.py --out docs/results
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, laplace
from scipy.optimize import OptimizeResult, minimize
from sklearn.datasets import load_sample_image

from scipy_nesterov import lmoq

TRUTH = load_sample_image("china.jpg")[20:380, 20:460].reshape(180, 2, 220, 2, 3).mean((1, 3)) / 255
SMOOTHNESS = 2e-5


def blur(image: NDArray) -> NDArray:
    return gaussian_filter(image, 1.7, axes=(0, 1))


SEEN = blur(TRUTH) + np.random.default_rng(0).normal(0, 0.0005, TRUTH.shape)


def loss(x: NDArray) -> tuple[float, NDArray]:
    image = x.reshape(SEEN.shape)
    misfit = blur(image) - SEEN
    roughness = -SMOOTHNESS * np.dstack([laplace(channel) for channel in np.moveaxis(image, 2, 0)])
    return 0.5 * np.sum(misfit**2 + image * roughness), (blur(misfit) + roughness).ravel()


def restore(method: object) -> tuple[OptimizeResult, NDArray]:
    """The result, and the lowest loss after each call."""
    values = []

    def recorded(x: NDArray) -> tuple[float, NDArray]:
        value, gradient = loss(x)
        values.append(value)
        return value, gradient

    return minimize(recorded, SEEN.ravel(), jac=True, method=method), np.minimum.accumulate(values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="a folder for the figure")
    folder = parser.parse_args().out
    runs = {"lmoq": restore(lmoq), "L-BFGS-B": restore("L-BFGS-B")}
    for name, (result, _) in runs.items():
        print(f"{name:9} loss {result.fun:.9f}  calls {result.nfev}")
    ours = runs["lmoq"][0]
    minimum = minimize(loss, ours.x, jac=True, method=lmoq, tol=0, options={"maxfun": 40}).fun

    figure = Figure(figsize=(12, 3.4), layout="constrained")
    before, after, curves = figure.subplots(1, 3, width_ratios=(1, 1, 1.05))
    for axes, image, title in ((before, SEEN, "Blurred"), (after, ours.x, f"Restored by lmoq in {ours.nfev} calls")):
        axes.imshow(image.reshape(SEEN.shape).clip(0, 1))
        axes.set(title=title)
        axes.set_axis_off()
    before.text(0, -0.03, "Photograph by danielbuechele, CC BY 2.0", transform=before.transAxes, va="top", size=7)
    for (name, (result, values)), colour in zip(runs.items(), ("#0b62c4", "#666666"), strict=True):
        gaps = values / minimum - 1
        curves.semilogy(np.arange(len(gaps)) + 1, gaps, color=colour, linewidth=2, marker="o", markevery=[-1])
        side = (
            {"xytext": (8, 0), "ha": "left", "va": "center"}
            if result is ours
            else {"xytext": (0, -9), "ha": "right", "va": "top"}
        )
        curves.annotate(
            f"{name}: {result.nfev} calls",
            (len(gaps), gaps[-1]),
            textcoords="offset points",
            color=colour,
            weight="bold",
            **side,
        )
    curves.set(
        title=f"{SEEN.size:,} variables, default options",
        xlabel="calls",
        ylabel="loss above its minimum, relative",
        xlim=(0, None),
    )
    curves.margins(y=0.1)
    curves.spines[["top", "right"]].set_visible(False)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        figure.savefig(folder / "deblur.png", dpi=110)


if __name__ == "__main__":
    main()

"""Gradient sampling, which shows whether f can fall from a kink (Lewis and Overton, 2013)."""

import numpy as np
from scipy.optimize import nnls

from scipy_nesterov.survey.probes import Prober
from scipy_nesterov.vectors import Matrix, length, scatter

SHORT = 1e-4  # relative to the first gradient
MOST_SAMPLES = 200


def sample_gradients(prober: Prober, axes: Matrix, enough: float) -> bool:
    """Search against the shortest convex combination of nearby gradients, and add the gradient that blocks the search.

    False if the samples ran out before f had fallen by `enough`, with the combination neither short nor settled.
    """
    if not (count := axes.shape[0]):
        return True
    offset, unit, slopes, sizes = scatter(count) @ axes / count**0.5, 0.0, [], [np.inf, np.inf]
    for _ in range(min(4 * count + 10, MOST_SAMPLES)):
        if prober.gain > enough:
            return True
        slope = axes @ prober.visit(offset).g
        unit = unit or length(slope) or 1.0
        slopes.append(slope / unit)
        if not np.isfinite(slopes[-1]).all():
            return True
        system = np.vstack([np.transpose(slopes), np.ones(len(slopes))])
        weights = nnls(system, np.append(np.zeros(count), 1.0), maxiter=100 * len(slopes))[0]
        shortest = weights @ slopes / weights.sum()
        sizes.append(length(shortest))
        if not SHORT < sizes[-1] < 0.999 * sizes[-3]:
            return True
        offset = -shortest @ axes / sizes[-1]
        offset *= prober.search(offset)[0]
    return False

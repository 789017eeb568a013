"""Which directions to probe: all of them if that is affordable, and else the few that can reveal most."""

import math
from collections.abc import Callable

import numpy as np

from scipy_nesterov.problem.calibration import WINDOW
from scipy_nesterov.survey.probes import Ends, Prober
from scipy_nesterov.vectors import Mask, Matrix, Vector, dot, length, scatter

GUESS = 1e-3  # of a variable's reach: a probe to begin with, where nothing else is known


def model_axes(prober: Prober, inverse_hessian: Callable[[Vector], Vector] | None, rise: float) -> tuple[Matrix, Mask]:
    """The axes of the solver's own model, and which are held: one for each variable within a probe of its bound."""
    x, box = prober.point.x, prober.objective.box
    model = rise * np.array([(inverse_hessian or np.zeros_like)(unit) for unit in np.eye(len(x))])
    lengths = np.sqrt(model.diagonal())
    if not np.isfinite(correlation := model / lengths / lengths[:, None]).all():
        lengths, correlation = GUESS * np.where(abs(x) > 1e-150, abs(x), 1.0), np.eye(len(x))
    free, inward = _away_from_bounds(prober, np.minimum(lengths, GUESS * prober.reach))
    values, vectors = np.linalg.eigh(correlation[free][:, free])
    axes = np.zeros((len(values), len(x)))
    axes[:, free] = (vectors * np.maximum(values, 1e-12) ** 0.5).T * lengths[free]
    axes = np.vstack([axes, np.diag(inward * lengths)[~free & box.movable]])
    return axes, np.arange(len(axes)) >= len(values)


def krylov_probes(
    prober: Prober, inverse_hessian: Callable[[Vector], Vector] | None, rise: float, most: int
) -> tuple[Ends, Mask]:
    """Lanczos's method from a scattered vector, for as long as it finds less curvature than the solver's model has.

    One more probe is along the gradient, in the units that the first shows, and another leaves all bounds at once.
    """
    point, reach, found = prober.point, prober.reach, list[Ends]()
    free, inward = _away_from_bounds(prober, GUESS**2 * reach)
    # A gradient shows curvature over a much wider range of lengths than a value does, if the noise allows.
    window = min(max(rise / (100 * prober.objective.noise.level(point.f) + 1e-300), WINDOW), WINDOW**2)
    conjugates: list[tuple[Vector, Vector, Vector]] = []  # an axis u, its dual H⁻¹u, and the change in the gradient

    def extend(axis: Vector, dual: Vector) -> float:
        """Probe what is conjugate to the earlier axes. Returns the curvature along it, relative to the model's."""
        for earlier, its_dual, change in conjugates:
            share = dot(axis, change) / (dot(earlier, change) or math.inf)
            axis, dual = axis - share * earlier, dual - share * its_dual
        if not 0 < dot(axis, axis) < math.inf:
            return math.nan
        guess = length(found[0].axes[0] / reach) / length(axis / reach) if found else 1.0
        found.append(prober.probe(prober.downhill(guess * axis[None]), rise, by_values=False, window=window))
        taken, change = found[-1].axes[0], (found[-1].gradients[0] - point.g) * free
        conjugates.append((taken, dual := dual * (dot(taken, axis) / dot(axis, axis)), change))
        return dot(taken, change) / (dot(taken, dual) or math.nan)

    scattered = scatter(len(reach))
    precondition = inverse_hessian or (lambda g: g * reach**2)
    axis = precondition(dual := scattered * free / reach) * free
    size = (rise / abs(axis @ dual)) ** 0.5
    curvatures = [extend(size * axis, size * dual)]
    while (
        curvatures[-1] > 0
        and len(found) < most
        and (not inverse_hessian or curvatures[-1] < 0.5 * min(curvatures[:-1], default=math.inf))
    ):
        curvatures.append(extend(precondition(dual := conjugates[-1][2]) * free, dual))
    if conjugates:
        extend(np.where(change := conjugates[0][2], -point.g / change**2, 0.0), dual)
    elif free.any():  # the solver's model has left the range of a float
        found.append(prober.probe(GUESS * (reach * scattered * free)[None], rise, by_values=False))
    count = len(found)
    conjugates.clear()  # at large n, the model needs the room
    if (lengths := np.fmin(rise / (np.count_nonzero(~free) * abs(point.g)), GUESS * reach) * inward * ~free).any():
        found.append(prober.probe(lengths * abs(scattered)[None], rise, by_values=False))
    return Ends(*map(np.concatenate, zip(*found, strict=True))), np.arange(len(found)) >= count


def _away_from_bounds(prober: Prober, margins: Vector) -> tuple[Mask, Vector]:
    """Which variables have this much room on both sides, and the sign of the side that has more."""
    box, x = prober.objective.box, prober.point.x
    up, down = box.upper - x, x - box.lower
    return np.minimum(up, down) > margins, np.where(up > down, 1.0, -1.0) * box.movable

"""Whether a point is a minimum, from a survey of f around it. What counts is what is left to gain, not smoothness."""

from typing import NamedTuple

import numpy as np

from scipy_nesterov import stops
from scipy_nesterov.problem.differences import SHORT
from scipy_nesterov.problem.noise import NOISE_MARGIN
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.stops import Stop
from scipy_nesterov.survey.model import Model
from scipy_nesterov.survey.survey import CLEAR, DEEP, ROUNDS, SHALLOW, Survey
from scipy_nesterov.vectors import Matrix, Point

# Shares of the scale of f.
NEGLIGIBLE = 1e-7  # a gain that is not worth going on for
COSTLY = 1e-4  # a gain that neither an inexact gradient nor many kinks may hide
CLIFF = 1e-2  # a jump that is more than noise

BEHIND = 1e-3  # of a flat axis: the first look back along it


class Finding(NamedTuple):
    """Where to go on from, or with `stop` to end. If the Hessian was measured, its inverse is axesᵀaxes."""

    point: Point
    axes: Matrix | None = None
    stop: Stop | None = None


def examine(survey: Survey, least_gain: float, has_settled: bool) -> Finding:
    """A minimum at which large terms cancel can be a saddle where they are small, so look there too."""
    model = survey.measure()
    finding = _search(survey, model, least_gain, has_settled)
    if not (finding.stop and finding.stop.status == stops.CONVERGED and (there := survey.least_norm(model))):
        return finding
    goal, other = finding.point.f - 10 * _enough(survey, finding.point.f, least_gain), Finding(there)
    for _ in range(ROUNDS):
        second = Survey(survey.objective, other.point, survey.x0, None, knows_noise=True)
        if (other := _search(second, second.measure(), least_gain, has_settled)).point.f < goal:
            return Finding(other.point, other.axes)
        if other.stop:
            break
    survey.learn(model)
    return finding


def _search(survey: Survey, model: Model, least_gain: float, has_settled: bool) -> Finding:
    """Search wherever the model suggests. Only if that gains next to nothing is there a verdict."""
    point, prober = survey.point, survey.prober
    rise, enough, axes = model.rise, _enough(survey, point.f, least_gain), survey.learn(model)
    step, promised = model.newton(point.x, model.slopes)
    doubtful = model.is_rough or not model.is_convex
    is_plain = not (doubtful or survey.inexact or survey.directions or model.flat.any())
    if is_plain and (polished := _polish(survey, model, least_gain)):
        return polished._replace(axes=axes)

    jump = prober.search(model.within_box(point.x, step), min(enough / promised, 0.1))[1] if promised > enough else 0.0
    if survey.inexact:
        enough, errors = max(enough, COSTLY * survey.scale(point.f - prober.gain)), model.slopes - model.axes @ point.g
        if model.newton(point.x, errors)[1] * (len(point.x) / len(errors) if survey.directions else 1) > enough:
            worst = abs(errors).argmax()
            return Finding(
                prober.lowest(), None, stops.wrong_gradient(model.axes[worst] @ point.g, model.slopes[worst])
            )
    if prober.gain <= max(enough, rise):  # behind a plateau there may be a slope, and round a bend a valley may fall
        behind = model.flat & ~model.held
        prober.probe(-BEHIND * model.axes[behind], CLEAR * rise, by_values=True, turns=False)
        if model.is_rough and not survey.directions:
            model.probe_valley(prober)
    if prober.gain > NOISE_MARGIN * survey.noise and (doubtful or model.flat.any() or prober.gain > enough):
        prober.search(4 * prober.offset)
    if jump > max(CLEAR * rise, CLIFF * (survey.scale(point.f) or abs(point.f))) and prober.gain <= max(enough, rise):
        return Finding(point, None, stops.EDGE)

    noisy = rise <= CLEAR * survey.noise
    if kink := doubtful and not (survey.inexact or noisy):
        if prober.gain <= rise and (closer := survey.look_closer(model)):
            return _search(survey, closer, least_gain, has_settled)
        if survey.inverse_hessian:  # its steps have closed in on the kink, and sampling is a costly way to go closer
            enough = max(enough, rise)
        if not ((survey.directions and has_settled) or survey.explore_kink(model, enough)):
            return Finding(prober.lowest(), None, stops.KINK)
    if prober.gain > enough:
        return Finding(prober.lowest(), axes)
    if model.flat.all() and not model.held.all() and survey.objective.first_f - point.f <= enough:
        return Finding(point, None, stops.FLAT)
    moved = np.flatnonzero((abs(model.axes[model.flat & ~model.held]) > 0.01 * prober.reach).any(axis=0)).tolist()
    notes = moved, survey.limiting_noise, kink and model.is_rough, survey.inexact
    # A singular Hessian has no inverse, and one made up would carry x along the flat directions.
    return Finding(point, None if moved else axes, stops.converged(*notes))


def _enough(survey: Survey, f: float, least_gain: float) -> float:
    return max(least_gain, NEGLIGIBLE * survey.scale(f), 4 * survey.objective.noise.level(f))


def _polish(survey: Survey, model: Model, least_gain: float) -> Finding | None:
    """Newton's steps, for as long as each leaves far less to gain. None if they came to nothing."""
    objective, start, point = survey.objective, survey.point, survey.point
    step, promised = model.newton(point.x, model.slopes)
    least, most = NEGLIGIBLE**2, np.inf
    while least * survey.scale(point.f) < promised < most:
        if not (end := objective.evaluate(objective.box.admit(point.x + step, point.x))).is_finite():
            break
        point, least, most = end, NEGLIGIBLE / 1e4, promised / 20
        step, promised = model.newton(point.x, model.axes @ point.g)
    gain, enough = start.f - point.f, _enough(survey, point.f, least_gain)
    bias = SHORT**2 * model.rise if objective.differences else 0.0  # their steps suited f where it was measured
    if max(promised, bias) <= enough and survey.prober.gain <= gain + 3 * enough:
        return Finding(point, stop=stops.converged(noise=survey.limiting_noise))
    return Finding(point) if gain > max(enough, survey.prober.gain) else None


def retreat(objective: Objective, finding: Finding, trail: Matrix) -> Finding | None:
    """A run can fall into rounding error. Then the answer is the iterate that is lowest for all its noise."""
    end, stop = finding.point, finding.stop
    noisy = objective.noise.measured > NEGLIGIBLE / 2 * objective.scale(end.f, DEEP)
    if not (stop and (noisy or stop.status != stops.CONVERGED) and len(trail) > 1):
        return None
    noise = objective.noise_at(end.x, end.f)
    best, bound, clean = None, end.f + NOISE_MARGIN * noise, noise / NOISE_MARGIN**2
    for x in trail[::-1] if noise and objective.noise_at(trail[0], objective.value(trail[0])) < clean else ():
        if (f := objective.value(x)) >= bound:
            break
        if (noise := objective.noise_at(x, f)) < clean and f + NOISE_MARGIN * noise < bound:
            best, bound = x, f + NOISE_MARGIN * noise
    if best is None:
        return None
    had_settled = f - bound <= COSTLY * objective.scale(bound, SHALLOW)
    return Finding(objective.evaluate(best), None, stops.converged() if had_settled else stops.EDGE)

"""Measuring a model of f around a point, and measuring again for as long as that shows how to do it better."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import diags_array

from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.survey.axes import krylov_probes, model_axes
from scipy_nesterov.survey.kinks import sample_gradients
from scipy_nesterov.survey.model import ROUGH, Model
from scipy_nesterov.survey.probes import Prober
from scipy_nesterov.vectors import Matrix, Point, Vector

# Where f heads for zero, its scale follows it this far down: if the whole Hessian is measured, and if not.
DEEP, SHALLOW = 1e-7, 1e-2
RISE = 1e-6  # of that scale, over a probe, where f is still quadratic
CLEAR = 300.0  # times the noise: the least rise over a probe
ROUNDS = 5
WEAK = 3e-3  # of the variables' reach: an axis this long is one along which they nearly cancel


@dataclass
class Survey:
    objective: Objective
    point: Point
    x0: Vector
    inverse_hessian: Callable[[Vector], Vector] | None  # the solver's own
    directions: int = 0  # how many can be afforded; 0 for all
    knows_noise: bool = False
    inexact: bool = False  # whether the gradient has been found to be
    closeness: float = 1.0  # the share of the usual rise

    def __post_init__(self) -> None:
        self.prober = Prober(self.objective, self.point, self.x0)

    def scale(self, f: float) -> float:
        return self.objective.scale(f, SHALLOW if self.directions else DEEP)

    @property
    def noise(self) -> float:
        return self.objective.noise.level(self.point.f)

    @property
    def rise(self) -> float:
        rise = max(self.closeness * RISE * self.scale(self.point.f), CLEAR * self.noise)
        if self.directions and self.objective.differences:  # differences of differences lose more digits
            rise = max(rise, abs(self.point.f) * self.objective.noise.precision**0.6)
        return rise or RISE**2

    @property
    def limiting_noise(self) -> float:
        """The noise that was measured, if it is what sets the length of the probes."""
        return self.objective.noise.measured if self.rise <= CLEAR * self.noise else 0.0

    def measure(self, earlier: Model | None = None) -> Model:
        objective, prober, rise = self.objective, self.prober, self.rise
        by_values = self.inexact or bool(objective.differences and not self.directions)
        if not self.directions:
            axes, held = model_axes(prober, self.inverse_hessian, rise)
            axes = earlier.principal_axes() * self.closeness**0.5 if earlier else axes
        for turn in range(ROUNDS):
            if self.directions:
                ends, held = krylov_probes(prober, self.inverse_hessian, rise, self.directions)
            else:
                ends = prober.probe(np.vstack([prober.downhill(axes[~held]), axes[held]]), rise, by_values)
            model, has_jac = Model(prober, ends, held, rise, by_values), not (by_values or objective.differences)
            if model.is_rough and (not has_jac or prober.belies_f(model.worst, 1e-4 * rise)):
                if not self.knows_noise:
                    objective.noise.measured, self.knows_noise = objective.noise_at(self.point.x, self.point.f), True
                if self.rise > 3 * rise:
                    prober.gain = 0.0  # it was noise
                    return self.measure()
                if has_jac and not earlier:
                    self.inexact = True
                    return self.measure()
            for direction in model.concave_directions():
                if prober.gain <= 10 * rise:
                    prober.search(direction, 0.1 if model.held.any() else 1.0)
            is_futile = self.directions or (earlier and model.is_rough)
            if is_futile or model.is_convex or prober.gain > (rise if turn else 10 * rise):
                break
            axes = model.principal_axes()
        return model

    def look_closer(self, model: Model) -> Model | None:
        """A good model from shorter probes. A curved valley has one, and a kink does not."""
        if self.closeness < 1 or self.directions or self.rise < 30 * CLEAR * self.noise:
            return None
        self.closeness = 1e-3
        closer = self.measure(model)
        return closer if closer.is_convex and not closer.is_rough else None

    def learn(self, model: Model) -> Matrix | None:
        """The conjugate axes, if they are all known. Differences are taken along them from now on."""
        if self.directions:
            return None
        axes = model.principal_axes()
        self.objective.follow(self.point, axes, model.rise)
        return np.vstack([axes / model.rise**0.5, np.eye(axes.shape[1])[~self.objective.box.movable]])

    def follow_solver(self) -> None:
        """Take differences along the axes of the solver's model. This makes no call."""
        self.objective.follow(self.point, model_axes(self.prober, self.inverse_hessian, self.rise)[0], self.rise)

    def explore_kink(self, model: Model, enough: float) -> bool:
        """Along the model's axes if they are all known, and else along the variables."""
        axes, reach = model.axes[~model.flat], self.prober.reach
        if self.directions:
            axes = diags_array(
                reach * max(abs(model.axes / reach).max(axis=1).min(), RISE) * self.objective.box.movable
            )
        return sample_gradients(self.prober, axes, enough)

    def least_norm(self, model: Model) -> Point | None:
        """Where variables that cancel each other are least, if one changes sign and f is not much higher there.

        None too if the model foretells f there, since a quadratic has the same curvature everywhere.
        """
        objective, point, prober = self.objective, self.point, self.prober
        lengths = abs(model.axes / prober.reach).max(axis=1) * ~model.held
        weak = lengths > max(WEAK, lengths.max() / 3)
        if self.directions or not weak.any():
            return None
        z = -np.linalg.lstsq(model.axes.T * weak, point.x, rcond=None)[0]
        offset, foretold = z @ model.axes, z @ model.slopes + 0.5 * z @ model.hessian @ z
        if not np.any((abs(offset) > 0.1 * prober.reach) & (point.x * (point.x + 0.99 * offset) < 0)):
            return None
        rise = objective.value(x := objective.box.admit(point.x + offset, point.x)) - point.f
        if abs(rise - foretold) < ROUGH * foretold or not rise <= 0.01 * (objective.first_f - point.f):
            return None
        return there if (there := objective.evaluate(x)).is_finite() else None

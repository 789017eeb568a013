"""A quadratic model of f, fitted to probes along axes, as in MINUIT (James and Roos, 1975)."""

import numpy as np
from scipy.optimize import nnls

from scipy_nesterov.problem.calibration import WINDOW, parabola
from scipy_nesterov.survey.probes import Ends, Prober
from scipy_nesterov.vectors import Mask, Matrix, Vector, length, scatter

ROUGH = 0.1  # a model with this misfit has met noise, a kink or a wrong gradient
MOST_BOUNDS = 50  # that one step is bent to fit


class Model:
    """f(x + zᵀaxes) ≈ f + slopesᵀz + ½ zᵀ hessian z, where each `held` axis leads one way, off a bound.

    `misfit` is the largest error of the model that was seen, as a share of the change in f, at the offset `worst`.
    """

    slopes: Vector
    hessian: Matrix

    def __init__(self, prober: Prober, ends: Ends, held: Mask, rise: float, by_values: bool) -> None:
        self.axes, self.held, self.rise, self._box = ends.axes, held, rise, prober.objective.box
        checks, errors = self._fit_values(prober, ends.rises) if by_values else self._fit_gradients(prober, ends)
        errors[~np.isfinite(errors)] = 1.0
        self.misfit, self.worst = float(errors.max()), checks[errors.argmax()] @ self.axes
        for part in (self.slopes, self.hessian):
            part[~(abs(part) < 1e300)] = 0.0
        sizes = self._sizes()
        self.flat = sizes <= max(rise / WINDOW**2, 4 * prober.objective.noise.level(prober.point.f))
        # Curvatures are relative to those along the axes, and one below the misfit is not known.
        self.accuracy = min(max(3 * self.misfit, 1e-8), ROUGH)
        free = ~(held | self.flat)
        units = sizes[free] ** 0.5
        curvatures, vectors = np.linalg.eigh(self.hessian[free][:, free] / units / units[:, None])
        self.least_curvature = float(curvatures.min(initial=1.0))
        self._conjugate = np.zeros((len(units), len(free)))
        self._conjugate[:, free] = (vectors / np.maximum(abs(curvatures), self.accuracy) ** 0.5).T / units

    @property
    def is_rough(self) -> bool:
        return self.misfit > ROUGH

    @property
    def is_convex(self) -> bool:
        return self.least_curvature > self.accuracy

    def concave_directions(self) -> list[Vector]:
        """The least curved combination, which a long flat axis can spoil; the least curved axis; ways off bounds."""
        directions, held = [], self.held & ~self._is_pressed
        if self.least_curvature < -self.accuracy:
            combination = self._conjugate[0] @ self.axes * self.rise**0.5
            directions += [combination, -combination, self.axes[np.argmin(self.hessian.diagonal())]]
        if held.any():
            curvatures, vectors = np.linalg.eigh(self.hessian[held][:, held])
            if curvatures[0] < -self.accuracy * self.rise:
                directions += [np.maximum(sign * vectors[:, 0], 0) @ self.axes[held] for sign in (1, -1)]
        return directions

    def probe_valley(self, prober: Prober) -> None:
        """Go some way along the longest axis, and back down the others. A straight probe climbs out of a bend."""
        longest = abs(self.axes / prober.reach).max(axis=1).argmax()
        for stride in {min(stride, prober.longest(self.axes[longest, None]).item()) for stride in (4.0, 16.0)}:
            z = -(self.axes @ prober.visit(stride * self.axes[longest]).g) / self.hessian.diagonal()
            z[~np.isfinite(z) | self.flat | self.held], z[longest] = 0.0, stride
            prober.rises(z[None] @ self.axes)

    def principal_axes(self) -> Matrix:
        """Conjugate axes, with f rising as before over each, and then the flat and the held ones.

        They are orthogonal too, so that a flat direction is not mixed into the others.
        """
        conjugate = self._conjugate_axes()
        turned = np.linalg.svd(conjugate, full_matrices=False)[0].T @ conjugate
        rest = np.append(np.flatnonzero(self.flat & ~self.held), np.flatnonzero(self.held))
        return np.vstack([turned, self.axes[rest]])

    def newton(self, x: Vector, slopes: Vector) -> tuple[Vector, float]:
        """The step from x, and the fall that it promises. The free axes follow each one off its bound."""
        inverse, held = self._conjugate.T @ self._conjugate, self.held & ~self.flat
        z = -inverse @ slopes
        if held.any():
            releases = np.eye(len(z))[held] - self.hessian[held] @ inverse
            bends = np.maximum(np.sum(releases @ self.hessian * releases, 1), self.accuracy * self._sizes()[held])
            z += np.maximum(-releases @ slopes / bends, -self._box.room(x, -self.axes[held])) @ releases
        return z @ self.axes, -0.5 * float(slopes @ z)

    def within_box(self, x: Vector, step: Vector) -> Vector:
        """The step that the model likes best of those that the box allows. Clipping would climb out of a valley.

        This is least distance programming (Lawson and Hanson, 1974), adding each bound as it is met.
        """
        if not (self._box.bounded and len(self._conjugate)):
            return step
        box, conjugate = self._box, self._conjugate_axes()
        goal = np.append(np.zeros(len(conjugate)), 1.0)
        bent, met, columns = step, list[int](), []
        while len(met) < MOST_BOUNDS:
            gaps = np.where(bent > 0, box.upper, box.lower) - x
            room = np.where(bent, gaps / bent, np.inf)
            room[met] = np.inf
            if not room[first := int(room.argmin())] < 1:
                break
            column = np.sign(bent[first]) * np.append(-conjugate[:, first], step[first] - gaps[first])
            met.append(first)
            columns.append(column / (length(column) or 1.0))
            residual = nnls(np.transpose(columns), goal, maxiter=100 * len(met))[0] @ columns - goal
            bent = step - residual[:-1] / residual[-1] @ conjugate
        return bent if np.isfinite(bent).all() else step

    def _conjugate_axes(self) -> Matrix:
        axes: Matrix = self._conjugate @ self.axes * self.rise**0.5
        return axes

    def _sizes(self) -> Vector:
        sizes: Vector = np.maximum(abs(self.hessian).max(axis=0), abs(self.slopes))
        return sizes

    def _fit_gradients(self, prober: Prober, ends: Ends) -> tuple[Matrix, Vector]:
        """The model is tested by its symmetry, and by the values, which it has not used."""
        self.slopes = self.axes @ prober.point.g
        changes = self.axes @ (ends.gradients - prober.point.g).T
        self.hessian = 0.5 * (changes + changes.T)
        errors = abs(changes - self.hessian) + np.diag(abs(ends.rises - self.slopes - 0.5 * changes.diagonal()))
        units = np.maximum(self._sizes(), self.rise / WINDOW) ** 0.5
        units[self._pressed(ends.rises, 2 * (self.slopes + changes.diagonal() - ends.rises))] = np.inf
        return np.eye(len(units)), (errors / units / units[:, None]).max(axis=0)

    def _fit_values(self, prober: Prober, ahead: Vector) -> tuple[Matrix, Vector]:
        """From a second probe along each axis, and the midpoint of each two. A scattered probe tests it."""
        axes, room = self.axes, self._box.room(prober.point.x, -self.axes)
        share = np.where((room >= 1) & (abs(ahead) >= self.rise / WINDOW), -1.0, 0.5)
        other = prober.rises(share[:, None] * axes)
        walls = (share < 0) & (other > WINDOW**3 * abs(ahead))
        share[walls], other[walls] = 0.5, prober.rises(0.5 * axes[walls])
        self.slopes, bends = parabola(ahead, other, share)
        self.hessian, pressed, halfway = np.diag(bends), self._pressed(ahead, bends), self.slopes / 2 + bends / 8
        i, j = np.nonzero(np.tril(~np.outer(pressed, pressed), -1))
        z = scatter(len(axes)) * ~pressed / max(len(axes), 2) ** 0.5
        z = np.where(share < 0, z, abs(z))
        rises = prober.rises(np.vstack([(axes[i] + axes[j]) / 2, z @ axes]))  # a midpoint is always in the box
        self.hessian[i, j] = self.hessian[j, i] = 4 * (rises[:-1] - halfway[i] - halfway[j])
        error = rises[-1:] - z @ self.slopes - 0.5 * z @ self.hessian @ z
        return z[None], 10 * abs(error) / max(z**2 @ self._sizes(), self.rise / WINDOW)  # one probe may be lucky

    def _pressed(self, rises: Vector, bends: Vector) -> Mask:
        """Where f rises off a bound at least as fast as a line, its curvature does not matter."""
        self._is_pressed = self.held & (rises > 0) & (bends <= 0.5 * rises)
        return self._is_pressed

"""The default rule for LAGP: Polyak steps toward a level, which is f* for as long as that looks right."""

import math
from dataclasses import dataclass
from typing import ClassVar

from scipy_nesterov import stops
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.steps.heavy_ball import Rate
from scipy_nesterov.steps.look_ahead import is_quadratic
from scipy_nesterov.steps.polyak import polyak_step
from scipy_nesterov.stops import Stop
from scipy_nesterov.vectors import Point, Secant, Vector, dot, length

FIRST_STEP = 0.1  # relative to x
DEEPEN, RAISE = 1.5, 0.5  # factors on the depth, when a phase gets halfway down and when it does not
REOPEN = 100.0  # times the slack: the least depth to go on with after a stall
LEAST_BETA = 0.5
SMOOTH = 0.05  # the largest defect, relative to sᵀy, of a step that crossed no kink
ROUGH_MEMORY = 4  # a step between kinks can look smooth by chance, but seldom this many in a row
# A step that ends this many depths above the best value is taken back. Steps toward a true f* overshoot by up to
# the condition number, so they are given more room.
ASTRAY, ASTRAY_OF_F_STAR = 1e3, 1e8
# f* is believed while this share of the gap closes within so many steps, plus a share of the run so far. Among
# kinks, x can close in for a long time without a new low in f.
TRUST_GAIN, TRUST_SPAN, SMOOTH_WAIT, ROUGH_WAIT = 0.1, 100, 0.5, 0.8
CHALLENGE = 100  # steps spent looking below f*, once it is reached
# Relative to the scale of f. A gap of REACHED is closed, and one of MISSED shows that f* was wrong.
REACHED, MISSED = 1e-7, 1e-6


@dataclass
class Level(Rate):
    """Aims at `depth` below `mark`, the best value when the present phase began (after Goffin and Kiwiel, 1999).

    While f* is trusted, the level is f* itself. Then on a smooth step β₂ makes m orthogonal to the last m (Camerini,
    Fratta and Maffioli, 1975), and along a quadratic the step is doubled, which makes it exact (Goujaud, Taylor and
    Dieuleveut, 2022). Among kinks β₂ is at least 1 − 1/√k, and toward an estimated level it is just that.
    """

    saved: ClassVar[tuple[str, ...]] = (
        *("best", "first_slope", "mark", "depth", "count", "phase"),
        *("trusted", "challenge", "rough", "quadratic"),
    )

    objective: Objective
    f_star: float  # −inf if unknown
    beta1: float
    adapts_beta: bool
    best: Point | None = None
    first_slope: float = math.nan
    mark: float = math.nan
    depth: float = math.nan
    count: int = 0
    phase: int = 0  # steps since the mark was set
    trusted: bool = False
    challenge: int = 0  # steps since f* was reached, while nothing lower has turned up
    rough: int = 0  # smooth steps still needed, after one that may have crossed a kink
    quadratic: bool = False

    def start(self, point: Point) -> None:
        self.best, self.first_slope = point, length(point.g)
        self.count = self.rough = 0
        self._estimate(FIRST_STEP * max(length(point.x), 1.0) * self.first_slope)
        self.trusted = -math.inf < self.f_star < point.f - self.objective.noise.slack(point.f)
        self.challenge = int(abs(point.f - self.f_star) <= self.objective.noise.slack(point.f))

    def restart(self, point: Point) -> None:
        gain = self._best.f - point.f
        if gain >= 0:
            self.best = point
        if not self.trusted:
            self._estimate(max(gain, self.depth, REOPEN * self.objective.noise.slack(point.f)))

    def beta(self, g: Vector, m: Vector, given: float) -> float:
        if not self.adapts_beta:
            return given
        if not self.trusted:
            return self._scheduled_beta
        orthogonal = polyak_step(-dot(g, m), m)
        return orthogonal if self.quadratic else max(orthogonal, self._scheduled_beta if self.rough else 0.0)

    def eta(self, f: float, m: Vector) -> float:
        if self.trusted:
            return polyak_step((1 + self.quadratic) * self.beta1 * (f - self.f_star), m)
        if self.depth <= self.objective.noise.level(self.mark) and not self.challenge:
            return 0.0  # a stall
        level = self.mark - self.depth
        if self._best.f > self.f_star and not self.challenge:
            level = max(level, self.f_star)
        return polyak_step(self.beta1 * (f - level), m)

    def observe(self, move: Secant, m: Vector) -> Point | None:
        self.count += 1
        self.phase += 1
        self.challenge += self.challenge > 0
        if move.end.f < self._best.f:
            self.best = move.end
        gap = self._best.f - self.f_star
        if gap < -self._tolerance(MISSED):
            self.challenge = 0
        elif not self.challenge and self.best is move.end and self._has_reached(gap):
            self.challenge = 1
            return self._estimate(10 * self._tolerance(MISSED))
        return self._observe_trusting(move, gap) if self.trusted else self._observe_estimating(move)

    def verdict(self) -> Stop | None:
        return stops.REACHED_F_STAR if self.challenge > CHALLENGE else None

    def explain(self, stop: Stop, f: float) -> Stop:
        if stop.status not in (stops.CONVERGED, stops.NO_PROGRESS) or math.isinf(self.f_star):
            return stop
        if abs(f - self.f_star) <= self._tolerance(MISSED):
            if stop.message.startswith(stops.SETTLED.message):
                return stops.retitled(stop, stops.REACHED_F_STAR)
            # At a kink the gradient cannot tell, but the value can.
            return stops.REACHED_F_STAR if stop.status == stops.NO_PROGRESS and self.challenge else stop
        verdict = "was too high" if f < self.f_star else "was not reached, and may be too low"
        return stop.plus(f"`f_star`={self.f_star:.10g} {verdict}: f is {f:.10g}.")

    def _observe_trusting(self, move: Secant, gap: float) -> Point | None:
        if gap <= 0:
            return self._estimate(max(-gap, self._tolerance(MISSED)))
        if gap <= (1 - TRUST_GAIN) * (self.mark - self.f_star):
            self.mark, self.phase = self._best.f, 0
        span = TRUST_SPAN + (ROUGH_WAIT if self.rough else SMOOTH_WAIT) * self.count
        if self.phase > span or move.end.f - self._best.f > ASTRAY_OF_F_STAR * gap:
            return self._estimate(min(RAISE * gap, self.objective.first_f - self._best.f or self.depth))
        was_quadratic, rounding = self.quadratic, self.objective.noise.slack(move.end.f)
        smooth = self.adapts_beta and abs(move.defect) - rounding <= SMOOTH * move.curvature and move.curvature > 0
        self.rough = max(self.rough - 1, 0) if smooth else ROUGH_MEMORY
        self.quadratic = not self.rough and is_quadratic(move, rounding)
        return move.end if self.quadratic != was_quadratic else None

    def _observe_estimating(self, move: Secant) -> Point | None:
        if move.end.f - self._best.f > ASTRAY * self.depth:
            return self._estimate(RAISE**3 * self.depth)
        if move.end.f <= self.mark - 0.5 * self.depth:
            self._estimate(DEEPEN * self.depth)
        elif self.phase >= 1 / (1 - self._scheduled_beta):  # as long as the momentum remembers
            self._estimate(RAISE * self.depth)
        return None

    def _estimate(self, depth: float) -> Point:
        """Begin a phase with a level of our own."""
        self.mark, self.depth, self.phase = self._best.f, depth, 0
        self.trusted = self.quadratic = False
        return self._best

    def _has_reached(self, gap: float) -> bool:
        """Where the gradient is vanishing too, the test tightens with it, and so leaves the verdict to `gtol`."""
        if gap > self._tolerance(REACHED):
            return False
        return gap <= self._tolerance(REACHED * length(self._best.g) / self.first_slope)

    def _tolerance(self, share: float) -> float:
        return max(share * self.objective.scale(self._best.f, 1.0), self.objective.noise.slack(self._best.f))

    @property
    def _scheduled_beta(self) -> float:
        return max(1 - 1 / math.sqrt(self.count + 1), LEAST_BETA)

    @property
    def _best(self) -> Point:
        assert self.best is not None
        return self.best

"""The default stopping rule: a small gradient is only a claim, and a stall is examined for its cause."""

import math

from scipy_nesterov import stops
from scipy_nesterov.control.inquest import Inquest
from scipy_nesterov.control.stopping import GTOL, PlainStopping, Remedy
from scipy_nesterov.control.yardstick import Yardstick
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.problem.options import Options
from scipy_nesterov.stops import Stop
from scipy_nesterov.vectors import Point, secant

# The relative distance to the minimiser at which x has settled. The first figure needs the support of the gradient,
# which must be at ε, and not FAR_BELOW it as in tiny units, and have COME_DOWN from the start.
SETTLED, SETTLED_ALONE = 1e-5, 1e-7
FAR_BELOW, COME_DOWN = 0.01, 1e-5
AT_FLOOR = 0.1  # f is at its floor once it has not measurably changed for this share of the method's patience
COARSE = 1e-11  # of the scale of f: a slack above this limits the answer, so it is worth measuring
STALE = 1e3  # the noise is measured again once f has fallen by this many times its slack
WORTH_A_FAULT = 1e-4  # the share of the scale of f that a detour must gain, for a run to go on past a fault
MISLED = 2  # steps, net, whose fall belies the differences: a run can crawl on with them, and never stall
MOST_DETOURS, FRESH_START = 20, 0.01  # in a row, unless that share of the scale of f is gained between two


class GuardedStopping(PlainStopping):
    saved = (
        *PlainStopping.saved,
        *(
            "yardstick",
            "first_gnorm",
            "settled",
            "unresolved",
            "idle",
            "misled",
            "f_mark",
            "gnorm_mark",
            "detours",
            "detour_f",
        ),
    )

    def __init__(
        self, options: Options, objective: Objective, patience: int, norm: float = math.inf, xrtol: float = 0.0
    ) -> None:
        super().__init__(options, objective, norm, xrtol)
        self._trusts_gtol = self.given_gtol is not None
        self._patience, self._at_floor = patience, AT_FLOOR * patience
        self._claim_after = self._at_floor - 1 if objective.differences else self._at_floor  # each costs n calls there
        self.yardstick = Yardstick(objective.size)
        self.settled = False
        self.unresolved = 0  # iterations in a row over which f changed by less than it can resolve
        self.idle = 0  # iterations since f passed its mark, or the gradient half of its own
        self.misled = 0
        self.f_mark = self.gnorm_mark = self.first_gnorm = math.inf
        self.detours, self.detour_f = 0, math.inf

    def start(self, point: Point) -> None:
        super().start(point)
        self.yardstick.start(point)
        self.yardstick.first_f = self.objective.first_f
        self.f_mark, self.gnorm_mark, self.first_gnorm = point.f, self.gnorm, self.gnorm
        self.settled = self.gnorm <= GTOL  # until a nudge shows otherwise

    def record(self, previous: Point, point: Point, nit: int) -> None:
        super().record(previous, point, nit)
        f, gnorm, noise, yardstick = point.f, self.gnorm, self.objective.noise, self.yardstick
        if point.x is previous.x:
            self.settled = self.settled and gnorm <= min(GTOL, 2 * self.gradient_norm(previous))
            self.idle = self.unresolved = self.misled = 0
            return
        yardstick.record(point, nit)
        self.idle += 1
        if f < self.f_mark - noise.level(f) - yardstick.trifle(f):
            self.f_mark, self.idle = f, 0
        if gnorm < 0.5 * self.gnorm_mark:
            self.gnorm_mark, self.idle = gnorm, 0
        self.unresolved = self.unresolved + 1 if abs(previous.f - f) <= noise.slack(f) else 0
        if (differences := self.objective.differences) and (
            differences.can_turn_central or self.remedied_at == math.inf
        ):
            move = secant(previous, point)
            self.misled = self.misled + 1 if abs(move.defect) > abs(move.curvature) else max(self.misled - 1, 0)
        self.settled = False
        if gnorm <= GTOL or self.unresolved >= self._claim_after:
            # One step understates the distance by up to √κ, which is also about the number of iterations so far.
            near = self._near(COME_DOWN * self.first_gnorm) / max(nit / self._patience, 1.0)
            self.settled = yardstick.has_settled(previous, point, self.objective.box, near)

    def _near(self, most_gnorm: float) -> float:
        return SETTLED if FAR_BELOW * GTOL <= self.gnorm <= min(GTOL, most_gnorm) else SETTLED_ALONE

    def _judge(self, point: Point, nit: int, stalled: bool) -> Stop | Remedy | None:
        claimed = not self._trusts_gtol and (self.settled or not self.gnorm)
        if stalled or self.idle > self._patience or (self.unresolved >= self._at_floor and self._doubts_floor(point)):
            return self._after_stall(self._inquest(point), point)
        if claimed:
            inquest = self._inquest(point)
            # At the start there is no last step to have settled by.
            self.settled = nit > 0 or not self.gnorm or inquest.distance() <= self._near(GTOL)
            return self._after_claim(inquest, point) if self.settled else None
        if self.misled >= MISLED:
            self.misled = 0
            return self._sharpen(self._inquest(point), point)
        return None

    def _inquest(self, point: Point) -> Inquest:
        return Inquest(self.objective, point, self.yardstick.sizes(point), self.yardstick.scale(point.f))

    def _doubts_floor(self, point: Point) -> bool:
        """Differences cannot go on where f has stopped changing, and a noise measured higher up may no longer hold."""
        noise = self.objective.noise
        stale = noise.measured > 0 and point.f < self.remedied_at - STALE * noise.slack(point.f)
        unmeasured = not (noise.measured and self._is_coarse(point))
        return stale or (self.objective.differences is not None and unmeasured and not self.settled)

    def _is_coarse(self, point: Point) -> bool:
        return self.objective.noise.slack(point.f) > COARSE * self.yardstick.scale(point.f)

    def _after_claim(self, inquest: Inquest, point: Point) -> Stop | Remedy:
        """Two calls, unless one of them finds something amiss."""
        if self.objective.differences:
            if not inquest.differences_suffice(max(self.gnorm, GTOL)) and (sharper := self._sharpen(inquest, point)):
                return sharper
        elif not inquest.gradient_fits() and (fault := inquest.wrong_gradient()):
            return fault
        stuck = self.yardstick.stuck(point, self.objective.box)
        if self.gnorm > GTOL:
            at_floor = stuck is None and not inquest.offers_more(None, at_floor=True)
            return self._success(point) if at_floor else self._after_stall(inquest, point)
        lower = inquest.descend(stuck) if inquest.offers_more(stuck, at_floor=False) else None
        return self._detour(lower, point) if lower else self._success(point)

    def _after_stall(self, inquest: Inquest, point: Point) -> Stop | Remedy:
        if sharper := self._sharpen(inquest, point):
            return sharper
        stuck = self.yardstick.stuck(point, self.objective.box)
        lower = (None if stuck is None else inquest.descend(stuck)) or inquest.descend(None)
        gained = point.f - lower.f if lower and self.detours < MOST_DETOURS else 0.0
        if gained <= WORTH_A_FAULT * self.yardstick.scale(point.f) and (
            fault := inquest.fault(self.gnorm, self.gtol, gained)
        ):
            return fault
        return self._detour(lower, point) if lower else self._success(point)

    def _sharpen(self, inquest: Inquest, point: Point) -> Remedy | None:
        differences, noise = self.objective.differences, self.objective.noise
        # Forward differences that have brought the gradient down were not misled by noise: they have had their day.
        served = differences and differences.can_turn_central and point.g.any() and not self._is_coarse(point)
        served = served and self.yardstick.stuck(point, self.objective.box) is None
        remeasure = not served and point.f < self.remedied_at - noise.slack(point.f)
        sharper = inquest.sharpen(remeasure)
        if remeasure:
            self.remedied_at = point.f
        return Remedy(sharper) if sharper else None

    def _detour(self, lower: Point, point: Point) -> Stop | Remedy:
        if point.f - lower.f <= self.yardstick.trifle(point.f) and self.gnorm <= self.gtol:
            return self._success(point)
        fresh = lower.f < self.detour_f - FRESH_START * self.yardstick.scale(lower.f)
        self.detours, self.detour_f = 1 if fresh else self.detours + 1, lower.f
        if self.detours > MOST_DETOURS:
            return stops.stalled(self.gnorm, self.gtol)
        self.idle = 0
        return Remedy(lower, self.yardstick.sizes(lower))

    def _success(self, point: Point) -> Stop:
        return stops.GTOL if self.gnorm <= self.gtol else stops.floor(self.gnorm, self.objective.noise.level(point.f))

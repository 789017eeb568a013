"""The one place that chooses among models of H0.

Each is scored on new pairs before it learns from them, by its advantage over the diagonal. One that leads takes over.
Every decision goes by counts, and none by the clock, so runs repeat exactly.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from scipy_nesterov.curvature.cosine import Cosine, Sine
from scipy_nesterov.curvature.diagonal import Diagonal
from scipy_nesterov.curvature.kronecker import Kronecker
from scipy_nesterov.curvature.model import Measured, Model, Pairs, Shape, pack, unpack
from scipy_nesterov.curvature.shapes import Echoes, matrix, participation
from scipy_nesterov.vectors import Vector

Newest: TypeAlias = Callable[[int], tuple[Pairs, Pairs]]  # up to so many of the stored pairs, oldest first
KINDS: dict[str, Callable[[Sequence[Shape]], Model]] = {kind.kind: kind for kind in (Cosine, Sine, Kronecker, Measured)}

# Scores. A leader's own steps expose its faults, so it is given some credit.
TAKES_OVER, GIVES_WAY, STRONG = 0.1, -0.3, 1.0
SIMPLICITY = 0.03  # what each further axis must add
HANDICAP = 0.5  # how far behind a model may be, at the start of its trial
FORGETTING = 0.25
FEWEST, FEWEST_IN_SHAPES = 128, 32  # variables, for structure to be worth its time
LOCAL = 16  # variables: as many as there are pairs, at the least
# Numbers of pairs.
GUESSES, MATRIX_GUESSES = (1, 3, 8, 24, 64, 256), (1, 8, 64)
REPLAY, TRIAL = 3, 8
SETTLING, LONGEST_STRIDE = 20, 6  # a leader learns from every pair at first, and then ever less often


@dataclass(eq=False)
class Rival:
    model: Model
    score: float = 0.0
    lessons: int = 0
    last: int = 0  # the number of pairs when it last learned
    leads: bool = False


class Contest:
    saved = ("pairs", "roster", "knowledge")

    def __init__(self, diagonal: Diagonal, shapes: Sequence[Shape] | None, is_open: bool) -> None:
        """Unless it `is_open`, only a model that is installed takes part."""
        self._diagonal, self._shapes = diagonal, shapes
        self._is_open = is_open and diagonal.diagonal.size >= (FEWEST_IN_SHAPES if shapes else FEWEST)
        self.install(None)

    def install(self, model: Model | None) -> None:
        """Begin again, with this model in the lead."""
        self.rivals = [Rival(model, STRONG, TRIAL, leads=True)] if model else []  # the best first
        self.leader, self.pairs = model, 0

    @property
    def is_close(self) -> bool:
        """Whether the diagonal may yet take the lead, or keep it."""
        return not self.leader or (self.pairs < 4 * TRIAL and self.rivals[0].score < STRONG)

    def hold(self, newest: Newest) -> None:
        """Take note of a new pair."""
        self.pairs += 1
        pupils = self.rivals and [rival for rival in self.rivals if self._is_due(rival)]
        for rival in pupils:
            self._teach(rival, *newest(min(self.pairs - rival.last, rival.model.batch)))
        if self._is_open and self.pairs in GUESSES:
            for rival in map(Rival, self._entrants(np.vstack(newest(1)))):
                for s, y in zip(*newest(REPLAY), strict=True):
                    self._teach(rival, s[None], y[None])
                pupils = self.rivals = [*self.rivals, rival]
        if pupils:
            self._rank()

    def _is_due(self, rival: Rival) -> bool:
        return self.pairs - rival.last >= min(1 + rival.lessons // SETTLING, LONGEST_STRIDE)

    def _teach(self, rival: Rival, s: Pairs, y: Pairs) -> None:
        advantage = self._diagonal.misfit(s, y) - rival.model.learn(s, y, rival.leads)
        if not advantage > -math.inf:  # it has overflowed
            rival.score = -math.inf
        elif rival.lessons and rival.score > -math.inf:  # a model that has learned nothing has nothing to show
            rival.score += (advantage - rival.score) * max(1 / rival.lessons, FORGETTING)
        rival.lessons, rival.last = rival.lessons + 1, self.pairs

    def _rank(self) -> None:
        """Name the leader. The longer a trial lasts, the fewer stay in it, and the nearer they must be to leading."""

        def standing(rival: Rival) -> float:
            complexity = len(rival.model.shapes[0]) + isinstance(rival.model, Sine) - 2 * rival.leads
            return rival.score - SIMPLICITY * complexity

        def stays(place: int, rival: Rival) -> bool:
            allowance = HANDICAP * (1 - max(rival.lessons, min(self.pairs, TRIAL - 1)) / TRIAL)
            near = rival.score > max(TAKES_OVER - allowance, ranked[0].score - HANDICAP)
            # Factors for the true shapes start far behind, and often win in the end.
            if self._shapes and isinstance(rival.model, Kronecker) and rival.lessons < TRIAL:
                return rival.score > -math.inf
            return rival.leads or (near and (rival.lessons < 2 or not place or rival.lessons + 2 * place <= TRIAL))

        ranked = sorted(self.rivals, key=standing, reverse=True)
        for rival in ranked:
            rival.leads = rival is ranked[0] and rival.score > (GIVES_WAY if rival.leads else TAKES_OVER)
        self.leader = ranked[0].model if ranked[0].leads else None
        self.rivals = [rival for place, rival in enumerate(ranked) if stays(place, rival)]

    def _entrants(self, pair: Pairs) -> list[Model]:
        # A newcomer outscores a leader that is as good, whose errors the steps have gathered, and then does worse.
        if self.leader and self.rivals[0].score > (STRONG if self.pairs <= REPLAY else TAKES_OVER):
            return []
        units = self._diagonal.units()
        pair = pair if units is None else pair * [1 / units, units]
        # The pairs alone span a step that stays among a few variables. The first steps have yet to spread.
        if self.pairs > REPLAY and participation(pair[0]) < LOCAL:
            return []
        echoes, given = Echoes(pair), self._shapes
        if given:
            grids = [given] if len(given) <= 4 and echoes.grids() else []
            blocks = given if any(len(shape) > 1 for shape in given) else None
        elif echoes.are_repeats():  # the pairs solve them all as one, as long as no model disturbs that
            return []
        else:
            grids = [[shape] for shape in echoes.grids()]
            blocks = [shape] if self.pairs in MATRIX_GUESSES and (shape := matrix(pair[1])) else None

        present = [(rival.model.kind, list(rival.model.shapes)) for rival in self.rivals]
        models: list[Model] = []
        if grids and not any((kind, list(grids[0])) in present for kind in ("cosine", "sine")):
            models += [Cosine(shapes, units) for shapes in grids if ("cosine", list(shapes)) not in present]
            models.append(Sine(grids[0], units))
        # A smooth field has a low rank too, but in the long run it is better served by cosines. So those go first.
        is_field = grids and blocks and len(blocks) == 1 and echoes.likeness(blocks[0][-1]) > 0.3
        if blocks and ("kronecker", list(blocks)) not in present and not (is_field and (self.pairs < TRIAL or present)):
            models.append(Kronecker(blocks))
        return models

    @property
    def roster(self) -> str:
        return json.dumps([[r.model.kind, r.model.shapes, r.score, r.lessons, r.last, r.leads] for r in self.rivals])

    @roster.setter
    def roster(self, text: str) -> None:
        self.rivals = [Rival(build(kind, shapes), *record) for kind, shapes, *record in json.loads(text)]
        self.leader = next((rival.model for rival in self.rivals if rival.leads), None)

    @property
    def knowledge(self) -> Vector:
        return pack(self._arrays())

    @knowledge.setter
    def knowledge(self, packed: Vector) -> None:
        unpack(packed, self._arrays())

    def _arrays(self) -> list[Pairs]:
        return [array for rival in self.rivals for array in (*rival.model.parameters, *rival.model.workings)]


def build(kind: str, shapes: list[list[int]]) -> Model:
    return KINDS[kind]([tuple(shape) for shape in shapes])

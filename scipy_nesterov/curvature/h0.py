"""H0, the matrix under the limited-memory pairs."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from scipy_nesterov.curvature.contest import Contest, Newest, build
from scipy_nesterov.curvature.diagonal import Diagonal
from scipy_nesterov.curvature.given import Given
from scipy_nesterov.curvature.model import Measured, Model, Pairs, Shape, pack, unpack
from scipy_nesterov.stored.snapshot import NOTHING, Fields, restore
from scipy_nesterov.vectors import Matrix, Vector


class InitialHessian:
    """H0 = scale · P, so that yᵀH0y = sᵀy for the newest pair. P is `model`, or if there is none the diagonal."""

    saved = ("setting", "diagonal", "contest")

    def __init__(self, size: int, preconditioner: Any, shapes: Sequence[Shape] | None = None) -> None:
        name = preconditioner if isinstance(preconditioner, str) else None
        self.given = None if name else Given(preconditioner, size)
        self.setting = json.dumps([name, shapes])
        self.learns, self.is_automatic = name in ("auto", "diagonal"), name == "auto"
        self.diagonal = Diagonal(size, self.learns)
        self.contest = Contest(self.diagonal, shapes, is_open=self.is_automatic)
        self.scale = 1.0

    @property
    def model(self) -> Model | Given | None:
        return self.contest.leader or self.given

    def reset(self, diagonal: Vector | float) -> None:
        self.diagonal.reset(diagonal if self.learns else 1.0)
        self.contest.install(None)
        self.scale = 1.0

    def adopt(self, axes: Matrix) -> None:
        """Begin again from a measured Hessian, given by its conjugate axes."""
        self.reset(np.square(axes).sum(axis=0))
        self.contest.install(model := Measured([axes.shape[1:]]))
        model.parameters[0][:] = axes

    def update(self, s: Pairs, y: Pairs, newest: Newest) -> None:
        """Learn from a new pair."""
        self.contest.hold(newest)
        self.diagonal.update(s, y, in_use=self.contest.is_close)
        model = self.model
        self._rescale(model.weigh(np.asarray(y, float)) if model else self.diagonal.weight)

    def core(self) -> Fields:
        model = self.contest.leader
        return {
            "curvature.scale": self.scale,
            "curvature.diagonal": self.diagonal.diagonal,
            "curvature.model": json.dumps([model.kind, model.shapes]) if model else "",
            "curvature.parameters": pack(model.parameters) if model else NOTHING,
        }

    def take(self, core: Fields) -> None:
        """As much of it as `preconditioner` allows."""
        self.reset(core["curvature.diagonal"])
        model = build(*json.loads(core["curvature.model"])) if core["curvature.model"] else None
        if model and (self.is_automatic or isinstance(model, Measured)):
            unpack(core["curvature.parameters"], model.parameters)
            model.after_loading()
            self.contest.install(model)
        self.scale = core["curvature.scale"]

    def go_on(self, extra: Fields, newest: Newest) -> None:
        """After `take`. The workings hold only under the same options, and the scale only for the same P."""
        if is_same := extra.get("curvature.h0.setting") == self.setting:
            restore(self, extra, "curvature.h0.")
        for y in () if is_same and not self.given else newest(1)[1]:
            self._rescale((self.model or self.diagonal).weigh(np.asarray(y, float)))

    def _rescale(self, weight: float) -> None:
        self.scale = 1 / weight if 0 < weight < math.inf else self.scale

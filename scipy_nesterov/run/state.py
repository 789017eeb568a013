"""A run, and its state as plain data.

Each part names in `saved` the attributes that it changes as the run goes on. Their dotted paths are the keys of a
snapshot, and so of the checkpoint format: to rename one is to start a new format version.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np

from scipy_nesterov.control.stopping import PlainStopping
from scipy_nesterov.control.stops import Stop
from scipy_nesterov.observers.history import History
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.vectors import Point, Secant, Vector


class Step(Protocol):
    """An iteration is split in two, so that an exception from the objective never finds the state half changed."""

    def start(self, point: Point) -> None:
        """Begin a problem, keeping any curvature from an earlier one."""

    def restart(self, point: Point, sizes: Vector | None) -> None:
        """Go on without momentum. Given the magnitudes of the variables, forget the curvature too."""

    def search(self, point: Point) -> Secant | None:
        """Call the objective to find a move, and change nothing. None means that there is no way on."""

    def advance(self, point: Point, move: Secant) -> Point | None:
        """Learn from the move, and call nothing. Returns the new iterate, if the move made one."""

    def explain(self, stop: Stop, f: float) -> Stop:
        """The stop, with whatever the step knows about it."""

    def report(self) -> dict[str, Any]:
        """Extra fields for the result."""


@dataclass
class Run:
    saved: ClassVar[tuple[str, ...]] = ("point", "best", "nit", "objective", "step", "stopping", "history")

    objective: Objective
    step: Step
    stopping: PlainStopping
    keeps_iterates: bool = False
    point: Point = field(init=False)
    best: Point = field(init=False)
    nit: int = 0
    history: History | None = None
    consistent: bool = False  # whether the state may be saved: it has been set up, and is not in mid-update


@dataclass(frozen=True, repr=False, eq=False)
class Snapshot:
    """What `resume` needs of a run."""

    data: dict[str, Any]

    def __repr__(self) -> str:
        return f"<state of {self.data['method']}, for `resume`>"

    def point(self, key: str) -> Point:
        x, f, g, jac = (self.data.get(f"{key}.{name}") for name in Point.saved)
        return Point(np.array(x), float(f), np.array(g), None if jac is None else np.array(jac))  # type: ignore[arg-type]

    def restore(self, part: Any, path: str = "") -> None:
        """Copy into `part` what was saved under `path`. What was not saved keeps its value."""
        for name in part.saved:
            key = path + name
            if key in self.data:
                value = self.data[key]
                setattr(part, name, value.copy(order="K") if isinstance(value, np.ndarray) else value)
            elif f"{key}.x" in self.data:
                setattr(part, name, self.point(key))
            elif hasattr(inner := getattr(part, name), "saved"):
                self.restore(inner, f"{key}.")
        if hasattr(part, "after_restore"):
            part.after_restore()


def flatten(part: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The saved numbers and arrays of a part. The arrays are not copied."""
    for name in part.saved:
        value = getattr(part, name)
        if hasattr(value, "saved"):
            yield from flatten(value, f"{path}{name}.")
        elif value is not None:
            yield path + name, value

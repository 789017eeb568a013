"""A run: the parts that a method is made of, and how far they have got."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from scipy_nesterov.control.stopping import PlainStopping
from scipy_nesterov.problem.objective import Objective
from scipy_nesterov.run.history import History
from scipy_nesterov.stops import Stop
from scipy_nesterov.stored.snapshot import Fields, Snapshot
from scipy_nesterov.vectors import Matrix, Point, Secant


class Step(Protocol):
    """An iteration is split in two, so that an exception from the objective never finds the state half changed."""

    def start(self, point: Point) -> None:
        """Begin a problem, keeping any curvature from an earlier one."""

    def restart(self, point: Point, axes: Matrix | None, stalled: bool) -> None:
        """Go on without momentum, from a point that the stopping rule found, with any axes that it measured."""

    def search(self, point: Point) -> Secant | None:
        """Call the objective to find a move, and change nothing. None means that there is no way on."""

    def advance(self, point: Point, move: Secant) -> Point | None:
        """Learn from the move, and call nothing. Returns the new iterate, if the move made one."""

    def explain(self, stop: Stop, f: float) -> Stop:
        """The stop, with whatever the step knows about it."""

    def report(self) -> dict[str, Any]:
        """Extra fields for the result."""

    def core(self) -> Fields:
        """The curvature and the momentum, for a snapshot."""

    def curvature_extras(self) -> Fields: ...

    def take_curvature(self, snapshot: Snapshot) -> None: ...

    def take_momentum(self, core: Fields) -> None: ...


class Observed(Protocol):
    """What observers see, of a run or of the outer loop over a series of them."""

    method: str
    objective: Objective
    point: Point
    nit: int

    @property
    def stopping(self) -> PlainStopping: ...

    @property
    def consistent(self) -> bool: ...

    @property
    def maxcv(self) -> float | None:
        """The largest violation, if there are constraints."""


@dataclass
class Run:
    saved: ClassVar[tuple[str, ...]] = ("objective", "step", "stopping")
    maxcv: ClassVar[None] = None

    objective: Objective
    step: Step
    stopping: PlainStopping
    keeps_iterates: bool = False
    method: str = ""
    start_checksum: int = 0
    point: Point = field(init=False)
    best: Point = field(init=False)
    nit: int = 0
    descent: float = 0.0  # how far f had come before the start, if this is one of a series of subproblems
    history: History | None = None
    consistent: bool = False  # whether the state may be saved: it has been set up, and is not in mid-update
    finished: bool = False  # it has ended, and not for want of budget

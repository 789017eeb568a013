"""Ordinary runs in lockstep. Each is on a greenlet, which pauses wherever the solver would call the objective."""

import contextvars
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from numpy.typing import NDArray
from scipy.optimize import OptimizeResult

from scipy_nesterov.many.calls import COMPLEX_STEPS, GRADIENTS, VALUES, Caller, Request
from scipy_nesterov.many.table import ABORTED, Table, raised
from scipy_nesterov.methods.shaped import Layout
from scipy_nesterov.problem.workers import Change, Probe
from scipy_nesterov.stops import Halt, Stop


class Problem:
    """One run, whose solver is given `fun`, `jac` and `workers` in place of the user's functions."""

    request: Request

    def __init__(
        self, index: int, solve: Callable[["Problem"], OptimizeResult], layout: Layout | None, max_rows: int
    ) -> None:
        from greenlet import greenlet

        self.index, self._layout, self._max_rows = index, layout, max_rows
        self.answer: list[Any] = []
        self._lowest_x: NDArray[Any] | None = None
        self._lowest_f = math.inf
        self._greenlet = greenlet(lambda _: solve(self))
        self._greenlet.gr_context = contextvars.copy_context()  # or it would start without NumPy's error state

    def fun(self, x: NDArray[Any]) -> Any:
        returned = self._ask(VALUES, [x])[0]
        if -math.inf < (f := (returned[0] if isinstance(returned, tuple) else returned).real) < self._lowest_f:
            self._lowest_x, self._lowest_f = x, f
        return returned

    def jac(self, x: NDArray[Any]) -> Any:
        return self._ask(GRADIENTS, [x])[0]

    def workers(self, probe: Probe, changes: Sequence[Change]) -> Iterator[Any]:
        kind, flat = COMPLEX_STEPS if probe.x.dtype.kind == "c" else VALUES, map(probe.at, changes)
        points = map(self._layout.shaped, flat) if self._layout else flat
        for _ in range(0, len(changes), self._max_rows):
            yield from self._ask(kind, list(islice(points, self._max_rows)))

    def advance(self) -> OptimizeResult | None:
        """Go on from the answer, to the next request or to the result."""
        result: OptimizeResult | None = self._greenlet.switch(self.answer)
        return result

    def halt(self, stop: Stop) -> OptimizeResult | None:
        """End at the best point so far, if there is one."""
        if self._lowest_x is None:
            self._greenlet.throw()
            return None
        if self._greenlet.dead:  # the exception arose inside this run, as Ctrl-C mostly does
            return OptimizeResult(x=self._lowest_x, fun=self._lowest_f)
        result: OptimizeResult = self._greenlet.throw(Halt(stop))
        return result

    def _ask(self, kind: int, points: list[NDArray[Any]]) -> list[Any]:
        self.request = Request(self.index, kind, points)
        answer: list[Any] = self._greenlet.parent.switch(None)
        return answer


class Lockstep:
    """Keeps up to `width` runs going, and as each ends begins another."""

    def __init__(self, problems: Iterator[Problem], caller: Caller, table: Table, width: int, max_rows: int) -> None:
        self._problems, self._caller, self._table = problems, caller, table
        self._width, self._max_rows = width, max_rows
        self._live: set[Problem] = set()
        # A stack, so that runs with many probes get through them before others prepare theirs, which take room.
        self._answered: list[Problem] = []
        self._asking: list[Problem] = []

    def play_round(self) -> bool:
        """False once every run has ended."""
        self._gather()
        if is_wanted := bool(self._asking):
            self._serve()
        return is_wanted

    def abort(self) -> None:
        for problem in list(self._live):
            self._end(problem, problem.halt(ABORTED), ABORTED)

    def _gather(self) -> None:
        """Advance runs until their requests fill a call."""
        rows = sum(len(problem.request.points) for problem in self._asking)
        while rows < self._max_rows and (problem := self._answered.pop() if self._answered else self._begin()):
            if (result := problem.advance()) is None:
                self._asking.append(problem)
                rows += len(problem.request.points)
            else:
                self._end(problem, result)

    def _begin(self) -> Problem | None:
        if problem := next(self._problems, None) if len(self._live) < self._width else None:
            self._live.add(problem)
        return problem

    def _serve(self) -> None:
        """A gradient follows a value, so the values wait for the gradients, and all runs fall back into step."""
        kind, room = max(problem.request.kind for problem in self._asking), self._max_rows
        served, waiting = list[Problem](), list[Problem]()
        for problem in self._asking:
            fits = problem.request.kind == kind and (room := room - len(problem.request.points)) >= 0
            (served if fits else waiting).append(problem)
        self._asking = waiting
        served.sort(key=lambda problem: problem.index)
        for problem, answer in zip(served, self._caller.answer([each.request for each in served]), strict=True):
            if isinstance(answer, Exception):
                stop = raised("jac" if kind == GRADIENTS else "fun", answer)
                self._end(problem, problem.halt(stop), stop)
                self._table.note_failure(problem.index, answer)
            else:
                problem.answer = answer
                self._answered.append(problem)

    def _end(self, problem: Problem, result: OptimizeResult | None, stop: Stop | None = None) -> None:
        self._table.record(problem.index, result, stop)
        self._live.remove(problem)

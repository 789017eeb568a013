"""The results of many problems, a row for each."""

import sys
import traceback
import warnings
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import OptimizeResult

from scipy_nesterov.observers.meter import Meter
from scipy_nesterov.stops import INTERRUPTED, NO_PROGRESS, NOT_FINITE, OUT_OF_BUDGET, Stop

ABORTED = Stop(INTERRUPTED, "STOP: INTERRUPTED BY AN EXCEPTION")
BAD_START = Stop(NOT_FINITE, "ABNORMAL: THE START IS NOT FINITE")
LATE = Stop(OUT_OF_BUDGET, "STOP: TIME LIMIT REACHED. Raise `maxtime`, or start again from the result's `x`.")
RAGGED = ("history", "allvecs")


def raised(function: str, error: Exception) -> Stop:
    return Stop(NO_PROGRESS, f"ABNORMAL: AN EXCEPTION WAS RAISED. `{function}` raised {type(error).__name__}: {error}")


class Table:
    """Until a problem has a result, its row holds its start. A run's `state` and `hess_inv` are too large to keep."""

    def __init__(self, starts: NDArray[Any]) -> None:
        count, x = len(starts), starts.astype(complex if starts.dtype.kind == "c" else float)
        self.result = OptimizeResult(
            x=x,
            fun=np.full(count, np.nan),
            jac=np.full_like(x, np.nan),
            active_mask=np.zeros(x.shape, int),
            **{name: np.zeros(count, int) for name in ("nit", "nfev", "ngev", "njev")},
            status=np.full(count, ABORTED.status),
            success=np.zeros(count, bool),
            message=np.array([ABORTED.message] * count, object),
        )
        self._columns = list(self.result.items())
        self.ended = self.succeeded = self._failed = 0
        self._first_failure: tuple[int, Exception] | None = None

    def record(self, index: int, result: OptimizeResult | None, stop: Stop | None = None) -> None:
        """`stop` replaces the run's own verdict."""
        table = self.result
        if result is not None:
            for name, column in self._columns:
                column[index] = result[name]
            for name in result.keys() & RAGGED:
                if name not in table:
                    table[name] = np.full(len(table.x), None)
                table[name][index] = result[name]
            if _title(result.message) == _title(LATE.message):  # the run only knew how much time was left
                stop = LATE
        if stop:
            table.status[index], table.message[index], table.success[index] = *stop, False
        table.message[index] = sys.intern(table.message[index])
        self.ended += 1
        self.succeeded += table.success.item(index)

    def note_failure(self, index: int, error: Exception) -> None:
        self._failed += 1
        self._first_failure = self._first_failure or (index, error)

    def report_failures(self) -> None:
        """If no problem could take a step, the fault lies with the function."""
        if self._first_failure is None:
            return
        (index, error), table = self._first_failure, self.result
        if not (table.nit.any() or self.succeeded):
            raise error
        warnings.warn(
            f"An exception ended {self._failed} of {len(table.x)} problems, as their `message` says. The first, in "
            f"problem {index}:\n{''.join(traceback.format_exception(error)).rstrip()}",
            RuntimeWarning,
            stacklevel=3,
        )

    def show(self, meter: Meter, calls: int) -> None:
        figures = f"{self.succeeded} succeeded, {calls} calls"
        meter.show(self.ended, len(self.result.x), unit=" problems", postfix=figures, ascii=True)

    def summary(self, calls: int) -> str:
        table = self.result
        heading = f"{self.succeeded} of {len(table.x)} problems succeeded, in {calls} calls."
        verdicts = Counter(map(_title, table.message)).most_common()
        return heading + "".join(f"\n  {count:>{len(str(len(table.x)))}}  {title}" for title, count in verdicts)


def _title(message: str) -> str:
    return message.partition(". ")[0]

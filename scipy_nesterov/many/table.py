"""The results of many problems, a row for each."""

import sys
import traceback
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import OptimizeResult

from scipy_nesterov.stops import INTERRUPTED, NO_PROGRESS, NOT_FINITE, OUT_OF_BUDGET, Stop

ABORTED = Stop(INTERRUPTED, "STOP: INTERRUPTED BY AN EXCEPTION")
BAD_START = Stop(NOT_FINITE, "ABNORMAL: THE START IS NOT FINITE")
LATE = Stop(OUT_OF_BUDGET, "STOP: TIME LIMIT REACHED. Raise `maxtime`, or start again from the result's `x`.")
TOO_LARGE = {"state", "hess_inv"}  # to keep for every problem


def raised(function: str, error: Exception) -> Stop:
    return Stop(NO_PROGRESS, f"ABNORMAL: AN EXCEPTION WAS RAISED. `{function}` raised {type(error).__name__}: {error}")


class Table:
    """Until a problem has a result, its row holds its start."""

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
        self.ended = self._failed = 0
        self._first_failure: tuple[int, Exception] | None = None

    def record(self, index: int, result: OptimizeResult | None, stop: Stop | None = None) -> None:
        """`stop` replaces the run's own verdict."""
        table = self.result
        if result is not None:
            for name in result.keys() - TOO_LARGE:
                if name not in table:  # such as `history`, whose length varies
                    table[name] = np.full(len(table.x), None)
                table[name][index] = result[name]
        if title(table.message[index]) == title(LATE.message):  # the run only knew how much time was left
            stop = LATE
        if stop:
            table.status[index], table.message[index], table.success[index] = *stop, False
        table.message[index] = sys.intern(table.message[index])
        self.ended += 1

    def note_failure(self, index: int, error: Exception) -> None:
        self._failed += 1
        self._first_failure = self._first_failure or (index, error)

    def report_failures(self) -> None:
        """If no problem could take a step, the fault lies with the function."""
        if self._first_failure is None:
            return
        (index, error), table = self._first_failure, self.result
        if not table.nit.any() and np.isin(table.status, (NO_PROGRESS, NOT_FINITE)).all():
            raise error
        warnings.warn(
            f"An exception ended {self._failed} of {len(table.x)} problems, as their `message` says. The first, in "
            f"problem {index}:\n{''.join(traceback.format_exception(error)).rstrip()}",
            RuntimeWarning,
            stacklevel=3,
        )


def title(message: str) -> str:
    return message.partition(". ")[0]

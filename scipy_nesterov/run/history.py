"""The record of a run: a row for the start, and one for each iteration."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

COLUMNS: dict[str, type] = {"nit": int, "fun": float, "gnorm": float, "nfev": int, "ngev": int, "time": float}
CONSTRAINED = COLUMNS | {"maxcv": float}


class History:
    def __init__(self, table: NDArray[np.float64] | None = None, columns: dict[str, type] = COLUMNS) -> None:
        self._rows: list[tuple[float, ...]] = [] if table is None else list(map(tuple, table.tolist()))
        self._began = time.perf_counter() - (self._rows[-1][len(COLUMNS) - 1] if self._rows else 0.0)
        self._columns = columns

    @property
    def table(self) -> NDArray[np.float64]:
        return np.array(self._rows, dtype=float).reshape(-1, len(self._columns))

    def record(self, nit: int, f: float, gnorm: float, nfev: int, ngev: int, *more: float) -> None:
        if not self._rows or self._rows[-1][0] != nit:
            self._rows.append((nit, f, gnorm, nfev, ngev, time.perf_counter() - self._began, *more))

    def columns(self) -> dict[str, NDArray[Any]]:
        kinds = self._columns.items()
        return {name: column.astype(kind) for (name, kind), column in zip(kinds, self.table.T, strict=True)}

"""A constraint's Jacobian by finite differences, within the box."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from scipy_nesterov.constraints.forms import Constraint, Rows
from scipy_nesterov.problem.box import Box
from scipy_nesterov.problem.calibration import parabola
from scipy_nesterov.problem.differences import CENTRAL_POWER, COMPLEX_STEP, FORWARD_POWER
from scipy_nesterov.problem.options import parse_steps
from scipy_nesterov.vectors import Vector

Entries: TypeAlias = Any  # of a Jacobian: all of them as a matrix, or under a pattern its own, column by column


class JacobianDifferences:
    def __init__(
        self, constraint: Constraint, call: Callable[[NDArray[Any]], NDArray[Any]], box: Box, shape: tuple[int, int]
    ) -> None:
        self._constraint, self._call, self._box, self._shape = constraint, call, box, shape
        self._relative = parse_steps("finite_diff_rel_step", constraint.relative_step, shape[1])
        self._pattern = None if constraint.sparsity is None else csc_array(csc_array(constraint.sparsity) != 0)
        if self._pattern is not None and self._pattern.shape != shape:
            raise ValueError(
                f"The `finite_diff_jac_sparsity` of {constraint.name} has shape {self._pattern.shape}, not {shape}."
            )
        self._colours = np.arange(shape[1]) if self._pattern is None else _colours(self._pattern)

    def jacobian(self, x: Vector, values: Vector, typical: Vector, precision: float, central: bool) -> Rows:
        """A step that is lost in the rounding of every row is taken again, as for a variable of size 1."""
        central = central or self._constraint.scheme == "3-point"
        share = precision ** (CENTRAL_POWER if central else FORWARD_POWER) if self._relative is None else self._relative
        sizes = np.maximum(abs(x), typical)
        if self._constraint.scheme == "cs":
            return self._assembled(self._complex_step(x, COMPLEX_STEP * sizes))
        slopes = self._slopes(x, values, share * sizes, central)
        if np.any(sizes < 1):
            magnitudes = abs(self._assembled(slopes))
            terms = np.maximum(abs(values) + magnitudes @ abs(x), np.finfo(float).tiny)
            if (lost := ((1 / terms) @ magnitudes * sizes < precision**0.25) & (sizes < 1)).any():
                slopes = np.where(self._by_column(lost), self._slopes(x, values, share * lost, central), slopes)
        return self._assembled(slopes)

    def _slopes(self, x: Vector, values: Vector, steps: Vector, central: bool) -> Entries:
        """0 for a variable that cannot move. A probe at which a row is not finite changes sides."""
        box = self._box
        near = box.admit(x + box.turn_inward(x, steps), x) - x
        rises = self._rises(x, near, values)
        if (walls := ~np.isfinite(np.ones(len(values)) @ self._assembled(rises))).any():
            near = np.where(walls, box.admit(x - near, x) - x, near)
            rises = np.where(self._by_column(walls), self._rises(x, near * walls, values), rises)
        if central:
            far = box.admit(x + np.where(abs(box.admit(x - near) - x) > 0.5 * abs(near), -near, 0.5 * near), x) - x
            better = parabola(rises, self._rises(x, far, values), self._by_column(far / near))[0]
            rises = np.where(np.isfinite(better), better, rises)
        return rises / self._by_column(np.where(near, near, 1.0))

    def _complex_step(self, x: Vector, steps: Vector) -> Entries:
        if self._call(x.astype(complex)).dtype.kind != "c":
            raise ValueError(f"With jac='cs', {self._constraint.name} must carry a complex x through to its value.")
        return self._rises(x, 1j * steps, np.zeros(self._shape[0])).imag / self._by_column(steps)

    def _rises(self, x: Vector, offsets: NDArray[Any], values: Vector) -> Entries:
        """One call for each colour of the columns that move."""
        pattern, targets = self._pattern, x + offsets
        if offsets.dtype.kind == "f":
            targets = self._box.admit(targets)  # x + (bound − x) may round past the bound
        rises = np.zeros(self._shape if pattern is None else pattern.nnz, offsets.dtype)
        probe = x.astype(offsets.dtype)
        for colour in np.unique(self._colours[offsets != 0]).tolist():
            moved = colour if pattern is None else self._colours == colour
            probe[moved] = targets[moved]
            change = self._call(probe) - values
            probe[moved] = x[moved]
            if pattern is None:
                rises[:, colour] = change
            else:
                entries = self._by_column(moved)
                rises[entries] = change[pattern.indices[entries]]
        return rises

    def _by_column(self, each: NDArray[Any]) -> NDArray[Any]:
        """Something of each column, spread over its entries."""
        return each if self._pattern is None else each.repeat(np.diff(self._pattern.indptr))

    def _assembled(self, entries: Entries) -> Rows:
        if self._pattern is None:
            return entries
        return csr_array(csc_array((entries, self._pattern.indices, self._pattern.indptr), self._shape))


def _colours(pattern: Any) -> NDArray[np.int_]:
    """Columns of one colour share no row, so one call serves them all (Curtis, Powell and Reid, 1974)."""
    taken, colours = [0] * pattern.shape[0], []  # for each row, its colours as bits
    for rows in map(np.ndarray.tolist, np.split(pattern.indices, pattern.indptr[1:-1])):
        used = 0
        for row in rows:
            used |= taken[row]
        free = ~used & (used + 1)
        for row in rows:
            taken[row] |= free
        colours.append(free.bit_length() - 1)
    return np.array(colours)

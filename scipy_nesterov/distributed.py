"""An objective that is a mean over the rows of Dask arrays. This needs the ``dask`` extra."""

from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.base import compute, is_dask_collection
from dask.delayed import Delayed, delayed
from distributed import Client, get_client
from numpy.typing import ArrayLike

from scipy_nesterov.problem.returns import as_gradient, as_value
from scipy_nesterov.vectors import Vector

FAN_IN = 8  # sums in each node of the tree; fixed, so that the order of summation is too


def sharded(block_loss: Callable[..., tuple[Any, ArrayLike]], *arrays: Any) -> Callable[..., tuple[float, Vector]]:
    """An objective for ``jac=True``: the mean of a loss over all rows, computed block by block on Dask.

    Without a cluster the blocks stream through Dask's local scheduler, so the data need not fit in memory. With a
    `distributed.Client` they are loaded once and stay on the workers; each call sends x once, and gets back one sum.
    The result does not depend on the number of workers or on timing.

    Parameters
    ----------
    block_loss : callable
        ``block_loss(x, *blocks, *args) -> (loss, gradient)``, both *summed* over the rows of one block.
    *arrays : dask.array.Array or array_like
        All with the same number of rows. They are rechunked to whole rows, split as the first Dask array is.

    Returns
    -------
    callable
        ``objective(x, *args) -> (f, gradient)``.

    Examples
    --------
    >>> from scipy.optimize import minimize
    >>> from scipy_nesterov import lmoq
    >>> def squares(x, rows):
    ...     return ((x - rows) ** 2).sum(), 2 * (x - rows).sum(axis=0)
    >>> objective = sharded(squares, da.arange(12.0, chunks=4).reshape(6, 2))
    >>> minimize(objective, [0.0, 0.0], jac=True, method=lmoq).x.round(6)
    array([5., 6.])
    """
    if not callable(block_loss):
        raise TypeError(f"`block_loss` must be callable, not {block_loss!r}.")
    return _Sharded(block_loss, _aligned(arrays))


class _Sharded:
    def __init__(self, block_loss: Callable[..., Any], arrays: list[da.Array]) -> None:
        self._block_loss, self._arrays, self._rows = block_loss, arrays, len(arrays[0])
        self._client: Client | None = None
        self._workers: dict[str, int] = {}
        self._blocks = _row_blocks(arrays)

    def __call__(self, x: ArrayLike, *args: Any) -> tuple[float, Vector]:
        client = _current_client()
        if client is not self._client:
            blocks = _row_blocks(self._arrays)
            self._client, self._blocks = client, _spread(client, blocks) if client else blocks
        # One node, on which every block depends, so that it is sent once.
        call = delayed(_Call(self._block_loss, np.array(x), args), traverse=False)
        sums = [delayed(_Call.on)(call, *blocks) for blocks in self._blocks]
        while len(sums) > 1:
            sums = [delayed(_add)(*sums[first : first + FAN_IN]) for first in range(0, len(sums), FAN_IN)]
        (total,) = compute(*sums, optimize_graph=False, scheduler=client)
        return float(total[0]) / self._rows, total[1:] / self._rows


class _Call:
    def __init__(self, block_loss: Callable[..., Any], x: Vector, args: tuple[Any, ...]) -> None:
        self._block_loss, self._x, self._args = block_loss, x, args

    def on(self, *blocks: Any) -> Vector:
        """The loss of one block, followed by its gradient."""
        returned = self._block_loss(self._x.copy(), *blocks, *self._args)
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise ValueError(f"`block_loss` must return (loss, gradient), but returned {returned!r}.")
        return np.append(as_value(returned[0]), as_gradient(returned[1], self._x.size))


def _add(*sums: Vector) -> Vector:
    return sum(sums[1:], start=sums[0])


def _current_client() -> Client | None:
    try:
        return get_client()
    except ValueError:
        return None


def _spread(client: Client, blocks: list[tuple[Delayed, ...]]) -> list[tuple[Delayed, ...]]:
    """Load an equal share onto each worker. Left to Dask, the first to be ready takes most, and keeps them.

    Unlike scattered data, persisted blocks can be rebuilt when a worker is lost.
    """
    workers = sorted(client.nthreads()) or [None]
    placed: list[tuple[Delayed, ...]] = []
    for index, worker in enumerate(workers):
        share = blocks[index * len(blocks) // len(workers) : (index + 1) * len(blocks) // len(workers)]
        parts = [part for block in share for part in block]
        loaded = iter(client.persist(parts, optimize_graph=False, workers=worker, allow_other_workers=bool(worker)))
        placed += [tuple(next(loaded) for _ in block) for block in share]
    return placed


def _aligned(given: Sequence[Any]) -> list[da.Array]:
    arrays = [da.asarray(array) for array in given]
    if not arrays or not all(array.ndim for array in arrays):
        raise ValueError("`sharded` needs at least one array, and each must have rows.")
    arrays = [array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array for array in arrays]
    rows = [len(array) for array in arrays]
    if len(set(rows)) > 1 or not rows[0]:
        raise ValueError(f"The arrays must have the same number of rows, and at least one, but have {rows}.")
    leader = next((array for array, raw in zip(arrays, given, strict=True) if is_dask_collection(raw)), arrays[0])
    return [array.rechunk((leader.chunks[0], *array.shape[1:])) for array in arrays]


def _row_blocks(arrays: list[da.Array]) -> list[tuple[Delayed, ...]]:
    blocks = zip(*(array.to_delayed(optimize_graph=False).ravel() for array in arrays), strict=True)
    return [block for block, rows in zip(blocks, arrays[0].chunks[0], strict=True) if rows]

"""An objective that is a mean over the rows of Dask arrays. This needs the ``dask`` extra."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.base import annotate, compute, is_dask_collection
from dask.delayed import delayed
from distributed import Client, get_client
from numpy.typing import ArrayLike

from scipy_nesterov.problem.returns import as_gradient, as_value
from scipy_nesterov.vectors import Vector

Block: TypeAlias = tuple[Any, ...]  # the same rows of each array, as delayed objects or futures
Share: TypeAlias = tuple[dict[str, Any], list[Block]]  # where some blocks are to be worked on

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
        self._block_loss, self._rows = block_loss, len(arrays[0])
        self._sources = _row_blocks(arrays)
        self._placed: _Placement | None = None

    def __call__(self, x: ArrayLike, *args: Any) -> tuple[float, Vector]:
        client = _current_client()
        shares: list[Share] = [({}, self._sources)]
        if client:
            if not (self._placed and self._placed.is_alive_on(client)):
                self._placed = _Placement(client, self._sources)
            shares = self._placed.shares()
        # One node, on which every block depends, so that it is sent once.
        call, sums = delayed(_Call(self._block_loss, np.array(x), args), traverse=False), []
        for where, blocks in shares:
            with annotate(**where):  # or the worker that holds x draws the others' tasks to itself
                sums += [delayed(_Call.on)(call, *block) for block in blocks]
        while len(sums) > 1:
            sums = [delayed(_add)(*sums[first : first + FAN_IN]) for first in range(0, len(sums), FAN_IN)]
        (total,) = compute(*sums, optimize_graph=False, scheduler=client)
        return float(total[0]) / self._rows, total[1:] / self._rows


class _Placement:
    """The blocks on a cluster. Unlike scattered data, they can be rebuilt when a worker is lost."""

    def __init__(self, client: Client, sources: list[Block]) -> None:
        # In one graph, since each submission would carry all of an array that is held in memory.
        loaded = iter(client.compute([part for block in sources for part in block], optimize_graph=False))
        self._shares: list[Share] = [({}, [tuple(next(loaded) for _ in block) for block in sources])]
        self._client = client
        self._threads: dict[str, int] = {}

    def is_alive_on(self, client: Client) -> bool:
        """A restart cancels the blocks. After a failure to load one, the next call tries anew."""
        statuses = {part.status for _, blocks in self._shares for block in blocks for part in block}
        return client is self._client and not statuses & {"cancelled", "error"}

    def shares(self) -> list[Share]:
        """As many blocks for each thread that there is now. Left to Dask, the first worker takes most, for good."""
        threads = self._client.nthreads()
        if threads != self._threads:
            self._threads = threads
            self._shares = list(self._deal([block for _, blocks in self._shares for block in blocks]))
        return self._shares

    def _deal(self, blocks: list[Block]) -> Iterator[Share]:
        if not self._threads:
            yield {}, blocks
        first = seats = 0
        for worker, count in sorted(self._threads.items()):
            seats += count
            last = seats * len(blocks) // sum(self._threads.values())
            where: dict[str, Any] = {"workers": [worker], "allow_other_workers": True}
            yield (
                where,
                [tuple(self._client.map(_identity, block, pure=False, **where)) for block in blocks[first:last]],
            )
            first = last


def _identity(block: Any) -> Any:
    return block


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


def _row_blocks(arrays: list[da.Array]) -> list[Block]:
    blocks = zip(*(array.to_delayed(optimize_graph=False).ravel() for array in arrays), strict=True)
    return [block for block, rows in zip(blocks, arrays[0].chunks[0], strict=True) if rows]

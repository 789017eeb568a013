"""Difference probes, and the `workers` option as a map over them."""

import math
import numbers
import os
import pickle
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from numpy.typing import NDArray

from scipy_nesterov.problem.returns import as_array

Change: TypeAlias = tuple[int, complex]
Map: TypeAlias = Callable[["Probe", Sequence[Change]], Iterable[Any]]


@dataclass(slots=True)
class Probe:
    """f with one variable changed. A worker is sent this and the changes, rather than n copies of x."""

    fun: Callable[..., Any]
    args: tuple[Any, ...]
    x: NDArray[Any]

    def __call__(self, change: Change) -> Any:
        value = self.fun(self.at(change), *self.args)
        return value if isinstance(value, float) else as_array(value).copy()  # it may be a reused buffer

    def at(self, change: Change) -> NDArray[Any]:
        x = self.x.copy()
        x[change[0]] = change[1]
        return x


def open_map(workers: Any, fun: Callable[..., Any], resources: ExitStack) -> Map | None:
    """None means serial. A pool that is opened here closes with `resources`."""
    if workers is None or workers == 1:
        return None
    if isinstance(workers, numbers.Integral) and (workers == -1 or int(workers) > 1):
        return _process_pool(int(workers), fun, resources)
    owner = getattr(workers, "__self__", workers)
    if hasattr(owner, "get_executor"):  # a Dask client, whose own map returns futures and merges equal tasks
        workers = owner.get_executor(pure=False)
    parallel_map: Map = getattr(workers, "map", workers)
    if not callable(parallel_map):
        raise ValueError(f"`workers` must be a positive int, -1, a map-like callable or an executor, not {workers!r}.")
    return parallel_map


def _process_pool(count: int, fun: Callable[..., Any], resources: ExitStack) -> Map:
    """loky pickles by value what cannot be imported, such as a lambda or a function from a notebook."""
    import multiprocessing  # these are slow to import, and rarely needed

    import cloudpickle
    import loky

    try:
        pickled = cloudpickle.dumps(fun)
    except Exception as error:
        raise ValueError(
            f"`workers={count}` needs a `fun` that pickles. For any other, pass the `map` of a thread pool."
        ) from error
    count = loky.cpu_count() if count == -1 else count
    context = multiprocessing.get_context()
    lifeline = [resources.enter_context(end) for end in context.Pipe(duplex=False)]
    pool = loky.ProcessPoolExecutor(count, context=context, initializer=_start_worker, initargs=(pickled, *lifeline))
    resources.callback(pool.shutdown, kill_workers=True)
    # One chunk for each worker, because x and the arguments travel with every chunk.
    return lambda probe, changes: pool.map(
        replace(probe, fun=_call_resident), changes, chunksize=math.ceil(len(changes) / count)
    )


_resident: list[Callable[..., Any]] = []  # in a worker, the objective, which may carry much data and so is sent once


def _start_worker(pickled: bytes, listening_end: Any, parents_end: Any) -> None:
    def follow_parent() -> None:
        with suppress(OSError):
            listening_end.poll(None)  # nothing is ever sent, so this returns when the parent is gone
        os._exit(1)

    parents_end.close()
    _resident[:] = [pickle.loads(pickled)]
    threading.Thread(target=follow_parent, daemon=True).start()


def _call_resident(*args: Any) -> Any:
    return _resident[0](*args)

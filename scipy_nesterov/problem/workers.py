"""The `workers` option, turned into a map."""

import math
import numbers
import os
import pickle
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, TypeAlias

Map: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


def open_map(workers: Any, fun: Callable[..., Any], resources: ExitStack) -> Map | None:
    """None means serial. A pool that is opened here closes with `resources`."""
    if workers is None or workers == 1:
        return None
    if isinstance(workers, numbers.Integral) and (workers == -1 or int(workers) > 1):
        return _process_pool((os.cpu_count() or 1) if workers == -1 else int(workers), fun, resources)
    owner = getattr(workers, "__self__", workers)
    if hasattr(owner, "get_executor"):  # a Dask client, whose own map returns futures and merges equal tasks
        workers = owner.get_executor(pure=False)
    parallel_map: Map = getattr(workers, "map", workers)
    if not callable(parallel_map):
        raise ValueError(f"`workers` must be a positive int, -1, a map-like callable or an executor, not {workers!r}.")
    return parallel_map


def _process_pool(count: int, fun: Callable[..., Any], resources: ExitStack) -> Map:
    from concurrent.futures import ProcessPoolExecutor  # slow to import, and rarely needed

    try:
        pickle.dumps(fun)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise ValueError(
            f"`workers={count}` needs a `fun` that pickles, such as a module-level function. "
            "For any other, pass the `map` of a thread pool."
        ) from error
    pool = ProcessPoolExecutor(count)
    resources.callback(pool.shutdown, cancel_futures=True)
    # One chunk for each worker, because `fun` and its arguments travel with every chunk.
    return lambda task, items: pool.map(task, items, chunksize=math.ceil(len(items) / count))

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal
from problems import solve
from scipy.optimize import rosen

from scipy_nesterov import lmoq

X0 = np.array([-1.5, 2.0, 0.5])
BUFFER = np.empty(1)
# Where fork is the default, Python warns of it in a process with threads, as this one is.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*os.fork:RuntimeWarning")


def into_buffer(x):
    BUFFER[:] = rosen(x)
    return BUFFER


def test_workers_give_the_serial_result():
    serial, batches = solve(lmoq, rosen, X0), []

    def recording_map(function, items):
        batches.append(len(items))
        return map(function, items)

    with ThreadPoolExecutor(2) as pool:
        for workers in (2, pool, pool.map, recording_map):
            result = solve(lmoq, rosen, X0, workers=workers)
            assert_array_equal(result.x, serial.x)
            assert result.nfev == serial.nfev
    assert len(batches) >= serial.ngev and max(batches) >= 3


@pytest.mark.parametrize("workers", [None, map, 2])
def test_a_value_in_a_reused_buffer(workers):
    assert_array_equal(solve(lmoq, into_buffer, X0, workers=workers).x, solve(lmoq, rosen, X0).x)


def test_processes_need_a_function_that_pickles():
    lock = threading.Lock()
    with pytest.raises(ValueError, match="pickles"):
        solve(lmoq, lambda x: rosen(x) + lock.locked(), X0, workers=2)


# As in a notebook, this `__main__` has no file from which a worker could import the function.
NOTEBOOK = """
import multiprocessing, sys
from scipy_nesterov import lmoq

def bowl(x):
    return (x - 1) @ (x - 1)

def pause(x):
    print(x.round(3), flush=True)
    sys.stdin.read()

multiprocessing.set_start_method(sys.argv[1])
lmoq(bowl, [0.0, 0.0], workers=2, callback=pause)
"""


@pytest.mark.parametrize(
    "start_method", sorted({"fork", "spawn", "forkserver"} & {*multiprocessing.get_all_start_methods()})
)
def test_a_notebooks_function_runs_and_the_workers_end_with_their_parent(start_method):
    command, pipe = [sys.executable, "-c", NOTEBOOK, start_method], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as parent:
        try:
            assert parent.stdout.readline() == "[1. 1.]\n"
            children = psutil.Process(parent.pid).children(recursive=True)
        finally:
            parent.terminate()
        alive = children
        for _ in range(200):
            # An orphan that has ended stays a zombie where no init process reaps it.
            alive = [child for child in psutil.wait_procs(alive, 0.1)[1] if child.status() != psutil.STATUS_ZOMBIE]
            if not alive:
                break
    assert len(children) >= 2 and not alive

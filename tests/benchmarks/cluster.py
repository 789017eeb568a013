"""What `sharded` costs and gains on a local Dask cluster."""

import resource
import subprocess
import sys
import time

import dask
import dask.array as da
import numpy as np
from distributed import Client
from race import table
from scipy.optimize import minimize
from scipy.special import expit

from scipy_nesterov import lmoq
from scipy_nesterov.distributed import sharded

CAP = 512 * 2**20  # bytes
TRIM = "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_"


def signed_rows(rows, blocks, features=50):
    """Features times labels, generated block by block."""
    a = da.random.default_rng(0).standard_normal((rows, features), chunks=(rows // blocks, features))
    return a + 0.1


def logistic(repeats=0):
    def loss(w, a):
        for _ in range(repeats):  # stands for a costlier model
            np.sin(a)
        margin = a @ w
        return np.logaddexp(0, -margin).sum(), -expit(-margin) @ a

    return loss


def workers(count):
    return Client(n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


def seconds_per_call(objective, calls):
    x, stamps = np.full(50, 0.01), []
    for k in range(calls + 1):  # the first loads the blocks
        objective(x + 1e-6 * k)
        stamps.append(time.perf_counter())
    return np.diff(stamps)


def solve_under_the_cap():
    data = signed_rows(4 * CAP // (8 * 50) + 1000, 256)
    result = minimize(sharded(logistic(), data), np.zeros(50), jac=True, method=lmoq)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    assert result.success and peak < CAP, (result.message, peak)
    print(
        f"{data.nbytes / 2**20:,.0f} MiB solved in {result.nfev} calls, with a peak of {peak / 2**20:.0f} MiB resident"
    )


def cluster(folder):
    def idle(w, a):
        return 0.0, w

    def slow_call(count):
        with workers(count):
            return np.median(seconds_per_call(sharded(logistic(20), signed_rows(128_000, 16)), 7))

    rows = []
    # In this order, since Dask leaves its setting in the environment.
    for note, settings in ((", without `MALLOC_TRIM_THRESHOLD_`", {TRIM: None}), ("", {})):
        with dask.config.set(settings):
            one, two = slow_call(1), slow_call(2)
        rows.insert(
            0, [f"A slow call on one worker, and on two{note}", f"{one:.2f} s and {two:.2f} s: {one / two:.2f}×"]
        )
    with workers(2):
        for size, blocks in ((1600, 16), (1_600_000, 16), (25_600, 256)):
            cost = np.median(seconds_per_call(sharded(idle, signed_rows(size, blocks)), 30))
            rows.append([f"Cost of a call, {blocks} blocks, {size:,} rows", f"{cost * 1e3:.0f} ms"])
        costs = seconds_per_call(sharded(idle, signed_rows(1600, 16)), 1000) * 1e3
        drift = f"{np.median(costs[:100]):.0f} ms and {np.median(costs[-100:]):.0f} ms"
        rows.append(["The first and last hundred of 1,000 calls, 16 blocks", drift])
    cost = np.median(seconds_per_call(sharded(idle, signed_rows(1600, 16)), 30))
    rows.append(["Cost of a call with no cluster, 16 blocks", f"{cost * 1e3:.1f} ms"])
    # Through a shell that stays, since a direct child would inherit this process's peak.
    capped = subprocess.check_output(["sh", "-c", '"$0" "$1"; exit $?', sys.executable, __file__], text=True)
    rows.append([f"No cluster, under a cap of {CAP // 2**20} MiB", capped.strip()])
    return table(["Measurement", "Result"], rows)


if __name__ == "__main__":
    solve_under_the_cap()

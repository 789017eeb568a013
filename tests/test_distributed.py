import os
import signal
import traceback
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker
from distributed.protocol import dumps
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize, rosen
from scipy.special import expit

from scipy_nesterov import check_gradient, lmoq
from scipy_nesterov.distributed import sharded

RNG = np.random.default_rng(0)
FEATURES = RNG.standard_normal((2000, 6))
LABELS = np.sign(FEATURES @ RNG.standard_normal(6) + RNG.logistic(size=2000))


def make_loss():
    """A closure, so that workers get it by value rather than by importing this file."""

    def loss(w, features, labels):
        margin = labels * (features @ w)
        return np.logaddexp(0, -margin).sum(), -(labels * expit(-margin)) @ features

    return loss


def fit(objective, **arguments):
    return minimize(objective, np.zeros(6), jac=True, method=lmoq, **arguments)


def in_blocks():
    return sharded(make_loss(), da.from_array(FEATURES, (190, 6)), da.from_array(LABELS, 190))


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def local_fit():
    return fit(in_blocks())


@pytest.fixture
def client(local_fit, cluster):
    with Client(cluster) as client:
        yield client


def test_the_minimiser_is_that_of_the_data_in_memory(local_fit):
    in_memory = fit(lambda w: tuple(part / 2000 for part in make_loss()(w, FEATURES, LABELS)))
    assert local_fit.success and local_fit.fun == pytest.approx(in_memory.fun, rel=1e-12)
    assert_allclose(local_fit.x, in_memory.x, atol=1e-6)
    assert check_gradient(in_blocks(), True, np.ones(6))


@pytest.mark.parametrize(
    "arrays",
    [
        (da.from_array(FEATURES, (190, 2)), da.from_array(LABELS, 777)),
        (da.from_array(FEATURES, (190, 6)), LABELS),
        (da.from_array(FEATURES, ((0, *[190] * 10, 100), 6)), LABELS),
        (da.from_array(FEATURES, (190, 6)), da.from_array(LABELS, 500)[da.ones(2000, chunks=500) > 0]),
    ],
    ids=["other chunks", "numpy", "empty block", "unknown sizes"],
)
def test_chunks_are_aligned(arrays):
    assert_array_equal(sharded(make_loss(), *arrays)(np.ones(6))[1], in_blocks()(np.ones(6))[1])


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"same number of rows.*2000, 1999"):
        sharded(make_loss(), FEATURES, LABELS[1:])
    with pytest.raises(ValueError, match=r"`block_loss` must return \(loss, gradient\)"):
        sharded(lambda x, block: 1.0, FEATURES)(np.ones(6))


def test_the_local_scheduler_streams():
    data = da.random.default_rng(0).random((400_000, 25), chunks=(5_000, 25))
    objective = sharded(lambda x, block: (block.sum(), x), data)
    with dask.config.set(num_workers=2):
        tracemalloc.start()
        objective(np.ones(2))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < data.nbytes / 4


def test_a_cluster_gives_the_same_bits(client, local_fit):
    assert_array_equal(fit(in_blocks()).x, local_fit.x)


def test_blocks_are_loaded_once_and_stay_on_the_workers(client, tmp_path):
    def load(block):
        with (tmp_path / "loads").open("a") as log:
            log.write(".")
        return block

    objective = sharded(lambda x, block: (block.sum(), x), da.ones(40, chunks=10).map_blocks(load, meta=np.ones(0)))
    assert [objective(np.ones(1))[0] for _ in range(3)] == [1, 1, 1]
    assert (tmp_path / "loads").read_text() == "...."


def test_an_exception_in_a_block_arrives_with_its_traceback(client):
    def broken_block(x, block):
        raise KeyError("no such column")

    with pytest.raises(KeyError, match="no such column") as raised:
        fit(sharded(broken_block, da.ones(4, chunks=2)))
    assert "broken_block" in "".join(traceback.format_tb(raised.tb))


def test_a_client_serves_as_workers(client):
    serial = minimize(rosen, np.zeros(3), method=lmoq, options={"maxiter": 5})
    for workers in (client, client.map):
        result = minimize(rosen, np.zeros(3), method=lmoq, options={"maxiter": 5, "workers": workers})
        assert_array_equal(result.x, serial.x)


def test_fewer_blocks_than_workers(client):
    assert sharded(lambda x, block: (block.sum(), x), da.ones(4, chunks=4))(np.ones(1))[0] == 1


def test_data_in_memory_is_sent_once(client, monkeypatch):
    data, sent = np.random.default_rng(0).random((100_000, 2)), []
    send = client._send_to_scheduler
    monkeypatch.setattr(client, "_send_to_scheduler", lambda message: (sent.append(weigh(message)), send(message)))
    objective = sharded(lambda x, block: (block.sum(), x), da.from_array(data, (25_000, 2)))
    assert objective(np.ones(1))[0] == objective(np.ones(1))[0] == pytest.approx(2 * data.mean())
    assert data.nbytes < sum(sent) < 1.2 * data.nbytes


def weigh(message):
    return sum(memoryview(frame).nbytes for frame in dumps(message))


def test_a_restart(client, local_fit):
    objective = in_blocks()
    before = objective(np.ones(6))
    client.restart()
    assert_array_equal(objective(np.ones(6))[1], before[1])


def test_a_worker_that_joins_later_gets_its_share():
    def count_by_worker(x, block):
        return 0.0, len(block) * np.eye(2)[get_worker().name]

    settings = {"distributed.scheduler.work-stealing": False}
    local = {"threads_per_worker": 1, "processes": False, "dashboard_address": "127.0.0.1:0"}
    with dask.config.set(settings), LocalCluster(n_workers=1, **local) as cluster, Client(cluster) as client:
        objective = sharded(count_by_worker, da.random.default_rng(0).random(800_000, chunks=100_000))
        assert_array_equal(objective(np.ones(2))[1], [1, 0])
        cluster.scale(2)
        client.wait_for_workers(2)
        assert_array_equal(objective(np.ones(2))[1], [0.5, 0.5])


@pytest.mark.skipif(os.name != "posix", reason="sends SIGKILL")
def test_a_worker_killed_in_mid_run(client, local_fit):
    holder = max(client.run(os.getpid).values())

    def kill(intermediate_result):
        if intermediate_result.nit == 3:
            os.kill(holder, signal.SIGKILL)

    assert_array_equal(fit(in_blocks(), callback=kill).x, local_fit.x)
    assert holder not in client.run(os.getpid).values()

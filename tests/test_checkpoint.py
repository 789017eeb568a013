import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from problems import ALL, Spy, each, rosenbrock, solve
from scipy.optimize import rosen, rosen_der

from scipy_nesterov import lmoq
from scipy_nesterov.run import storage
from scipy_nesterov.steps.diagonal import Diagonal

PROBLEM = rosenbrock(30)
posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


@each(ALL)
def test_a_checkpoint_goes_on_bit_for_bit(method, path):
    PROBLEM.solve(method, maxiter=30, checkpoint=str(path), history=True)
    resumed, whole = PROBLEM.solve(method, maxiter=50, resume=path), PROBLEM.solve(method, maxiter=50)
    assert_array_equal(resumed.x, whole.x)
    assert resumed.nit == 50 and os.listdir(path.parent) == [path.name]


@each(ALL)
@pytest.mark.parametrize("error", [KeyboardInterrupt(), RuntimeError("the simulation crashed")])
def test_an_exception_is_saved_and_propagates_unchanged(method, error, path):
    def failing(x):
        if spy.calls == 25:
            raise error
        return rosen(x)

    spy = Spy(failing)
    with pytest.raises(type(error)) as raised:
        solve(method, spy, PROBLEM.x0, rosen_der, checkpoint=path)
    assert raised.value is error and storage.load(path).data["objective.nfev"] == 25
    assert_array_equal(PROBLEM.solve(method, maxiter=40, resume=path).x, PROBLEM.solve(method, maxiter=40).x)


def fail_inside_the_ninth_update(monkeypatch, failure):
    update = Diagonal.update

    def interrupted(self, s, y):
        if self.pairs == 8:
            failure()
        update(self, s, y)

    monkeypatch.setattr(Diagonal, "update", interrupted)


def test_ctrl_c_inside_an_update_waits_for_it(path, monkeypatch):
    handler = signal.getsignal(signal.SIGINT)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_inside_the_ninth_update(patch, lambda: signal.raise_signal(signal.SIGINT))
        PROBLEM.solve(lmoq, checkpoint=path)
    assert storage.load(path).data["nit"] == 9 and signal.getsignal(signal.SIGINT) is handler
    assert_array_equal(PROBLEM.solve(lmoq, resume=path).x, PROBLEM.solve(lmoq).x)


def test_a_half_updated_state_is_never_saved(path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        fail_inside_the_ninth_update(patch, lambda: 1 / 0)
        PROBLEM.solve(lmoq, checkpoint=path)
    assert_array_equal(PROBLEM.solve(lmoq, resume=path).x, PROBLEM.solve(lmoq).x)


CHILD = """
import signal, sys
import numpy as np
from scipy.optimize import minimize, rosen, rosen_der
from scipy_nesterov import lmoq
from scipy_nesterov.observers import checkpoint

signal.signal(signal.SIGINT, signal.default_int_handler)
checkpoint.WORK_PER_SAVE = float(sys.argv[2])
options = {"checkpoint": sys.argv[1], "resume": sys.argv[1], "maxiter": 10**6}
report = lambda intermediate_result: intermediate_result.nit % 20 or print(intermediate_result.nit, flush=True)
minimize(rosen, np.linspace(-1, 0, 5000), jac=rosen_der, method=lmoq, callback=report, options=options)
"""


@posix_only
@pytest.mark.parametrize(("name", "work_per_save"), [("SIGKILL", 0), ("SIGINT", 1e9)])
def test_a_real_signal_leaves_a_checkpoint_that_goes_on(name, work_per_save, path):
    """For SIGKILL the child saves without pause, so that it dies in mid-save; for SIGINT, only when it is told to."""
    for delay in (0.0, 0.003, 0.011):
        command = [sys.executable, "-c", CHILD, str(path), str(work_per_save)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            reported = int(child.stdout.readline())
            time.sleep(delay)
            child.send_signal(getattr(signal, name))
            child.communicate()
        assert child.returncode == -getattr(signal, name)
        nit = storage.load(path).data["nit"]
        assert nit >= reported
    resumed, whole = (
        solve(lmoq, rosen, np.linspace(-1, 0, 5000), rosen_der, maxiter=nit + 5, resume=r) for r in (path, None)
    )
    assert_array_equal(resumed.x, whole.x)


def test_saving_takes_a_small_share_of_the_run(path, monkeypatch):
    clock, saves = [0.0], []

    def slow(x):
        clock[0] += 1
        return rosen(x)

    def save(*_):
        saves.append(clock[0])
        clock[0] += 0.2

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(storage, "save", save)
    solve(lmoq, slow, np.zeros(60), rosen_der, checkpoint=path, maxiter=200)
    assert len(saves) > 5 and 0.2 * len(saves) < 0.02 * clock[0]


def test_the_recipe_for_preempted_jobs(path):
    assert PROBLEM.solve(lmoq, checkpoint=path, resume=str(path), maxiter=5).nit == 5
    assert PROBLEM.solve(lmoq, checkpoint=path, resume=path, maxiter=9).nfev > 10


def test_an_existing_file_is_never_replaced(path):
    path.write_text("a long run")
    with pytest.raises(FileExistsError, match="`resume`"):
        PROBLEM.solve(lmoq, checkpoint=path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        PROBLEM.solve(lmoq, checkpoint=path, resume=path)
    assert path.read_text() == "a long run"


def test_a_failure_while_resuming_leaves_the_checkpoint_alone(path):
    PROBLEM.solve(lmoq, checkpoint=path, maxiter=5)
    before = path.read_bytes()
    with pytest.raises(ZeroDivisionError):
        solve(lmoq, lambda x: 1 / 0, PROBLEM.x0, checkpoint=path, resume=path)
    assert solve(lmoq, lambda x: np.nan, PROBLEM.x0, checkpoint=path, resume=path).status == 3
    assert path.read_bytes() == before


def test_an_unwritable_path_fails_before_the_first_call(path):
    spy = Spy(rosen)
    with pytest.raises(OSError, match=r"`checkpoint`.*cannot be written"):
        solve(lmoq, spy, PROBLEM.x0, checkpoint=path / "no" / "folder.npz")
    assert not spy.calls


def test_a_full_disk_warns_and_keeps_the_last_file(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    with pytest.warns(RuntimeWarning, match="No space"):
        result = PROBLEM.solve(lmoq, checkpoint=path, callback=lambda x: monkeypatch.setattr(os, "fsync", full))
    assert result.success and storage.load(path).data["nit"] <= 1 and os.listdir(path.parent) == [path.name]


def test_files_that_cannot_be_resumed(path):
    with pytest.raises(FileNotFoundError):
        PROBLEM.solve(lmoq, resume=path)
    PROBLEM.solve(lmoq, checkpoint=path, maxiter=5)
    whole, data = path.read_bytes(), storage.load(path).data
    for spoil, cause in [
        (lambda: path.write_bytes(whole[: len(whole) // 2]), "truncated"),
        (lambda: path.write_bytes(b""), "truncated"),
        (lambda: np.savez(path, weights=np.ones(3)), "not a checkpoint"),
        (lambda: np.savez(path, scipy_nesterov_format=1, method=np.array([{}])), "not a checkpoint"),
        (lambda: np.savez(path, scipy_nesterov_format=2, **data), "version 2, newer"),
    ]:
        spoil()
        with pytest.raises(ValueError, match=cause):
            PROBLEM.solve(lmoq, resume=path)


def exact_everywhere(x):
    """Built from + and × alone, so that every machine finds the stored value again."""
    return sum((k + 1) * (t - 1) * (t - 1) * (1 + t * t) for k, t in enumerate(x.tolist()))


@each(ALL)
def test_version_1_files_open_whole(method):
    """Each holds five iterations on `exact_everywhere` from linspace(-1, 0, 6). Never write them anew."""
    stored = Path(__file__).parent / "checkpoints" / f"v1-{method.__name__}.npz"
    result = solve(method, exact_everywhere, np.zeros(6), None, [(-2, 2)], maxiter=5, resume=stored, history=True)
    assert result.nit == 5
    with np.load(stored) as archive:
        assert set(archive) - {storage.VERSION_KEY} == set(result.state.data)
        for key in set(result.state.data) - {"objective.nfev", "objective.ngev"}:
            assert_array_equal(result.state.data[key], archive[key], key)
    finished = solve(method, exact_everywhere, np.zeros(6), None, [(-2, 2)], resume=stored)
    assert finished.nit > 5 and finished.fun < 0.1 * result.fun

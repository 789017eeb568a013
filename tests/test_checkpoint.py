import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from problems import ALL, Spy, each, rosenbrock, solve
from scipy.optimize import rosen, rosen_der

from scipy_nesterov import lmoq
from scipy_nesterov.curvature.diagonal import Diagonal
from scipy_nesterov.stored import archive

PROBLEM = rosenbrock(30)
posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def files_beside(path):
    return set(os.listdir(path.parent))


@pytest.fixture
def ctrl_c():
    """A background job starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


@each(ALL)
def test_a_checkpoint_goes_on_bit_for_bit(method, path):
    PROBLEM.solve(method, maxiter=30, checkpoint=str(path), history=True)
    resumed, whole = PROBLEM.solve(method, maxiter=50, resume=path), PROBLEM.solve(method, maxiter=50)
    assert_array_equal(resumed.x, whole.x)
    assert resumed.nit == 50 and files_beside(path) == {"run.npz", "run.npz.lock"}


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
    assert raised.value is error and archive.load(path).core["nfev"] == 25
    assert_array_equal(PROBLEM.solve(method, maxiter=40, resume=path).x, PROBLEM.solve(method, maxiter=40).x)


def fail_inside_the_ninth_update(monkeypatch, failure):
    update = Diagonal.update

    def interrupted(self, s, y, in_use):
        if self.pairs == 8:
            failure()
        update(self, s, y, in_use)

    monkeypatch.setattr(Diagonal, "update", interrupted)


def test_ctrl_c_inside_an_update_waits_for_it(path, monkeypatch, ctrl_c):
    handler = signal.getsignal(signal.SIGINT)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_inside_the_ninth_update(patch, lambda: signal.raise_signal(signal.SIGINT))
        PROBLEM.solve(lmoq, checkpoint=path)
    assert archive.load(path).core["nit"] == 9 and signal.getsignal(signal.SIGINT) is handler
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
        nit = archive.load(path).core["nit"]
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
    monkeypatch.setattr(archive, "save", save)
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
    assert result.success and archive.load(path).core["nit"] <= 1 and files_beside(path) == {"run.npz", "run.npz.lock"}


def test_files_that_cannot_be_resumed(path):
    with pytest.raises(FileNotFoundError):
        PROBLEM.solve(lmoq, resume=path)
    PROBLEM.solve(lmoq, checkpoint=path, maxiter=5)
    whole, data = path.read_bytes(), archive.load(path).fields()
    for spoil, cause in [
        (lambda: path.write_bytes(whole[: len(whole) // 2]), "truncated"),
        (lambda: path.write_bytes(b""), "truncated"),
        (lambda: np.savez(path, weights=np.ones(3)), "not a checkpoint"),
        (lambda: np.savez(path, scipy_nesterov_format=1, method=np.array([{}])), "not a checkpoint"),
        (lambda: np.savez(path, scipy_nesterov_format=3, **data), "version 3, newer"),
    ]:
        spoil()
        with pytest.raises(ValueError, match=cause):
            PROBLEM.solve(lmoq, resume=path)


def test_a_second_process_is_refused_at_once_and_the_lock_dies_with_the_first(path):
    spy = Spy(rosen)
    with subprocess.Popen([sys.executable, "-c", CHILD, str(path), "100"], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            with pytest.raises(BlockingIOError, match="in use by another run"):
                solve(lmoq, spy, np.linspace(-1, 0, 5000), rosen_der, checkpoint=path, resume=path)
        finally:
            child.kill()
    assert not spy.calls
    nit = archive.load(path).core["nit"]
    assert solve(lmoq, rosen, np.zeros(5000), rosen_der, checkpoint=path, resume=path, maxiter=nit + 1).nit == nit + 1


def test_false_means_no_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert PROBLEM.solve(lmoq, checkpoint=False, resume=False).success and not os.listdir()

import os
import re
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from problems import ALL, each, iterates, quadratic, rosenbrock

from scipy_nesterov import lagp, lmoq, plot_convergence

PROBLEM = rosenbrock()


@each(ALL)
def test_watching_changes_nothing(method, tmp_path, capsys):
    plain = PROBLEM.solve(method, maxiter=60)
    assert capsys.readouterr() == ("", "") and "history" not in plain
    watched = PROBLEM.solve(method, maxiter=60, disp=True, history=True, checkpoint=tmp_path / "run", callback=np.sum)
    for key in ("x", "fun", "nit", "nfev", "ngev", "message"):
        assert_array_equal(watched[key], plain[key])
    out, log = capsys.readouterr()
    assert plain.message in out and f"{plain.nfev} of f" in out
    assert f"{plain.nit} it" in log and "\r" not in log and "\x1b" not in log


@each(ALL)
def test_history_has_a_row_for_the_start_and_each_iteration(method):
    result = PROBLEM.solve(method, maxiter=20, history=True)
    table, path = pd.DataFrame(result.history), [PROBLEM.x0, *iterates(method, PROBLEM, maxiter=20)]
    assert list(table.nit) == list(range(21)) and table.nfev[0] == table.ngev[0] == 1
    assert list(table.fun) == [PROBLEM.fun(x) for x in path]
    assert list(table.gnorm) == [abs(PROBLEM.jac(x)).max() for x in path]
    assert table.time.is_monotonic_increasing and table.nfev.is_monotonic_increasing


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_the_progress_line_is_redrawn_in_a_terminal():
    import pty
    import termios

    code = (
        "import time; from scipy.optimize import minimize, rosen; from scipy_nesterov import lmoq;"
        "minimize(rosen, [-1.2, 1], method=lmoq, callback=lambda x: time.sleep(0.02), options={'disp': True})"
    )
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120)) if sys.version_info >= (3, 11) else None
    subprocess.run([sys.executable, "-c", code], stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    screen = os.read(ours, 100_000).decode()
    os.close(ours)
    os.close(theirs)
    assert len(re.findall(r"\rlmoq: \d+ it, f=\S+, \|g\|=[^/ ]+, \d+ calls .*?it/s", screen)) >= 3
    assert screen.count("\n") == 1


@pytest.mark.parametrize(("x", "column"), [("iterations", "nit"), ("calls", "nfev"), ("time", "time")])
def test_plot_convergence(x, column):
    results = {method.__name__: PROBLEM.solve(method, history=True) for method in (lmoq, lagp)}
    axes = plot_convergence(results, x)
    for line, (label, result) in zip(axes.lines, results.items(), strict=True):
        assert line.get_label() == label
        assert_array_equal(line.get_data(), [result.history[column], result.history["fun"]])
    assert axes.get_yscale() == "log"
    plt.close(axes.figure)


def test_negative_values_are_plotted_too():
    results = {"lmoq": quadratic(offset=-5).solve(lmoq, history=True)}
    figure, (left, right) = plt.subplots(2)
    assert plot_convergence(results, ax=left).get_yscale() == "linear"
    assert plot_convergence(results, f_star=-5, ax=right).get_yscale() == "log"
    plt.close(figure)


def test_a_result_without_history_is_named():
    with pytest.raises(ValueError, match="'plain' has no history"):
        plot_convergence({"plain": PROBLEM.solve(lmoq)})


def test_a_log_starts_no_thread_and_takes_no_lock():
    code = (
        "import threading, tqdm; from scipy.optimize import rosen; from scipy_nesterov import lmoq;"
        "lmoq(rosen, [-1.2, 1], disp=True); print(threading.active_count(), hasattr(tqdm.tqdm, '_lock'))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.endswith("1 False\n")


@pytest.mark.parametrize(("options", "shown"), [({}, ""), ({"gtol": 1e-4}, "0.0001"), ({"variant": "paper"}, "1e-06")])
def test_a_goal_for_the_gradient_is_shown_only_if_there_is_one(options, shown, capsys):
    PROBLEM.solve(lmoq, disp=True, **options)
    out, log = capsys.readouterr()
    assert "".join(re.findall(r"\(goal (.*)\)", out)) == re.search(r"\|g\|=[^/,]+/?(\S*),", log)[1] == shown

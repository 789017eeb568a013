"""The manual's snippets and examples run, and its list of messages is complete."""

import importlib.util
import inspect
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numdifftools
import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose

from scipy_nesterov import stops
from scipy_nesterov.problem.objective import Objective

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = ROOT / "docs" / "examples"
OPTIONAL = ("torch", "jax")


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def run(codes):
    namespace = {"__name__": "__main__"}
    for code in codes:
        exec(code, namespace)
    plt.close("all")


def needs(code):
    return next((package for package in OPTIONAL if f"import {package}\n" in code), None)


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
def test_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(code for code in snippets(page) if not needs(code))


@pytest.mark.parametrize(
    ("caller", "bounds", "gradient"),
    [
        ("basinhopping(", True, True),
        ("dual_annealing(", True, True),
        ("differential_evolution(", True, True),
        ("shgo(", True, True),
        ("weibull_min.fit(", False, False),
        ("GaussianProcessRegressor(", True, True),
        ("sm.Logit(", True, True),
    ],
)
def test_recipes_reach_our_solver_with_the_bounds_and_the_gradient(caller, bounds, gradient, monkeypatch):
    if "evolution" in caller and np.lib.NumpyVersion(scipy.__version__) < "1.17.0":
        pytest.skip("`polish` takes a callable from SciPy 1.17")
    objectives = []
    monkeypatch.setattr(Objective, "open", lambda self, resources: objectives.append(self))
    setting, *recipes = snippets(ROOT / "docs" / "other-packages.md")
    run([setting, *(code for code in recipes if caller in code)])
    assert objectives[-1].box.bounded == bounds
    assert all((objective.differences is None) == gradient for objective in objectives)


@pytest.mark.parametrize("package", OPTIONAL)
def test_snippets_for_optional_packages(package):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    setting, *recipes = snippets(ROOT / "docs" / "other-packages.md")
    (recipe,) = (code for code in recipes if needs(code) == package)
    run([setting, recipe])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#:]+)[^):]*\)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_every_message_is_listed():
    page = (ROOT / "docs" / "stopping.md").read_text("utf-8")
    makers = [
        maker for maker in vars(stops).values() if inspect.isfunction(maker) and maker.__module__ == stops.__name__
    ]
    made = [maker(*[1.0] * len(inspect.signature(maker).parameters)) for maker in makers]
    for stop in [*made, *(value for value in vars(stops).values() if isinstance(value, stops.Stop))]:
        opening = re.match(r"STOP: [A-Z ]+NO\. .*|[^.]*", stop.message)[0]
        assert re.search(rf"\| {stop.status} \| [` ]+{re.escape(opening)}", page), opening


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return lambda name, run_name=None: runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name=run_name)


@pytest.mark.parametrize("name", ["levy", "least_squares", "logistic", "convergence"])
def test_experiments_in_quick_mode(name, example, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, "--out", str(tmp_path)])
    example(name, "__main__")
    plt.close("all")
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000


def test_the_first_example_ends_lower_in_fewer_calls(example, capsys):
    example("fit_model", "__main__")
    ours, theirs = np.array(re.findall(r"loss (\S+).*calls +(\d+)", capsys.readouterr().out), dtype=float)
    assert np.all(ours < theirs)


def test_the_examples_gradients_are_right(example):
    network = example("levy")["Network"](50)
    for fun, size in [
        (lambda w: (network.error(w), network.gradient(w)), 351),
        (example("least_squares")["LeastSquares"](np.arange(1.0, 6)), 5),
        (example("logistic")["Logistic"](200, 5, noisy=True), 5),
        (example("fit_model")["loss"], 31),
    ]:
        x = np.random.default_rng(0).uniform(-1e-3, 1e-3, size) * (500 if size > 31 else 1)
        assert_allclose(
            fun(x)[1], numdifftools.Gradient(lambda w, fun=fun: fun(w)[0], step=1e-7)(x), rtol=1e-5, atol=1e-7
        )

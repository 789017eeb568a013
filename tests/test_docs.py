"""The manual's snippets and examples run, and its list of messages is complete."""

import inspect
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numdifftools
import numpy as np
import pytest
from numpy.testing import assert_allclose

from scipy_nesterov import stops

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = ROOT / "docs" / "examples"


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def run(codes):
    namespace = {"__name__": "__main__"}
    for code in codes:
        exec(code, namespace)
    plt.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
def test_snippets(page, tmp_path, monkeypatch):
    for package in re.findall(r"^import (torch|jax)\b", "".join(snippets(page)), re.MULTILINE):
        pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    run(snippets(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor


def test_every_message_is_listed():
    page = (ROOT / "docs" / "stopping.md").read_text("utf-8")
    makers = [
        maker for maker in vars(stops).values() if inspect.isfunction(maker) and maker.__module__ == stops.__name__
    ]
    examples = {float: 1.0, int: 1, str: "a name", stops.Stop: stops.GTOL}
    required = [[p for p in inspect.signature(maker).parameters.values() if p.default is p.empty] for maker in makers]
    made = [maker(*(examples[p.annotation] for p in wanted)) for maker, wanted in zip(makers, required, strict=True)]
    for stop in [*made, *(value for value in vars(stops).values() if isinstance(value, stops.Stop))]:
        opening = re.match(r"STOP: [A-Z ]+NO\. .*|[^.]*", stop.message)[0]
        assert re.search(rf"\| {stop.status} \| [` ]+{re.escape(opening)}", page), opening


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return lambda name, run_name=None: runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name=run_name)


@pytest.mark.parametrize("name", ["levy", "least_squares", "logistic", "convergence", "deblur"])
def test_experiments_in_quick_mode(name, example, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, "--out", str(tmp_path)])
    example(name, "__main__")
    plt.close("all")
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000


def test_the_first_example_ends_lower_in_fewer_calls(example, capsys):
    example("fit_model", "__main__")
    figures = np.array(re.findall(r"loss (\S+).*calls +(\d+)", capsys.readouterr().out), dtype=float)
    assert len(figures) == 4 and np.all(figures[::2] * [1, 3] < figures[1::2])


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

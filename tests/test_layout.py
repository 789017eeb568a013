import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "scipy_nesterov"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("scipy_nesterov"):
            for alias in node.names:
                parts = [*node.module.split(".")[1:], alias.name]
                is_module = PACKAGE.joinpath(*parts).with_suffix(".py").exists()
                yield tuple(parts if is_module else parts[:-1])


@pytest.mark.parametrize("depth", [1, 2], ids=["folders", "files"])
def test_imports_go_one_way(depth):
    graph = defaultdict(set)
    for path in PACKAGE.rglob("*.py"):
        name = path.relative_to(PACKAGE).with_suffix("").parts[:depth]
        graph[name] |= {target[:depth] for target in imports(path)} - {name}
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index(("vectors",)) < order.index(("methods", "method")[:depth])

"""Measure the figures in docs/benchmarks.md, and write each table into its place there.

pip install -e ".[bench]"
python tests/benchmarks [part ...]
"""

import argparse
import pkgutil
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
MODULES = {
    "workloads": ["workloads", "scaling", "no_harm"],
    "small_fits": ["fits"],
    "cutest": ["verdicts", "calls"],
    "own_time": ["overhead", "threads", "methods", "interfaces"],
    "ways_in": ["ways_in"],
    "packages": ["packages"],
    "frameworks": ["frameworks"],
    "many_problems": ["many"],
    "constrained": ["constrained", "large_constrained"],
    "cluster": ["cluster"],
}
PARTS = {part: module for module, parts in MODULES.items() for part in parts}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"any of {', '.join(PARTS)}; default: all")
    chosen = parser.parse_args().parts or list(PARTS)
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    for part in chosen:
        text = pkgutil.resolve_name(f"{PARTS[part]}:{part}")(DOCS / "results")
        print(text, flush=True)
        page = DOCS / "benchmarks.md"
        before, opening, rest = page.read_text("utf-8").partition(f"<!-- {part} -->")
        page.write_text(f"{before}{opening}\n\n{text}\n{rest[rest.index('<!-- end -->') :]}", "utf-8")

"""What the three experiments share: the command line, and writing out a table and a figure."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--full", action="store_true", help="the size in the paper, rather than a quick look")
    parser.add_argument("--out", type=Path, help="a folder for the table and the figure")
    return parser


def publish(name: str, header: list[str], rows: list[list[str]], figure: Figure, folder: Path | None) -> None:
    table = "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
    print(table)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.md").write_text(f"{table}\n![Convergence curves]({name}.png)\n", encoding="utf-8")
        figure.savefig(folder / f"{name}.png", dpi=110)

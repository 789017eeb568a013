"""How often `success` is true on the families of small fits, on default options."""

from collections import Counter
from functools import cache

from fits import judge
from fits_everyday import SECOND_HALF, TUNED
from fits_provoking import FAMILIES
from fits_unseen import UNSEEN
from race import geometric_mean, table
from tqdm import tqdm

from scipy_nesterov import lmoq

SEEDS = range(20)
SETS = {"Provoking": FAMILIES, "Everyday": TUNED | SECOND_HALF, "Held out": UNSEEN}
WORDS = ["Solved", "False success", "False failure", "Honest failure"]


@cache
def outcomes(title, name, method):
    return [(word, result.nfev) for seed in SEEDS for word, result in [judge(*SETS[title][name], method, seed)]]


def fits(folder):
    rows, wrong = [], []
    for title, families in SETS.items():
        ours, theirs = (
            [run for name in tqdm(families, title, disable=None, leave=False) for run in outcomes(title, name, method)]
            for method in (lmoq, "L-BFGS-B")
        )
        ratio = geometric_mean([b[1] / a[1] for a, b in zip(ours, theirs, strict=True) if a[0] == b[0] == "Solved"])
        for solver, results, last in (("lmoq", ours, f"{ratio:.2f}"), ("L-BFGS-B", theirs, "1")):
            tally = Counter(word for word, _ in results)
            rows.append([title, solver, len(results), *(tally[word] for word in WORDS), last])
        counts = {name: sum(word.startswith("False") for word, _ in outcomes(title, name, lmoq)) for name in families}
        wrong += [f"{name.replace('_', ' ')} ({count})" for name, count in counts.items() if count]
    header = ["Families", "Solver", "Runs", *WORDS, "Ratio of calls where both solve"]
    return f"{table(header, rows)}\n`lmoq`'s wrong verdicts are on: {'; '.join(wrong) or 'none'}.\n"

"""The progress bar over many problems, and the summary after it."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from scipy_nesterov.many.calls import Caller
from scipy_nesterov.many.table import Table, title
from scipy_nesterov.observers.meter import Meter


@contextmanager
def progress(table: Table, caller: Caller) -> Iterator[Callable[[], None]]:
    """Yields what to call after each round."""

    def show() -> None:
        figures = f"{table.result.success.sum()} succeeded, {caller.calls} calls"
        meter.show(table.ended, len(table.result.x), unit=" problems", postfix=figures, ascii=True)

    with closing(Meter()) as meter:
        yield lambda: show() if meter.is_due else None
        show()


def summary(table: Table, caller: Caller) -> str:
    result, total = table.result, str(len(table.result.x))
    verdicts = Counter(map(title, result.message)).most_common()
    heading = f"{result.success.sum()} of {total} problems succeeded, in {caller.calls} calls."
    return heading + "".join(f"\n  {count:>{len(total)}}  {verdict}" for verdict, count in verdicts)

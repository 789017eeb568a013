"""Where a progress line goes, and how often."""

import sys
import time
from typing import Any

LIVE_INTERVAL, LOG_INTERVAL = 0.1, 10.0  # seconds


class Meter:
    """On standard error: one line that is redrawn in a terminal or a notebook, and a plain line at a time in a log."""

    def __init__(self) -> None:
        from tqdm import tqdm

        self._format = tqdm.format_meter
        self._began = self._due = time.perf_counter()
        is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
        # Even a disabled bar starts a thread and takes a lock.
        self._bar = tqdm(bar_format="{desc}", dynamic_ncols=True) if is_live else None

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self._due

    def show(self, count: int, total: int | None, **style: Any) -> None:
        """`style` is as `tqdm.format_meter` takes it."""
        now = time.perf_counter()
        self._due = now + (LOG_INTERVAL if self._bar is None else LIVE_INTERVAL)
        line = self._format(count, total, now - self._began, **style)
        if self._bar is None:
            print(line, file=sys.stderr, flush=True)
        else:
            self._bar.set_description_str(line)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

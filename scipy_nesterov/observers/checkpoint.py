"""Saving a run as it goes, at its end, and when an exception ends it."""

import signal
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import FrameType
from typing import Any

from scipy_nesterov.problem.options import Options
from scipy_nesterov.run.run import Observed
from scipy_nesterov.stored import archive
from scipy_nesterov.stored.snapshot import Snapshot

WORK_PER_SAVE = 100  # the run works this many times as long as a save took, before the next one


def reserve(options: Options, resources: ExitStack) -> Path | None:
    """Lock the checkpoint, before anything is read from it."""
    if not options.checkpoint:
        return None
    path = Path(options.checkpoint).expanduser().resolve()  # the objective may change directory
    resources.enter_context(archive.claim(path))
    if path.exists() and not options.resumes_own_checkpoint:
        raise FileExistsError(
            f"`checkpoint`: {path} already exists. Name it as `resume` too to go on from it, or delete it."
        )
    return path


class Checkpoint:
    def __init__(self, run: Observed, snapshot: Callable[[], Snapshot], path: Path) -> None:
        self._run, self._snapshot, self._path = run, snapshot, path
        self._due = 0.0
        self._begun = self._interrupted = False
        self._handler: Any = None

    def __enter__(self) -> "Checkpoint":
        if threading.current_thread() is threading.main_thread() and callable(signal.getsignal(signal.SIGINT)):
            self._handler = signal.signal(signal.SIGINT, self._on_interrupt)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._handler:
            signal.signal(signal.SIGINT, self._handler)
        if self._run.consistent:
            self._save()
        self._deliver_interrupt()

    def update(self) -> None:
        self._begun = True
        self._deliver_interrupt()
        if time.perf_counter() >= self._due:
            self._save()

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        """Ctrl-C waits for an update in place to finish, so that there is a whole state to save."""
        if self._begun and not self._run.consistent:
            self._interrupted = True
        else:
            self._handler(number, frame)

    def _deliver_interrupt(self) -> None:
        if self._interrupted:
            self._interrupted = False
            self._handler(signal.SIGINT, None)

    def _save(self) -> None:
        began = time.perf_counter()
        try:
            archive.save(self._snapshot(), self._path)
        except OSError as error:
            warnings.warn(f"The checkpoint {self._path} could not be saved: {error}", RuntimeWarning, stacklevel=2)
        now = time.perf_counter()
        self._due = now + WORK_PER_SAVE * (now - began)

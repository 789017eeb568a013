"""The checkpoint file: a snapshot as an .npz archive, with a format version and no pickles."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from scipy_nesterov.stored import format_1
from scipy_nesterov.stored.snapshot import FORMAT, Fields, Snapshot

FORMAT_KEY = "scipy_nesterov_format"


def save(snapshot: Snapshot, path: Path) -> None:
    """Replace the file atomically, so that it is whole however the process or the machine dies."""
    draft = _beside(path, "partial")
    try:
        with draft.open("wb") as file:
            np.savez(file, **{FORMAT_KEY: FORMAT}, **snapshot.fields())  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: Path) -> Snapshot:
    with path.open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                fields = {key: array.item() if array.ndim == 0 else array for key, array in archive.items()}
            version = int(fields.pop(FORMAT_KEY))
        except MemoryError:
            raise
        except Exception as error:  # a damaged archive fails in any of a dozen ways
            raise ValueError(f"`resume`: {path} is truncated, or is not a checkpoint of scipy_nesterov.") from error
    try:
        return Snapshot.of(upgraded(version, fields))
    except ValueError as error:
        raise ValueError(f"`resume`: {path} cannot be opened: {error}.") from error


def upgraded(version: int, fields: Fields) -> Fields:
    """The fields in today's format."""
    if version > FORMAT:
        raise ValueError(f"it has format version {version}, newer than this release's {FORMAT}. Upgrade scipy_nesterov")
    return format_1.upgrade(fields) if version == 1 else fields


@contextmanager
def claim(path: Path) -> Iterator[None]:
    """The sole right to write to `path`. The operating system withdraws it if the process dies."""
    import filelock  # slow to import

    with ExitStack() as held:
        try:
            path.parent.stat()  # or the lock would create a mistyped folder
            held.enter_context(filelock.FileLock(_beside(path, "lock"), timeout=0))
            _beside(path, "partial").touch()
            _beside(path, "partial").unlink()
        except filelock.Timeout:
            raise BlockingIOError(f"`checkpoint`: {path} is in use by another run. Give each run its own.") from None
        except OSError as error:
            raise type(error)(f"`checkpoint`: {path} cannot be written: {error.strerror}.") from error
        yield


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{suffix}")

"""The checkpoint file: a snapshot as an .npz archive, with a format version and no pickles."""

import os
from pathlib import Path

import numpy as np

from scipy_nesterov.run.state import Snapshot

VERSION_KEY, VERSION = "scipy_nesterov_format", 1


def save(snapshot: Snapshot, path: Path) -> None:
    """Replace the file atomically, so that it is whole however the process or the machine dies."""
    draft = _draft(path)
    try:
        with draft.open("wb") as file:
            np.savez(file, **{VERSION_KEY: VERSION}, **snapshot.data)  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: Path) -> Snapshot:
    with path.open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                data = {key: array.item() if array.ndim == 0 else array for key, array in archive.items()}
            version = data.pop(VERSION_KEY)
        except MemoryError:
            raise
        except Exception as error:  # a damaged archive fails in any of a dozen ways
            raise ValueError(f"`resume`: {path} is truncated, or is not a checkpoint of scipy_nesterov.") from error
    if version != VERSION:
        raise ValueError(
            f"`resume`: {path} has format version {version}, newer than this release's {VERSION}. "
            "Upgrade scipy_nesterov."
        )
    return Snapshot(data)


def check_writable(path: Path) -> None:
    try:
        _draft(path).touch()
        _draft(path).unlink()
    except OSError as error:
        raise type(error)(f"`checkpoint`: {path} cannot be written: {error.strerror}.") from error


def same_path(first: object, second: object) -> bool:
    if not (isinstance(first, str | os.PathLike) and isinstance(second, str | os.PathLike)):
        return False
    return Path(first).expanduser().resolve() == Path(second).expanduser().resolve()


def _draft(path: Path) -> Path:
    return path.with_name(path.name + ".partial")

"""Writes files so that a kill, a full disk or a second run leaves the old one or the new one."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import filelock


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, with the same ending, which takes the place of `path` if the block succeeds."""
    partial = path.with_name(f"partial-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def sole_use(folder: Path) -> Iterator[None]:
    """Makes the folder, and refuses it to other runs inside the block. The system frees it if the process dies."""
    is_new, path = not folder.exists(), folder / ".keras-jump.lock"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout:
        raise BlockingIOError(f"Another run is using {folder}. Wait for it to end, or choose another folder.") from None
    with held:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Neither is needed, and a folder that holds anything stays.
                path.unlink()
                if is_new:
                    folder.rmdir()

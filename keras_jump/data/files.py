"""Inputs that stay on disk until a batch needs them."""

import concurrent.futures
import dataclasses
import functools
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


@functools.cache
def decoders() -> concurrent.futures.ThreadPoolExecutor:
    """A thread a core. Image libraries release the interpreter's lock while they decode."""
    return concurrent.futures.ThreadPoolExecutor(os.cpu_count(), "decode")


@dataclasses.dataclass(frozen=True)
class FileRows:
    """Stands in for an array with a row a file. Indexing it decodes just those files.

    Attributes:
        names: Each file's path from `root`, as an array of objects.
        decode: Turns a path into a row of `row_shape`.
    """

    root: Path
    names: np.ndarray
    decode: Callable[[Path], np.ndarray]
    row_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.names), *self.row_shape

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> np.ndarray:
        names, places = np.unique(self.names[index], return_inverse=True)  # Padding repeats rows.
        return np.stack(list(decoders().map(self.decode, (self.root / name for name in names))))[places]

    def checksums(self) -> np.ndarray:
        """Of each file's name and length, so that no file has to be read."""
        facts = (os.fsencode(f"{name} {(self.root / name).stat().st_size}") for name in self.names)
        return np.fromiter(map(zlib.crc32, facts), "uint32")


def subset(rows: Any, index: Any) -> Any:
    """Some rows of an array, or of `FileRows` without decoding them."""
    return dataclasses.replace(rows, names=rows.names[index]) if isinstance(rows, FileRows) else rows[index]

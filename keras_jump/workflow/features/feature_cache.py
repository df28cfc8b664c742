"""Keeps the features of a frozen backbone, so that no sample goes through it twice, in this run or a later one."""

import contextlib
import hashlib
import itertools
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_jump import backend
from keras_jump.data.readers import one_ahead
from keras_jump.system import cluster
from keras_jump.workflow.console import Console


def folder() -> Path:
    return Path(os.environ.get("KERAS_HOME", "~/.keras"), "keras_jump", "features").expanduser()


class FeatureCache:
    """An entry is found by the model's weights, the preprocessing and the pixels or tokens.

    Args:
        shortened: Makes a batch quicker to compute, without changing its features.
    """

    def __init__(self, model: keras.Model, preprocessing: str, shortened: Callable[[Any], Any] = np.asarray) -> None:
        self.model, self.preprocessing, self.shortened = model, preprocessing, shortened
        self.file_by_shape: dict[tuple[int, ...], Path] = {}

    def _file(self, shape: tuple[int, ...]) -> Path:
        if shape not in self.file_by_shape:
            digest = hashlib.blake2b(f"{self.preprocessing} {shape}".encode(), digest_size=12)
            for array in self.model.get_weights():
                digest.update(array.tobytes())
            self.file_by_shape[shape] = folder() / f"{digest.hexdigest()}.sqlite"
        return self.file_by_shape[shape]

    def features(self, images: Any, console: Console) -> np.ndarray:
        """The model's output for each image, or row of tokens."""
        model, file = self.model, self._file(images.shape[1:])
        folder().mkdir(parents=True, exist_ok=True)
        size = 128 if backend.gpu_capability() else 32

        def compute(rows: np.ndarray) -> np.ndarray:
            outputs = np.empty((len(rows), model.output_shape[1]), "float32")
            with contextlib.closing(sqlite3.connect(file, timeout=60)) as store:
                store.execute("CREATE TABLE IF NOT EXISTS features (pixels BLOB PRIMARY KEY, vector BLOB)")
                loaded = one_ahead(images[rows[start : start + size]] for start in range(0, len(rows), size))
                parts = zip(console.chunks("Computing features", len(rows), size), loaded, strict=True)
                for missing in itertools.batched(_not_in(store, parts, outputs), size):
                    places, keys, pixels = zip(*missing, strict=True)
                    outputs[list(places)] = vectors = self._computed(np.stack(pixels), size)
                    with store:
                        entries = zip(keys, (vector.tobytes() for vector in vectors), strict=True)
                        store.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", entries)
            return outputs

        try:
            return cluster.share_out(compute, len(images))
        except sqlite3.Error as error:
            raise OSError(
                f"The cache of features in {folder()} failed ({error}). Free some space, or delete it."
            ) from error

    def _computed(self, batch: np.ndarray, size: int) -> np.ndarray:
        """XLA would compile the model anew for a short batch, so there it is filled up."""
        filled = np.resize(batch, (size, *batch.shape[1:])) if self.model.jit_compile else batch
        return np.asarray(self.model.predict_on_batch(self.shortened(filled))[: len(batch)], "float32")


def _not_in(
    store: sqlite3.Connection, parts: Iterable[tuple[slice, np.ndarray]], outputs: np.ndarray
) -> Iterator[tuple[int, bytes, np.ndarray]]:
    """Fills in the outputs that the store has, and gives the place, key and pixels of each other one."""
    for part, batch in parts:
        keys = [hashlib.blake2b(image.tobytes(), digest_size=16).digest() for image in batch]
        known = dict(store.execute(f"SELECT * FROM features WHERE pixels IN ({','.join('?' * len(keys))})", keys))
        for place, (key, image) in enumerate(zip(keys, batch, strict=True), part.start):
            if key in known:
                outputs[place] = np.frombuffer(known[key], "float32")
            else:
                yield place, key, image

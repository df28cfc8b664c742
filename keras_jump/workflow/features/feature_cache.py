"""Keeps the features of a frozen backbone, so that no sample goes through it twice, in this run or a later one."""

import contextlib
import hashlib
import os
import sqlite3
from collections.abc import Callable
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
                for part, batch in zip(console.chunks("Computing features", len(rows), size), loaded, strict=True):
                    keys = [hashlib.blake2b(image.tobytes(), digest_size=16).digest() for image in batch]
                    known = dict(
                        store.execute(f"SELECT * FROM features WHERE pixels IN ({','.join('?' * len(keys))})", keys)
                    )
                    if new := [place for place, key in enumerate(keys) if key not in known]:
                        vectors = model.predict_on_batch(self.shortened(batch[new])).astype("float32")
                        entries = [(keys[place], vector.tobytes()) for place, vector in zip(new, vectors, strict=True)]
                        with store:
                            store.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", entries)
                        known |= dict(entries)
                    outputs[part] = [np.frombuffer(known[key], "float32") for key in keys]
            return outputs

        try:
            return cluster.share_out(compute, len(images))
        except sqlite3.Error as error:
            raise OSError(
                f"The cache of features in {folder()} failed ({error}). Free some space, or delete it."
            ) from error

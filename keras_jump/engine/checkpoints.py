"""What a resumed `fit` needs besides the model's own state."""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np


@dataclasses.dataclass
class Progress:
    """The logs of each epoch so far, and what the watching callbacks remember, by name."""

    epochs: list[int] = dataclasses.field(default_factory=list)
    history: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    monitors: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    best_weights: dict[str, list[np.ndarray]] = dataclasses.field(default_factory=dict)
    stopped_early: bool = False

    def add_to(self, weights_file: Path) -> None:
        facts = {**vars(self), "best_weights": {name: len(arrays) for name, arrays in self.best_weights.items()}}
        with h5py.File(weights_file, "a") as file:
            file["progress/facts"] = json.dumps(facts, default=lambda value: np.asarray(value).tolist())
            for name, arrays in self.best_weights.items():
                for index, array in enumerate(arrays):
                    file[f"progress/{name}/{index}"] = array

    @classmethod
    def read(cls, weights_file: Path) -> "Progress":
        with h5py.File(weights_file) as file:
            if "progress" not in file:  # As in format 1.
                return cls()
            facts = json.loads(file["progress/facts"][()])
            for name, count in facts["best_weights"].items():
                facts["best_weights"][name] = [file[f"progress/{name}/{index}"][()] for index in range(count)]
        return cls(**facts)


class CheckpointCallback(keras.callbacks.Callback):
    """A callback that keeps checkpoints. `fit` turns to it after all the others, wherever it stands among them."""

    def claim(self) -> contextlib.AbstractContextManager[None]:
        """Keeps other runs from its checkpoints, for the length of a `fit`."""
        raise NotImplementedError

    def restore(self) -> Progress | None:
        """Loads the model's state and returns the rest, if there is a checkpoint."""
        raise NotImplementedError

    def keep(self, progress: Progress, *, last: bool) -> None:
        raise NotImplementedError

"""Lets a killed run go on where it stopped."""

import os
from pathlib import Path
from typing import Any

import keras

from keras_jump import backend
from keras_jump.training.selective_model import SelectiveModel


class Resume(keras.callbacks.Callback):
    """Saves the whole state after each epoch, and continues from it when the same program runs again.

    A checkpoint replaces the last one in a single step, so a kill or a full disk leaves a
    whole one. It is kept when the run ends: running the program again trains only the epochs that are left.
    Resuming on different data is refused. Other callbacks start afresh.

    Args:
        directory: Where to keep the checkpoint. In a cluster, all workers must be able to read it.

    Example:

    ```python
    teacher.fit(x, y, epochs=200, callbacks=[Resume("checkpoints")])
    ```
    """

    def __init__(self, directory: str | Path) -> None:
        super().__init__()
        self.path = Path(directory, "latest.weights.h5")

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        model = self.model
        if not isinstance(model, SelectiveModel):
            raise TypeError("`Resume` needs a `JumpTeacher`. For other models, use `BackupAndRestore`.")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.path.exists():
            model.load_weights(self.path)
            backend.resume_from(model, int(model.run_state.get("next_epoch")))

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if not backend.is_chief(self.model):
            return
        partial = self.path.with_name("partial.weights.h5")
        try:
            self.model.save_weights(partial)
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

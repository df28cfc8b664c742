"""Lets a killed run go on where it stopped."""

import contextlib
import errno
import math
import shutil
import time
from pathlib import Path

import h5py

from keras_jump import backend
from keras_jump.engine.base import SelectiveModel
from keras_jump.engine.checkpoints import CheckpointCallback, Progress
from keras_jump.system.files import replacing, sole_use


def _read(name: str, item: h5py.HLObject) -> None:
    if isinstance(item, h5py.Dataset):
        item[()]


class Resume(CheckpointCallback):
    """Saves the whole state after each epoch, and continues from it when the same program runs again.

    A checkpoint replaces the last one in a single step, so a kill or a full disk leaves a
    whole one. It is kept when the run ends: running the program again trains only the epochs that are left.
    It holds the history too, and what `EarlyStopping`, `ReduceLROnPlateau` and `ModelCheckpoint` remember.
    Resuming on different data is refused, and so is a second run while the first is using the folder.

    Args:
        directory: Where to keep the checkpoint. In a cluster, all workers must be able to read it.
        min_seconds: The least time between checkpoints, for runs whose epochs are short. The last epoch is always kept.

    Example:

    ```python
    teacher.fit(x, y, epochs=200, callbacks=[Resume("checkpoints")])
    ```
    """

    def __init__(self, directory: str | Path, *, min_seconds: float = 0) -> None:
        super().__init__()
        self.path, self.min_seconds = Path(directory, "latest.weights.h5"), min_seconds
        self._due = 0.0
        self._sound: tuple[int, int] | None = None  # The time and length of the last file that was read whole.

    def set_model(self, model: SelectiveModel) -> None:
        if not isinstance(model, SelectiveModel):
            raise TypeError("`Resume` needs a `JumpTeacher` or a baseline. For other models, use `BackupAndRestore`.")
        super().set_model(model)

    def claim(self) -> contextlib.AbstractContextManager[None]:
        return sole_use(self.path.parent) if backend.is_chief(self.model) else contextlib.nullcontext()

    def is_damaged(self) -> bool:
        """Whether there is a checkpoint, and some part of it cannot be read."""
        if not self.path.exists() or (stamp := (self.path.stat().st_mtime_ns, self.path.stat().st_size)) == self._sound:
            return False
        try:
            with h5py.File(self.path) as file:
                file.visititems(_read)
                file["vars/format_version"]
            Progress.read(self.path)
        except PermissionError:
            raise
        except (OSError, KeyError, RuntimeError, TypeError, ValueError):
            return True
        self._sound = stamp
        return False

    def restore(self) -> Progress | None:
        self._due = time.monotonic() + self.min_seconds
        if not self.path.exists():
            return None
        if self.is_damaged():
            raise OSError(f"The checkpoint {self.path} is damaged. Restore it from a copy, or delete it to start anew.")
        self.model.load_weights(self.path)
        return Progress.read(self.path)

    def keep(self, progress: Progress, *, last: bool) -> None:
        if not backend.is_chief(self.model) or not (last or time.monotonic() >= self._due):
            return
        self._check_space(progress)
        with replacing(self.path) as partial:
            self.model.save_weights(partial)
            progress.add_to(partial)
        self._due = time.monotonic() + self.min_seconds

    def _check_space(self, progress: Progress) -> None:
        """HDF5 can crash the process when one of its writes fails."""
        held = [*self.model.variables, *self.model.optimizer.variables]
        held += [array for arrays in progress.best_weights.values() for array in arrays]
        needed = sum(4 * math.prod(array.shape) + 8192 for array in held) + 64 * self.model.state.table.size
        if shutil.disk_usage(self.path.parent).free < needed:
            problem = f"No space for a checkpoint of {needed / 1e6:,.1f} MB. Free some, and run again to go on"
            raise OSError(errno.ENOSPC, problem, str(self.path.parent))

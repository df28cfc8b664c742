"""Shows in TensorBoard which samples training trusts."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from keras_jump import backend
from keras_jump.engine.base import SelectiveModel
from keras_jump.system.board import BoardWriter

MOST_CLASS_CURVES = 100


class SelectionMonitor(keras.callbacks.Callback):
    """Logs the selection to TensorBoard after each epoch. It works on every backend.

    | Tag | Value |
    |---|---|
    | `loss/classifier`, `loss/hadamard` | The two heads' losses |
    | `selection/trusted` | The number of trusted samples |
    | `trusted_by_class/NAME` | The same by given label, for the 100 largest classes |
    | `selection/iou` | Intersection over union with the last epoch's trusted samples |
    | `selection/precision`, `selection/recall` | Of the trusted samples, as finds of right labels |
    | `log10_variance` | A histogram of the variances of the bit losses |
    | `epoch/NAME` | Everything else that `fit` logs |

    Args:
        log_dir: Where to write. `None` only fills `history`.
        true_labels: The right label of each sample, in any form that `fit` takes, for precision and recall.

    Attributes:
        history: For each epoch, a dict of the scalars by tag.
    """

    def __init__(self, log_dir: str | Path | None = "logs", true_labels: ArrayLike | None = None) -> None:
        super().__init__()
        self.log_dir, self.true_labels = log_dir, true_labels
        self.history: list[dict[str, float]] = []
        self._writer: BoardWriter | None = None
        self._truth: np.ndarray | None = None
        self._previous: np.ndarray | None = None

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        teacher = self.model
        if not isinstance(teacher, SelectiveModel):
            raise TypeError(f"`SelectionMonitor` needs a `JumpTeacher` or a baseline, not a {type(teacher).__name__}.")
        self._previous = None
        if self.true_labels is not None:
            labels, one_hot = teacher.state.classes.flatten(self.true_labels)
            if len(labels) < teacher.state.table.size:
                raise ValueError(f"`true_labels` has {len(labels):,} labels for {teacher.state.table.size:,} samples.")
            # Any beyond the table are those that `validation_split` took.
            self._truth = teacher.state.classes.encode(labels, one_hot=one_hot)[: teacher.state.table.size]

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        teacher = self.model
        labels = teacher.state.record.labels
        selected = teacher.selected & (labels >= 0)
        renamed = {"class_loss": "loss/classifier", "code_loss": "loss/hadamard"}
        scalars = {renamed.get(k, f"epoch/{k}"): v for k, v in (logs or {}).items() if np.ndim(v) == 0}
        scalars["selection/trusted"] = selected.sum()
        if self._previous is not None:
            scalars["selection/iou"] = _ratio(selected & self._previous, selected | self._previous)
        if self._truth is not None:
            right = labels == self._truth
            scalars["selection/precision"] = _ratio(selected & right, selected)
            scalars["selection/recall"] = _ratio(selected & right, right)
        sizes, counts = (np.bincount(labels[rows], minlength=teacher.num_classes) for rows in (labels >= 0, selected))
        names = teacher.class_names
        for number in np.argsort(-sizes, kind="stable")[:MOST_CLASS_CURVES]:
            scalars[f"trusted_by_class/{names[number]}"] = counts[number]
        self._previous = selected
        self.history.append({tag: float(value) for tag, value in scalars.items()})
        if self.log_dir is not None and backend.is_chief(teacher):
            self._writer = self._writer or BoardWriter(self.log_dir)
            self._writer.scalars(epoch, self.history[-1])
            if "variance" in teacher.state.table.by_name:
                variances = teacher.state.table.column("variance")[teacher.state.table.column("belief") > 0]
                self._writer.histogram(epoch, "log10_variance", np.log10(variances.astype("float64") + 1e-12))

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None


def _ratio(part: np.ndarray, whole: np.ndarray) -> float:
    return float(part.sum() / max(1, whole.sum()))

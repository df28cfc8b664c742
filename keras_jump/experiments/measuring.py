"""Carries out one run, and measures it."""

import dataclasses
import math
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_jump import backend
from keras_jump.callbacks import Resume, SelectionMonitor
from keras_jump.data.files import subset
from keras_jump.data.inputs import batches
from keras_jump.engine.checkpoints import Progress
from keras_jump.experiments import methods, scores
from keras_jump.experiments.datasets import Task, make_task
from keras_jump.experiments.runs import JUMP_PRESETS, STOCK, Run
from keras_jump.selection.estimating import spread
from keras_jump.system import hardware
from keras_jump.system.board import BoardWriter

CHECKPOINT_SECONDS = 10
TEST_VALUES = {"cpu": 1 << 17, "gpu": 1 << 22}  # Input values in a batch of test rows.
SELECTION = {"selected": "trusted", "precision": "precision", "recall": "recall", "iou": "iou"}


def predicted_classes(model: keras.Model, x: Any) -> np.ndarray:
    return np.asarray(_predictions(model, x).argmax(axis=1))


def _predictions(model: keras.Model, x: Any) -> np.ndarray:
    values = TEST_VALUES["gpu" if backend.gpu_capability() else "cpu"]
    size = int(np.clip(values // math.prod(x.shape[1:]), 16, 1000))
    # Not `predict_on_batch`: on JAX with `steps_per_execution`, Keras 3.16 takes its rows for batches.
    outputs = model.predict(((part,) for part in batches(x, len(x), size)), steps=math.ceil(len(x) / size), verbose=0)
    return np.asarray(keras.tree.flatten(outputs)[0])


class Recorder(keras.callbacks.Callback):
    """Adds an epoch's seconds, test accuracy and selection to its logs. The clock stops while it tests."""

    def __init__(self, task: Task, board: Path, selective: bool) -> None:
        super().__init__()
        self.task, self.writer = task, BoardWriter(board)
        self.monitor = SelectionMonitor(board, task.truth) if selective else None
        self.first_step, self.passes = math.nan, 0.0
        self.on_train_batch_end = self._note_first_step
        self.clock = time.perf_counter()

    def _note_first_step(self, batch: int, logs: Any = None) -> None:
        self.first_step = np.fmin(self.first_step, time.perf_counter() - self.clock)

    def on_train_begin(self, logs: Any = None) -> None:
        if self.monitor:
            self.monitor.set_model(self.model)
            self.monitor.on_train_begin()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        seconds = time.perf_counter() - self.clock
        self.__dict__.pop("on_train_batch_end", None)  # Hearing of each batch would slow the later epochs.
        hits = pd.Series(predicted_classes(self.model, self.task.x_test) == self.task.y_test)
        self.writer.scalars(epoch, {"test/accuracy": hits.mean()})
        if self.monitor:
            self.monitor.on_epoch_end(epoch, logs)
            logs |= {
                name: self.monitor.history[-1].get(f"selection/{tag}", math.nan) for name, tag in SELECTION.items()
            }
            rows = self.model._steps.rows_run
            before, self.passes = self.passes, (rows["train_step"] + rows["score_step"] / 3) / len(self.task.x)
            logs["work"] = self.passes - before
        logs |= {"seconds": seconds, "first_step_seconds": self.first_step, "test_accuracy": hits.mean()}
        logs["class_recalls"] = hits.groupby(self.task.y_test).mean().to_numpy()
        self.clock = time.perf_counter()

    def on_train_end(self, logs: Any = None) -> None:
        self.writer.close()
        if self.monitor:
            self.monitor.on_train_end()


class _UntimedResume(Resume):
    def __init__(self, folder: Path, recorder: Recorder) -> None:
        super().__init__(folder, min_seconds=CHECKPOINT_SECONDS)
        self.recorder = recorder

    def keep(self, progress: Progress, *, last: bool) -> None:
        super().keep(progress, last=last)
        self.recorder.clock = time.perf_counter()


def carry_out(run: Run, folder: Path, board: Path) -> dict[str, Any]:
    """Trains, or goes on from the checkpoint in `folder`. Writes `history.csv` there, and returns the measures."""
    task = make_task(run.dataset, run.noise, run.seed, run.limit or None, validate=run.validate)
    if run.test_limit:
        rows = spread(len(task.y_test), run.test_limit)
        task = dataclasses.replace(task, x_test=subset(task.x_test, rows), y_test=task.y_test[rows], second_test=None)
    keras.utils.set_random_seed(run.seed)
    selective = run.name not in STOCK
    recorder = Recorder(task, board, selective)
    with hardware.computing_in(run.dtype):
        model, report = methods.train(run, task, [recorder, *([_UntimedResume(folder, recorder)] if selective else [])])
    reporting = time.perf_counter() - recorder.clock if report is not None else 0
    history = pd.DataFrame({key: pd.Series(values) for key, values in model.history.history.items()})
    # Early stopping ends with the weights of its best epoch.
    final = [history["val_accuracy"].idxmax()] if "val_accuracy" in history else history.index[-_last_epochs(run) :]
    recalls = np.mean(history.pop("class_recalls")[final].tolist(), axis=0)
    history.rename_axis("epoch").to_csv(folder / "history.csv")
    accuracies, last = history["test_accuracy"], history.iloc[-1]
    measures = {
        "accuracy": accuracies[final].mean(),
        "last_ten_accuracy": accuracies.tail(10).mean(),
        "best_accuracy": accuracies.max(),
        "worst_recall": recalls.min(),
        "precision": last.get("precision"),
        "recall": last.get("recall"),
        "seconds": history["seconds"].sum() + reporting,
        "first_step_seconds": history["first_step_seconds"].iloc[0],
        "peak_memory_mb": hardware.memory(peak=True) / 1e6,
        "peak_device_memory_mb": backend.peak_device_memory() / 1e6,
        "samples": len(task.x),
        "work": history["work"].mean() if run.name in (*JUMP_PRESETS, "ce", "oracle") else None,
        "wrong": None if task.truth is None else task.wrong.mean(),
        "class_recalls": " ".join(f"{recall:.3f}" for recall in recalls),
    }
    measures = scores.of_predictions(_predictions(model, task.x_test), task.y_test) | measures
    if report is not None:
        measures |= scores.of_report(report, None if task.truth is None else task.wrong)
        measures["noise_rate"] = getattr(model, "noise_rate", measures["flagged"])
    if task.second_test:
        measures["second_test_accuracy"] = (predicted_classes(model, task.second_test[0]) == task.second_test[1]).mean()
    return measures | {"device": backend.device_name(), "versions": hardware.versions()}


def _last_epochs(run: Run) -> int:
    return min(10, math.ceil(run.epochs / 10))

"""Yardsticks that are trained by Keras's own `fit`. Each returns its model, and any label report."""

import importlib.util
from collections.abc import Callable, Collection, Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import ops
from sklearn.model_selection import StratifiedKFold

from keras_jump.experiments.datasets import Task
from keras_jump.layers import HadamardHead
from keras_jump.settings import Settings

Parts = Callable[[], tuple[keras.Model, keras.Optimizer]]  # A new backbone and optimizer.
Trained = tuple[keras.Model, pd.DataFrame | None]


def averaging(optimizer: keras.Optimizer) -> keras.Optimizer:
    """One like it, that keeps a moving average of the weights."""
    return optimizer.from_config(optimizer.get_config() | {"use_ema": True, "ema_momentum": Settings.average_momentum})


def _showing_the_average(optimizer: keras.Optimizer, callbacks: Sequence[Any]) -> list[Any]:
    return [keras.callbacks.SwapEMAWeights(swap_on_epoch=True)] * optimizer.use_ema + list(callbacks)


def _fit(
    parts: Parts, task: Task, rows: Any, metrics: list[str] | None = None, callbacks: Sequence[Any] = (), **fitting: Any
) -> keras.Model:
    backbone, optimizer = parts()
    model = keras.Sequential([backbone, keras.layers.Dense(task.num_classes, "softmax", dtype="float32")])
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=metrics)
    model.fit(task.x[rows], task.labels[rows], callbacks=_showing_the_average(optimizer, callbacks), **fitting)
    return model


def plain(parts: Parts, task: Task, fitting: dict[str, Any], callbacks: list[Any]) -> Trained:
    """Cross-entropy on every label."""
    return _fit(parts, task, slice(None), callbacks=callbacks, **fitting), None


def plain_early_stopping(parts: Parts, task: Task, fitting: dict[str, Any], callbacks: list[Any]) -> Trained:
    """What a careful user does: averaged weights, from the epoch that did best on a tenth of the given labels."""
    order = np.random.permutation(len(task.x))
    held, rows = np.split(order, [len(order) // 10])
    stopping = keras.callbacks.EarlyStopping("val_accuracy", patience=5, restore_best_weights=True)
    validation = task.x[held], task.labels[held]
    return _fit(parts, task, rows, ["accuracy"], [stopping, *callbacks], validation_data=validation, **fitting), None


def plain_two_heads(parts: Parts, task: Task, fitting: dict[str, Any], callbacks: list[Any]) -> Trained:
    """The paper's network and losses with no selection, which is what `jump-paper` adds its table to."""
    (backbone, optimizer), head = parts(), HadamardHead(task.num_classes)
    features = backbone.outputs[0]
    classes = keras.layers.Dense(task.num_classes, "softmax", dtype="float32")(features)
    model = keras.Model(backbone.inputs[0], [classes, (head(features) + 1) / 2])
    model.compile(optimizer, ["sparse_categorical_crossentropy", "binary_crossentropy"])
    bits = (ops.convert_to_numpy(head.encode(ops.eye(task.num_classes, dtype="float32"))) + 1) / 2
    model.fit(task.x, [task.labels, bits[task.labels]], callbacks=_showing_the_average(optimizer, callbacks), **fitting)
    return model, None


def cleanlab(parts: Parts, task: Task, fitting: dict[str, Any], callbacks: list[Any]) -> Trained:
    """cleanlab's `find_label_issues` on five-fold predictions, then training without the flagged rows."""
    probabilities = np.zeros((len(task.x), task.num_classes))
    for rows, held in StratifiedKFold(5, shuffle=True).split(task.labels, task.labels):
        probabilities[held] = _fit(parts, task, rows, **fitting).predict(task.x[held], batch_size=500, verbose=0)
    report = cleanlab_report(task.labels, probabilities)
    flagged = report.sort_index()["is_label_issue"].to_numpy()
    return _fit(parts, task, ~flagged, callbacks=callbacks, **fitting), report


def cleanlab_report(labels: np.ndarray, held_out: np.ndarray) -> pd.DataFrame:
    """Its flags on these probabilities, in the order of its default score."""
    from cleanlab.filter import find_label_issues

    report = pd.DataFrame({"id": range(len(labels)), "is_label_issue": find_label_issues(labels, held_out, n_jobs=1)})
    return report.iloc[np.argsort(held_out[report["id"], labels], kind="stable")]


def check_installed(methods: Collection[str]) -> None:
    for name in {"cleanlab", "lightgbm"} & set(methods):
        if importlib.util.find_spec(name) is None:
            raise ValueError(f"The method `{name}` needs that package. Run `pip install {name}`.")

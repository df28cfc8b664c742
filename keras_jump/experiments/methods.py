"""The methods that a benchmark compares, each trained through `fit`."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from sklearn.model_selection import StratifiedKFold

from keras_jump import backbones
from keras_jump.experiments.datasets import Task
from keras_jump.settings import Settings
from keras_jump.teacher import JumpTeacher

OPTIMIZERS: dict[str, Callable[..., keras.Optimizer]] = {
    "adam": keras.optimizers.Adam,
    "sgd": functools.partial(keras.optimizers.SGD, 0.05, momentum=0.9),
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What all the methods of one comparison share."""

    backbone: str = "mlp"
    epochs: int = 30
    batch_size: int = 128
    optimizer: str = "adam"
    head_width: int | None = None


@dataclasses.dataclass
class Outcome:
    """What a method gives.

    Attributes:
        predictions: The test set's predicted classes, after each of the last epochs.
        flagged: Which training labels it calls wrong, if it judges them.
        work: Passes through the network against plain training's; scoring costs a third of training.
    """

    model: keras.Model
    predictions: list[np.ndarray]
    work: float
    flagged: np.ndarray | None = None
    noise_rate: float = math.nan


def _train(model: keras.Model, task: Task, recipe: Recipe, rows: Any, *callbacks: Any) -> list[np.ndarray]:
    """Fits, and predicts the test set after each epoch of the last tenth (at most ten)."""
    predictions: list[np.ndarray] = []

    def predict(epoch: int, logs: Any) -> None:
        if recipe.epochs - epoch <= min(10, math.ceil(recipe.epochs / 10)):
            predictions.append(model.predict(task.x_test, batch_size=500, verbose=0).argmax(axis=1))

    watchers = [*callbacks, keras.callbacks.LambdaCallback(on_epoch_end=predict)]
    model.fit(task.x[rows], task.labels[rows], recipe.batch_size, recipe.epochs, verbose=0, callbacks=watchers)
    return predictions


def _plain_model(task: Task, recipe: Recipe, **optimizer_options: Any) -> keras.Model:
    backbone = backbones.get(recipe.backbone, task.x.shape[1:])
    model = keras.Sequential([backbone, keras.layers.Dense(task.num_classes, activation="softmax")])
    model.compile(OPTIMIZERS[recipe.optimizer](**optimizer_options), "sparse_categorical_crossentropy")
    return model


def cross_entropy(task: Task, recipe: Recipe) -> Outcome:
    """Plain Keras training on every label."""
    model = _plain_model(task, recipe)
    return Outcome(model, _train(model, task, recipe, slice(None)), work=1)


def oracle(task: Task, recipe: Recipe) -> Outcome:
    """Plain training on just the right labels, with the weights averaged as the default's are."""
    steps = recipe.epochs * math.ceil((~task.wrong).sum() / recipe.batch_size)
    model = _plain_model(task, recipe, use_ema=True, ema_momentum=min(Settings.average_momentum, steps / (steps + 9)))
    predictions = _train(model, task, recipe, ~task.wrong, keras.callbacks.SwapEMAWeights(swap_on_epoch=True))
    return Outcome(model, predictions, work=float((~task.wrong).mean()))


def jump(task: Task, recipe: Recipe, preset: str = "default", *callbacks: keras.callbacks.Callback) -> Outcome:
    """`JumpTeacher`."""
    backbone = backbones.get(recipe.backbone, task.x.shape[1:])
    teacher = JumpTeacher(backbone, task.num_classes, preset=preset, head_width=recipe.head_width)
    teacher.compile(OPTIMIZERS[recipe.optimizer]())
    predictions = _train(teacher, task, recipe, slice(None), *callbacks)
    passes = teacher.steps.rows_run["train_step"] + teacher.steps.rows_run["score_step"] / 3
    flagged = teacher.label_report().sort_values("id")["is_label_issue"].to_numpy()
    return Outcome(teacher, predictions, passes / len(task.x) / recipe.epochs, flagged, teacher.noise_rate)


def cleanlab(task: Task, recipe: Recipe) -> Outcome:
    """cleanlab's `find_label_issues` on five-fold predictions, then training without the flagged rows."""
    from cleanlab.filter import find_label_issues

    probabilities = np.zeros((len(task.x), task.num_classes))
    for rows, held in StratifiedKFold(5, shuffle=True).split(task.x, task.labels):
        model = _plain_model(task, recipe)
        model.fit(task.x[rows], task.labels[rows], recipe.batch_size, recipe.epochs, verbose=0)
        probabilities[held] = model.predict(task.x[held], batch_size=500, verbose=0)
    flagged = find_label_issues(task.labels, probabilities, n_jobs=1)
    model = _plain_model(task, recipe)
    return Outcome(model, _train(model, task, recipe, ~flagged), 5 - flagged.mean(), flagged, flagged.mean())


METHODS: dict[str, Callable[[Task, Recipe], Outcome]] = {
    "jump": jump,
    "jump-paper": functools.partial(jump, preset="paper"),
    "ce": cross_entropy,
    "oracle": oracle,
    "cleanlab": cleanlab,
}

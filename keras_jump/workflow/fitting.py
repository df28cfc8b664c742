"""Trains what a plan describes."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_jump import backend
from keras_jump.system import cluster, hardware
from keras_jump.teacher import JumpTeacher
from keras_jump.workflow.checking.dataset import Dataset
from keras_jump.workflow.console import Console, TrainingBar
from keras_jump.workflow.features.plan import Learner, Plan
from keras_jump.workflow.options import Options

PATIENCE = 5


class Patience(keras.callbacks.Callback):
    """Ends a run whose last epochs have all been worse than the one that it keeps."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        run = self.model.state.run
        self.model.stop_training |= "epochs_overfitted" in run.by_name and bool(
            run.get("epochs_overfitted") >= PATIENCE
        )


def batch_size_for(count: int, largest: int = 128) -> int:
    return int(np.clip(count // 40, 16, largest))


def epochs_for(count: int, batch_size: int) -> int:
    """30, and fewer once that would be over 20,000 steps."""
    return int(np.clip(20_000 // math.ceil(count / batch_size), 10, 30))


def fit(plan: Plan, data: Dataset, options: Options, console: Console, callbacks: Sequence[Any]) -> JumpTeacher:
    samples, test = data.samples, data.test
    start = _first_stage(plan.first_stage, data, options, console) if plan.first_stage else None
    x, x_test = plan.features(samples, console), test and plan.features(test, console)
    learner, teacher = _teacher(plan, x, start, data, options)
    size = options.batch_size or batch_size_for(len(samples), learner.largest_batch)
    epochs = options.epochs or learner.epochs or epochs_for(len(samples), size)
    console.fact("Training", f"up to {epochs} epochs in batches of {size}, on {cluster.description()}")
    teacher.fit(
        x,
        batch_size=size,
        epochs=epochs,
        verbose=0,
        callbacks=[*callbacks, Patience(), TrainingBar(console, learner.slow and not backend.gpu_capability())],
        validation_data=test and (x_test, test.labels),
        validation_batch_size=size if learner.slow else 1024,
        **_labels(data),
    )
    return teacher


def _labels(data: Dataset) -> dict[str, Any]:
    """For `fit`: the data's own labels, and the decisions on them. One that names no class now has nothing to teach."""
    samples = data.samples
    compared = data.confirmed & pd.Index(samples.source_labels).isin(data.class_names)
    given = np.where(compared, samples.source_labels, samples.labels)
    return {"y": given, "reviewed": pd.Series(samples.labels)[compared], "trusted": data.confirmed}


def _first_stage(plan: Plan, data: Dataset, options: Options, console: Console) -> keras.Model:
    """A short run that shows nothing and keeps no checkpoint."""
    x, size = plan.features(data.samples, console), batch_size_for(len(data.samples))
    teacher = _teacher(plan, x, None, data, options)[1]
    teacher.fit(x, batch_size=size, epochs=epochs_for(len(x), size), verbose=0, callbacks=[Patience()], **_labels(data))
    with cluster.scope():
        return teacher.classifier()


def _teacher(
    plan: Plan, x: Any, start: keras.Model | None, data: Dataset, options: Options
) -> tuple[Learner, JumpTeacher]:
    with cluster.scope(), hardware.computing_in(plan.precision):
        learner = plan.learner(x, len(data.class_names), options.seed, start)
        chosen: dict[str, Any] = {"preset": options.preset, "class_names": data.class_names, "seed": options.seed}
        teacher = JumpTeacher(learner.backbone, **learner.options | chosen)
        optimizer = keras.optimizers.Adam(learner.learning_rate)
        teacher.compile(optimizer, metrics=["accuracy"], **hardware.compile_options())
    return learner, teacher

"""Trains what a plan describes."""

import dataclasses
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
from keras_jump.workflow.review import copies, outliers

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


@dataclasses.dataclass(frozen=True)
class Fitted:
    """A trained teacher, and what else its features showed.

    Attributes:
        originals: For the training samples and then the test samples, the first one that each is a copy of.
        isolation: For the same, how far each is from its neighbours.
    """

    teacher: JumpTeacher
    originals: np.ndarray
    isolation: np.ndarray
    x_test: Any
    test_batch_size: int


def fit(plan: Plan, data: Dataset, options: Options, console: Console, callbacks: Sequence[Any]) -> Fitted:
    parts, first, start = [split.samples for split in data.splits], plan.first_stage or plan, None
    features = [first.features(part, console) for part in parts]
    originals = copies.originals(likeness := first.likeness(parts, features))
    isolation = outliers.isolation(likeness, originals)
    del likeness  # It may hold a second copy of the features.
    labels = _labels(data) | {"groups": copies.as_groups(originals[: len(data.samples)], data.samples.source_labels)}
    if plan.first_stage:
        start = _first_stage(first, features[0], labels, data, options)
        features = [plan.features(part, console) for part in parts]
    learner, teacher = _teacher(plan, features[0], start, data, options)
    size = options.batch_size or batch_size_for(len(data.samples), learner.largest_batch)
    epochs = options.epochs or learner.epochs or epochs_for(len(data.samples), size)
    devices = cluster.description(heavy=plan.heavy)
    console.fact("Training", f"up to {epochs} epochs in batches of {size}, on {devices}")
    fitted = Fitted(teacher, originals, isolation, features[-1] if data.test else None, size if plan.heavy else 1024)
    teacher.fit(
        features[0],
        batch_size=size,
        epochs=epochs,
        verbose=0,
        callbacks=[*callbacks, Patience(), TrainingBar(console, plan.heavy and not backend.gpu_capability())],
        validation_data=data.test and (fitted.x_test, data.test.labels),
        validation_batch_size=fitted.test_batch_size,
        **labels,
    )
    return fitted


def _labels(data: Dataset) -> dict[str, Any]:
    """For `fit`: the data's own labels, and the decisions on them. One that names no class now has nothing to teach."""
    samples, confirmed = data.samples, data.training.confirmed
    compared = confirmed & pd.Index(samples.source_labels).isin(data.class_names)
    given = np.where(compared, samples.source_labels, samples.labels)
    return {"y": given, "reviewed": pd.Series(samples.labels)[compared], "trusted": confirmed}


def _first_stage(plan: Plan, x: Any, labels: dict[str, Any], data: Dataset, options: Options) -> keras.Model:
    """A short run that shows nothing and keeps no checkpoint."""
    size, teacher = batch_size_for(len(x)), _teacher(plan, x, None, data, options)[1]
    teacher.fit(x, batch_size=size, epochs=epochs_for(len(x), size), verbose=0, callbacks=[Patience()], **labels)
    with cluster.scope(heavy=True):  # A part of it goes into the second stage.
        return teacher.classifier()


def _teacher(
    plan: Plan, x: Any, start: keras.Model | None, data: Dataset, options: Options
) -> tuple[Learner, JumpTeacher]:
    with cluster.scope(heavy=plan.heavy), hardware.computing_in(plan.precision):
        learner = plan.learner(x, len(data.class_names), options.seed, start)
        chosen: dict[str, Any] = {"preset": options.preset, "class_names": data.class_names, "seed": options.seed}
        teacher = JumpTeacher(learner.backbone, **learner.options | chosen)
        optimizer = keras.optimizers.Adam(learner.learning_rate)
        teacher.compile(optimizer, metrics=["accuracy"], **hardware.compile_options())
    return learner, teacher

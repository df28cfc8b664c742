"""The one interface behind which images, tables and texts become a model."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import scipy.sparse
from keras import layers

from keras_jump import backbones, backend
from keras_jump.engine import surgery
from keras_jump.settings import Settings
from keras_jump.workflow.console import Console
from keras_jump.workflow.features.likeness import Likeness
from keras_jump.workflow.reading.samples import Content, Samples


class Inputs(abc.ABC):
    """What a trained model takes. `run.json` stores it, so that `predict` reads new data as `train` read the old."""

    rows_a_batch = 2048

    @property
    def column_names(self) -> Sequence[str] | None:
        """Those that a table must have, if the model takes one."""
        return None

    @abc.abstractmethod
    def of(self, samples: Samples) -> Any:
        """A dict of columns, an array, or files that decode when they are indexed."""

    def quickest_order(self, raw: Any) -> np.ndarray | None:
        """In which to predict what `of` gave, if that matters."""
        return None

    def beginnings(self, content: Content) -> dict[str, Any]:
        """The column `text` for the files that we write, if the samples have any."""
        return {}

    def notes(self, content: Content) -> list[str]:
        """On what could not be read as the model needs it."""
        return []


@dataclasses.dataclass(frozen=True)
class Learner:
    """What `JumpTeacher` wraps, and how to train it.

    Attributes:
        options: For `JumpTeacher`.
        epochs: `None` leaves them to the size of the data.
    """

    backbone: keras.Model
    learning_rate: float
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    epochs: int | None = None
    largest_batch: int = 128


class Plan(abc.ABC):
    """How one kind of data is trained on. The saved model is the fixed `front`, then what trains.

    Attributes:
        backbone: The name of what gives the features.
        first_stage: A plan to train first, whose classifier `learner` starts from.
        members: Of a learner that is an ensemble.
        heavy: Whether a step takes long enough to be worth showing, and worth sharing among devices.
    """

    inputs: Inputs
    front: keras.Model
    backbone: str
    precision = "float32"
    first_stage: "Plan | None" = None
    members = 8
    heavy = False

    @abc.abstractmethod
    def features(self, samples: Samples, console: Console) -> Any:
        """What the learner takes for these samples."""

    @abc.abstractmethod
    def learner(self, x: Any, num_classes: int, seed: int, start: keras.Model | None) -> Learner:
        """A new learner for the features `x`. `start` is the first stage's classifier."""

    @abc.abstractmethod
    def likeness(self, parts: Sequence[Samples], features: Sequence[Any]) -> Likeness:
        """Of the training samples and any test samples. A plan that has a `first_stage` leaves this to it."""

    def served(self, classifier: keras.Model) -> keras.Model:
        """The whole model, from raw inputs to probabilities."""
        return keras.Model(self.front.input, classifier(self.front.output), name="keras_jump_model")


BODIES = ("linear", "mlp", "embedding")  # For one vector of features. The first has members.
FINE_TUNING_RATE, FINE_TUNING_EPOCHS, FINE_TUNING_BATCH = 2e-5, 6, 32


def vector_learner(body: str, x: Any, num_classes: int, seed: int, members: int, *scaling: keras.Layer) -> Learner:
    """One of `BODIES`, for these features."""
    keras.utils.set_random_seed(seed)
    shape, options = x.shape[1:], dict[str, Any](head_width=128)
    if body == "mlp":
        return Learner(backbones.mlp(shape, dropout=0.3), 2e-3, options)
    if body == "embedding":
        return Learner(keras.Sequential([keras.Input(shape), layers.Dropout(0.5), layers.Dense(64)]), 2e-3, options)
    # Adam moves every weight alike, so a step moves the logits by the sum of a row's features.
    is_sparse = scipy.sparse.issparse(x)
    stack = [keras.Input(shape), *scaling, layers.Identity() if is_sparse else layers.Dropout(0.6)]
    options = {"head_width": 16 if is_sparse or shape[0] > 4096 else 128, "members": members}
    if members == 1:
        options["head"] = layers.Dense(num_classes, kernel_initializer="zeros")
    return Learner(keras.Sequential(stack), 0.03 if is_sparse else 1e-3, options)


def probe_learner(x: Any, num_classes: int, seed: int, members: int) -> Learner:
    """A linear classifier on a frozen network's features."""
    scaling = layers.Normalization(mean=x.mean(axis=0), variance=x.var(axis=0) + 1e-3 * x.var())
    return vector_learner("linear", x, num_classes, seed, members, scaling)


def fine_tuner(pretrained: keras.Model, probe: keras.Model, num_classes: int, **options: Any) -> Learner:
    """Starts from the classifier of a `probe_learner`, so that early gradients do not wreck the features."""
    network, body = surgery.independent_copy(pretrained), probe.layers[1]
    for layer in backend.all_layers(network):
        if isinstance(layer, layers.BatchNormalization):
            layer.trainable = False
    head = layers.Dense(num_classes)
    head.build(body.output_shape)
    head.set_weights([weight * Settings.temperature for weight in probe.layers[-1].get_weights()])
    whole = keras.Sequential([keras.Input(network.input_shape[1:], dtype=network.inputs[0].dtype), network, body])
    options |= {"head": head, "head_width": 128}
    return Learner(whole, FINE_TUNING_RATE, options, FINE_TUNING_EPOCHS, FINE_TUNING_BATCH)

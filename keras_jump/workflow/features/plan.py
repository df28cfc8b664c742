"""The one interface behind which images, tables and texts become a model."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from keras_jump import backbones
from keras_jump.workflow.console import Console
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

    def notes(self, content: Content) -> list[str]:
        """On what could not be read as the model needs it."""
        return []


@dataclasses.dataclass(frozen=True)
class Learner:
    """What `JumpTeacher` wraps, and how to train it.

    Attributes:
        options: For `JumpTeacher`.
        epochs: `None` leaves them to the size of the data.
        slow: Whether a step takes long enough to be worth showing.
    """

    backbone: keras.Model
    learning_rate: float
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    epochs: int | None = None
    largest_batch: int = 128
    slow: bool = False


class Plan(abc.ABC):
    """How one kind of data is trained on. The saved model is the fixed `front`, then what trains.

    Attributes:
        backbone: The name of what gives the features.
        first_stage: A plan to train first, whose classifier `learner` starts from.
    """

    inputs: Inputs
    front: keras.Model
    backbone: str
    precision = "float32"
    first_stage: "Plan | None" = None

    @abc.abstractmethod
    def features(self, samples: Samples, console: Console) -> Any:
        """What the learner takes for these samples."""

    @abc.abstractmethod
    def learner(self, x: Any, num_classes: int, seed: int, start: Learner | None) -> Learner:
        """A new learner for the features `x`. `start` is the first stage's, trained."""

    def served(self, classifier: keras.Model) -> keras.Model:
        """The whole model, from raw inputs to probabilities."""
        return keras.Model(self.front.input, classifier(self.front.output), name="keras_jump_model")


# For vectors: small and noisy enough that they learn the classes well before they can memorise a label.
BODIES = ("linear", "embedding", "mlp")


def vector_learner(body: str, width: int, num_classes: int, seed: int, *scaling: keras.Layer) -> Learner:
    """One of `BODIES`, for vectors of this width."""
    keras.utils.set_random_seed(seed)
    if body == "mlp":
        return Learner(backbones.mlp((width,), dropout=0.3), 2e-3, {"head_width": 128})
    if body == "embedding":
        stack = [keras.Input((width,)), layers.Dropout(0.5), layers.Dense(64)]
        return Learner(keras.Sequential(stack), 2e-3, {"head_width": 128})
    stack = [keras.Input((width,)), *scaling, layers.Dropout(0.6)]
    # A linear model has no symmetry to break, and random weights would only be noise to unlearn.
    head = layers.Dense(num_classes, kernel_initializer="zeros")
    return Learner(keras.Sequential(stack), 1e-3, {"head": head, "head_width": 16 if width > 4096 else 128})

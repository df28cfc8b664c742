"""Tables of numbers and categories, and arrays of vectors: stock Keras layers make one vector of each row."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import layers, ops

from keras_jump import backend
from keras_jump.backend import Tensor
from keras_jump.data.inputs import batches
from keras_jump.workflow.console import Console
from keras_jump.workflow.features.columns import Column
from keras_jump.workflow.features.plan import Inputs, Learner, Plan, vector_learner
from keras_jump.workflow.reading.arrays import Array
from keras_jump.workflow.reading.samples import Content, Samples
from keras_jump.workflow.reading.table import Table

SAMPLE_ROWS = 50_000  # Enough for medians and vocabularies.
PREPROCESSING = {"number": "numbers scaled", "category": "categories one-hot", "text": "text as TF-IDF"}


@dataclasses.dataclass(frozen=True)
class TableInputs(Inputs):
    columns: Sequence[Column]

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def by_key(self) -> dict[str, Column]:
        """By the keys of the model's inputs: the columns' names, as far as Keras allows them."""
        names = [re.sub(r"[^A-Za-z0-9_]", "_", name).lstrip("_") or "column" for name in self.column_names]
        keys = [f"{name}_{place}" if names.count(name) > 1 else name for place, name in enumerate(names)]
        return dict(zip(keys, self.columns, strict=True))

    def of(self, samples: Samples) -> dict[str, np.ndarray]:
        assert isinstance(samples.content, Table)
        return {key: column.values(samples.content) for key, column in self.by_key.items()}

    def notes(self, content: Content) -> list[str]:
        assert isinstance(content, Table)
        return [note for column in self.columns for note in column.notes(content)]


@dataclasses.dataclass(frozen=True)
class VectorInputs(Inputs):
    shape: Sequence[int]

    def of(self, samples: Samples) -> np.ndarray:
        if not isinstance(samples.content, Array) or samples.content.values.shape[1:] != tuple(self.shape):
            raise ValueError(f"This model takes an .npz of samples with the shape {tuple(self.shape)}. Pass one.")
        return samples.content.values


class Tables(Plan):
    """`front` is fitted to the training samples."""

    usual_body = "mlp"

    def __init__(
        self, inputs: TableInputs | VectorInputs, samples: Samples, body: str | None, console: Console
    ) -> None:
        self.inputs, self.backbone = inputs, body or self.usual_body
        self.samples = samples
        self.values: Any = inputs.of(samples)
        if isinstance(inputs, TableInputs):
            self.front, kinds = self._table_front(inputs), {column.kind for column in inputs.columns}
        else:
            self.front, kinds = _array_front(inputs.of(samples)), {"number"}
        console.fact("Preprocessing", ", ".join(text for kind, text in PREPROCESSING.items() if kind in kinds))
        console.fact("Backbone", f"{self.backbone}, on {self.front.output_shape[1]:,} features")

    def features(self, samples: Samples, console: Console) -> Any:
        values = self.values if samples is self.samples else self.inputs.of(samples)
        return self.joined(map(self.front.predict_on_batch, batches(values, len(samples), self.inputs.rows_a_batch)))

    def learner(self, x: Any, num_classes: int, seed: int, start: Learner | None) -> Learner:
        return vector_learner(self.backbone, x.shape[1], num_classes, seed)

    def joined(self, parts: Iterator[np.ndarray]) -> Any:
        return np.concatenate(list(parts))

    def encoded(self, column: Column, strings: Tensor, sample: np.ndarray) -> Tensor:
        """The features of a column that does not hold numbers."""
        return ops.cast(
            layers.StringLookup(vocabulary=list(column.categories), output_mode="one_hot")(strings), "float32"
        )

    def _table_front(self, table: TableInputs) -> keras.Model:
        if not backend.TAKES_STRINGS and any(column.kind != "number" for column in table.columns):
            raise ValueError(
                "A model with columns of text or categories needs TensorFlow. Set KERAS_BACKEND=tensorflow."
            )
        inputs, parts, numeric = {}, [], []
        for key, column in table.by_key.items():
            inputs[key] = keras.Input((), dtype="float32" if column.kind == "number" else "string", name=key)
            if column.kind == "number":
                numeric.append(key)
            else:
                parts.append(self.encoded(column, inputs[key], _sample(self.values[key])))
        if numeric:
            matrix = np.column_stack([_sample(self.values[key]) for key in numeric])
            parts.append(_scaled(ops.stack([inputs[key] for key in numeric], axis=1), matrix))
        return keras.Model(inputs, ops.concatenate(parts, axis=1), name="preprocessing")


def _array_front(x: np.ndarray) -> keras.Model:
    inputs, sample = keras.Input(x.shape[1:]), _sample(x).astype("float32")
    return keras.Model(inputs, _scaled(layers.Flatten()(inputs), sample.reshape(len(sample), -1)), name="preprocessing")


def _sample(values: np.ndarray) -> np.ndarray:
    return values[:: 1 + len(values) // SAMPLE_ROWS]


def _scaled(numbers: Tensor, sample: np.ndarray) -> Tensor:
    """Centres on the median, and draws in long tails and outliers. Being missing is a feature of its own."""
    table = pd.DataFrame(np.where(np.isfinite(sample), sample, np.nan), dtype="float64")
    centre = table.median().fillna(0)
    distances = (table - centre).abs()
    spread = distances.quantile(0.68).where(lambda usual: usual > 0, distances.where(distances > 0).median()).fillna(1)
    present = ops.isfinite(numbers)
    scaled = layers.Rescaling((1 / spread).tolist(), (-centre / spread).tolist())(numbers)
    features = ops.where(present, ops.arcsinh(scaled), 0.0)
    if not len(gappy := np.flatnonzero(table.isna().any())):
        return features
    return ops.concatenate([features, 1 - ops.take(ops.cast(present, "float32"), gappy.tolist(), axis=1)], axis=1)

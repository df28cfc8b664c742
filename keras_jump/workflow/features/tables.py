"""Tables of numbers, dates, categories and text, and arrays of vectors."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
import scipy.sparse
from keras import layers, ops

from keras_jump import backend
from keras_jump.backend import Tensor
from keras_jump.data.inputs import batches
from keras_jump.workflow.console import Console
from keras_jump.workflow.features import numbers, texts
from keras_jump.workflow.features.columns import Column
from keras_jump.workflow.features.likeness import Likeness, Vectors, of_texts, stacked, without_coincidences
from keras_jump.workflow.features.plan import Inputs, Learner, Plan, vector_learner
from keras_jump.workflow.reading.arrays import Array
from keras_jump.workflow.reading.names import as_text, tidy
from keras_jump.workflow.reading.samples import Content, Samples
from keras_jump.workflow.reading.table import Table, column_named

SAMPLE_ROWS = 50_000  # Enough for medians and vocabularies.
PREPROCESSING = {
    "number": "numbers scaled",
    "date": "dates as their place in time, week and year",
    "category": "categories one-hot",
    "text": "text as TF-IDF",
}
BEGINNING = 80  # Letters of a text that the files show.
WIDE = 1000  # Categories, past which one-hot features are kept sparse.


@dataclasses.dataclass(frozen=True)
class TableInputs(Inputs):
    columns: Sequence[Column]
    keys: Sequence[str] = ()  # Those of a stored model.

    @property
    def rows_a_batch(self) -> int:  # type: ignore[override]
        return 64 if any(column.kind == "text" for column in self.columns) else Inputs.rows_a_batch

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def by_key(self) -> dict[str, Column]:
        """By the keys of the model's inputs: the columns' names, as far as Keras allows them."""
        names = [re.sub(r"[^A-Za-z0-9_]", "_", name).lstrip("_") or "column" for name in self.column_names]
        uses = collections.Counter(map(str.lower, names))  # A SavedModel does not tell letter cases apart.
        keys = [f"{name}_{place}" if uses[name.lower()] > 1 else name for place, name in enumerate(names)]
        return dict(zip(self.keys or keys, self.columns, strict=True))

    def of(self, samples: Samples) -> dict[str, np.ndarray]:
        assert isinstance(samples.content, Table)
        for name in self.column_names:
            column_named(name, samples.content.cells, "The test set")  # Only that may lack one.
        return {key: column.values(samples.content) for key, column in self.by_key.items()}

    def quickest_order(self, raw: Any) -> np.ndarray | None:
        """An encoder takes as long for each text as for the longest in its batch."""
        lengths = [list(map(len, raw[key])) for key, column in self.by_key.items() if column.kind == "text"]
        return np.argsort(np.sum(lengths, axis=0), kind="stable") if lengths else None

    def beginnings(self, content: Content) -> dict[str, Any]:
        assert isinstance(content, Table)
        if not (names := [column.name for column in self.columns if column.kind == "text"]):
            return {}
        text = as_text(content.cells[names[0]])
        return {"text": text.str[: 2 * BEGINNING].map(tidy).str[:BEGINNING].to_numpy(object)}

    def notes(self, content: Content) -> list[str]:
        assert isinstance(content, Table)
        notes = (note for column in self.columns for note in (*column.unread(content), *column.unfamiliar(content)))
        return list(dict.fromkeys(notes))


@dataclasses.dataclass(frozen=True)
class VectorInputs(Inputs):
    shape: Sequence[int]

    def of(self, samples: Samples) -> np.ndarray:
        if not isinstance(samples.content, Array) or samples.content.values.shape[1:] != tuple(self.shape):
            raise ValueError(f"This model takes an .npz of samples with the shape {tuple(self.shape)}. Pass one.")
        return samples.content.values


class Tables(Plan):
    """What the plans for rows share. `front` is fitted to the training samples.

    Attributes:
        raw: The model's inputs.
        sample: Their values, for some of the training samples.
    """

    def __init__(self, inputs: TableInputs | VectorInputs, samples: Samples, backbone: str, console: Console) -> None:
        self.inputs, self.backbone, self.samples = inputs, backbone, samples
        self.values: Any = inputs.of(samples)
        self.sample = keras.tree.map_structure(lambda values: values[:: 1 + len(values) // SAMPLE_ROWS], self.values)
        self.columns = inputs.by_key if isinstance(inputs, TableInputs) else {}
        if not backend.TAKES_STRINGS and not all(column.is_numeric for column in self.columns.values()):
            raise ValueError(
                "A model with columns of text or categories needs TensorFlow. Set KERAS_BACKEND=tensorflow."
            )
        self.raw: Any = {
            key: keras.Input((), dtype="float32" if column.is_numeric else "string", name=key)
            for key, column in self.columns.items()
        }
        if isinstance(inputs, VectorInputs):
            self.raw = keras.Input(inputs.shape)
        kinds = {column.kind for column in self.columns.values()} or {"number"}
        console.fact("Preprocessing", ", ".join(text for kind, text in PREPROCESSING.items() if kind in kinds))

    def keys_of(self, *kinds: str) -> list[str]:
        return [key for key, column in self.columns.items() if column.kind in kinds]

    def scaled_numbers(self) -> Tensor | None:
        """`(batch, features)` for all numbers and dates, if there are any."""
        if not self.columns:
            return numbers.scaled(layers.Flatten()(self.raw), self.sample.reshape(len(self.sample), -1))
        if not (keys := self.keys_of("number", "date")):
            return None
        joined = ops.stack([self.raw[key] for key in keys], axis=1)
        sample = np.column_stack([self.sample[key] for key in keys])
        if dated := [keys.index(key) for key in self.keys_of("date")]:
            calendar = numbers.calendar(len(dated))
            joined = ops.concatenate([joined, calendar(ops.take(joined, dated, axis=1))], axis=1)
            sample = np.hstack([sample, ops.convert_to_numpy(calendar(sample[:, dated]))])
        return numbers.scaled(joined, sample)

    def values_of(self, samples: Samples) -> Any:
        return self.values if samples is self.samples else self.inputs.of(samples)

    def likeness(self, parts: Sequence[Samples], features: Sequence[Any]) -> Likeness:
        values, (topics, looks) = stacked(list(map(self.values_of, parts))), self.vectors(stacked(features))
        if not self.columns:
            return Likeness(without_coincidences(pd.DataFrame(values.reshape(len(values), -1))), topics, looks=looks)
        cells, keys = pd.DataFrame(values), self.keys_of("text")
        if not keys:
            return Likeness(without_coincidences(cells), topics)
        text = np.array([" ".join(" | ".join(row).split()) for row in zip(*map(values.get, keys), strict=True)], object)
        return of_texts(text, cells.drop(columns=keys), topics, looks)

    def vectors(self, x: Any) -> tuple[Vectors, Vectors]:
        """From the learner's features, the `topics` and the `looks` of a `Likeness`."""
        return x, x

    def computed(self, model: keras.Model, values: Any, sparse: Sequence[str]) -> dict[str, Any]:
        """The named outputs of a model on `raw`, of which those that are mostly zeros are kept `sparse`."""
        parts: dict[str, list[Any]] = {name: [] for name in model.output}
        for batch in batches(values, len(keras.tree.flatten(values)[0]), self.inputs.rows_a_batch):
            for name, part in model.predict_on_batch(batch).items():
                parts[name].append(_sparse(part) if name in sparse else part)
        return {name: (scipy.sparse.vstack if name in sparse else np.concatenate)(own) for name, own in parts.items()}


def _sparse(rows: np.ndarray) -> Any:
    """Several times as quick as SciPy's own conversion, which looks for the nonzero floats in two dimensions."""
    places = np.flatnonzero(rows != 0)
    return scipy.sparse.csr_array((rows.ravel()[places], np.divmod(places, rows.shape[1])), rows.shape)


class OneVector(Tables):
    """All of a row's features side by side, for one of `BODIES`."""

    def __init__(self, inputs: TableInputs | VectorInputs, samples: Samples, backbone: str, console: Console) -> None:
        super().__init__(inputs, samples, backbone, console)
        parts = [*map(self._encoded, self.keys_of("category", "text")), self.scaled_numbers()]
        vector = ops.concatenate([part for part in parts if part is not None], axis=1)
        self.front = keras.Model(self.raw, vector, name="preprocessing")
        self.named = keras.Model(self.raw, {"x": vector})
        console.fact("Backbone", f"{backbone}, on {vector.shape[1]:,} features")

    def _encoded(self, key: str) -> Tensor:
        if (column := self.columns[key]).kind == "text":
            return texts.plain_words(self.raw[key], self.sample[key])
        lookup = layers.StringLookup(vocabulary=list(column.categories), output_mode="one_hot")
        return ops.cast(lookup(self.raw[key]), "float32")

    def features(self, samples: Samples, console: Console) -> Any:
        is_sparse = any(column.kind == "text" or len(column.categories) > WIDE for column in self.columns.values())
        return self.computed(self.named, self.values_of(samples), ["x"] if is_sparse else [])["x"]

    def learner(self, x: Any, num_classes: int, seed: int, start: keras.Model | None) -> Learner:
        return vector_learner(self.backbone, x, num_classes, seed, self.members)

"""Stock Keras layers that turn a table's columns into one vector a row."""

import re
from collections.abc import Mapping, Sequence

import keras
import numpy as np
import pandas as pd
from keras import layers, ops

from keras_jump.backend import Tensor
from keras_jump.workflow.columns import Column

MOST_TERMS = 10_000
SAMPLE_ROWS = 50_000  # Enough for medians and vocabularies.


def input_names(columns: Sequence[Column]) -> list[str]:
    """The keys of the model's inputs: the columns' names, as far as Keras allows them."""
    names = [re.sub(r"[^A-Za-z0-9_]", "_", column.name).lstrip("_") or "column" for column in columns]
    return [f"{name}_{place}" if names.count(name) > 1 else name for place, name in enumerate(names)]


def table_front(columns: Sequence[Column], values: Mapping[str, np.ndarray]) -> keras.Model:
    """A model from a dict of columns to features, fitted to `values`."""
    if keras.backend.backend() != "tensorflow" and any(column.kind != "number" for column in columns):
        raise ValueError("A model with columns of text or categories needs TensorFlow. Set KERAS_BACKEND=tensorflow.")
    inputs, parts, numeric = {}, [], []
    for name, column in zip(input_names(columns), columns, strict=True):
        inputs[name] = keras.Input((), dtype="float32" if column.kind == "number" else "string", name=name)
        if column.kind == "number":
            numeric.append(name)
        elif column.kind == "text":
            parts.append(_terms(inputs[name], _sample(values[name])))
        else:
            lookup = layers.StringLookup(vocabulary=list(column.categories), output_mode="one_hot")
            parts.append(ops.cast(lookup(inputs[name]), "float32"))
    if numeric:
        matrix = np.column_stack([_sample(values[name]) for name in numeric])
        parts.append(_scaled(ops.stack([inputs[name] for name in numeric], axis=1), matrix))
    return keras.Model(inputs, ops.concatenate(parts, axis=1), name="preprocessing")


def array_front(x: np.ndarray) -> keras.Model:
    """The same, for rows of numbers."""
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


def _terms(text: Tensor, sample: np.ndarray) -> Tensor:
    """TF-IDF of the words that occur in two rows or more, at unit length. Unspaced scripts use pairs of letters."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    rows = pd.Series(sample)
    unspaced = rows.str.len().sum() > 15 * (rows.str.count(" ").sum() + len(rows))
    splitting = {"split": "character", "ngrams": 2} if unspaced else {}
    every = layers.TextVectorization(ragged=True, **splitting)
    every.adapt(sample, batch_size=4096)
    terms = every.get_vocabulary()
    counter = TfidfVectorizer(analyzer=list, min_df=min(2, len(sample) // 50 + 1), max_features=MOST_TERMS)
    counter.fit(
        [*every(sample).to_list(), [1], [1]]
    )  # Two rows of the unknown term keep the vocabulary from being empty.
    weight_of = {
        terms[int(term)]: weight for term, weight in zip(counter.get_feature_names_out(), counter.idf_, strict=True)
    }
    weight_of = {terms[1]: 0.0} | {term: weight for term, weight in weight_of.items() if term != terms[1]}
    vectors = layers.TextVectorization(
        output_mode="tf_idf", vocabulary=list(weight_of), idf_weights=list(weight_of.values()), **splitting
    )
    return layers.UnitNormalization()(vectors(text))

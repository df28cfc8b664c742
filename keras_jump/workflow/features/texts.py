"""Tables that have columns of text."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from keras import layers

from keras_jump.backend import Tensor
from keras_jump.workflow.features.columns import Column
from keras_jump.workflow.features.tables import Tables

MOST_TERMS = 10_000


class Texts(Tables):
    """The features are mostly zeros, and kept sparse."""

    usual_body = "embedding"

    def joined(self, parts: Iterator[np.ndarray]) -> Any:
        return scipy.sparse.vstack([scipy.sparse.csr_array(part) for part in parts])

    def encoded(self, column: Column, strings: Tensor, sample: np.ndarray) -> Tensor:
        return _terms(strings, sample) if column.kind == "text" else super().encoded(column, strings, sample)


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

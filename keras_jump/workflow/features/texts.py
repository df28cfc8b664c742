"""TF-IDF of a column of text, in stock Keras layers."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from keras import layers, ops

from keras_jump.backend import Tensor

PLAIN_TERMS = 10_000
SAMPLE_LETTERS = 3_000_000  # Enough to find the common pieces of words.


def plain_words(text: Tensor, sample: np.ndarray) -> Tensor:
    """Of single words, for a single network. Unspaced scripts use pairs of letters."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    splitting = {"split": "character", "ngrams": 2} if _is_unspaced(sample) else {}
    every = layers.TextVectorization(ragged=True, **splitting)
    every.adapt(sample, batch_size=4096)
    terms = every.get_vocabulary()
    counter = TfidfVectorizer(analyzer=list, min_df=_fewest_rows(sample), max_features=PLAIN_TERMS)
    # Two rows of the unknown term keep the vocabulary from being empty.
    counter.fit([*every(sample).to_list(), [1], [1]])
    weight_of = {
        terms[int(term)]: weight for term, weight in zip(counter.get_feature_names_out(), counter.idf_, strict=True)
    }
    weight_of = {terms[1]: 0.0} | {term: weight for term, weight in weight_of.items() if term != terms[1]}
    vectors = layers.TextVectorization(
        output_mode="tf_idf", vocabulary=list(weight_of), idf_weights=list(weight_of.values()), **splitting
    )
    return layers.UnitNormalization()(vectors(text))


def words(text: Tensor, sample: np.ndarray, most: int) -> Tensor:
    """Of words and of pairs of them, the commonest first. In unspaced scripts a letter is a word."""
    return _weighted(text, sample, most, split="character" if _is_unspaced(sample) else "whitespace", ngrams=(1, 2))


def pieces(text: Tensor, sample: np.ndarray, most: int) -> Tensor:
    """Of runs of three and four letters, which survive endings, compounds and misspellings."""
    some = sample[:: 1 + sum(map(len, sample)) // SAMPLE_LETTERS]
    return _weighted(text, some, most, split="character", ngrams=(3, 4))


def _weighted(text: Tensor, sample: np.ndarray, most: int, **splitting: Any) -> Tensor:
    """The log of each term's count, times the log of its rarity, at unit length."""
    every = layers.TextVectorization(8 * most, ragged=True, **splitting)
    every.adapt(sample, batch_size=4096)
    found, terms = every(sample), np.array(every.get_vocabulary(), object)
    places = np.asarray(found.values), np.asarray(found.row_splits)
    occurrences = scipy.sparse.csr_array((np.ones(len(places[0]), bool), *places), (len(sample), len(terms)), copy=True)
    occurrences.sum_duplicates()
    rows_with = np.bincount(occurrences.indices, minlength=len(terms))
    rows_with[:2] = 0  # The padding, and the unknown term.
    kept = np.argsort(-rows_with, kind="stable")[: min(most, np.count_nonzero(rows_with >= _fewest_rows(sample)))]
    # No text splits into a term of three spaces, and that keeps the vocabulary from being empty.
    counts = layers.TextVectorization(output_mode="count", vocabulary=[*terms[kept], "_ _ _ _ _"], **splitting)(text)
    rarity = np.r_[0, 1 + np.log((1 + len(sample)) / (1 + rows_with[kept])), 0].round(3)
    return layers.UnitNormalization()(layers.Rescaling(rarity.tolist())(ops.log1p(ops.cast(counts, "float32"))))


def _is_unspaced(sample: np.ndarray) -> bool:
    rows = pd.Series(sample)
    return bool(rows.str.len().sum() > 15 * (rows.str.count(" ").sum() + len(rows)))


def _fewest_rows(sample: np.ndarray) -> int:
    """In which a term must occur."""
    return min(2, len(sample) // 50 + 1)

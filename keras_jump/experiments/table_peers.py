"""The models that people usually fit to a table or to texts, on the columns that `train` would use."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OrdinalEncoder, normalize

from keras_jump.workflow.console import Console
from keras_jump.workflow.features import encoders
from keras_jump.workflow.features.choosing import used_columns
from keras_jump.workflow.features.tables import TableInputs
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.samples import Samples

Peer = tuple[Any, Any, Callable[[], Any]]  # The training and test features, and what makes a new model.
logistic_regression = functools.partial(LogisticRegression, C=10, max_iter=300)


def _cells(train: Samples, test: Samples, options: Options) -> tuple[pd.DataFrame, pd.Series]:
    """The rows of both, and each column's kind."""
    inputs = TableInputs(used_columns(train, options, Console(False)))
    cells = pd.concat([pd.DataFrame(inputs.of(part)) for part in (train, test)], ignore_index=True)
    return cells, pd.Series({key: column.kind for key, column in inputs.by_key.items()})


def _trees(train: Samples, test: Samples, options: Options, *, light: bool = False) -> Peer:
    """With the library's defaults, and its own handling of categories and of missing numbers."""
    cells, kinds = _cells(train, test, options)
    cells, are_named = cells.loc[:, kinds != "text"].copy(), (kinds[kinds != "text"] == "category").to_numpy()
    if cells.empty:
        raise ValueError("Trees need columns of numbers or categories. For text, use the method `usual`.")
    if named := list(cells.columns[are_named]):
        cells[named] = OrdinalEncoder(max_categories=255).fit_transform(cells[named])
    x, size = cells.to_numpy("float64"), len(train)
    if not light:
        make = functools.partial(
            HistGradientBoostingClassifier, categorical_features=are_named, random_state=options.seed
        )
        return x[:size], x[size:], make
    lightgbm, places = importlib.import_module("lightgbm"), np.flatnonzero(are_named).tolist()

    def make_light() -> Any:
        model = lightgbm.LGBMClassifier(verbose=-1, random_state=options.seed)
        model.fit = functools.partial(model.fit, categorical_feature=places)
        return model

    return x[:size], x[size:], make_light


def _texts(train: Samples, test: Samples, options: Options, *views: str) -> Peer:
    """Logistic regression on these views of the text, side by side."""
    cells, kinds = _cells(train, test, options)
    if not (kinds == "text").any():
        raise ValueError("This method needs a column of text. For other tables, use the method `usual`.")
    text, size, parts = cells.loc[:, kinds == "text"].agg(" ".join, axis=1).to_numpy(object), len(train), []
    for view in views:
        if view == "meaning":
            parts.append(normalize(encoders.Encoder(encoders.MINI_LM).features(text, Console(False))))
        else:
            terms = {"analyzer": "char_wb", "ngram_range": (3, 4)} if view == "pieces" else {"ngram_range": (1, 2)}
            parts.append(TfidfVectorizer(sublinear_tf=True, min_df=2, **terms).fit(text[:size]).transform(text))
    x = scipy.sparse.hstack(list(map(scipy.sparse.csr_array, parts)), "csr")
    return x[:size], x[size:], logistic_regression


def _usual(train: Samples, test: Samples, options: Options) -> Peer:
    """Boosted trees, or where there is only text, TF-IDF."""
    only_text = all(column.kind == "text" for column in used_columns(train, options, Console(False)))
    return _texts(train, test, options, "words") if only_text else _trees(train, test, options)


PEERS: dict[str, Callable[[Samples, Samples, Options], Peer]] = {
    "usual": _usual,
    "lightgbm": functools.partial(_trees, light=True),
    "encoder": lambda *given: _texts(*given, "meaning"),
    "encoder-and-tf-idf": lambda *given: _texts(*given, "words", "pieces", "meaning"),
}

"""What the samples are compared by, to find copies and off-topic ones. The test samples follow the training ones."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from keras_jump.data.images import SKETCH_SIDE

type Vectors = Any  # `(samples, features)`, dense or sparse.
OF_CONTRAST = 0.15  # By which a copy of an image may differ from it.
SHARED_TEXT = 0.9
CHANCE_OF_A_TWIN = 0.01


@dataclasses.dataclass(frozen=True)
class Likeness:
    """Each has a row for every sample.

    Attributes:
        contents: Equal for exact copies.
        topics: Near each other for samples of one kind.
        by_angle: Whether only the directions of `topics` count.
        looks: Near each other for a sample and its altered copies, if there can be any.
        confirms: Which of some `(pairs, 2)` rows, that are near in `looks`, are alike in themselves too.
        nearer: How much nearer than a sample's tenth neighbour a copy must be.
    """

    contents: np.ndarray
    topics: Vectors
    by_angle: bool = False
    looks: Vectors | None = None
    confirms: Callable[[np.ndarray], np.ndarray] | None = None
    nearer: float = 1 / 3


def of_images(contents: np.ndarray, sketches: np.ndarray) -> Likeness:
    def confirms(pairs: np.ndarray) -> np.ndarray:
        """Nearly blank images are near each other without being copies."""
        first, second = sketches[pairs.T].astype("float32")
        contrast = SKETCH_SIDE * first[:, : SKETCH_SIDE**2].std(axis=1)
        return np.asarray(np.linalg.norm(first - second, axis=1) <= OF_CONTRAST * contrast)

    return Likeness(contents, sketches, looks=sketches, confirms=confirms)


def of_texts(texts: np.ndarray, rest: pd.DataFrame, topics: Vectors, looks: Vectors) -> Likeness:
    """`rest` are the cells beside the texts, which copies must share."""
    others = _hashes(rest) if len(rest.columns) else np.zeros(len(texts))

    def confirms(pairs: np.ndarray) -> np.ndarray:
        """The features lack the rare words."""
        return np.array([others[a] == others[b] and _shared(texts[a], texts[b]) >= SHARED_TEXT for a, b in pairs], bool)

    contents = _hashes(pd.DataFrame({"text": texts, "others": others}))
    return Likeness(contents, topics, rest.empty, looks, confirms, nearer=1 / 2)


def _shared(*texts: str) -> float:
    """The share of their runs of three letters that two texts have in common."""
    first, second = ({text[start : start + 3] for start in range(max(1, len(text) - 2))} for text in texts)
    return 2 * len(first & second) / (len(first) + len(second))


def stacked(parts: Sequence[Any]) -> Any:
    """The rows of several arrays, or of several dicts of arrays, one under the other."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], dict):
        return {name: stacked([part[name] for part in parts]) for name in parts[0]}
    return scipy.sparse.vstack(parts, "csr") if scipy.sparse.issparse(parts[0]) else np.concatenate(parts)


def side_by_side(blocks: Sequence[Vectors]) -> Vectors:
    if len(blocks) == 1:
        return blocks[0]
    if any(map(scipy.sparse.issparse, blocks)):
        return scipy.sparse.hstack(list(map(scipy.sparse.csr_array, blocks)), "csr")
    return np.hstack(blocks)


def _hashes(cells: pd.DataFrame) -> np.ndarray:
    return pd.util.hash_pandas_object(cells, index=False).to_numpy()


def without_coincidences(cells: pd.DataFrame) -> np.ndarray:
    """Equal for rows that are, unless their values are so common that some other row was likely to have them all."""
    contents = pd.factorize(_hashes(cells))[0]
    if (distinct := cells[~pd.Index(contents).duplicated()]).shape == cells.shape:
        return contents
    log_twins = np.full(len(distinct), np.log(len(cells)))
    for name in distinct:
        values = pd.factorize(distinct[name], use_na_sentinel=False)[0]
        log_twins += np.log((np.bincount(values)[values] - 0.5) / len(distinct))  # A row does not count for itself.
    return np.where(log_twins[contents] < np.log(CHANCE_OF_A_TWIN), contents, -1 - np.arange(len(cells)))

"""Finds the samples that are copies of each other. docs/review.md explains the rule."""

import numpy as np
import pandas as pd
import scipy.sparse.csgraph

from keras_jump.workflow.features.likeness import Likeness
from keras_jump.workflow.review.neighbours import narrowed, nearest, neighbourhoods

WIDTH, NEIGHBOURS = 192, 10
BY_CHANCE = 1e-4  # That a sample has so near a neighbour. In few dimensions that is the stricter bound.


def originals(likeness: Likeness) -> np.ndarray:
    """For each sample, the first one that it is a copy of, or else itself."""
    _, distinct, places = np.unique(likeness.contents, return_index=True, return_inverse=True)
    if likeness.looks is None:
        return distinct[places]
    pairs = _close_pairs(narrowed(likeness.looks, WIDTH)[distinct], likeness.nearer)
    if likeness.confirms:
        pairs = pairs[likeness.confirms(distinct[pairs])]
    links = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(distinct),) * 2)
    sets = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
    return np.asarray(pd.Series(distinct).groupby(sets).transform("min"))[places]


def as_groups(originals: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For `fit`: the copies that may owe their label to each other.

    What repeats very often, such as "thanks", is a usual case, and its judge must have met it. And where many copies
    disagree, each was labelled by itself, so that the others are fair evidence on it.
    """
    rows, many = np.arange(len(originals)), np.sqrt(len(originals))
    if np.count_nonzero(disagree(originals, labels) & (originals == rows)) > many:
        return rows
    return np.where(np.bincount(originals)[originals] > many, rows, originals)


def disagree(originals: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether each sample's copies have more than one label among them."""
    named = pd.Series(labels, dtype=object).where(labels != "")
    return np.asarray(named.groupby(originals).transform("nunique") > 1)


def _close_pairs(vectors: np.ndarray, ratio: float) -> np.ndarray:
    """`(pairs, 2)` rows that are far nearer to each other than either is to its other neighbours."""
    searches = [
        (rows, *nearest(vectors[rows], NEIGHBOURS)) for rows in neighbourhoods(vectors) if len(rows) > NEIGHBOURS
    ]
    if not searches:
        return np.zeros((0, 2), "int64")
    own = np.concatenate([rows for rows, _, _ in searches])
    distances = np.concatenate([found for _, found, _ in searches])
    others = np.concatenate([rows[places] for rows, _, places in searches])
    reach = np.full(len(vectors), np.inf)
    np.minimum.at(reach, own, distances[:, -1])
    # In `d` dimensions, twice as many neighbours lie 2 ** (1 / d) times as far away.
    growth = np.median(np.log((distances[:, -1] + 1e-9) / (distances[:, NEIGHBOURS // 2 - 1] + 1e-9))) / np.log(2)
    ratio = min(ratio, (BY_CHANCE / NEIGHBOURS) ** growth)
    first, second = np.nonzero(distances <= ratio * np.minimum(reach[own][:, None], reach[others]))
    return np.unique(np.sort(np.column_stack([own[first], others[first, second]])), axis=0)

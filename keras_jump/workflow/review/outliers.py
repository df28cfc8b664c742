"""Finds the samples that seem to belong to no class. docs/review.md explains the rule."""

import numpy as np
import scipy.stats

from keras_jump.selection.estimating import spread
from keras_jump.workflow.features.likeness import Likeness
from keras_jump.workflow.review.neighbours import narrowed, nearest

WIDTH, MOST_COMPARED, CHUNK = 768, 2000, 20_000
# A lone sample stands out best from its near neighbours, but a few of a kind are each other's.
NEAR, FAR = 10, 40
FEWEST = 30
LEAST_SPREAD = 0.1  # Of the distances' logs. Where all are nearly equal, a tenth more is still not far.
MOST_SURPRISE = 1.0  # In nats, so that a wrong label alone never makes a sample off-topic.
THRESHOLD = 3.0


def isolation(likeness: Likeness, originals: np.ndarray) -> np.ndarray:
    """By how many standard deviations each sample is further from its neighbours than usual. Copies count once."""
    from sklearn.preprocessing import normalize

    def vectors(rows: np.ndarray) -> np.ndarray:
        dense = narrowed(likeness.topics[rows], WIDTH)
        return normalize(dense) if likeness.by_angle else dense

    distinct, places = np.unique(originals, return_inverse=True)
    if len(distinct) < FEWEST:  # Too few to say what is usual.
        return np.zeros(len(originals))
    among = vectors(compared := distinct[spread(len(distinct), MOST_COMPARED)])
    rank, parts = min(FAR, len(distinct) // 10), []
    for rows in np.split(distinct, range(CHUNK, len(distinct), CHUNK)):
        found = nearest(among, rank + 1, vectors(rows))[0]
        found = np.where(np.isin(rows, compared)[:, None], found[:, 1:], found[:, :-1])  # Without the sample itself.
        parts.append([found[:, :NEAR].mean(1), found[:, -1]])
    return np.asarray(np.max([_deviations(far, likeness.by_angle) for far in np.hstack(parts)], axis=0)[places])


def _deviations(far: np.ndarray, by_angle: bool) -> np.ndarray:
    if by_angle:  # Cosine distances crowd below 1, and their odds do not.
        far = (far**2 / 2) / (1 - far**2 / 2).clip(1e-3)
    if not (is_apart := far > 1e-3 * far.mean()).any():  # The others are values that many rows have.
        return np.zeros(len(far))
    logs = np.log(far.clip(1e-12))
    deviation = max(scipy.stats.iqr(logs[is_apart], scale="normal"), LEAST_SPREAD)
    return np.asarray((logs - np.median(logs[is_apart])) / deviation)


def are_off_topic(isolation: np.ndarray, beliefs: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """An unusual sample still looks like its class. An off-topic one's label is no likelier than any sample's.

    Args:
        beliefs: In each sample's label, of a model that it did not teach.
        shares: Of all samples, that have this label.
    """
    return np.asarray(isolation - np.log(beliefs / shares + np.exp(-MOST_SURPRISE)) > THRESHOLD)

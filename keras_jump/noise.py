"""Label noise for experiments. Every function returns new labels and leaves the given ones alone."""

from collections.abc import Mapping

import numpy as np
import scipy.stats
from numpy.typing import ArrayLike

CLASS_MAPS: dict[str, dict[int, int]] = {
    "cifar10": {9: 1, 2: 0, 4: 7, 3: 5, 5: 3},
    "mnist": {7: 1, 2: 7, 3: 8, 5: 6, 6: 5},
    "fashion_mnist": {9: 7, 7: 5, 2: 6, 3: 4, 4: 3},
    "fashion_mnist_xia": {0: 6, 2: 4, 5: 7, 7: 5},
    "cifar100": {c: (c + 1) % 100 for c in range(100)},
    "cifar100_blocks": {c: c - c % 5 + (c + 1) % 5 for c in range(100)},
}


def symmetric(labels: ArrayLike, rate: float, *, num_classes: int | None = None, seed: int | None = None) -> np.ndarray:
    """Redraws a share `rate` of the labels over all classes, so `rate * (1 - 1 / C)` end up wrong."""
    clean, num_classes = _checked(labels, rate, num_classes)
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(clean.size)[: round(rate * clean.size)]
    noisy = clean.copy()
    noisy.flat[chosen] = rng.integers(num_classes, size=len(chosen))
    return noisy


def asymmetric(
    labels: ArrayLike, rate: float, mapping: str | Mapping[int, int], *, seed: int | None = None
) -> np.ndarray:
    """Flips each label that `mapping` lists to its target, with probability `rate`.

    `mapping` is a name in `CLASS_MAPS`, or your own `{true class: wrong class}`.
    """
    clean, num_classes = _checked(labels, rate, None)
    if isinstance(mapping, str):
        if mapping not in CLASS_MAPS:
            raise ValueError(f"`mapping` must be a dict or one of {list(CLASS_MAPS)}. Received: mapping={mapping!r}")
        mapping = CLASS_MAPS[mapping]
    targets = np.array([mapping.get(c, c) for c in range(num_classes)])
    return np.where(np.random.default_rng(seed).random(clean.shape) < rate, targets[clean], clean)


def pairflip(labels: ArrayLike, rate: float, *, num_classes: int | None = None, seed: int | None = None) -> np.ndarray:
    """Flips each label to the next class, and the last to the first, with probability `rate`."""
    clean, num_classes = _checked(labels, rate, num_classes)
    return asymmetric(clean, rate, {c: (c + 1) % num_classes for c in range(num_classes)}, seed=seed)


def instance_dependent(
    x: ArrayLike, labels: ArrayLike, rate: float, *, num_classes: int | None = None, seed: int | None = None
) -> np.ndarray:
    """Flips labels to a class that depends on the input, as in Xia et al. (2020).

    Each sample flips with its own probability, drawn around `rate` with deviation 0.1. Its
    new label is drawn from a random linear function of its channel-standardised input.
    """
    clean, num_classes = _checked(labels, rate, num_classes)
    inputs, flat = np.asarray(x), clean.ravel()
    if len(inputs) != len(flat):
        raise ValueError(f"`x` has {len(inputs)} rows and `labels` has {len(flat)}. They must match.")
    if rate == 0:
        return clean
    rng = np.random.default_rng(seed)
    flip_rates = scipy.stats.truncnorm.rvs(-rate / 0.1, (1 - rate) / 0.1, rate, 0.1, len(flat), random_state=rng)
    flips = rng.random(len(flat)) < flip_rates
    sample = inputs[:: max(1, len(inputs) // 5000)].astype("float32")
    axes = None if inputs.ndim == 3 else tuple(range(inputs.ndim - 1))
    mean, deviation = sample.mean(axes), np.maximum(sample.std(axes), 1e-6)
    noisy = flat.copy()
    for true_class in range(num_classes):
        rows = np.flatnonzero(flips & (flat == true_class))
        projection = rng.standard_normal((inputs[0].size, num_classes), "float32")
        scores = ((inputs[rows] - mean) / deviation).reshape(len(rows), len(projection)) @ projection
        scores[:, true_class] = -np.inf
        noisy[rows] = np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)  # A draw from the softmax.
    return noisy.reshape(clean.shape)


def _checked(labels: ArrayLike, rate: float, num_classes: int | None) -> tuple[np.ndarray, int]:
    array = np.asarray(labels)
    if not 0 <= rate <= 1:
        raise ValueError(f"`rate` is a share from 0 to 1, such as 0.4 for 40%. Received: rate={rate!r}")
    if array.dtype.kind not in "iu" or not array.size or array.size != len(array) or array.min() < 0:
        raise ValueError(
            "`labels` must hold one class number, 0 or more, for each sample. "
            f"Received an array of {array.dtype} with shape {array.shape}"
        )
    needed = int(array.max()) + 1
    if num_classes is not None and num_classes < needed:
        raise ValueError(f"`labels` go up to {needed - 1}, so `num_classes` must be {needed} or more.")
    return array.astype("int64"), num_classes or max(needed, 2)

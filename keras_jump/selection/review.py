"""Learns from a person's decisions on some samples how the labels go wrong, even in ways that the network has learned.

It is a logistic regression over each sample's candidates, which starts from the noise model's posterior.
"""

import dataclasses
from collections.abc import Iterator
from typing import Self

import numpy as np
import scipy.optimize
import scipy.special

from keras_jump.selection.estimating import FIRMER
from keras_jump.selection.evidence import TINY, Evidence
from keras_jump.selection.noise_model import Explanation, NoiseModel
from keras_jump.selection.pairs import looked_up

FOLDS = 5


@dataclasses.dataclass(frozen=True)
class Review:
    """The weight of each feature that the decisions had, by its key. `doubt` is how far `noise` is distrusted."""

    noise: NoiseModel
    doubt: float
    keys: np.ndarray
    weights: np.ndarray

    @classmethod
    def fitted(cls, seen: Evidence, truth: np.ndarray, noise: NoiseModel, deviations: float) -> Self | None:
        """`None` unless it predicts decisions that it was not fitted to clearly better than `noise` does.

        Args:
            seen: Of the reviewed samples, under the labels that they had.
        """
        if not _includes_usual_samples(seen, truth, deviations):
            return None
        explained, doubt = noise.explain(seen), len(seen) ** -0.5
        is_true = seen.classes == truth
        is_true[-1] |= ~is_true.any(0)  # The least likely candidate stands for the classes that are none.
        start = _start(explained, doubt)
        keys, values = map(np.array, zip(*_features(seen, explained, start), strict=True))
        keys, places = np.unique(keys, return_inverse=True)

        def log_chances(weights: np.ndarray) -> np.ndarray:
            return np.asarray(scipy.special.log_softmax(start + (weights[places] * values).sum(0), axis=0))

        def fit(counted: np.ndarray) -> np.ndarray:
            def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
                logs = log_chances(weights)
                slopes = np.bincount(places.ravel(), (values * (np.exp(logs) - is_true) * counted).ravel())
                prior = weights @ weights / 2  # Standard normal.
                return prior - logs[is_true & counted].sum(), weights + slopes

            best = scipy.optimize.minimize(cost, np.zeros(len(keys)), method="L-BFGS-B", jac=True, tol=1e-5)
            return np.asarray(best.x)

        folds = np.arange(len(seen)) % FOLDS
        fair = sum(log_chances(fit(folds != fold))[is_true & (folds == fold)].sum() for fold in range(FOLDS))
        if fair - np.log(explained.posterior[is_true].clip(doubt**2)).sum() < deviations**2 / 2:
            return None
        return cls(noise, doubt, keys, fit(folds >= 0))

    def explain(self, evidence: Evidence) -> Explanation:
        """As `NoiseModel.explain`. Every label is taken to follow from a class, so none is drawn."""
        explained = self.noise.explain(evidence)
        start = _start(explained, self.doubt)
        features = _features(evidence, explained, start)
        scores = start + sum(looked_up(self.keys, self.weights, keys) * values for keys, values in features)
        return explained._replace(from_class=scipy.special.softmax(scores, axis=0), drawn=np.zeros(len(evidence)))


def firmer(explained: Explanation) -> Explanation:
    """For training. A share of each wrong label, however small, would teach the pattern that they follow."""
    powers = explained.from_class**FIRMER
    return explained._replace(from_class=powers / powers.sum(0))


def _includes_usual_samples(seen: Evidence, truth: np.ndarray, deviations: float) -> bool:
    """Whether labels that the network agrees with were confirmed, clearly more often than by chance.

    A list of only corrections, or of only suspects, would teach that all labels are wrong.
    """
    confirmed, chance = (seen.labels == truth)[seen.scores[0] >= seen.scores[1]], 1 / seen.num_classes
    return bool(confirmed.sum() - len(confirmed) * chance > deviations * np.sqrt(len(confirmed) / 4))


def _start(explained: Explanation, doubt: float) -> np.ndarray:
    return np.asarray(np.log((1 - doubt) * explained.posterior + doubt * explained.in_candidates + TINY))


def _features(seen: Evidence, explained: Explanation, start: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The keys and values of each, as `(candidates, samples)`. Those that share a key share a weight."""
    size, classes, beliefs = seen.num_classes, seen.classes, explained.in_candidates
    ones = np.ones_like(beliefs)
    for key, values in enumerate((classes == seen.labels, np.log(beliefs + TINY), start), start=1):
        yield np.full_like(classes, -key), values * ones
    yield classes, ones
    yield size + classes * size + seen.labels, ones  # This class was given that label.
    for other, belief in zip(classes, beliefs, strict=True):
        yield size + (size + classes) * size + other, belief * ones  # This class was taken for that one.
